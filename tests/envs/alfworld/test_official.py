"""The fast engine against the official one, and the official one made safe."""

import json
import os
import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

import envharness as eh
from benchmarks.alfworld.differential import coverage, differences, record, walk
from envharness.envs.alfworld import official
from envharness.envs.alfworld.domain import UnsupportedGame
from envharness.envs.alfworld.game import GameFile, read_game_file
from envharness.envs.alfworld.official import EngineError, OfficialEngine

pytestmark = pytest.mark.usefixtures("needs_official")
VERBS = "clean close cool examine go heat help inventory look move open put slice take use"


@pytest.fixture(scope="module")
def engine():
    if not official.is_installed():
        pytest.skip("the alfworld extra is not installed")
    engine = OfficialEngine()
    yield engine
    engine.close()


def transcript_of(engine, env, folder, task, seed=0):
    env.reset(task)
    [path] = folder.glob(f"{env.split}/{task}/game.tw-pddl")
    return record(engine, read_game_file(path), walk(env.hidden_world(), random.Random(seed)))


def test_identical_on_a_sample_that_reaches_every_verb(engine, alfworld_games, alfworld_put_games):
    reached = Counter()
    for folder, split in [(alfworld_games, "valid_seen"), (alfworld_put_games, "valid_unseen")]:
        env = eh.make("alfworld", split=split, data=folder)
        shuffled = random.Random(0).sample(env.tasks(), 100)
        one_a_type = sorted({env.task_type(task): task for task in shuffled}.values())
        for seed, task in enumerate(one_a_type[:: 1 if split == "valid_seen" else 3]):
            transcript = transcript_of(engine, env, folder / "json_2.1.1", task, seed)
            assert differences(env, task, transcript) == []
            reached.update(coverage(transcript))
    assert reached["won"] == reached["games"] == 8
    assert [verb for verb in [*VERBS.split(), "refused"] if not reached[verb]] == []


@pytest.mark.parametrize(
    "edits",
    [
        [],
        [("agent1 loc_bar_0", "agent1 loc_bar_1")],
        [("(pickupable Cup_bar_1)", "(pickupable Cup_bar_1) (opened Cabinet_bar_1) ; a comment\n")],
        [
            ("You close the {r.name}.", "Shut: {r.definite + ' ' + r.name}!"),
            ('"open {r}"', '"pry {r}"'),
        ],
    ],
    ids=["plain", "starts at a receptacle", "starts open", "other words"],
)
def test_identical_on_edited_games(engine, tiny, tmp_path, edits):
    env = tiny(*edits)
    for seed in range(4):
        transcript = transcript_of(engine, env, tmp_path, env.tasks()[0], seed)
        assert isinstance(env.hidden_world().won, bool)  # It is on the fast engine.
        assert differences(env, env.task, transcript) == []
    transcript["shown"][3][1].reverse()
    assert len(differences(env, env.task, transcript)) == 1


def test_our_caches_do_not_change_the_official_engine(engine, tiny, tmp_path):
    env, stock = tiny(), OfficialEngine(stock=True)
    transcripts = [transcript_of(one, env, tmp_path, env.tasks()[0]) for one in (engine, stock)]
    stock.close()
    assert transcripts[0] == transcripts[1]


@pytest.mark.parametrize("version", ["ours", "the package's"])
def test_identical_on_both_versions_of_the_domain_and_grammar(engine, tiny, tmp_path, version):
    """The package's own files clean only in a basin, and word `help` through a rule."""
    env = tiny(
        ("MicrowaveType - rtype", "MicrowaveType - rtype SinkType - rtype"),
        ("Shelf_bar_2 ShelfType)", "Shelf_bar_2 SinkType) (cleanable Mug_bar_1)"),
    )
    [path] = tmp_path.glob("train/*/*/game.tw-pddl")
    if version != "ours":
        data = Path(find_spec("alfworld").origin).with_name("data")
        logic = {"pddl_domain": "alfred.pddl", "grammar": "alfred.twl2"}
        texts = {key: (data / name).read_text() for key, name in logic.items()}
        path.write_text(json.dumps(json.loads(path.read_text()) | texts))
    commands = ["help", "go to shelf 1", "take mug 2 from shelf 1", "clean mug 2 with shelf 1"]
    transcript = record(engine, read_game_file(path), commands)
    assert differences(env, env.tasks()[0], transcript) == []
    assert bool(env.hidden_world().facts.flags["isclean"]) == (version == "ours")


def test_a_game_that_is_not_understood_goes_to_the_official_engine(tiny, caplog):
    with tiny(("(not (opened ?r))\n                (increase", "(checked ?r) (increase")) as env:
        env.reset()
        for command in ["go to cabinet 1", "open cabinet 1", "close cabinet 1"]:
            env.step(command)
        assert "is open" in env.step("examine cabinet 1").observation.text
        assert "official engine: its domain differs" in caplog.text
        assert env.state()["target"] == "mug"
        with pytest.raises(UnsupportedGame):
            env.solve()


def test_threads_solve_and_restore_on_it_and_our_process_is_untouched(tiny):
    argv, stdout = list(sys.argv), sys.stdout

    def play(env):
        with env:
            env.reset()
            texts = [env.step("go to shelf 1").observation.text]
            saved = env.snapshot()
            env.step("take cup 1 from shelf 2")
            env.restore(saved)
            texts += [env.step(action).observation.text for action in env.solve()]
            return texts, env.score().success

    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(
            play, [tiny(), tiny(engine="textworld"), tiny(engine="textworld")]
        )
    assert first[1]
    assert others == [first, first]
    assert (sys.argv, sys.stdout) == (argv, stdout)


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="it reads /proc")
def test_nothing_builds_up_over_300_resets(tiny, monkeypatch):
    def usage(env):
        pid = env._official._child._process.pid
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        return pid, pages, len(list(Path("/proc/self/fd").iterdir()))

    monkeypatch.setattr(official, "RESETS_PER_PROCESS", 150)
    with tiny(engine="textworld") as env:
        samples = [env.reset() and usage(env) for _ in range(300)]
    (_, early_pages, early_files), (_, late_pages, late_files) = samples[149], samples[299]
    assert late_pages < early_pages * 1.1
    assert late_files <= early_files
    pids = {pid for pid, _, _ in samples}
    assert len(pids) == 2
    assert not any(Path(f"/proc/{pid}").exists() for pid in pids)


def test_a_dead_engine_is_an_error_and_the_next_reset_recovers(tiny):
    with tiny(engine="textworld") as env:
        first = env.reset()
        os.kill(env._official._child._process.pid, 9)
        with pytest.raises(EngineError):
            env.step("look")
        assert env.reset() == first
        env.close()
        with pytest.raises(EngineError, match="not running"):
            env.step("look")


def test_a_game_that_it_cannot_load_is_an_error(engine):
    with pytest.raises(EngineError, match="failed"):
        engine.reset(GameFile("(", "", ""))
