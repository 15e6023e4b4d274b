import random

import pytest

from envharness.experiments.statistics import Attempt, compare, score, t_95

SEEDS = [0, 1, 2]


def attempts(outcomes, steps=lambda task: 10):
    """A string for each task, with a letter for each seed: won, lost or error."""
    return {
        (str(task), seed): Attempt({"w": True, "l": False, "e": None}[letter], steps(task))
        for task, letters in enumerate(outcomes)
        for seed, letter in enumerate(letters)
    }


@pytest.mark.parametrize(("freedom", "point"), [(1, 12.706), (10, 2.228), (30, 2.042), (120, 1.98)])
def test_t_points_match_the_tables(freedom, point):
    assert t_95(freedom) == pytest.approx(point, abs=0.002)


def test_errors_are_counted_and_left_out_of_rates():
    scores = score(attempts(["wle", "wwe"], steps=lambda task: 10 + 10 * task), SEEDS)
    assert (scores.successes, scores.failures, scores.errors) == (3, 1, 2)
    assert (scores.success.value, scores.success_by_seed) == (0.75, [1, 0.5, None])
    assert scores.steps.interval == pytest.approx((15 - 12.706 * 5, 15 + 12.706 * 5))


def test_a_difference_worked_out_by_hand():
    found = compare(attempts(["www"] * 10), attempts(["lll"] * 6 + ["www"] * 4), SEEDS)
    margin = 2.262 * ((7 / 12 - 0.25) / 12) ** 0.5
    assert found.success.interval == pytest.approx((0.5 - margin, 0.5 + margin))
    assert (found.success.value, found.pairs, found.verdict) == (0.6, 30, "better")


def test_agreement_is_not_certainty_and_more_seeds_are_not_more_tasks():
    low, high = compare(attempts(["www"] * 10), attempts(["www"] * 10), SEEDS).success.interval
    assert low < -0.1 and high > 0.1
    one, many = (compare(attempts(["w" * n] * 2), attempts(["l" * n] * 2), [0]) for n in (1, 50))
    assert one.success == many.success and many.verdict == "unclear"


def test_no_verdict_rests_on_errors():
    arm, other = attempts(["www"] * 10 + ["eee"] * 10), attempts(["lll"] * 10 + ["www"] * 10)
    found = compare(arm, other, SEEDS)
    assert found.success.interval[0] > 0 > found.whatever_the_errors[0]
    assert (found.dropped, found.verdict) == (30, "unclear")
    assert compare(attempts(["eee"]), attempts(["www"]), SEEDS).success.value is None


@pytest.mark.parametrize(("tasks", "gain"), [(8, 0.0), (30, 0.0), (30, 0.15)])
def test_intervals_cover_the_truth_when_tasks_differ(tasks, gain):
    rng, covered = random.Random(0), 0

    def played(rates):
        return attempts(["".join("lw"[rng.random() < rate] for _ in SEEDS) for rate in rates])

    for _ in range(400):
        base = [rng.uniform(0.25, 0.6) for _ in range(tasks)]
        helped = [rate + gain + rng.choice((-0.25, 0.25)) for rate in base]
        low, high = compare(played(helped), played(base), SEEDS).success.interval
        covered += low <= gain <= high
    assert covered / 400 >= 0.93
