"""Controls, tasks that need no layer, the robustness profile, and predicted stacks.

The agents are scripts, and the designer's and the reviewer's replies are canned.
"""

import json
import math
import random
import re
from pathlib import Path

import pytest

import envharness as eh
from envharness.layers.stack import read_stack
from envharness.rigger.control import compared, has_effect
from envharness.rigger.difficulty import DesignFit, Features, RatePrior, Sample, TaskBelief
from envharness.rigger.objectives import SuccessBand
from envharness.rigger.targeting import ModeFinder, check_aim
from tests.shops import Shop, careless, order_in, refunder


class ManyOrders(Shop):
    def tasks(self):
        return [f"A{number}" for number in range(120)]


def slips(rate):
    """It forgets the refund that often, whatever it is shown."""

    def agent(episode):
        if random.Random(episode.seed).random() >= rate:
            refunder(episode)

    return agent


def ended(success, *turns):
    seen = eh.Observation(text="No.")
    turns = [eh.Turn(action=action, observation=seen, refused=True) for action in turns]
    return eh.Episode(id=str(random.random()), turns=turns, score=eh.Score(success=success))


def pairs(lost, gained, same):
    outcomes = [(False, True)] * lost + [(True, False)] * gained + [(True, True)] * same
    return [(ended(rigged), ended(plain)) for rigged, plain in outcomes]


@pytest.mark.parametrize(
    ("counts", "verdict"),
    [
        ((6, 0, 2), True),
        ((0, 6, 6), True),
        ((5, 0, 3), None),
        ((8, 7, 1), False),
        ((4, 0, 44), False),
    ],
)
def test_an_effect_is_ten_points_and_more_than_chance(counts, verdict):
    assert has_effect(pairs(*counts), SuccessBand(0.3, 0.7)) is verdict


def test_the_sign_test_has_the_textbook_value():
    control = compared(pairs(8, 2, 10), SuccessBand(0.3, 0.7))
    assert (control.effect, control.p_value) == (-0.3, round(56 / 1024, 4))


def test_a_mode_that_a_flawless_player_shows_too_is_not_on_target():
    episodes = [ended(False, *["push"] * 6) for _ in range(8)] + [ended(True) for _ in range(8)]
    assert not check_aim("repeated_failure", episodes, ModeFinder(), [ended(True)]).problem
    forced = check_aim("repeated_failure", episodes, ModeFinder(), [ended(True, *["push"] * 6)])
    assert "force" in forced.problem


def test_a_task_in_the_band_costs_no_design(provider, tmp_path):
    settings = eh.ModelSettings(api_base=provider.url)
    result = eh.rig(
        Shop(), agent=slips(0.5), designer=provider.model, model_settings=settings, out=tmp_path
    )
    assert (result.already_in_band, result.accepted, result.stacks) == (4, 0, [])
    assert not provider.requests and not any(task.attempts for task in result.results)


def test_a_rate_from_logs_is_labelled_and_does_not_decide(envrigger, tmp_path):
    eh.run(Shop(), agent=refunder, rollouts=8, out=tmp_path / "logs")
    options = {"start_from": tmp_path / "logs", "probe": "never", "on_target": False}
    result = eh.rig(Shop(), agent=slips(0.5), tasks=["A1"], out=tmp_path / "rig", **options)
    [task] = result.results
    assert (task.baseline_from, str(task.baseline)) == ("logs", "100% (8/8)")
    assert task.already_in_band and not result.accepted and task.plain.rollouts >= 12
    assert task.model_copy(update={"plain": type(task.plain)()}).original_text().endswith("logs")


def test_the_profile_names_what_breaks_the_agent_and_how(tmp_path):
    result = eh.rig(Shop(), agent=careless, probe="only", out=tmp_path)
    [first, *others] = result.profile.probes
    assert (first.component, first.mode, first.breaks) == ("lost_replies", "blind_retry", True)
    assert not next(probe for probe in others if probe.component == "distractions").breaks
    assert not result.results and result.episodes == 32 + result.profile.rollouts
    page = Path(eh.view(tmp_path).report).read_text()
    assert "What breaks the agent" in page and page.count("<circle") >= len(first.points)
    assert eh.rig(Shop(), agent=careless, probe="only", out=tmp_path) == result


def test_a_finished_rig_is_not_probed_afterwards_and_an_outage_is_no_profile(tmp_path):
    same = {"agent": refunder, "tasks": 1, "max_attempts": 1, "out": tmp_path / "done"}
    finished = eh.rig(Shop(), probe="never", **same)
    assert eh.rig(Shop(), **same) == finished

    played = []

    def goes_down(episode):
        played.append(episode.seed)
        if len(played) > 8:
            raise eh.ProviderError("503")
        refunder(episode)

    result = eh.rig(Shop(), agent=goes_down, tasks=1, out=tmp_path / "down")
    assert result.profile is None and "probes were errors" in result.stopped


def test_probes_come_out_of_a_limit_on_rollouts(tmp_path):
    result = eh.rig(Shop(), agent=careless, max_rollouts=30, out=tmp_path)
    assert result.profile and result.episodes <= 4 * (8 + 30)


@pytest.mark.slow
def test_a_design_is_paid_for_once(tmp_path):
    def agent(episode):
        order, rng = re.search(r"A\d+", episode.goal)[0], random.Random(episode.seed)
        while "Error" in episode.call("refund", order_id=order, cents=5) and rng.random() < 0.9:
            pass

    result = eh.rig(ManyOrders(), agent=agent, tasks=28, baseline_rollouts=2, out=tmp_path / "rig")
    evidence = [read_stack(Path(path)).rigged["evidence"] for path in result.stacks]
    assert evidence.count("predicted") == result.predicted >= 18
    for task in filter(lambda task: task.accepted, result.results):
        assert bool(task.accepted.control) != bool(task.accepted.predicted)
    costs = [task.rollouts for task in result.results]
    assert sum(costs[-12:]) / 12 < sum(costs[:3]) / 3 / 3
    fresh = eh.run(stack=result.out, agent=agent, rollouts=8, seed=5, out=tmp_path / "fresh")
    assert 0.35 < fresh.success_rate < 0.65


def test_the_fit_finds_the_strength_for_a_new_length_and_a_task_can_overrule_it():
    rng, samples = random.Random(0), []
    for number in range(30):
        steps, strength = rng.choice([5, 10, 20]), rng.uniform(0.2, 0.8)
        won = sum(rng.random() < math.exp(-0.15 * strength * steps) for _ in range(40))
        samples.append(Sample(str(number), Features("", steps, 1), strength, won, 40))
    belief = TaskBelief(DesignFit(samples, eases=False), Features("", 15, 1), (0.3, 0.7))
    best = belief.best_strength()
    assert 0.42 < math.exp(-0.15 * best * 15) < 0.6 and belief.chance_in_band(best) > 0.9
    belief.add(best, 60, 60)
    assert belief.chance_in_band(best) < 0.5 and belief.best_strength() > best


def test_a_prior_from_many_tasks_makes_two_rollouts_enough():
    assert RatePrior().chance_within(0.3, 0.7, 2, 2) == pytest.approx(0.7**3 - 0.3**3, abs=0.01)
    prior = RatePrior.fitted([(2, 2)] * 95 + [(1, 2)] * 5)
    assert prior.chance_within(0.3, 0.7, 2, 2) < 0.05 < prior.chance_within(0.3, 0.7, 2, 8)


LOSES_REPLIES = """
class R(Rules):
    def modify_transition(self, action, step, state):
        if action.name != "refund" or self.rng.random() >= self.params["rate"]:
            return step
        lost = step.observation.model_copy(update={"text": "Error: timed out."})
        return step.model_copy(update={"observation": lost, "refused": True})
"""
GREETS = """
class R(Rules):
    def filter_observation(self, observation, state):
        return observation.model_copy(update={"text": observation.text + " Have a nice day."})
"""


def with_designer(provider, out, designs, *, veto=False, agent=careless, **more):
    def respond(request):
        if request["messages"][0]["content"].startswith("You review"):
            return json.dumps({"reason": "It tells the way.", "veto": veto})
        return json.dumps({"rationale": "Canned.", **designs})

    provider.respond, settings = respond, eh.ModelSettings(api_base=provider.url)
    more = {"tasks": ["A1"], "max_attempts": 1, "probe": "never", **more}
    return eh.rig(
        Shop(), agent=agent, designer=provider.model, model_settings=settings, out=out, **more
    )


DIALLED = {"rules": LOSES_REPLIES, "dials": [{"name": "rate", "weakest": 0.0, "strongest": 0.7}]}


@pytest.mark.slow
def test_code_turns_a_models_dial_and_one_review_covers_it(provider, tmp_path):
    result = with_designer(
        provider,
        tmp_path,
        DIALLED | {"dials": [{"name": "rate", "weakest": 0, "strongest": 0.6}]},
        band=(0.25, 0.6),
    )
    attempts = result.results[0].attempts
    assert result.accepted == 1 and len(attempts) > 1 and len(provider.requests) == 2
    assert attempts[-1].proposal.layers[0].rules.params["rate"] > 0.3
    assert "Canned." not in provider.requests[1]["messages"][0]["content"]


def test_a_veto_costs_no_rollout_and_a_reviewer_can_do_nothing_else(provider, tmp_path):
    result = with_designer(provider, tmp_path / "rig", DIALLED, veto=True)
    assert result.rejections == {"review": 1} and result.episodes == 8
    options = {
        "reviewer": provider.model,
        "model_settings": eh.ModelSettings(api_base=provider.url),
    }
    with eh.Rules.from_source(eh.make("tests.shops:SolvableShop"), GREETS) as env:
        env.reset("A1")
        assert [problem.gate for problem in eh.check(env, **options).problems] == ["review"]
    provider.respond = lambda request: '{"reason": "Fine.", "veto": false}'
    assert not eh.check(eh.Setup(eh.make("migration"), ["fly"]), **options).ok


@pytest.mark.slow
def test_a_cosmetic_layer_is_never_accepted(provider, tmp_path):
    """The baseline's few rollouts may well make a task in the band look too easy."""
    seen = []

    def lucky_at_first(episode):
        seen.append(episode.seed)
        if len(seen) <= 8 or random.Random(episode.seed).random() < 0.5:
            episode.call("refund", order_id=order_in(episode.goal), cents=1)

    result = with_designer(provider, tmp_path, {"rules": GREETS}, agent=lucky_at_first)
    assert not result.accepted and result.rejections == {"no_effect": 1}
    assert result.results[0].attempts[0].control.effect == 0


GATEWAY = "Error: the gateway gave up (504)."


class Production(eh.Rules):
    def modify_transition(self, action, step, state):
        if action.name != "refund" or self.rng.random() >= 0.25:
            return step
        seen = step.observation.model_copy(update={"text": GATEWAY})
        return step.model_copy(update={"observation": seen, "refused": True})


@pytest.mark.slow
def test_rig_and_evolve_use_the_faults_of_the_logs(tmp_path):
    logs, env = tmp_path / "logs", "tests.shops:BigShop"
    eh.run(Production(eh.make(env)), agent=careless, rollouts=10, out=logs)
    rigged = eh.rig(env, agent=careless, start_from=logs, tasks=1, out=tmp_path / "rig")
    assert rigged.profile is None and GATEWAY in Path(rigged.stacks[0]).read_text()

    eh.mirror(logs, env=env, out=(mirror := tmp_path / "mirror"))
    options = {"rounds": 1, "episodes": 120, "settings": {"rig.tasks": 0, "mix.stacks": 2}}
    result = eh.evolve(env, agent=careless, start_from=mirror, out=tmp_path / "ev", **options)
    assert GATEWAY in str(result.production.layers) and result.rounds[1].on_production.groups
