"""`envrigger export verifiers`: stacks as a package that verifiers' runner and trainers load."""

import importlib.util
import json
import keyword
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from envharness.core.documents import validated
from envharness.core.errors import InputError
from envharness.core.files import write_text
from envharness.core.records import Record
from envharness.core.registry import import_module
from envharness.core.templates import render
from envharness.integrations.stack_set import Stacks, check_starts, stack_specs, task_table
from envharness.layers.spec import StackSpec

FORMAT_VERSION = 1
_STACKS_FILE = "stacks.json"
_TAKEN = {
    "envharness",
    "verifiers",
    "openenv",
    "gymnasium",
    "textarena",
    "harbor",
    "nemo_gym",
    "bash",
    "null",
}


class VerifiersExport(Record):
    name: str
    """What `vf-eval` knows it by, once `out` is installed."""
    out: str
    stacks: int
    tasks: int


def export_verifiers(
    stacks: Stacks, *, out: str | Path, name: str = "rigged-stacks", imports: Sequence[str] = ()
) -> VerifiersExport:
    """Write an installable package into `out`, or replace the stacks of the one that is there.

    It holds no witnesses. `imports` are the modules that define your own envs.
    """
    module, folder = name.replace("-", "_"), Path(out)
    is_taken = module in _TAKEN or module in sys.stdlib_module_names or keyword.iskeyword(module)
    is_valid = re.fullmatch(r"[a-z]([a-z0-9_-]{0,62}[a-z0-9])?", name)
    if is_taken or not is_valid or module in imports or _is_another_package(module):
        raise InputError(
            f"{name!r} cannot name the package. Use lowercase letters, digits and hyphens, and a "
            "name that no other module has."
        )
    is_earlier_export = (folder / module / _STACKS_FILE).is_file()
    if folder.exists() and not is_earlier_export and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} holds something other than {name}. Choose another --out.")
    for imported in imports:
        import_module(imported)
    specs = stack_specs(stacks)
    check_starts(specs)
    tasks = len(task_table(specs))
    data = {key: spec.bare().model_dump(exclude_defaults=True) for key, spec in specs.items()}
    write_text(
        folder / module / _STACKS_FILE,
        json.dumps({"version": FORMAT_VERSION, "stacks": data}, indent=1),
    )
    for path in (folder / module / "__init__.py", folder / "pyproject.toml"):
        template = f"integrations/verifiers_package/{path.name}.j2"
        if (
            path.suffix == ".py" or not path.exists()
        ):  # The user may have added to the project file.
            write_text(path, render(template, name=name, module=module, imports=imports) + "\n")
    return VerifiersExport(name=name, out=str(folder), stacks=len(specs), tasks=tasks)


def _is_another_package(module: str) -> bool:
    """Installing the export would overwrite its files."""
    origin = getattr(importlib.util.find_spec(module), "origin", None)
    return origin is not None and not Path(origin).with_name(_STACKS_FILE).is_file()


def read_exported(path: Path) -> dict[str, StackSpec]:
    data = json.loads(path.read_bytes())
    if data.get("version") != FORMAT_VERSION:
        raise InputError(f"{path} is from another version of envharness. Export the stacks again.")
    return {name: validated(StackSpec, spec, str(path)) for name, spec in data["stacks"].items()}
