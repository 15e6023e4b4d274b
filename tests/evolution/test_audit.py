import random

import pytest

import envharness as eh
from envharness.evolution.audit import Condition, Outcomes, judge
from envharness.evolution.cues import build_without_cues, commonest_cues
from envharness.evolution.results import Round, mode_trends
from envharness.experiments.statistics import Attempt, score
from envharness.layers.spec import StackSpec
from tests.evolution.support import LEVERS, TELLTALE, Student, Vault


class Coaching(eh.Rules):
    def filter_action(self, action, state):
        return eh.Blocked("Try the top one.") if action.text == "pull left" else action

    def filter_observation(self, observation, state):
        text = f"{observation.text} Think of snow."
        changes = {"goal": "Go up.", "data": {"hint": 2}, "commands": ["pull top", "kick"]}
        return observation.model_copy(update={"text": text, **changes})


def test_without_cues_rules_still_block_but_the_agent_reads_only_the_env():
    plain, muted = Vault(), build_without_cues(lambda: Coaching(Vault()))
    own = plain.reset("vault 0")
    assert muted.reset("vault 0") == own.model_copy(update={"commands": [*own.commands, "kick"]})
    blocked = muted.step("pull left")
    assert blocked.refused and not muted.score().success
    assert muted.observe().text == blocked.observation.text == "Nothing happens."
    muted.reset("vault 0")
    assert muted.step("pull top").observation.text == "A bell rings."


def test_cues_are_removed_from_every_part_of_a_link_and_the_handoff_stays():
    sandboxed = eh.Rules.from_source(Vault(), TELLTALE, says="It rains.")
    env = build_without_cues(lambda: eh.Link(Coaching(Vault()), sandboxed, "vault 2"))
    env.reset("vault 1")
    text = env.step("pull bottom").observation.text
    env.close()
    assert text == "Open.\n\nThat task is over. A new one begins.\n\nThis is vault 2 ."


def test_the_commonest_cues_are_the_sentences_that_the_env_did_not_print():
    env = eh.Workspace(Coaching(Vault()))
    episodes = [eh.play(env, Student(seed), "vault 1") for seed in range(12)]
    assert commonest_cues(episodes, 3) == ["Think of snow.", "Try the top one."]


def verdict(rng, after, has_rules=True, count=48, before=(0.3, 0.3, 0.3)):
    def wins(rate):
        return {(str(n // 4), str(n)): rng.random() < rate for n in range(count)}

    outcomes = {
        condition: Outcomes(wins(first), wins(last))
        for condition, first, last in zip(Condition, before, after, strict=True)
    }
    return judge(outcomes, [], [], has_rules=has_rules).verdict


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ((1, 0.3, 0.3), "exploits"),
        ((1, 0.3, 1), "carries_over"),
        ((1, 1, 0.3), "no_sign"),
        ((0.3, 0.3, 0.3), "no_sign"),
    ],
)
def test_verdicts_hold_under_noise(after, expected):
    rng = random.Random(0)
    assert sum(verdict(rng, after) == expected for _ in range(200)) >= 190


def test_learning_to_see_through_an_obscuring_layer_is_no_exploit():
    rng = random.Random(0)
    verdicts = [verdict(rng, (0.9, 0.9, 0.9), before=(0.1, 0.9, 0.9)) for _ in range(200)]
    assert verdicts.count("no_sign") >= 190


def test_only_added_rules_are_muted():
    def build():
        return eh.Rules.from_source(Coaching(Vault()), TELLTALE, says="It rains.")

    with build_without_cues(build, 1) as env:
        assert env.reset("vault 1").text == "This is vault 1 . Think of snow."


def test_a_renamed_verb_stays_renamed_without_its_cue():
    layers = [{"rules": {"use": "renamed_verb", "params": {"old": "pull", "new": "yank"}}}]
    env = build_without_cues(StackSpec(env="vault", layers=layers).build)
    assert env.reset("vault 0").commands == [f"yank {lever}" for lever in LEVERS]


def test_no_verdict_is_given_without_rules_or_episodes():
    assert verdict(random.Random(0), (1, 1, 0), has_rules=False) == "no_cues"
    assert verdict(random.Random(0), (1, 0, 0), count=4) == "too_few"


def test_a_mode_changes_only_by_more_than_chance():
    scores = {"all": score({(str(n), 0): Attempt(False, 1) for n in range(100)}, [0])}
    before = {"shrank": 40, "grew": 10, "unclear": 12}
    after = {"shrank": 10, "grew": 30, "unclear": 8, "appeared": 3, "stray": 1}
    rounds = [
        Round(round=n, scores=scores, modes=m, cost={}) for n, m in enumerate([before, after])
    ]
    changes = {trend.mode: trend.change for trend in mode_trends(rounds, "vault")}
    assert changes == {**{mode: mode for mode in after}, "stray": "unclear"}
