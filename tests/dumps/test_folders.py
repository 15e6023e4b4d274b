import io
import sys
from types import SimpleNamespace

import pytest

from envharness.core.codec import encode_episode
from envharness.core.errors import InputError
from envharness.core.records import Action, Episode, Observation, Score, Turn
from envharness.dumps.reading import Dump

STEPS = {"steps": [{"action": "look", "observation": "A bed."}]}


def ours(name):
    turn = Turn(action=Action(text="look"), observation=Observation(text="A bed."))
    return Episode(id=name, env="toy", stack="dark", turns=[turn], score=Score(success=True))


def ids(*paths):
    return [episode.id for episode in Dump(paths)]


def outcomes(*paths):
    return [episode.outcome.value for episode in Dump(paths)]


def test_our_runs_and_rigs(write, tmp_path):
    for run in ("rig/baseline", "rig/trials", "runs/a", "runs/a/b"):
        write(f"{run}/run.json", {"version": 1})
        write(f"{run}/episodes.jsonl", encode_episode(ours(run)))
        write(f"{run}/other.json", STEPS)
    write("rig/rig.json", {"version": 1})
    assert ids(tmp_path) == ["rig/baseline", "runs/a", "runs/a/b"]
    [episode] = Dump([tmp_path / "rig/trials"])
    assert episode.model_copy(update={"source": ""}) == ours("rig/trials")
    assert next(iter(Dump([tmp_path], success='outcome=="failure"'))).outcome == "failure"


def test_a_newer_run_asks_for_an_upgrade(write):
    with pytest.raises(InputError, match="Upgrade"):
        ids(write("episodes.jsonl", [{"envharness": 99, "id": "a"}]))


def test_order_is_natural_and_each_file_is_read_once(write, tmp_path):
    for name in ("10", "9", "sub/1"):
        write(f"{name}.json", STEPS)
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert ids(tmp_path, tmp_path / "9.json", tmp_path / "*.json") == ["9", "10", "1"]


def test_ids_change_only_on_collision(read):
    episodes = read([STEPS | {"id": name} for name in ("a", "a#2", "a", "a", 0)])
    assert [episode.id for episode in episodes] == ["a", "a#2", "a#3", "a#4", "0"]


def test_unrelated_files_pass_in_silence_but_a_damaged_dump_does_not(write, tmp_path):
    write("good.json", STEPS)
    write("config.json", {"model": "m", "steps": 50, "command": "run"})
    write("tasks.json", {"steps": [{"command": "make"}]})
    write("README.md", "Action: x\nObservation: y\n")
    write("plot.png", b"\x89PNG\0\0")
    write("empty.log", "")
    write("scores.csv", "name,score\na,1\n")
    write("cut.traj", '{"trajectory": [{"action": "l')
    dump = Dump([tmp_path])
    assert len(list(dump)) == 1
    assert [skip.location for skip in dump.skipped] == [f"{tmp_path / 'cut.traj'}, line 1"]


@pytest.mark.parametrize(
    ("main", "duplicate"),
    [("traces.jsonl", "policy_calls.jsonl"), ("output.jsonl", "llm_completions/t/1.json")],
)
def test_logs_of_model_calls_are_not_more_episodes(write, tmp_path, main, duplicate):
    write(main, [STEPS | {"id": "a"}])
    write(duplicate, [{"messages": [{"role": "user", "content": "Go."}]}])
    assert ids(tmp_path) == ["a"]


def test_standard_input(write, monkeypatch):
    content = write("x", [STEPS, STEPS]).read_bytes()
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(content)))
    assert ids("-") == ["stdin", "stdin#2"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("Dear diary", "Expected trajectories as JSON"),
        (b"\0\1\2\3\4\5\0\0" * 9, "Expected trajectories"),
        (b"PK\x03\x04junk", "zip archive is damaged"),
        (b"PAR1junk", "not valid Parquet"),
        (b"\x1f\x8bjunk", "Expected trajectories"),
        ([{"moves": 1, "meta": {"ok": 2}}], "fields found are: moves, meta.ok"),
    ],
)
def test_nothing_readable_says_what_was_expected(write, content, message):
    with pytest.raises(InputError, match=message):
        ids(write("dump", content))


def test_a_missing_path_is_refused_at_once(tmp_path):
    with pytest.raises(InputError, match="No file or folder matches"):
        Dump([tmp_path / "*.jsonl"])


def test_a_report_speaks_only_for_its_own_run(write, tmp_path):
    for run in "ab":
        write(f"{run}/out.jsonl", [STEPS | {"instance_id": task} for task in "wxyz"])
    write("a/report.json", {"resolved_ids": ["w"], "unresolved_ids": ["x"], "error_ids": ["y"]})
    judged = ["success", "failure", "error", "unknown"]
    assert outcomes(tmp_path) == judged + ["unknown"] * 4
    assert outcomes(tmp_path / "a/out.jsonl") == judged


def test_reports_kept_apart_are_matched_by_name(write, tmp_path):
    for run, resolved in (("big", True), ("small", False), ("third", None)):
        write(f"trajs/{run}/t.json", STEPS | {"instance_id": "t"})
        if resolved is not None:
            write(f"logs/{run}/t/report.json", {"t": {"resolved": resolved}})
    assert outcomes(tmp_path) == ["success", "failure", "unknown"]


def test_a_harbor_trial(write, tmp_path):
    steps = [{"source": "user", "message": "Go."}, {"source": "agent", "message": "Done."}]
    write("t1/agent/trajectory.json", {"schema_version": "ATIF-v1.6", "steps": steps})
    write("t1/result.json", {"task_name": "t", "verifier_result": {"rewards": {"reward": 1.0}}})
    write("t1/agent/episode-0/debug.json", {"messages": [{"role": "user", "content": "Go."}]})
    [episode] = Dump([tmp_path])
    assert (episode.task, episode.outcome) == ("t", "success")
