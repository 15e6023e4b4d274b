"""Productions that differ by a rule. The designer's replies are canned: no LLM's."""

import json
import random

import pytest

import envharness as eh
from tests.evolution.support import Hall, Student
from tests.rigger.mirror.test_command import reply

HALL = "tests.evolution.support:Hall"
SOMETIMES_RENAMED = """
class Production(Rules):
    def on_reset(self, state):
        self.verb = "grab" if self.rng.random() < 0.5 else "take"

    def filter_observation(self, observation, state):
        commands = [command.replace("take", self.verb) for command in observation.commands]
        return observation.model_copy(update={"commands": commands})
"""
STUCK_DOOR = """
class Production(Rules):
    def filter_action(self, action, state):
        return Blocked("Error: the door is stuck.") if action.text == "go back" else action
"""


def log_of(folder, source, count=24):
    """As chats that list the commands on offer."""

    def said(seen):
        listed = "\n".join(seen.commands)
        return {"role": "user", "content": f"{seen.text}\nADMISSIBLE COMMANDS:\n{listed}"}

    rng, path = random.Random(0), folder / "log.jsonl"
    with eh.Rules.from_source(Hall(), source) as env, path.open("w") as file:
        for seed in range(count):
            messages = [said(env.reset(seed=seed))]
            for action in rng.choices(["go on", "go back", "go back", "hum tune"], k=6):
                messages += [{"role": "assistant", "content": action}]
                messages += [said(env.step(action).observation)]
            print(json.dumps({"messages": messages, "success": False}), file=file)
    return path


def designed(log, provider, source):
    provider.respond = lambda request: reply(source)
    how = {"designer": provider.model, "model_settings": eh.ModelSettings(api_base=provider.url)}
    return eh.mirror(log, env=HALL, out=log.with_name("designed"), max_attempts=1, **how)


def test_other_commands_are_a_difference_though_every_reply_agrees(tmp_path):
    result = eh.mirror(log_of(tmp_path, SOMETIMES_RENAMED), env=HALL, out=tmp_path / "mirror")
    assert 6 < result.explained.episodes_clean < 18
    assert {(each.logged, each.replayed) for each in result.remaining} == {
        ("(It also offers: grab key)", "(It also offers: take key)")
    }


@pytest.mark.slow
@pytest.mark.parametrize(("verb", "is_kept"), [("grab", True), ("snatch", False)])
def test_rules_that_use_chance_are_kept_only_if_their_luck_can_give_the_logs(
    tmp_path, provider, verb, is_kept
):
    log = log_of(tmp_path, SOMETIMES_RENAMED)
    result = designed(log, provider, SOMETIMES_RENAMED.replace("grab", verb))
    assert '"commands_only_in_production": ["grab key"]' in str(provider.requests[0]["messages"])
    assert result.designs[0].kept == is_kept == (result.remaining == [])
    with eh.load(result.stack) as env:
        offered = {command for seed in range(12) for command in env.reset(seed=seed).commands}
    assert ("grab key" in offered) == is_kept and "take key" in offered


@pytest.mark.slow
def test_a_fault_that_is_certain_is_called_a_rule_and_shown_to_the_designer(tmp_path, provider):
    log = log_of(tmp_path, STUCK_DOOR)
    by_rates = eh.mirror(log, env=HALL, out=tmp_path / "mirror")
    assert by_rates.faults and any("look like a rule" in caveat for caveat in by_rates.caveats)
    result = designed(log, provider, STUCK_DOOR)
    assert result.designs[0].kept and (result.faults, result.remaining) == ([], [])


@pytest.mark.slow
def test_evolve_has_its_designer_write_the_mirror_and_counts_the_cost(tmp_path, provider):
    class Halls(Hall):
        def tasks(self):
            return ["default", "other"]

    class Wanderer(Student):
        def act(self, observation):
            return self.rng.choice(observation.commands)

    eh.register("halls", Halls)
    provider.respond = lambda request: reply(SOMETIMES_RENAMED)
    settings = {"survey.tasks": 1, "rig.tasks": 0, "mix.stacks": 0}
    settings["evaluate"] = {"other": {"tasks": ["other"], "held_out": True}}
    result = eh.evolve(
        "halls",
        agent=Wanderer,
        start_from=log_of(tmp_path, SOMETIMES_RENAMED),
        designer=provider.model,
        model_settings=eh.ModelSettings(api_base=provider.url),
        rounds=1,
        episodes=20,
        settings=settings,
        out=tmp_path / "out",
    )
    assert result.production.rules == "Canned." and result.rounds[1].on_production.groups
    assert result.cost["mirror"].usage.tokens == result.total.usage.tokens > 0
