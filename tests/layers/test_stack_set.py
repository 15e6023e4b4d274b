"""A folder of stacks as one env."""

import copy
import pickle

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import envharness as eh
from envharness.core.documents import document_text, parse_document
from envharness.core.quick_yaml import plain_mapping
from envharness.layers.stack import read_stacks, read_stacks_to_play

BLOCK = """\
  - rules:
      source: |
        class NoRest(Rules):
            def filter_action(self, action, state):
                return Blocked("No rest.") if action.text == "rest" else action
"""


class Stairs(eh.Env):
    """Its tasks are heights. It counts the envs that are open."""

    max_steps, built, open_now = 6, 0, 0

    def __init__(self):
        Stairs.built, Stairs.open_now, self.is_open = Stairs.built + 1, Stairs.open_now + 1, True

    def tasks(self):
        return ["2", "3", "4"]

    def task_type(self, task):
        return "odd" if int(task) % 2 else "even"

    def why_left_out(self, task):
        return None if int(task) else "it is flat"

    def reset(self, task=None, seed=0):
        assert self.is_open
        self.top, self.floor, self.steps_taken = int(self.resolve_task(task)), 0, 0
        return self.observe()

    def step(self, action):
        self.floor += action.text == "up"
        return eh.Step(observation=self.observe(), terminated=self.score().success)

    def observe(self):
        return eh.Observation(text=f"{self.floor} of {self.top}", commands=["up", "rest"])

    def score(self):
        return eh.Score(success=self.floor == self.top)

    def solve(self):
        return ["up"] * (self.top - self.floor)

    def close(self):
        Stairs.open_now, self.is_open = Stairs.open_now - self.is_open, False


@pytest.fixture
def folder(tmp_path):
    eh.register("stairs", Stairs)
    Stairs.built = Stairs.open_now = 0
    stacks = {
        "ahead": "task: 4\nlayers:\n  - setup: [up, up]\nwitness: {task: 4, actions: [up, up]}\n",
        "busy": f"task: 3\nlayers:\n{BLOCK}",
        "long": "task: 2\nlayers:\n  - link: {env: stairs, task: 3}\n",
        "short": "max_steps: 3\n",
    }
    (tmp_path / "stacks").mkdir()
    for name, text in stacks.items():
        (tmp_path / f"stacks/{name}.yaml").write_text(f"version: 1\nenv: stairs\n{text}")
    return tmp_path / "stacks"


class Climber:
    def act(self, observation):
        return "up"


def test_each_task_plays_as_its_own_file_does(folder):
    with eh.load(folder) as env:
        assert env.tasks() == ["ahead", "busy", "long", "short/2", "short/3", "short/4"]
        assert [env.task_type(task) for task in env.tasks()[:3]] == ["even", "odd", "even"]
        for task in [*env.tasks(), *reversed(env.tasks())]:
            name, _, own_task = task.partition("/")
            with eh.load(folder / f"{name}.yaml") as alone:
                expected = eh.play(alone, Climber(), own_task or None, seed=3)
                played = eh.play(env, Climber(), task, seed=3)
                assert (env.task, played.task, env.max_steps) == (task, task, alone.max_steps)
            assert played.turns == expected.turns and played.score == expected.score
            assert played.env_first == expected.env_first and type(env.unwrapped) is Stairs
    assert Stairs.open_now == 0


def test_a_switch_keeps_the_base_env_and_drops_the_layers(folder):
    with eh.load(folder) as env:
        env.reset("busy")
        built = Stairs.built
        assert env.step("rest").refused
        assert env.reset("ahead").text.endswith("2 of 4") and not env.step("rest").refused
        assert Stairs.built == built and env.reset().text.endswith("2 of 4")


def test_layers_and_a_step_limit_hold_for_every_stack(folder):
    class Shouting(eh.Rules):
        def filter_observation(self, observation, state):
            return observation.model_copy(update={"text": observation.text.upper()})

    with Shouting(eh.load(folder)) as env:
        env.max_steps = 2
        played = {task: eh.play(env, Climber(), task) for task in ("ahead", "busy", "long")}
    assert [e.score.success for e in played.values()] == [True, False, False]
    assert played["busy"].turns[-1].observation.text == "2 OF 3"


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_it_runs_and_resumes_only_with_the_same_stacks(folder, tmp_path, workers):
    def run():
        with eh.Setup(eh.load(folder), []) as env:
            return eh.run(env, agent="solver", tasks=6, workers=workers, out=tmp_path / "run")

    assert (run().successes, run().stored_before) == (5, 6)  # `short/4` is out of steps.
    assert {e.task for e in eh.read_run(tmp_path / "run")} == set(eh.load(folder).tasks())
    (folder / "short.yaml").write_text("version: 1\nenv: stairs\nmax_steps: 4\n")
    with pytest.raises(eh.InputError, match="stacks"):
        run()


def test_it_passes_the_env_check(folder):
    with eh.load(folder) as env:
        eh.check_env(env, tasks=4)
    assert Stairs.open_now == 0


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_from_the_middle_of_an_episode(folder, clone):
    with eh.load(folder) as env:
        env.reset("busy")
        env.step("up")
        with clone(env) as twin:
            assert twin.step("rest").refused and twin.step("up").observation.text == "2 of 3"
            assert twin.reset("ahead").text.endswith("2 of 4")
        assert env.observe().text == "1 of 3"


def test_mistakes_in_using_it_are_named(folder, tmp_path):
    with eh.load(folder) as env:
        with pytest.raises(eh.InputError, match="Call reset"):
            env.step("up")
        with pytest.raises(eh.InputError, match="Did you mean 'ahead'"):
            env.reset("ahaed")
        assert env.reset().text.endswith("2 of 4")
        with pytest.raises(eh.InputError, match="Cannot save StackSet"):
            eh.save(env, tmp_path / "all.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "version: 1\nenv: stairs\nlayers: [setup: [up",
        "version: 1\nenv: stairs\nwitness: {task: 2, actions: ['up",
        "version: 1\nenv: stairs\ntask: 2\ntask: 3\n",
        "version: 2\nenv: stairs\n",
        "version: 1\nenv: stares\ntask: 2\n",
        "version: 1\nenv: unimported:Env\ntask: 2\n",
        "version: 1\nenv: stairs\nlayer: []\n",
        "version: 1\nenv: stairs\n---\nversion: 1\n",
        "version: 1\nenv: stairs\nrigged: " + "[" * 400,
        '{"version": 1, "env": "stairs"',
        "version: 1\0",
    ],
    ids=lambda text: text[:50],
)
def test_a_damaged_file_is_named(folder, text):
    (folder / "damaged.yaml").write_text(text)
    with pytest.raises(eh.InputError, match=r"damaged\.yaml"):
        eh.load(folder)


def test_rules_that_do_not_load_are_an_error_of_their_own_task_alone(folder):
    (folder / "busy.yaml").write_text((folder / "busy.yaml").read_text().replace("def ", "de "))
    with eh.load(folder) as env:
        episodes = [eh.play(env, Climber(), task) for task in ("ahead", "busy", "ahead")]
    assert [e.outcome for e in episodes] == ["success", "error", "success"]
    assert "task busy" in episodes[1].error.message and Stairs.open_now == 0


def test_the_quick_reader_gives_the_full_readers_stacks_without_witnesses(folder):
    (folder / "alias.yaml").write_text("version: '1'\nenv: &e stairs\nlayers: [link: {env: *e}]\n")
    (folder / "data.json").write_text('{"version": 1, "env": {"name": "stairs", "rate": 1e3}}')
    full = {n: s.model_copy(update={"witness": None}) for n, s in read_stacks(folder).items()}
    assert read_stacks_to_play(folder) == full


ODD_WORDS = st.sampled_from(["no", "~", "1e3", "0o7", "010", "1_0", "2024-01-01", "1:30", ".5"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
DATA = st.recursive(SCALARS | ODD_WORDS, lambda c: st.lists(c) | st.dictionaries(st.text(), c))


@pytest.mark.slow
@pytest.mark.skipif(not yaml.__with_libyaml__, reason="PyYAML was built without libyaml")
@settings(max_examples=30)
@given(st.dictionaries(st.text(), DATA, min_size=1, max_size=3), ODD_WORDS)
def test_the_two_yaml_readers_agree(data, word):
    text = document_text({"data": data}, as_json=False) + f"unquoted: {word}\n"
    assert plain_mapping(text) == parse_document(text, "file")
