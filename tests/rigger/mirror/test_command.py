"""The command, its folder and its designer. The designer's replies are canned: no LLM's."""

import json
import re

import pytest

import envharness as eh
from benchmarks.mirror import practice
from tests.fake_provider import Canned
from tests.rigger.mirror.productions import BANK, bank_log
from tests.shell import invoke

KEY = "sk-proj-" + "Zq8mT2vLw9XbR4nYc7Hd" * 2


def by_size(p, action):
    """Production lists the largest bill first."""
    if action.name == "set_note" and p.chance(0.3):
        return p.fail(f"Error: 502 from https://notes.example/v1?api_key={KEY}")
    if action.name == "list_bills" and action.args["customer"].startswith("C"):
        return p.run(action, _largest_first)
    return p.run(action)


def _largest_first(text):
    return json.dumps({"bills": sorted(json.loads(text)["bills"], key=lambda b: -b["cents"])})


SORTING = """
import json

class Production(Rules):
    def modify_transition(self, action, step, state):
        if action.name != "list_bills" or step.refused:
            return step
        bills = sorted(json.loads(step.observation.text)["bills"], key=lambda b: -b["cents"])
        seen = step.observation.model_copy(update={"text": json.dumps({"bills": bills})})
        return step.model_copy(update={"observation": seen})
"""


def reply(rules):
    return json.dumps({"rationale": "Canned.", "rules": rules})


def command(tmp_path, log, *more):
    return invoke(["mirror", log, "--env", BANK, "--out", tmp_path / "mirror", *more])


def designing(provider, *more):
    return "--json", "--designer", provider.model, "--api-base", provider.url, *more


def test_json_has_the_stack_and_the_faults(tmp_path):
    done = command(tmp_path, bank_log(tmp_path, practice.time_outs, 30), "--json")
    result = json.loads(done.stdout)
    assert all({"tool", "message", "rate", "takes_effect"} <= f.keys() for f in result["faults"])
    assert {fault["tool"] for fault in result["faults"]} == {"pay", "set_note", "list_bills"}
    assert eh.run(stack=result["stack"], agent="random", tasks=2, out=tmp_path / "run").episodes


def test_it_says_when_there_is_nothing_to_mirror(tmp_path):
    done = command(tmp_path, bank_log(tmp_path, lambda p, action: p.run(action), 10))
    assert "The logs match the clean env" in done.stdout


def test_text_from_logs_stays_text_and_secrets_stay_out(tmp_path):
    hostile = "Error: timed out \x1b[2J ${reply} {0.__class__} \\1 $$"

    def behave(p, action):
        return p.fail(f"{hostile} {KEY}") if p.chance(0.3) else p.run(action)

    done = command(tmp_path, bank_log(tmp_path, behave, 20))
    written = "".join(f.read_text() for f in (tmp_path / "mirror").rglob("*") if f.is_file())
    assert KEY[8:20] not in written + done.output
    assert "\x1b" not in done.output
    with eh.load(tmp_path / "mirror/stacks/mirror.yaml") as env:
        env.reset()
        replies = {env.step("list_payments").observation.text for _ in range(20)}
    assert replies == {'{"paid": []}', f"{hostile} [hidden]"}


def test_a_second_run_keeps_an_edited_stack_and_refuses_other_logs(tmp_path):
    log = bank_log(tmp_path, practice.time_outs, 20)
    stack = tmp_path / "mirror/stacks/mirror.yaml"
    assert command(tmp_path, log).stdout == command(tmp_path, log).stdout
    stack.write_text(edited := re.sub(r"rate: \S+", "rate: 0.5", stack.read_text()))
    assert "has been edited" in command(tmp_path, log).stderr
    assert stack.read_text() == edited
    assert "different config" in command(tmp_path, bank_log(tmp_path, practice.outages, 9)).stderr


@pytest.mark.parametrize("name", ["", "wire"])
def test_a_tool_that_the_env_lacks_gets_no_fault(tmp_path, name):
    log = bank_log(tmp_path, practice.time_outs, 12)
    log.write_text(log.read_text().replace('"name": "pay"', f'"name": "{name}"'))
    result = json.loads(command(tmp_path, log, "--json").stdout)
    assert name not in {fault["tool"] for fault in result["faults"]}
    assert any("does not offer" in caveat for caveat in result["caveats"])
    assert (result["wording"], result["remaining"][0]["tool"]) == ([], name)


def test_logs_without_steps_are_bad_input(tmp_path):
    (log := tmp_path / "log.jsonl").write_text('{"messages": [{"role": "user", "content": "Hi"}]}')
    done = command(tmp_path, log)
    assert done.status == 2
    assert not (tmp_path / "mirror").exists()


@pytest.mark.slow
def test_rules_are_kept_only_if_unseen_logs_replay_better(tmp_path, provider):
    log = bank_log(tmp_path, by_size, 20)

    def by_heart(request):
        """It looks up the listings that it was shown."""
        shown = re.findall(r"<episode>(.*)</episode>", request["messages"][1]["content"])
        steps = [step for episode in shown for step in json.loads(episode)["steps"]]
        known = {step["action"]: step["production"] for step in steps if "env" in step}
        assert known
        return reply(
            "class R(Rules):\n    def filter_action(self, action, state):\n"
            f"        known = {known!r}\n"
            "        return Blocked(known[action.text]) if action.text in known else action"
        )

    answers = iter([by_heart, lambda _: reply("class R(Rules): 1 / 0"), lambda _: reply(SORTING)])
    provider.respond = lambda request: next(answers)(request)
    result = json.loads(command(tmp_path, log, *designing(provider)).stdout)
    assert [design["kept"] for design in result["designs"]] == [False, False, True]
    assert result["remaining"] == []
    assert [fault["tool"] for fault in result["faults"]] == ["set_note"]
    assert KEY[8:20] not in json.dumps(provider.requests)
    assert "ZeroDivisionError" in provider.requests[2]["messages"][-1]["content"]
    with eh.load(result["stack"]) as env:
        assert type(env.inner).__name__ == "SandboxedRules"


@pytest.mark.slow
def test_the_designer_keeps_to_a_budget_and_pays_for_no_reply_twice(tmp_path, provider):
    log = bank_log(tmp_path, by_size, 16)
    provider.script = [reply(SORTING), Canned(status=400)]
    poor = command(tmp_path, log, *designing(provider, "--max-tokens", "10"))
    assert (poor.status, provider.requests) == (1, [])
    assert json.loads(poor.stdout)["faults"]
    first, again = (command(tmp_path, log, *designing(provider)) for _ in range(2))
    assert (first.status, len(provider.requests)) == (0, 1)
    assert json.loads(first.stdout)["designs"][0]["kept"]
    assert again.stdout == first.stdout
