import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import envharness as eh
from envharness.evolution.config import Evaluating, Mixing
from envharness.evolution.mix import Mix
from envharness.evolution.spreading import Design, aimed, diagnosed_designs, spread
from envharness.evolution.tasks import choose_task_sets
from envharness.evolution.weights import Group, chance_of_mixed
from envharness.experiments.tasks import TaskSet
from envharness.layers.catalog import components_for
from envharness.layers.spec import LayerSpec, StackSpec
from envharness.rigger.records import Proposal
from tests.evolution.support import Vault

BASE = StackSpec(env="vault")
WON, LOST, MIXED = [True] * 4, [False] * 4, [True, False] * 2


def curriculum(names, groups_per_batch=2):
    """A name's last word is its component."""
    records = {name: {"component": name.split()[-1]} for name in names}
    stacks = {n: BASE.model_copy(update={"task": "vault 1", "rigged": records[n]}) for n in names}
    return Mix(TaskSet(BASE, Vault().tasks()), stacks, Mixing(stacks=0), 4, groups_per_batch)


def groups(**outcomes):
    return [Group(name, "vault 1", each) for name, lists in outcomes.items() for each in lists]


def test_the_chance_of_a_mixed_group_by_hand():
    assert chance_of_mixed([], 2) == pytest.approx(1 - 2 * (0.5 * 1.5) / (1 * 2))
    assert chance_of_mixed([True], 2) == pytest.approx(1 - (1.5 * 2.5 + 0.5 * 1.5) / (2 * 3))


def test_mastered_stacks_retire_and_mixed_ones_are_favoured():
    history = groups(
        mastered=[WON] * 2,
        lately=[LOST] * 9 + [WON] * 4,
        lucky=[WON],
        mixed=[MIXED] * 4,
        hopeless=[LOST] * 4,
    )
    mix = curriculum(["mastered", "lately", "lucky", "mixed", "hopeless", "new"])
    weights = {lane.name: lane.weight for lane in mix.lanes(history)}
    assert sorted(weights, key=weights.get) == ["hopeless", "lucky", "new", "mixed", ""]
    assert weights[""] == 0.5


def test_a_new_stack_is_judged_by_the_record_of_its_component():
    mix = curriculum(["old a", "new a", "old b", "new b"])
    chances = mix.live(groups(**{"old a": [MIXED] * 6, "old b": [LOST] * 6}))
    assert (chances["new a"], chances["new b"]) == (7 / 8, 1 / 8)


def test_rigged_tasks_only_replace_original_groups_that_teach_nothing():
    mix = curriculum("abcd")
    teaching, mastered = groups(**{"": [MIXED] * 7 + [WON]}), groups(**{"": [WON] * 8})
    assert mix.lanes(teaching)[0].weight == pytest.approx(0.8)
    assert mix.lanes(mastered)[0].weight == 0.5


@given(st.lists(st.lists(st.booleans(), max_size=20), max_size=12), st.integers(1, 16))
def test_weights_sum_to_one_and_no_stack_is_drawn_more_than_once_a_batch(outcomes, batch):
    history = [Group(f"s{n}", "vault 1", each) for n, each in enumerate(outcomes)]
    original, *rigged = curriculum([group.stack for group in history], batch).lanes(history)
    assert original.weight + sum(lane.weight for lane in rigged) == pytest.approx(1)
    assert original.weight >= 0.5 and all(0 < lane.weight <= 1 / batch for lane in rigged)


def test_harder_designs_go_to_tasks_that_were_won_and_easier_ones_to_those_lost():
    named = {component.name: component for component in components_for("vault")}
    harder, easier = (Design("rig", None, named[name]) for name in ("cooldown", "head_start"))
    history = [Group("", "won", WON), Group("", "lost", LOST), Group("", "mixed", MIXED)]
    pairs = aimed([harder, easier], ["mixed", "lost", "new", "won"], history, random.Random(0))
    assert list(itertools.islice(pairs, 4)) == [
        (harder, "won"),
        (easier, "lost"),
        (harder, "new"),
        (harder, "mixed"),
    ]


def test_a_mode_that_the_rig_did_not_reach_gets_the_components_made_for_it():
    targets = [
        eh.Finding(mode=mode, summary="", episodes=[], evidence=[])
        for mode in ("loop", "rang_the_bell")
    ]
    accepted = Proposal(layers=[], mode="loop", component="cooldown", strength=0.7)
    designs = diagnosed_designs([accepted], targets, components_for("vault"))
    assert [(d.origin, d.component.name, d.strength) for d in designs] == [
        ("rig", "cooldown", 0.7),
        ("diagnosis", "telltale", 0.4),
    ]


def test_a_design_spreads_only_where_it_passes_the_gates():
    jam = LayerSpec(rules={"use": "renamed_verb", "params": {"old": "pull", "new": "tug"}})
    idle = LayerSpec(rules={"use": "renamed_verb", "params": {"old": "push", "new": "shove"}})
    pairs = [(Design("rig", layers=[layer]), "vault 1") for layer in (idle, jam)]
    base, stacks = BASE.model_copy(update={"max_steps": 9}), []
    rejected = spread(base, pairs, 2, {}, lambda stack: stacks.append(stack) is None)
    assert [stack.layers for stack in stacks] == [[jam]] and rejected == {"changes": 1}


def test_a_design_that_breaks_the_env_is_rejected_but_a_broken_env_stops_the_work(monkeypatch):
    def step(self, action):
        if is_broken or action.text == "kick":
            raise KeyError(action.text)
        return whole(self, action)

    whole, is_broken = Vault.step, False
    monkeypatch.setattr(Vault, "step", step)
    design = Design("rig", layers=[LayerSpec(setup=["kick"])])
    assert design.stack_for(BASE, "vault 1") == "errors"
    is_broken = True
    with pytest.raises(eh.EnvHarnessError, match="gates could not run"):
        design.stack_for(BASE, "vault 1")


def test_a_link_that_may_reach_an_evaluation_task_leaks():
    def linked(**part):
        return StackSpec(env="vault", task="vault 1", layers=[{"link": part}])

    by_split = choose_task_sets(BASE, None, {"test": Evaluating(split="test")}, 0)
    assert not by_split.leaks(linked(env="vault"))
    assert by_split.leaks(linked(env={"name": "vault", "split": "test"}))
    held_out = choose_task_sets(BASE, 5, {}, 0)
    assert held_out.leaks(linked(env="vault")) and len(held_out.training.tasks) == 5
    assert not held_out.leaks(linked(env="vault", task=held_out.training.tasks[0]))
