"""`envrigger export verifiers`: stacks as a package that verifiers' runner and trainers load."""

import importlib.util
import json
import keyword
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from envharness.core.config import Flag, OneOrMore, command
from envharness.core.documents import validated
from envharness.core.errors import InputError
from envharness.core.files import read_text, write_text
from envharness.core.masking.mask import holds_a_key, masked
from envharness.core.outputs import Output, has_keys
from envharness.core.records import Record
from envharness.core.registry import import_module
from envharness.core.templates import render
from envharness.integrations.stack_set import StacksOption, check_starts, stack_specs
from envharness.layers.spec import StackSpec
from envharness.layers.stack_set import task_table
from envharness.rollouts.lineups import is_env_name

FORMAT_VERSION = 1
_STACKS_FILE = "stacks.json"
_STACKS = Output("an export's stacks", (".json",), has_keys("version", "stacks"))
_MAX_MODULE_BYTES = 1 << 20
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


class ExportConfig(StacksOption):
    main_fields = ("out", "name")

    out: Annotated[str | Path, Flag(metavar="DIR")]
    """A new folder, or an earlier export, whose stacks are then replaced."""
    name: str = "rigged-stacks"
    """The package's name."""
    imports: Annotated[OneOrMore[str], Flag("--import", "MODULE")] = Field(default_factory=list)
    """A module that defines an env or a layer of your own. The package imports it too."""


@command(ExportConfig)
def export_verifiers(config: ExportConfig) -> VerifiersExport:
    """Write stacks as an installable package for verifiers. It holds no witnesses.

    Returns:
        The package's name and folder, and how many stacks and tasks it holds.

    Examples:
        >>> import envharness as eh
        >>> eh.export_verifiers(eh.make("migration"), out="package", name="migrations").stacks
        1
    """
    name, folder, imports = config.name, Path(config.out), list(config.imports)
    if isinstance(config.stacks, str) and ":" in config.stacks and is_env_name(config.stacks):
        imports = list(dict.fromkeys([*imports, config.stacks.partition(":")[0]]))
    module = name.replace("-", "_")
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
    _STACKS.check(folder / module / _STACKS_FILE)
    entry = folder / module / "__init__.py"
    keeps_entry = _has_edits_to_keep(entry, imports)
    for imported in imports:
        import_module(imported)
    specs = stack_specs(config.stacks)
    _refuse_keys(specs)
    check_starts(specs)
    tasks = len(task_table(specs))
    data = {key: spec.bare().model_dump(exclude_defaults=True) for key, spec in specs.items()}
    _STACKS.write(
        folder / module / _STACKS_FILE,
        json.dumps({"version": FORMAT_VERSION, "stacks": data}, indent=1),
    )
    if not keeps_entry:
        _ENTRY.write(entry, _rendered(entry.name, imports=imports))
    if not os.path.lexists(project := folder / "pyproject.toml"):  # The user may have added to it.
        write_text(project, _rendered(project.name, name=name, module=module))
    return VerifiersExport(name=name, out=str(folder), stacks=len(specs), tasks=tasks)


def _refuse_keys(specs: Mapping[str, StackSpec]) -> None:
    """Masking would change how a stack plays, and the package is made to be handed on."""
    for name, spec in specs.items():
        options = [part.env.options for part in spec.parts()]
        if holds_a_key(spec.bare()) or masked(options) != options:
            raise InputError(
                f"The stack {name or repr(spec.env.name)} holds a key or a password, which the "
                "package would hand on. Take it out, and let the env read it from the environment."
            )


def _rendered(file: str, /, **values: object) -> str:
    return render(f"integrations/verifiers_package/{file}.j2", **values) + "\n"


def _imports_in(text: str) -> list[str]:
    return re.findall(r"^import (\S+)$", text, re.MULTILINE)


def _is_unedited(entry: Path) -> bool:
    text = read_text(entry, _MAX_MODULE_BYTES)
    return text == _rendered("__init__.py", imports=_imports_in(text))


_ENTRY = Output("an export's module", (".py",), _is_unedited)


def _has_edits_to_keep(entry: Path, imports: Sequence[str]) -> bool:
    if not entry.exists() or _ENTRY.may_replace(entry):
        return False
    present = _imports_in(read_text(entry, _MAX_MODULE_BYTES))
    if missing := [module for module in imports if module not in present]:
        raise InputError(
            f"Will not overwrite {entry}, which has been edited. Add `import {missing[0]}` to it, "
            "or choose another --out."
        )
    return True


def _is_another_package(module: str) -> bool:
    """Installing the export would overwrite its files."""
    origin = getattr(importlib.util.find_spec(module), "origin", None)
    return origin is not None and not Path(origin).with_name(_STACKS_FILE).is_file()


def read_exported(path: Path) -> dict[str, StackSpec]:
    data = json.loads(path.read_bytes())
    if data.get("version") != FORMAT_VERSION:
        raise InputError(f"{path} is from another version of envharness. Export the stacks again.")
    return {name: validated(StackSpec, spec, str(path)) for name, spec in data["stacks"].items()}
