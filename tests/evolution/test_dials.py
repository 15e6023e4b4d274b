import pytest

from envharness.evolution.config import Mixing
from envharness.evolution.dials import level_after, strength_at
from envharness.evolution.mix import Mix
from envharness.evolution.production import Production
from envharness.evolution.spreading import Design, diagnosed_designs
from envharness.evolution.weights import Group
from envharness.experiments.tasks import TaskSet
from envharness.layers.catalog import components_for
from envharness.layers.spec import LayerSpec, StackSpec
from envharness.layers.stack import spec_of
from envharness.rigger.records import Probe, Profile, Rate

BASE, TASK = StackSpec(env="migration"), "train-0001"
COMPONENTS = {component.name: component for component in components_for("migration")}
WON, LOST, MIXED = [True] * 4, [False] * 4, [True, False] * 2


def groups(outcomes, count=8, level=0, stack="stack"):
    return [Group(stack, TASK, outcomes, level)] * count


def params_of(lane):
    with lane.build() as env:
        return spec_of(env).layers[-1].rules.params


@pytest.mark.parametrize(
    ("history", "level"),
    [
        (groups(WON, 7), 0),
        (groups(WON), 1),
        (groups(WON, 16), 1),  # The later groups were drawn before the dial moved.
        (groups(WON) + groups(WON, level=1), 2),
        (groups(MIXED, 40), 0),
        (groups(LOST), -1),
        (groups(LOST) + groups(MIXED, level=-1), 0),
    ],
)
def test_a_dial_follows_the_latest_groups_at_its_level(history, level):
    assert level_after(history) == level


def test_a_higher_level_is_harder_whichever_way_the_layer_works():
    assert [strength_at(level, 0.5) for level in (-1, 0, 1, 8)] == [0.385, 0.5, 0.65, 1]
    assert strength_at(1, 0.5, eases=True) == 0.385


def test_a_mastered_stack_comes_back_stronger_and_retires_only_at_the_top():
    def lanes(strength):
        stack = Design("rig", None, COMPONENTS["terse_errors"], strength).stack_for(BASE, TASK)
        mix = Mix(TaskSet(BASE, [TASK]), {"stack": stack}, Mixing(stacks=0), 4, 2, COMPONENTS)
        return mix.lanes(groups(WON))[1:]

    [lane] = lanes(0.5)
    assert (lane.name, params_of(lane)) == ("stack at level 1", {"rate": 0.65})
    assert lanes(1.0) == []


def test_production_has_its_share_over_all_tasks_and_a_dial():
    fault = {"tools": ["insert"], "message": "Timed out.", "rate": 0.2}
    wording = {"tools": ["insert"], "old": "a", "new": "b"}
    params = {"faults": [fault], "wording": [wording]}
    production = Production(layers=[LayerSpec(rules={"use": "mirrored_faults", "params": params})])
    mix = Mix(TaskSet(BASE, [TASK, "other"]), {}, Mixing(stacks=0), 4, 2, production=production)
    original, first = mix.lanes([])
    assert (original.weight, first.weight, first.tasks) == (0.25, 0.75, [TASK, "other"])
    assert params_of(first) == params
    raised, lowered = (mix.lanes(groups(each, stack="production"))[1] for each in (WON, LOST))
    assert params_of(raised) == params | {"scale": 1.3}
    assert params_of(lowered) == params | {"scale": 0.77, "wording": [wording | {"rate": 0.77}]}


def test_what_broke_the_agent_in_its_probes_becomes_a_design():
    probes = [
        Probe(component="outages", summary="", points=[], breaks=True, strength=0.3),
        Probe(component="cooldown", summary="", points=[], breaks=False),
        Probe(component="step_budget", summary="", points=[], breaks=True, only_cuts_short=True),
    ]
    profile = Profile(plain=Rate.of([]), tasks=[], probes=probes, rollouts=0)
    [design] = diagnosed_designs([], [], list(COMPONENTS.values()), profile)
    assert (design.component.name, design.strength) == ("outages", 0.3)
