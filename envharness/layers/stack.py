"""Stack files: saving and loading them."""

from pathlib import Path

from envharness.core.documents import (
    MAX_BYTES,
    document_text,
    parse_document,
    read_document,
    validated,
)
from envharness.core.env import Env
from envharness.core.errors import InputError
from envharness.core.files import read_text, write_text
from envharness.core.folders import stacks_folder
from envharness.core.outputs import Output
from envharness.core.quick_yaml import plain_mapping
from envharness.core.registry import known_factory
from envharness.layers.live import spec_of as spec_of
from envharness.layers.spec import STACK_VERSION, EnvSpec, StackSpec, Witness, follow_paths
from envharness.layers.stack_set import StackSet, task_table

STACK_SUFFIXES = (".yaml", ".yml", ".json")


def save(env: Env, path: str | Path) -> None:
    """Write a stack to a file: its base env, the task of its last reset, and its layers.

    Rules are written as their source. Any other layer of your own is written as its name and its
    arguments: see `Layer`.

    Args:
        env: A base env, or any layers around one.
        path: A YAML file, or JSON if it ends in .json. Only a stack that envharness wrote is
            replaced.

    Raises:
        InputError: The file could not build this stack again, or holds something else.

    Examples:
        >>> import envharness as eh
        >>> eh.save(eh.Setup(eh.make("migration", split="test"), ["wait"]), "stack.yaml")
        >>> print(open("stack.yaml").read(), end="")
        version: 1
        env:
          name: migration
          split: test
        layers:
        - setup:
          - wait
    """
    write_stack(spec_of(env), Path(path))


def load(path: str | Path) -> Env:
    """Build the stack in a file, or one env over all the tasks of a folder of stacks or a rig.

    This is safe for a file that you do not trust. Its Rules source runs only in a sandbox, and it
    can name only envs and layers that you have installed, registered or imported.

    Args:
        path: A stack file in YAML or JSON, a folder of them, or a rig's output folder.

    Returns:
        The outermost layer, or the env if there is none. For a folder, an env that builds each
        stack when `reset` names its task. Close it, or use it in a `with` block.

    Raises:
        InputError: A file is not a valid stack, or names something unknown.
        RulesError: Its Rules source does not load.

    Examples:
        >>> import envharness as eh
        >>> eh.save(eh.Setup(eh.make("migration"), ["wait"]), "stack.yaml")
        >>> eh.load("stack.yaml")
        Setup(Migration(split='train'), ['wait'])
        >>> for task in ("train-0001", "train-0002"):
        ...     env = eh.Setup(eh.make("migration"), ["wait"])
        ...     _ = env.reset(task)
        ...     eh.save(env, f"stacks/late-{task}.yaml")
        >>> eh.load("stacks").tasks()
        ['late-train-0001', 'late-train-0002']
    """
    if Path(path).is_dir():
        return StackSet(task_table(read_stacks_to_play(Path(path))))
    spec = read_stack(Path(path))
    try:
        return spec.build()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def write_stack(spec: StackSpec, path: Path) -> None:
    STACK_FILE.write(path, document_text(spec.data(), as_json=path.suffix.lower() == ".json"))


def _is_as_we_write_it(path: Path) -> bool:
    """A person's stack has comments, a layout or a Rules `file` that writing it would lose."""
    text = read_text(path, MAX_BYTES)
    spec = StackSpec.model_validate(read_document(path, "stack", STACK_VERSION))
    return text == document_text(spec.data(), as_json=text.startswith("{"))


STACK_FILE = Output("a stack", STACK_SUFFIXES, _is_as_we_write_it)


def read_stack(path: Path) -> StackSpec:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name one stack file; a rig's are under its stacks/.")
    data = read_document(path, "stack", STACK_VERSION)
    follow_paths(data, path.parent)
    return validated(StackSpec, data, str(path))


def read_stacks(path: Path) -> dict[str, StackSpec]:
    """A stack file, a folder of them, or a rig's output folder, by name."""
    return {name: read_stack(file) for name, file in _stack_files(path).items()}


def read_stacks_to_play(path: Path) -> dict[str, StackSpec]:
    """`read_stacks`, but quick, and without the witnesses, which are most of a rig's bytes."""
    stacks, known_envs = {}, set()
    for name, file in _stack_files(path).items():
        stacks[name] = _read_without_witness(file)
        for part in stacks[name].parts():
            if part.env.name not in known_envs:
                _check_env_is_known(part.env, file)
                known_envs.add(part.env.name)
    return stacks


def _read_without_witness(path: Path) -> StackSpec:
    text = read_text(path, MAX_BYTES)
    is_json = text.lstrip().startswith("{")  # YAML would read some of its numbers as text.
    data = None if is_json else plain_mapping(text, without=["witness"])
    if data is None or data.pop("version", None) != STACK_VERSION:
        data = read_document(path, "stack", STACK_VERSION)
        data.pop("witness", None)
    follow_paths(data, path.parent)
    return validated(StackSpec, data, str(path))


def _check_env_is_known(env: EnvSpec, file: Path) -> None:
    if known_factory(env.name) is None:
        try:
            env.build().close()  # It fails, and says what to install or import.
        except InputError as error:
            raise InputError(f"{file}: {error}") from None


def _stack_files(path: Path) -> dict[str, Path]:
    if not path.is_dir():
        return {path.stem: path}
    folder = stacks_folder(path)
    files = [
        file
        for file in sorted(folder.iterdir())
        if file.suffix.lower() in STACK_SUFFIXES and not file.name.startswith(".")
    ]
    if not files:
        raise InputError(f"{folder} holds no stack file ({', '.join(STACK_SUFFIXES)}).")
    stems_differ = len({file.stem for file in files}) == len(files)
    return {file.stem if stems_differ else file.name: file for file in files}


def add_witness(path: Path, witness: Witness) -> None:
    """To a stack file that a person wrote. The rest of its text stays as it is."""
    text = read_text(path, MAX_BYTES)
    old, added = parse_document(text, path), {"witness": witness.model_dump(exclude_defaults=True)}
    if old.get("witness") and Witness.model_validate(old["witness"]).actions == witness.actions:
        return
    if text.lstrip().startswith("{"):
        entry = document_text(added, as_json=True).removeprefix("{")
        new = f"{text.rstrip().removesuffix('}').rstrip()},{entry}"
    else:
        new = text.removesuffix("\n") + "\n" + document_text(added, as_json=False)
    try:
        is_only_added = parse_document(new, path) == old | added
    except InputError:  # It has a witness already, or an odd layout.
        is_only_added = False
    if not is_only_added:
        raise InputError(
            f"Cannot add a witness to {path} without changing what you wrote there. Delete its "
            "`witness` if it has one, or choose another --save-to."
        )
    write_text(path.resolve(), new)
