"""Follows each page of the manual as a reader would. docs/development.md has the rules.

Commands run in this process, so that the pages share one import of each library.
"""

import contextlib
import functools
import itertools
import json
import operator
import os
import re
import shutil
import sys
import tomllib
import types
from pathlib import Path

import pytest
import yaml

import envharness as eh
from envharness.cli import main as cli
from envharness.diagnosis.by_model.modes import read_modes
from envharness.experiments.protocol import Protocol, read_protocol
from envharness.integrations.from_mcp.tasks import read_tasks
from envharness.layers.spec import StackSpec
from envharness.training.recipe import read_recipe
from tests.conftest import ROOT, forget_plugins
from tests.docs_support import Page, commands, shape
from tests.envs.browser.conftest import driver_for  # noqa: F401
from tests.envs.officeqa.conftest import corpus  # noqa: F401
from tests.envs.webshop.conftest import webshop_data, webshop_files  # noqa: F401
from tests.fake_provider import Canned

PAGES = [ROOT / "README.md", ROOT / "components/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
OTHER_MARKDOWN = [ROOT / "CHANGELOG.md", *sorted(ROOT.glob("benchmarks/**/*.md"))]

# Patterns, each with its reason. Python that is exempt must still compile.
EXEMPT_BLOCKS = {
    r"^flowchart ": "A diagram.",
    r"StackGRPOTrainer\(": "TRL's asynchronous trainer needs GPUs and vLLM.",
    r"^\[\[orchestrator": "prime-rl needs GPUs. test_verifiers.py loads such an `env` table.",
    r"_target_: ": "verl's file. test_to_verl.py hands verl's worker the same one.",
    r"register_skyrl\(": "skyrl-gym is installed apart. test_to_skyrl.py calls it.",
}
# The real CLI parses these, and they do not run.
PARSED_COMMANDS = {
    r"^(train (sft|grpo)|evolve) ": "Up to hours of training.",
    r"^train check": "It needs a GPU.",
    r" hf:": "It needs a trained model.",
    r"^data ": "It downloads from the internet.",
    r"--executor ray": "It needs a cluster, or many seconds to start one.",
    r"^serve ": "It takes a fixed port, until it is interrupted.",
    r"^verify runs/scripted": "ALFWorld's official engine takes seconds a game.",
    r"^experiment (?!.*--dry-run)": "Thousands of episodes of a hosted model.",
    r"^run (miniwob|webarena) ": "It needs many seconds of Chromium, or WebArena's sites.",
    r"^run swebench ": "It pulls SWE-bench's images.",
    r"^run spreadsheetbench ": "It needs the benchmark's data, and many seconds of LibreOffice.",
}
# Other programs' lines, which are neither run nor checked.
EXEMPT_COMMANDS = {
    r"^(sudo )?apt install ": "It changes the machine.",
    r"^(\S+/)?pip install( [\w=.-]+)+$": "It installs another project's package.",
    r"^(python3[.\d]* -m venv|source \.venv)": "The tests have their own venv.",
    r"^python -c import datasets": "It downloads from the internet.",
    r"^vf-eval ": "verifiers needs a venv of its own.",
}
# These run with more flags, to be quick. The last of a repeated flag counts.
SHORTENED = {
    r"^run .*openai/": "--tasks 2 --max-steps 2",
    r"^run .*scripted.*--tasks \d\d(?!.* runs/(before|after))": "--tasks 6",
    r"^rig .*openai/": "--tasks 1 --baseline-rollouts 2 --max-attempts 1",
    r"^rig gymnasium ": "--tasks 1 --max-attempts 1",
}
OTHER_PROGRAMS_FLAGS = {"--no-push", "--env.taskset.seeds", "--env.taskset.curriculum"}


def _a_rig(path, request):
    shutil.copytree(request.getfixturevalue("small_rig"), path)


def _a_dump(path, request):
    path.mkdir()
    turns = [("user", "Open the door."), ("assistant", "open door"), ("user", "It is locked.")]
    messages = [{"role": role, "content": text} for role, text in turns]
    rows = [json.dumps({"messages": messages, "reward": reward}) for reward in (0, 1)]
    (path / "chats.jsonl").write_text("\n".join(rows))


def _traces(path, request):
    path.mkdir()
    shutil.copy(ROOT / "tests/dumps/traces/exports/phoenix_spans.csv.gz", path)


def _from_the_page(page, name):
    def write(path, request):
        blocks = Page(ROOT / "docs/how-to" / page).blocks()
        Path(name).write_text(next(b.text for b in blocks if b.text.startswith(f"# {name}")))

    return write


def _swebench_rows(path, request):
    rows = (request.getfixturevalue("test_data") / "swebench/instances.jsonl").read_bytes()
    Path("swebench").mkdir()
    for name, row in zip(("lite", "verified"), rows.splitlines(), strict=False):
        Path(f"swebench/{name}.jsonl").write_bytes(row)


def _reference_files(path, request):
    path.mkdir(parents=True)
    checkpoint = request.getfixturevalue("test_data") / "dumps/envharness_reference/checkpoint.json"
    shutil.copyfile(checkpoint, path / "checkpoint.json")


def _a_reference_corpus(path, request):
    request.getfixturevalue("alfworld_data")
    task = eh.make("alfworld").tasks()[0]
    row = {"game_file": f"json_2.1.1/train/{task}/game.tw-pddl", "rules_code": ""}
    path.write_text(json.dumps(row | {"in_env_actions": []}))


# What a reader is taken to have. Each is made when a page first uses it, unless the page made it.
GIVEN = {
    "alfworld": lambda path, request: request.getfixturevalue("alfworld_data"),
    "miniwob": lambda path, request: request.getfixturevalue("driver_for")("miniwob"),
    "webarena": lambda path, request: request.getfixturevalue("driver_for")("webarena"),
    "webshop": lambda path, request: request.getfixturevalue("webshop_data"),
    "officeqa": lambda path, request: request.getfixturevalue("corpus"),
    "HuggingFaceTB": lambda path, request: request.getfixturevalue("local_model"),
    "swebench": _swebench_rows,
    "runs/rig": _a_rig,
    "my_logs": _a_dump,
    "my_traces": _traces,
    "my_agent": _from_the_page("run-an-agent.md", "my_agent.py"),
    "clerk": _from_the_page("bring-your-agent.md", "clerk.py"),
    "shop": _from_the_page("bring-your-tools.md", "shop.py"),
    "their_run/checkpoints": _reference_files,
    "corpus.jsonl": _a_reference_corpus,
}


def matching(table, text):
    return next((value for pattern, value in table.items() if re.search(pattern, text)), None)


def commands_named(args):
    """The one that `args` start with; or, if they stop short of one, all that they could."""
    words = list(itertools.takewhile(lambda word: not word.startswith("-"), args))
    named = [name for name in cli_commands() if all(map(str.__eq__, name.split(), words))]
    assert named, f"envrigger has no command {' '.join(words[:2])!r}"
    return named


def cli_commands():
    return [name for name, _, _ in cli.COMMANDS]


@functools.cache
def flags_of(name):
    command = functools.reduce(operator.getitem, name.split(), cli.app)
    own = {flag for argument in command.assemble_argument_collection() for flag in argument.names}
    return own | {"--help", "--version"}


def parse(args):
    """The flags that the command has."""
    (name,) = commands_named(args)
    if command := cli.parse(args):
        keywords = command.keywords()
        if args[0] == "train" and "--recipe" in flags_of(name):
            read_recipe(keywords.get("recipe", "tiny")).overridden(keywords.get("settings", {}))
    return flags_of(name)


def envrigger_args(words):
    if words[0] == "envrigger":
        return words[1:]
    is_launched = words[:2] == ["accelerate", "launch"] and "envharness" in words
    return words[words.index("envharness") + 1 :] if is_launched else None


@functools.cache
def source_code():
    return "\n".join(path.read_text(encoding="utf-8") for path in ROOT.glob("envharness/**/*.py"))


class Reader:
    """Works through one page, in the current folder, which also stands for `~`."""

    def __init__(self, request, provider, monkeypatch, capfd):
        self.request, self.provider = request, provider
        self.monkeypatch, self.capfd = monkeypatch, capfd
        self.main, self.document = types.ModuleType("__main__"), {}
        monkeypatch.setitem(sys.modules, "__main__", self.main)

    def follow(self, path):
        for block in Page(path).blocks():
            try:
                self.block(block)
            except BaseException as error:
                error.add_note(f"In the block at {path}:{block.line}")
                raise

    def block(self, block):
        if block.file:
            Path(block.file).write_text(block.text, encoding="utf-8")
        if block.language == "python":
            # In a file, since `save` reads a class's source. The padding keeps the line numbers.
            script = Path(f"line_{block.line}.py").absolute()
            script.write_text(source := "\n" * block.line + block.text, encoding="utf-8")
            code = compile(source, script, "exec")
        if matching(EXEMPT_BLOCKS, block.text):
            return
        match block.language:
            case "python":
                self.provide(block.text)
                self.main.__file__ = str(script)
                exec(code, vars(self.main))
                if block.file:  # It was a program of its own, and the next block may import it.
                    forget_plugins()
            case "sh" | "bash":
                for words in commands(block.text):
                    self.shell(words)
            case "yaml":
                self.provide(block.text)
                self.yaml(block.text)
            case "json":
                shown = shape(json.loads(block.text))
                assert block.file or shown in map(shape, self.records()), "No such record"
            case "text":
                printed = self.capfd.readouterr().out
                is_shown = block.file or block.text in printed
                assert is_shown, f"The page did not print this, but:\n{printed}"
            case other:
                raise AssertionError(f"Nothing checks a block of the language {other!r}")

    def provide(self, text):
        for name, make in GIVEN.items():
            is_used = re.search(rf"(?<!--out )(?<![\w/]){re.escape(name)}(?![\w-])", text)
            if is_used and not Path(name).exists():
                make(Path(name), self.request)

    def records(self):
        for path in Path().rglob("*.jsonl"):
            yield from map(json.loads, path.read_bytes().splitlines())

    def yaml(self, text):
        if "version" not in (data := yaml.safe_load(text)):
            text = yaml.safe_dump(data := self.document | data)
        self.document, keys = data, data.keys() - {"version"}
        (path := Path("block.yaml")).write_text(text, encoding="utf-8")
        if keys <= StackSpec.model_fields.keys():
            with eh.load(path) as env:
                env.reset()
        elif keys <= Protocol.model_fields.keys():
            read_protocol(path, {})
        elif keys == {"modes"}:
            read_modes(path)
        elif keys == {"tasks"}:
            read_tasks(path, Path())
        else:
            read_recipe(path)

    def shell(self, words):
        line = " ".join(words)
        if matching(EXEMPT_COMMANDS, line):
            return
        address = f"127.0.0.1:{self.provider.server_port}"
        words = [w.replace("HOST:PORT", address).replace("~/", f"{Path.cwd()}/") for w in words]
        for word in words:
            if re.match(r"(benchmarks|configs|examples|sandbox|scripts)/", word):
                assert (ROOT / word).exists(), f"The repository has no {word}"
        if (args := envrigger_args(words)) is not None:
            self.envrigger(args)
            return
        match words:
            case ["export", *assignments]:
                for name, value in (assignment.split("=", 1) for assignment in assignments):
                    # WebArena's are made from the sites' names.
                    assert name in source_code() or name.startswith("WA_"), f"Nothing reads {name}"
                    self.monkeypatch.setenv(name, value)
            case ["cp", source, folder]:
                shutil.copy(ROOT / source, folder)
            case ["mkdir", "-p", folder]:
                assert "$" not in os.path.expandvars(folder), f"{folder} is not set"
            case ["pip", "install", target, *folders] if target.startswith(".["):
                project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
                assert set(target[2:-1].split(",")) <= project["optional-dependencies"].keys()
                assert all(Path(folder, "pyproject.toml").exists() for folder in folders)
            case ["python", script, *rest] | [script, *rest] if (ROOT / script).is_file():
                source = (ROOT / script).read_text(encoding="utf-8")
                assert all(word in source for word in rest if word.startswith("--"))
            case _:
                raise AssertionError(f"Nothing checks `{line}`: exempt it, with the reason")

    def envrigger(self, args):
        flags, line = parse(args), " ".join(args)
        if matching(PARSED_COMMANDS, line):
            return
        self.provide(line)
        args = [*args, *(matching(SHORTENED, line) or "").split()]
        if "--api-base" in flags:
            args += ["--api-base", self.provider.url]
        if "--max-cost" in args and "--price" in flags:
            args += ["--price", "1", "1"]  # openai/MODEL is in no table.
        status = cli.execute(args)
        assert not status, f"`envrigger {line}` exited with {status}"


_QUOTE = {"step": 1, "quote": "open door"}
_MODE = {"name": "pushes on", "summary": "Canned.", "question": "Does it push on?", "causes": [1]}
# The replies to `diagnose --model`, by words in the prompt. They suit the log of `_a_dump`.
_DIAGNOSES = {
    "You find out why": {**_QUOTE, "blame": "agent", "cause": "Canned."},
    "group the": {"modes": [_MODE]},
    "You answer questions": {"answers": [{**_QUOTE, "question": 1, "yes": True}]},
}


def _respond(request):
    if reply := matching(_DIAGNOSES, request["messages"][0]["content"] or ""):
        return json.dumps(reply)
    if request.get("tools"):
        return Canned(calls=[("submit", "{}")])
    if "You design" in request["messages"][0]["content"]:
        return json.dumps({"rationale": "Canned.", "mode": "early_stop", "setup": ["submit"]})
    return "<action>look</action>"


@pytest.fixture(scope="module")
def small_rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("given") / "rig"
    assert eh.rig("migration", agent="scripted:blind_retry=0.1", tasks=1, out=folder).stacks
    return folder


@pytest.fixture
def reader(request, provider, monkeypatch, capfd, tmp_path):
    for name in [name for name in os.environ if name.endswith("_API_KEY")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])  # As for a script there.
    monkeypatch.chdir(tmp_path)
    provider.respond = _respond
    reader = Reader(request, provider, monkeypatch, capfd)
    yield reader
    with contextlib.suppress(AttributeError):
        reader.main.env.close()
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


def each_of(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(ROOT)))


@pytest.mark.slow
@each_of(PAGES)
def test_the_page_works_as_printed(path, reader):
    reader.follow(path)


@each_of(PAGES + OTHER_MARKDOWN)
def test_its_links_resolve(path):
    assert Page(path).broken_links() == []


@each_of(PAGES)
def test_its_prose_names_real_commands_flags_and_functions(path):
    for span in Page(path).code_spans():
        words = span.split()
        if words[0] == "envrigger" or words[0].startswith("--"):
            named = commands_named(words[1:] if words[0] == "envrigger" else [])
            flags = {word for word in words if word.startswith("--")} - OTHER_PROGRAMS_FLAGS
            assert flags <= set().union(*map(flags_of, named)), span
        assert set(re.findall(r"\beh\.(\w+)", span)) <= set(eh.__all__), span


def test_every_exception_is_still_needed():
    blocks = [block for path in PAGES for block in Page(path).blocks()]
    shell = [words for b in blocks if b.language in ("sh", "bash") for words in commands(b.text)]
    ours = [" ".join(args) for words in shell if (args := envrigger_args(words))]
    for table, texts in [
        (EXEMPT_BLOCKS, [block.text for block in blocks]),
        (EXEMPT_COMMANDS, [" ".join(words) for words in shell]),
        (PARSED_COMMANDS | SHORTENED, ours),
    ]:
        assert [key for key in table if not any(re.search(key, text) for text in texts)] == []


@pytest.mark.parametrize(
    ("language", "text", "message"),
    [
        ("python", "eh.make('migration')", "'eh' is not defined"),
        ("python", "StackGRPOTrainer(", "never closed"),
        ("sh", "envrigger run migration --agent scriptd --out a", "exited with 2"),
        ("sh", "envrigger train sfft", "no command 'train sfft'"),
        ("sh", "envrigger train sft --out a --epochs 2", "Unknown option"),
        ("sh", "envrigger train sft --out a --set sft.epoch=2", "epoch"),
        ("sh", "accelerate launch -m envharness train grpo --out a", "model"),
        ("sh", "pip install '.[trian]'", "trian"),
        ("sh", "export ALFWORLD_DIR=games", "Nothing reads"),
        ("sh", "python benchmarks/gone.py", "has no benchmarks/gone.py"),
        ("sh", "make all", "Nothing checks"),
        ("yaml", "version: 1\nenv: migration\nlayers: [{setup: [fly]}]", "fly"),
        ("yaml", "version: 1\nenv: migration\nagents: [random]", "evaluate"),
        ("yaml", "version: 1\ngrpo: {update: 2}", "update"),
        ("json", '{"episode": 1}', "No such record"),
        ("text", "Done.", "did not print"),
        ("", "anything", "Nothing checks"),
    ],
)
def test_a_wrong_block_fails(reader, tmp_path, language, text, message):
    (page := tmp_path / "page.md").write_text(f"```{language}\n{text}\n```\n")
    with pytest.raises(Exception) as caught:
        reader.follow(page)
    assert message in str(caught.value)


def test_hints_for_the_readers_own_env_say_what_to_import(reader, capfd):
    shutil.copy(ROOT / "examples/own_env.py", "safes.py")
    for command, hint in [
        ("run", "envrigger diagnose run --import safes"),
        ("rig", "envrigger run --stack rig --import safes --agent"),
    ]:
        reader.envrigger(
            f"{command} safes:Safe --agent safes:Impatient --tasks 1 --out {command}".split()
        )
        assert hint in capfd.readouterr().out


def test_a_wrong_link_fails(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "# The `eh` API\n[a](#the-eh-api) [b](page.md#api) [c](gone.md) ![d](gone.png)"
    )
    assert Page(page).broken_links() == ["page.md#api", "gone.md", "gone.png"]
