import codecs
import json
import pickle
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import envharness as eh
from envharness.layers.catalog import GENERAL_COMPONENTS
from envharness.layers.library import FOLDER, component_class, component_names
from tests.toys import Always, Corridor, Walker

LIMIT = 2
reusing_tmp_path = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


class Shouting(eh.Rules):
    def filter_observation(self, observation: eh.Observation, state: Path) -> eh.Observation:
        text = re.sub("[a-z]+", lambda word: word[0].upper(), observation.text)
        return observation.model_copy(update={"text": f"{text} {self.rng.random()}"})


class ShoutingAndBlocking(Shouting):
    def filter_action(self, action, state):
        return eh.Blocked(self.params["why"]) if action.text == "left" else action


def story(env):
    return eh.play(env, Walker(3), seed=5).model_copy(update={"seconds": 0})


@pytest.mark.parametrize("name", ["stack.yaml", "stack.json"])
def test_a_stack_with_every_layer_plays_the_same_after_saving(tmp_path, name):
    second = eh.Setup(eh.make("migration", split="test"), [eh.Action(name="wait")])
    inner = ShoutingAndBlocking(eh.Setup(Corridor(2), ["right"]), why="No.")
    original = eh.Link(inner, second, task="test-0003", keep_going=True)
    original.reset("b")
    eh.save(original, tmp_path / name)
    with eh.load(tmp_path / name) as loaded:
        assert loaded.task == "b" and loaded.first.sandbox == "process"
        assert story(loaded) == story(original)
        eh.save(loaded, tmp_path / f"again-{name}")
    assert (tmp_path / f"again-{name}").read_text() == (tmp_path / name).read_text()


def test_a_class_inside_a_function_keeps_its_multi_line_strings(tmp_path):
    class Notice(eh.Rules):
        def filter_observation(self, observation, state):
            return eh.Observation(
                text="""one
        two"""
            )

    eh.save(Notice(Corridor()), tmp_path / "s.yaml")
    with eh.load(tmp_path / "s.yaml") as loaded:
        assert loaded.reset().text == "one\n        two"


def test_save_refuses_a_class_that_does_not_stand_alone(tmp_path):
    local = 3

    class UsesGlobal(eh.Rules):
        def on_reset(self, state):
            self.limit = LIMIT

    class UsesClosure(eh.Rules):
        def on_reset(self, state):
            self.limit = local

    for cls, name in ((UsesGlobal, "LIMIT"), (UsesClosure, "local")):
        with pytest.raises(eh.InputError, match=f"does not stand alone, since it uses '{name}'"):
            eh.save(cls(Corridor()), tmp_path / "s.yaml")
    assert not list(tmp_path.iterdir())


def test_a_stack_can_be_pickled(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "version: 1\nenv: migration\nlayers:\n- rules: {use: flaky_actions}\n"
        "- rules: {source: 'class R(Rules): ...'}\n- link: {env: corridor}"
    )
    with eh.load(tmp_path / "s.yaml") as env, pickle.loads(pickle.dumps(env)) as twin:
        assert story(twin) == story(env)


CLEAN = """\
version: 1
env: {name: corridor, length: 4}
task: b
layers:
  - setup: [right]
  - rules: {file: r.py}
"""
RULES = "class R(Rules):\n    def filter_action(self, action, state):\n        return 'right'\n"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-le"),
        lambda text: f"\n# mine\n{text}\n\n".encode(),
    ],
)
def test_files_as_people_save_them_read_like_clean_ones(tmp_path, saved):
    (tmp_path / "s.yaml").write_bytes(saved(CLEAN))
    (tmp_path / "r.py").write_bytes(saved(RULES))
    with eh.load(tmp_path / "s.yaml") as env:
        played = eh.play(env, Always("left"))
    assert (played.task, played.outcome, len(played.turns)) == ("b", "success", 3)


BOMB = "version: 1\na0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40)
)
HEAD = "version: 1\nenv: migration\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a stack file"),
        ("env: migration", "add `version: 1`"),
        ("version: 2\nenv: migration", "Upgrade"),
        ("version: 1\nenv: [", "line 2"),
        (HEAD + "layers:\n\t- setup: []", "spaces, not tabs"),
        (HEAD + "layer: []", "Did you mean 'layers'"),
        (HEAD + "layers: []\nlayers: []", "appears twice"),
        ('{"version": 1, "env": "a", "env": "b"}', "appears twice"),
        (HEAD + "layers: [{setpu: []}]", r"layers\[0\].*Did you mean 'setup'"),
        (HEAD + "layers: [{setup: wait}]", "valid list"),
        (HEAD + "layers: [{setup: [{}]}]", "text or a name"),
        (HEAD + "layers: [wait]", "setup, rules, link"),
        (HEAD + "layers: [{setup: [], link: {env: migration}}]", "exactly one"),
        (HEAD + "layers: [{rules: {sorce: x}}]", "Did you mean 'source'"),
        (HEAD + "layers: [{rules: {source: x, sandbox: none}}]", "'process' or 'docker'"),
        (HEAD + "layers: [{rules: {file: missing.py}}]", "missing.py"),
        (HEAD + "layers: [{rules: {use: ../setup}}]", "Unknown component"),
        (HEAD + "layers: [{rules: {use: cooldown, params: {evry: 1}}}]", "Did you mean 'every'"),
        (HEAD + "layers: [{rules: {use: cooldown, params: {every: a}}}]", "such as 5"),
        ("version: 1\nenv: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("version: 1\nenv: {name: 'os:getcwd'}", "never imports code"),
        ("version: 1\nenv: {name: gymnasium, id: 'this:Env-v0'}", "registered id"),
        ("[" * 10_000, "nests deeper"),
        (BOMB, "limit of 200,000 values"),
        ("#" * 5_000_000, "over the limit"),
    ],
    ids=lambda value: value[:40],
)
def test_a_broken_file_says_where_and_how_to_mend_it(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(eh.InputError, match=message) as raised:
        eh.load(tmp_path / "s.yaml")
    assert str(tmp_path) in str(raised.value)


def test_loading_runs_no_code_outside_a_sandbox(tmp_path):
    proof = tmp_path / "proof"
    source = f"open({str(proof)!r}, 'w').close()\nclass R(Rules): ..."
    stack = {"version": 1, "env": "migration", "layers": [{"rules": {"source": source}}]}
    (tmp_path / "s.json").write_text(json.dumps(stack))
    with pytest.raises(eh.RulesError, match="line 1"):
        eh.load(tmp_path / "s.json")
    assert not proof.exists()


keys = st.sampled_from("env name task layers setup rules link use params file witness args".split())
shapes = st.recursive(
    st.none() | st.integers() | st.sampled_from(["migration", "cooldown", "wait", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)


@reusing_tmp_path
@given(st.dictionaries(keys, shapes, max_size=2), shapes)
def test_any_file_loads_or_is_an_input_error(tmp_path, fields, layer):
    stack = {"version": 1, "env": "migration", "layers": [layer], **fields}
    (tmp_path / "s.json").write_text(json.dumps(stack))
    try:
        assert isinstance(eh.load(tmp_path / "s.json"), eh.Env)
    except eh.InputError as error:
        assert str(tmp_path) in str(error)


@reusing_tmp_path
@given(st.lists(st.text() | st.sampled_from(["no", "1", "null", "2020-01-01", "a: b", "\x85"])))
def test_any_setup_text_survives_yaml(tmp_path, actions):
    eh.save(eh.Setup(Corridor(), actions), tmp_path / "s.yaml")
    assert [action.text for action in eh.load(tmp_path / "s.yaml").actions] == actions


def test_every_component_is_documented():
    table = (FOLDER / "README.md").read_text()
    for name in {*component_names(), *(component.name for component in GENERAL_COMPONENTS)}:
        assert f"`{name}`" in table
    assert all(component_class(name).__doc__ for name in component_names())


@pytest.mark.parametrize("rate", [".nan", ".inf"])
def test_a_component_refuses_a_number_that_is_not_finite(tmp_path, rate):
    layer = f"rules: {{use: flaky_actions, params: {{rate: {rate}}}}}"
    (tmp_path / "s.yaml").write_text(f"version: 1\nenv: migration\nlayers:\n- {layer}\n")
    with pytest.raises(eh.InputError, match="finite"):
        eh.load(tmp_path / "s.yaml")


def test_a_rules_file_may_have_a_capital_suffix(tmp_path):
    (tmp_path / "R.PY").write_text("class Loud(Rules): ...")
    (tmp_path / "s.yaml").write_text("version: 1\nenv: migration\nlayers: [rules: {file: R.PY}]")
    with eh.load(tmp_path / "s.yaml") as env:
        assert repr(env).startswith("Loud(")


def test_a_folder_where_no_stack_can_be_read_says_why(tmp_path):
    (tmp_path / "rig.json").write_text("{}")
    with pytest.raises(eh.InputError, match="has accepted no stack"):
        eh.run(stack=tmp_path, agent="random", out=tmp_path / "run")
    with pytest.raises(eh.InputError, match="Name one stack file"):
        eh.check(tmp_path)
