import pytest

import envharness as eh
from benchmarks.alfworld.scripted import play
from envharness.core.records import Turn
from envharness.envs.alfworld.env import AlfWorld
from envharness.envs.alfworld.text import read_command, sort_of

DETECTORS = {detector.mode: detector for detector in AlfWorld.detectors()}
FETCH = ["go to shelf 1", "take mug 2 from shelf 1"]
HEAT = ["go to microwave 1", "heat mug 2 with microwave 1"]
DELIVER = ["go to cabinet 1", "open cabinet 1", "move mug 2 to cabinet 1"]
TWO = ("put a hot mug in cabinet.", "put two mug in cabinet.")


def episode_of(env, commands):
    first = env.reset()
    steps = [env.step(command) for command in commands]
    turns = [
        Turn(
            action=command,
            observation=s.observation,
            refused=s.refused,
            intervention=s.intervention,
        )
        for command, s in zip(commands, steps, strict=True)
    ]
    return eh.Episode(id="e", first=first, turns=turns)


def as_an_old_log(episode):
    def bare(observation):
        text = observation.text
        text = text.split(". ", 1)[1] if text.startswith("You arrive") else text
        if text.startswith("You move"):
            text = text.replace("move", "put", 1).replace(" to the ", " in/on the ")
        return eh.Observation(text=text)

    def swapped(text):
        if text.startswith("move "):
            return text.replace("move", "put", 1).replace(" to ", " in/on ")
        return (
            text.replace("put", "move", 1).replace(" in/on ", " to ") if "in/on" in text else text
        )

    turns = [
        Turn(action=swapped(t.action.text), observation=bare(t.observation)) for t in episode.turns
    ]
    return eh.Episode(id="e", first=bare(episode.first), turns=turns)


def modes(episode):
    found = {mode: [s.step for s in detector.find(episode)] for mode, detector in DETECTORS.items()}
    return {mode: steps for mode, steps in found.items() if steps}


@pytest.mark.parametrize("old", [False, True], ids=["move grammar", "old put log"])
@pytest.mark.parametrize(
    ("commands", "expected", "edits"),
    [
        (FETCH + HEAT + DELIVER, {}, []),
        (FETCH + DELIVER, {"skipped_treatment": [5]}, []),
        ([*FETCH, *DELIVER, "take mug 2 from cabinet 1", *HEAT], {}, []),
        (["go to shelf 2", "take cup 1 from shelf 2"], {"wrong_object": [2]}, []),
        (["go to microwave 1", "go to cabinet 1"], {"unopened_container": [1]}, []),
        (["go to microwave 1", *FETCH], {}, []),
        (FETCH + HEAT + DELIVER[::2], {"unopened_container": [6]}, []),
        (["go to shelf 1", "go to cabinet 1"], {"overlooked_target": [1]}, []),
        (["go to shelf 1", "go to cabinet 1", *FETCH], {}, []),
        ([*FETCH, "put mug 2 in/on shelf 1"], {"wrong_verb": [3]}, []),
        ([*FETCH, "put mug 2 on shelf 1"], {"wrong_verb": [3]}, []),
        (["go to cabinet 1", "take mug 1 from cabinet 1"], {"unseen_reference": [2]}, []),
        (HEAT, {"unseen_reference": [2]}, []),
        (["open cabinet 1"], {"acted_from_afar": [1]}, []),
        ([*FETCH, "examine shelf 2", "take cup 1 from shelf 2"], {"hands_full": [4]}, []),
        ([*FETCH, "go to shelf 2"], {"shared_location": [3]}, []),
        (
            [*FETCH, "go to shelf 1", "go to shelf 9", "sing"],
            {"invalid_action": [3, 5], "unseen_reference": [4]},
            [],
        ),
        (FETCH + DELIVER + ["look"] * 4, {"forgotten_second": [5]}, [TWO]),
        ([*FETCH, *DELIVER, "look", "look", "go to microwave 1", "open microwave 1"], {}, [TWO]),
        (
            [
                *FETCH,
                "move mug 2 to shelf 1",
                "go to microwave 1",
                "open microwave 1",
                "take mug 1 from microwave 1",
                "go to shelf 2",
                "move mug 1 to shelf 2",
            ],
            {"split_pair": [8]},
            [(TWO[0], "put two mug in shelf."), ("(inReceptacle Mug_bar_1 Shelf_bar_1)", "")],
        ),
    ],
)
def test_finds_exactly_what_happened(tiny, commands, expected, edits, old):
    episode = episode_of(tiny(*edits), commands)
    episode = as_an_old_log(episode) if old else episode
    assert modes(episode) == expected


def test_a_block_by_a_layer_is_nobodys_mistake(tiny):
    class Stuck(eh.Rules):
        def filter_action(self, action, state):
            return eh.Blocked() if "cabinet" in action.text else action

    assert modes(episode_of(Stuck(tiny()), [*FETCH, "go to cabinet 1"])) == {}


def test_the_flawless_agent_shows_no_mode(env, sample):
    assert [task for task in sample[:200] if modes(play(env, task, {}))] == []


def test_each_linked_game_is_judged_by_its_own_task(alfworld_data, sample):
    def link(first, second, flaws):
        return play(eh.Link(eh.make("alfworld"), eh.make("alfworld"), second), first, flaws)

    treated = next(task for task in sample if task.startswith("pick_heat"))
    simple = next(task for task in sample if task.startswith("pick_and"))
    assert modes(link(simple, treated, {})) == {}
    episode = link(simple, treated, {"skipped_treatment": 1})
    placements = [n for n, turn in enumerate(episode.turns, 1) if turn.action.name == "move"]
    assert modes(episode) == {"skipped_treatment": placements[1:]}


def test_recognises_its_own_episodes_only(knowagent):
    assert all(map(AlfWorld.recognises, knowagent))
    assert AlfWorld.recognises(knowagent[0].model_copy(update={"first": None}))
    shop = Turn(action="search[mug 1]", observation=eh.Observation(text="A mug 1, $3."))
    assert not AlfWorld.recognises(eh.Episode(id="e", turns=[shop]))
    assert modes(eh.Episode(id="e")) == {}


def is_true(mode, world, command, target):
    """A sighting's claim, checked against the engine's state before that step."""
    here = world.receptacles_here()
    if mode == "shared_location":
        return command.place in here
    if mode == "hands_full":
        return world.held is not None
    if mode == "wrong_object":
        return sort_of(command.thing) != target
    if mode == "skipped_treatment":
        return not any(
            command.thing in world.facts.flags[f] for f in ("ishot", "iscool", "isclean")
        )
    if mode == "unopened_container":
        return world.is_closed(command.place)
    return world.held is None and target in map(sort_of, world.contents(command.place))


@pytest.mark.parametrize(
    ("mode", "episodes"),
    [
        ("shared_location", 91),
        ("hands_full", 28),
        ("wrong_object", 44),
        ("skipped_treatment", 8),
        ("unopened_container", 40),
        ("overlooked_target", 80),
    ],
)
def test_sightings_in_real_episodes_are_true_of_the_game(env, knowagent, mode, episodes):
    cited = [(e, {s.step for s in DETECTORS[mode].find(e)}) for e in knowagent]
    cited = [(episode, steps) for episode, steps in cited if steps]
    assert len(cited) == episodes
    for episode, steps in cited:
        env.start_replay(episode)
        for step, turn in enumerate(episode.turns, 1):
            if step in steps:
                command = read_command(turn.action.text)
                assert is_true(mode, env.hidden_world(), command, env.state()["target"]), episode.id
            env.step(env.translate(turn.action, turn.observation))
