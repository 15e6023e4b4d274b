"""Files that other people's tools wrote."""

import json
from collections import Counter

import pytest

from envharness.core.codec import decode_episode, encode_episode
from envharness.core.errors import InputError
from envharness.core.records import Ending, Episode
from envharness.dumps.reading import Dump


@pytest.fixture(scope="module")
def expected(dumps):
    return json.loads((dumps / "expected.json").read_text())


@pytest.fixture(scope="module")
def everything(dumps):
    dump = Dump([dumps])
    return dump, list(dump)


@pytest.fixture
def of(everything):
    return lambda part: [episode for episode in everything[1] if part in episode.source]


def outcomes(episodes):
    return Counter(episode.outcome.value for episode in episodes)


def test_each_file_alone_has_its_counts(dumps, expected):
    for name, counts in expected.items():
        dump = Dump([dumps / name])
        if counts["rule"].startswith("sidecar"):
            with pytest.raises(InputError, match=r"no trajectories|No episodes"):
                list(dump)
            continue
        episodes = list(dump)
        judged = any(episode.score for episode in episodes)
        successes = outcomes(episodes)["success"] if judged else None
        assert (len(episodes), successes) == (counts["episodes"], counts["successes"]), name
        assert dump.skipped == [], name


def test_the_whole_folder_is_the_sum_of_its_files(everything, expected):
    dump, episodes = everything
    files = expected.values()
    continuations = 1
    assert len(episodes) == sum(file["episodes"] for file in files) - continuations
    assert outcomes(episodes)["success"] == sum(
        file.get("successes_with_sidecar", file["successes"]) or 0 for file in files
    )
    assert len({episode.id for episode in episodes}) == len(episodes)
    assert sum(source.episodes for source in dump.sources) == len(episodes)
    assert dump.skipped_count == 0


def test_episodes_are_valid_records(everything):
    for episode in everything[1][::7]:
        assert Episode.model_validate_json(episode.model_dump_json()) == episode
        assert decode_episode(json.loads(encode_episode(episode))).id == episode.id


def test_reports_judge_their_own_run_only(of, expected):
    for name, counts in expected.items():
        if "successes_with_sidecar" in counts:
            assert of(name)[0].score.success == bool(counts["successes_with_sidecar"]), name
    outages = of("api_errors")
    assert [(episode.error.source, episode.score) for episode in outages] == [
        ("provider", None)
    ] * 4


@pytest.mark.parametrize("part", ["knowagent", "alfworld_chat", "alfworld_steps", "nemo_gym"])
def test_an_observation_follows_its_action_and_is_only_the_envs_text(of, part):
    turns = [turn for episode in of(part) for turn in episode.turns]
    moves = [turn for turn in turns if turn.action.text.startswith(("go to ", "open "))]
    assert moves
    for turn in moves:
        place = " ".join(turn.action.text.split()[-2:])
        text = turn.observation.text
        assert place in text or text in ("", "Nothing happens.")
        assert turn.refused == (text == "Nothing happens.")
    assert not any("admissible" in turn.observation.text for turn in turns)
    assert not any(turn.action.name.startswith(("Think", "ActionPath", "<")) for turn in turns)


@pytest.mark.parametrize(
    ("part", "count", "action", "observation", "goal"),
    [
        ("knowagent", 14, "go to shelf 8", "On the shelf 8, you", "put some keychain on drawer."),
        ("webshop", 4, "search[long clip-in", "[Back to Search]", "i need a long clip-in"),
        ("021612", 6, "go to desk 1", "You arrive at desk 1.", "examine the alarmclock"),
        ("all_trajectories", 2, "go to fridge 1", "You arrive at fridge 1.", "clean some potato"),
        ("attempt_1", 5, "go to fridge 1", "You arrive at fridge 1.", "clean some potato"),
        ("traj_20250829_041120", 17, "look", "You are in the middle", "put a book in armchair."),
        ("nemo_gym", 25, "look at alarmclock", "Nothing happens.", "look at alarmclock under"),
        ("linear-history", 7, 'bash(command="mkdir test_dir")', "root@", "Create a file called"),
        ("no_function_calling", 2, "execute_bash(command=", "[The command", "Create a file"),
        ("browser.json", 5, 'web_browser_go(url="https', "[132] link", "Use the web browser"),
        ("marshmallow", 93, 'bash(command="pwd && ls -la")', "/testbed\n", "3.0: DateTime"),
        ("github_issue", 10, 'bash(command="cat ', "cat: /Users", "Please solve this issue"),
        ("resolver", 4, 'bash(command="touch LICENSE")', "root@", "Please fix the following"),
        ("multi_swe", 22, 'bash(command="ls -l ', "total 300", "ponyc segfaults"),
        ("prontoqa", 4, 'run_ipython(code="%pip', "[Package installed", "You are a helpful"),
        ("pydicom-1458", 12, "create reproduce_bug.py", "[File: /pydicom", "Pixel Representation"),
        ("calling_simple", 5, "find_file missing_colon.py", "Found 1 matches", "SyntaxError"),
        ("tau1_single", 20, 'respond(text="I', "My user ID is", "You are mia_li_3668"),
        ("no-user", None, "get_customer_by_phone(", '{"customer_id"', "The user is experiencing"),
        ("sharegpt", None, 'respond(text="Of course!', "I have chicken", "Hi, I have some"),
        ("math-python", None, 'python(code="from sympy', "Traceback", "Let "),
        ("wordle", 4, "guess [arise]", "A R I S E\n", "[GAME] You are Playing Wordle"),
    ],
)
def test_the_first_episode_opens_as_its_file_does(of, part, count, action, observation, goal):
    episode = of(part)[0]
    assert episode.first.goal.startswith(goal)
    assert episode.turns[0].action.text.startswith(action)
    assert episode.turns[0].observation.text.startswith(observation)
    assert count in (None, len(episode.turns))


def test_thoughts_stay_with_the_action_they_led_to(of):
    assert of("knowagent")[0].turns[1].thought.startswith("No keychain found on shelf 8")
    assert of("webshop")[0].turns[1].thought.startswith("B08H5DCD65 is long clip-in")
    assert "think" not in {turn.action.name for e in of("tau1_gpt") for turn in e.turns}


def test_tasks_name_the_game_and_are_shared_by_trials(of):
    game = "pick_and_place_simple-Book-None-ArmChair-229"
    assert of("traj_20250829_041120")[0].task == f"{game}/trial_T20190906_203105_670913"
    assert of("chat_20250829_041120")[0].task == game
    assert set(Counter(episode.task for episode in of("tau1_gpt")).values()) == {4}
    assert set(Counter(episode.task for episode in of("wordle")).values()) == {3}


def test_a_missing_score_is_unknown_and_a_partial_one_is_kept(of):
    episodes = of("webshop")
    assert outcomes(episodes) == {"success": 179, "failure": 281, "unknown": 40}
    assert episodes[2].score.value == 0.75


def test_endings_and_refusals(of):
    assert Counter(episode.ending for episode in of("multi_swe"))[Ending.STEP_LIMIT] == 1
    assert {episode.ending for episode in of("nemo_gym")} == {Ending.TRUNCATED}
    assert {episode.turns[-1].action.name for episode in of("deepseek_chat/")} == {"submit"}
    for part, refused in (("4trials", 17), ("webshop", 310), ("traces.jsonl", 6)):
        assert sum(turn.refused for e in of(part) for turn in e.turns) == refused


def test_a_success_rule_replaces_the_default(dumps):
    dump = Dump([dumps / "verifiers" / "wordle*"], success="reward > 0.9")
    assert outcomes(dump) == {"success": 14, "failure": 1}
    assert [source.rule for source in dump.sources] == ["reward > 0.9"]
