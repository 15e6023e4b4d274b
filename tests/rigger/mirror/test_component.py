"""The `mirrored_faults` component, as a person edits it and as a rig turns it."""

import pickle

import pytest

import envharness as eh
from benchmarks.mirror import practice
from envharness.layers.catalog import layers_of
from envharness.rigger.mirror.components import mirrored_components, saved_components
from tests.rigger.mirror.productions import BANK, bank_log, bank_stack, played

NOTE = 'set_note(note="paid")'


def fault(**fields):
    return {"tools": ["set_note"], "message": "Error", "rate": 0.5} | fields


def failures(stack, seed=0, calls=20):
    with stack.build() as env:
        env.reset("bank-0", seed)
        return "".join(".x"[env.step(NOTE).refused] for _ in range(calls))


def test_a_seed_replays_and_another_differs():
    stack = bank_stack(fault())
    assert failures(stack, 1) == failures(stack, 1) != failures(stack, 2)


def test_the_first_case_that_holds_gives_the_rate():
    cases = [
        {"when": {"burst": {"min": 1, "max": 2}}, "rate": 1},
        {"when": {"quiet": {"min": 2}}, "rate": 1},
    ]
    assert failures(bank_stack(fault(rate=0, cases=cases)), calls=10) == "..xxx..xxx"


@pytest.mark.parametrize(("takes_effect", "note"), [(0, ""), (1, "paid")])
def test_an_empty_reply_with_and_without_effect(takes_effect, note):
    with bank_stack(fault(message="", rate=1, takes_effect=takes_effect)).build() as env:
        env.reset()
        assert (env.step(NOTE).observation.text, env.unwrapped.note) == ("", note)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"rate": 1.5}, "less than or equal to 1"),
        ({"rat": 0.1}, "rat"),
        ({"message": "${hax:8}"}, "is no blank"),
        ({"message": "${reply:9}"}, "needs `takes_effect: 1`"),
        ({"cases": [{"when": {"bust": {"min": 1}}, "rate": 1}]}, "there is no fact 'bust'"),
    ],
)
def test_a_bad_edit_is_named(fields, problem):
    with pytest.raises(eh.RulesError, match=problem):
        failures(bank_stack(fault(**fields)))


def test_strength_turns_the_logged_rates_up_and_down():
    base = bank_stack().with_layers([])
    episodes = played(practice.Production(practice.Bank(), practice.time_outs), 80)
    whole, *alone = pickle.loads(pickle.dumps(mirrored_components(episodes, base)))
    assert [c.name for c in alone] == ["mirrored_fault_1", "mirrored_fault_2"]
    assert "blind_retry" in whole.modes
    rates = []
    for strength in (0.1, 0.4, 1.0):
        stack = base.with_layers(layers_of(whole, base.build(), strength))
        rates.append(sum(failures(stack, seed).count("x") for seed in range(20)) / 400)
    assert rates[0] < 0.12 < 0.4 < rates[2]
    assert rates[1] == pytest.approx(0.25, abs=0.08)


def test_clean_episodes_give_no_components():
    assert mirrored_components(played(practice.Bank(), 10), bank_stack().with_layers([])) == []


def test_a_mirrors_folder_gives_the_same_components(tmp_path):
    log, base = bank_log(tmp_path, practice.time_outs, 30), bank_stack().with_layers([])
    eh.mirror(log, env=BANK, out=tmp_path / "mirror")
    saved, fitted = saved_components(tmp_path / "mirror"), mirrored_components(eh.Dump([log]), base)
    assert saved
    assert [c.build(None, 0.7) for c in saved] == [c.build(None, 0.7) for c in fitted]
