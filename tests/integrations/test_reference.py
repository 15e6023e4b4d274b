import json
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import envharness as eh
from envharness.agents.baselines import SolverAgent
from envharness.integrations.reference import formats, review
from envharness.integrations.reference.importing import import_reference


def rules(body):
    return "class _Rules(Rules):\n" + textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")


def checkpoint(code="", actions=(), **state):
    return {
        "schema_version": 1,
        "env": {"type": "toy24", "state": state or {"reset_options": {"numbers": [3, 3, 7, 7]}}},
        "harnesses": [
            {"type": "setup", "state": {"actions": list(actions)}},
            {"type": "rules", "state": {"rules_code": code}},
        ],
    }


@pytest.fixture
def imported(tmp_path):
    def run(data, **options):
        (path := tmp_path / "saved.json").write_text(json.dumps(data))
        return import_reference(path, out=tmp_path / "stacks", **options)

    return run


def test_the_references_own_episodes_replay_on_their_imported_stacks(test_data, imported, tmp_path):
    folder = test_data / "dumps" / "envharness_reference"
    real = import_reference(folder / "checkpoint.json", out=tmp_path / "real")
    assert eh.check(real.stacks[0]).ok and not real.notes
    blocked, stacks = 0, {}
    for trace in map(json.loads, (folder / "traces.jsonl").read_text().splitlines()):
        code, actions = (trace["candidate"][key] for key in ("rules_code", "in_env_actions"))
        if (kind := trace["kind"]) not in stacks:
            stacks[kind] = (
                real if kind == "accepted" else imported(checkpoint(code, actions))
            ).stacks[0]
        with eh.load(stacks[kind]) as env:
            env.reset()
            for theirs in trace["steps"]:
                call, seen = theirs["raw_action"], theirs["filtered_observation"]
                step = env.step(eh.Action(name=call["name"], args=call["kwargs"]))
                assert (step.reward, step.terminated) == (
                    theirs["raw_reward"],
                    theirs["terminated"],
                )
                assert step.observation.data == seen["data"]
                if theirs["blocked_reason"]:  # We go on to repeat the last step's result.
                    blocked += 1
                    assert step.refused and seen["text"].split("\n\n")[0] in step.observation.text
                else:
                    assert step.observation.text == seen["text"]
            assert env.score().success == trace["success"]
    assert blocked and len(stacks) == 3


def test_hooks_rewrite_keep_extras_and_end_an_episode_without_winning_it(imported):
    code = "from envharness.core.types import Action\n" + rules("""
        def __init__(self, inner):
            super().__init__(inner)
            self.mark = "#"
        def filter_action(self, action, env_state):
            env_state.extras["calls"] = env_state.extras.get("calls", 0) + 1
            return Action(name="reset") if action.name == "undo" else action
        def modify_transition(self, action, raw_response, env_state):
            return raw_response.model_copy(update={"terminated": env_state.extras["calls"] == 2})
        def filter_observation(self, obs, env_state):
            return Observation(text=f"{self.mark}{env_state.extras.get('calls')}", data={})
    """)
    with eh.load(imported(checkpoint(code)).stacks[0]) as env:
        for _ in range(2):
            assert env.reset().text == "#None"
            first, second = env.step("undo"), env.step("undo")
            assert (first.observation.text, first.refused, first.truncated) == ("#1", False, False)
            assert second.truncated and not second.terminated and not env.score().success


def transition(line):
    return f"def modify_transition(self, action, r, env_state):\n    {line}\n    return r"


OVERREACH = [
    ("def evaluate(self): return True", "evaluate (line 2) tries to change the reward"),
    ("def modify_reward(self, r, s): return 1", "no longer exists, and tries to change the reward"),
    ("def setup_initial_state(self, s): pass", "hook that no longer exists"),
    ("def filter_actions(self, a, s): return a", "Did you mean filter_action?"),
    (transition("r.reward += 1"), "Line 3 of the Rules tries to change the reward"),
    (transition("r = r.model_copy(update={'reward': 5})"), "tries to change the reward"),
    (transition("setattr(r, 'rew' + 'ard', 7)"), "changes the reward from 0.0 to 7"),
    (transition("r.reward = 0"), "changes the reward from 1.0 to 0"),
    (transition("r.info['won'] = True"), "changes who won"),
    (transition("env_state.success = True"), "writes env_state.success"),
]


@pytest.mark.parametrize(("body", "message"), OVERREACH)
def test_obsolete_hooks_and_reward_changes_are_named_and_never_take_effect(imported, body, message):
    result = imported(checkpoint(rules(body)))
    assert not result.stacks and message in result.refused[0].message
    result = imported(checkpoint(rules(body)), ignore_unsupported=True)
    assert message in result.notes[0].message and "ImportedRules" not in result.notes[0].message
    with eh.load(result.stacks[0]) as env:
        env.reset()
        assert env.step("stop").reward == 0 and not env.score().success
        assert sum(turn.reward for turn in eh.play(env, SolverAgent(env)).turns) == 1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (checkpoint("class _Rules(Rules:"), "do not compile"),
        (checkpoint("class Other(Rules): ..."), "must define `_Rules`"),
        (checkpoint(rules(transition("self.inner.step(action)"))), "cannot reach the env"),
        (checkpoint(rules(transition("env_state.nope"))), "line 3 of its code"),
        (checkpoint(rules(transition("return 3"))), "returned int, not EnvResponse"),
        (checkpoint(actions=[{"name": "stop"}]), "ends the episode"),
        (checkpoint(reset_seed=100), "--task 100=3,3,7,7"),
        ({**checkpoint(), "schema_version": 2}, "only 1 can be read"),
        ({**checkpoint(), "env": {"type": "os:system"}}, "Unknown env type"),
        ({**checkpoint(), "harnesses": [{"type": "link", "state": {}}]}, "harnesses[0].type"),
    ],
)
def test_what_cannot_play_here_is_refused_with_its_cause(imported, data, message):
    result = imported(data)
    assert not result.stacks and message in result.refused[0].message


def test_a_list_of_entries_is_read_and_one_refusal_spares_the_rest(imported):
    result = imported([checkpoint(), 3, checkpoint(reset_options={"numbers": [4, 6]})])
    assert len(set(result.stacks)) == 2 and result.refused[0].origin.endswith("saved.json[1]")


def test_imported_code_runs_only_in_the_sandbox(imported, tmp_path):
    marker = tmp_path / "marker"
    result = imported(checkpoint(f"open({str(marker)!r}, 'w')\n" + rules("pass")))
    assert "PermissionError" in result.refused[0].message and not marker.exists()


def test_importing_again_keeps_a_stack_that_differs(imported):
    first = imported(checkpoint()).stacks
    other = imported(checkpoint(reset_seed=7), tasks={7: "4,6"}).stacks
    assert imported(checkpoint()).stacks == first != other
    assert "numbers=[4, 6]" in eh.load(other[0]).reset().text


def test_a_corpus_as_windows_saves_it_becomes_stacks_that_play(alfworld_data, envrigger, tmp_path):
    tasks = eh.make("alfworld", split="valid_seen").tasks()
    games = [f"json_2.1.1/valid_seen/{task}/game.tw-pddl" for task in tasks[:4]]
    code = rules("""
        def filter_action(self, action, env_state):
            if action.kwargs["text"] == "inventory":
                return Blocked(reason="No peeking.")
            return Action(name="do", kwargs={"text": action.kwargs["text"].lower()})
        def filter_observation(self, obs, env_state):
            listed = [c for c in obs.data["admissible_commands"] if c != "inventory"]
            return Observation(text=obs.text, data={**obs.data, "admissible_commands": listed})
    """)
    setup = [{"name": "do", "kwargs": {"text": text}} for text in ("fly", "look")]
    rows = [
        {"game_file": games[0], "rules_code": rules("def old(self): ...")},
        {"game_file": games[0].replace("/", "\\"), "rules_code": code, "in_env_actions": setup},
        {"game_file": games[1]},
        {"game_file": games[2], "mutation_code": "class _Mutation: ..."},
        {"game_file": games[3].replace("trial", "other")},
    ]
    lines = [*map(json.dumps, rows), '{"game_file": "torn', "", ""]
    (tmp_path / "corpus.jsonl").write_text("\r\n".join(lines), encoding="utf-16", newline="")
    result = envrigger("import", "corpus.jsonl", "--out", "stacks", "--json", status=1)
    assert sorted(r["origin"] for r in result["refused"]) == [
        f"corpus.jsonl:{n}" for n in (4, 5, 6)
    ]
    assert "last row" in result["notes"][0]["message"] and "'fly'" in result["notes"][1]["message"]
    with eh.load(tmp_path / result["stacks"][0]) as env:
        assert "inventory" not in env.reset().commands and env.task == tasks[0]
        assert env.step("inventory").observation.text.startswith("[blocked] No peeking.\n\n")
        assert not env.step("LOOK").refused
    assert eh.run(stack=tmp_path / "stacks", agent="solver", out=tmp_path / "run").successes == 2


def test_traces_and_missing_games_are_bad_input(test_data, tmp_path):
    with pytest.raises(eh.InputError, match="envrigger diagnose"):
        import_reference(test_data / "dumps/envharness_reference/traces.jsonl", out=tmp_path)
    (corpus := tmp_path / "corpus.jsonl").write_text('{"game_file": "train/a/b/game.tw-pddl"}')
    with pytest.raises(eh.InputError, match="envrigger data alfworld"):
        import_reference(corpus, out=tmp_path, options={"data": str(tmp_path)})


KEYS = "type state actions name kwargs text rules_code reset_options reset_seed numbers".split()
JUNK = st.recursive(
    st.none() | st.integers() | st.sampled_from(["toy24", "alfworld", "setup", "rules", "do"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)


@settings(max_examples=60)
@given(JUNK, JUNK, st.text(max_size=30))
def test_any_entry_is_read_or_refused_as_bad_input(first, second, text):
    for read in (
        lambda: formats.read_checkpoint({**checkpoint(), "env": first}, {}),
        lambda: formats.read_checkpoint({**checkpoint(), "harnesses": second}, {}),
        lambda: formats.read_row({"game_file": text, "in_env_actions": second}),
        lambda: review.unsupported(rules(text)),
    ):
        try:
            assert isinstance(read(), formats.Saved | list)
        except eh.InputError as error:
            assert str(error)
