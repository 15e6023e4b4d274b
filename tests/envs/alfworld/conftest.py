import json
import random

import pytest

import envharness as eh
from envharness.envs.alfworld import official

TINY_TASK = "pick_heat_then_place_in_recep-Mug-None-Cabinet-1/trial_T20190101_000000_000000"
_THINGS = {
    "object": ["Mug_bar_1", "Mug_bar_2", "Cup_bar_1", "DeskLamp_bar_1"],
    "receptacle": ["Shelf_bar_1", "Shelf_bar_2", "Cabinet_bar_1", "Microwave_bar_1"],
    "location": ["loc_bar_0", "loc_bar_1", "loc_bar_2", "loc_bar_3"],
    "otype": ["MugType", "CupType", "DeskLampType"],
    "rtype": ["ShelfType", "CabinetType", "MicrowaveType"],
    "agent": ["agent1"],
}
_FACTS = """
(atLocation agent1 loc_bar_0)
(receptacleAtLocation Shelf_bar_1 loc_bar_1) (receptacleAtLocation Shelf_bar_2 loc_bar_1)
(receptacleAtLocation Cabinet_bar_1 loc_bar_2) (receptacleAtLocation Microwave_bar_1 loc_bar_3)
(receptacleType Shelf_bar_1 ShelfType) (receptacleType Shelf_bar_2 ShelfType)
(receptacleType Cabinet_bar_1 CabinetType) (receptacleType Microwave_bar_1 MicrowaveType)
(openable Cabinet_bar_1) (openable Microwave_bar_1)
(objectType Mug_bar_1 MugType) (objectType Mug_bar_2 MugType) (objectType Cup_bar_1 CupType)
(objectType DeskLamp_bar_1 DeskLampType) (toggleable DeskLamp_bar_1)
(pickupable Mug_bar_1) (pickupable Mug_bar_2) (pickupable Cup_bar_1)
(heatable Mug_bar_1) (heatable Mug_bar_2)
(canContain ShelfType MugType) (canContain CabinetType MugType) (canContain MicrowaveType CupType)
(inReceptacle Mug_bar_1 Shelf_bar_1) (inReceptacle Mug_bar_1 Shelf_bar_2)
(inReceptacle Mug_bar_2 Microwave_bar_1) (inReceptacle Cup_bar_1 Shelf_bar_1)
(inReceptacle DeskLamp_bar_1 Shelf_bar_2) (objectAtLocation Mug_bar_1 loc_bar_1)
"""
_HOT_MUG = """(exists (?r - receptacle ?o - object) (and (objectType ?o MugType)
(receptacleType ?r CabinetType) (isHot ?o) (inReceptacle ?o ?r)))"""


@pytest.fixture
def env(alfworld_games):
    return eh.make("alfworld", data=alfworld_games)


@pytest.fixture(scope="session")
def sample(alfworld_games):
    """Training tasks, in a seeded order."""
    tasks = eh.make("alfworld", data=alfworld_games).tasks()
    return random.Random(7).sample(tasks, len(tasks))


@pytest.fixture(scope="session")
def knowagent(test_data):
    from envharness.dumps.reading import Dump

    return list(Dump([test_data / "dumps/react_text/knowagent_alfworld_llama2-13b_D0.jsonl"]))


@pytest.fixture
def needs_official():
    if not official.is_installed():
        pytest.skip("the alfworld extra is not installed")


@pytest.fixture
def tiny(alfworld_games, tmp_path):
    """Builds an env on one small game of ours, with `edits` of (old, new) text applied."""
    real = next((alfworld_games / "json_2.1.1/valid_seen").glob("*/*/game.tw-pddl"))
    base = json.loads(real.read_text())
    before, _, rest = base["grammar"].partition("Your task is to: ")
    sentence = "Your task is to: put a hot mug in cabinet."
    base["grammar"] = before + sentence + rest[rest.index('"') :]

    def build(*edits, goal=_HOT_MUG, engine="fast"):
        objects = "\n".join(f"{name} - {kind}" for kind in _THINGS for name in _THINGS[kind])
        game = base | {
            "pddl_problem": f"(define (problem tiny) (:domain alfred)\n(:objects {objects})\n"
            f"(:init {_FACTS})\n(:goal {goal}))"
        }
        for old, new in edits:
            [key] = [key for key, text in game.items() if old in str(text)]
            game[key] = game[key].replace(old, new)
        path = tmp_path / "train" / TINY_TASK / "game.tw-pddl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(game))
        return eh.make("alfworld", data=tmp_path, engine=engine)

    return build
