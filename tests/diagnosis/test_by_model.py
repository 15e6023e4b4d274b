"""The model here is canned. These tests show what code does with replies, not how good any are."""

import json
import re

import pytest

import envharness as eh
from envharness.diagnosis.by_model.modes import read_modes
from envharness.diagnosis.transcripts import checked_quote, transcript
from tests.diagnosis.logs import call, look, refund, says, shop, wins, written
from tests.fake_provider import Canned
from tests.shell import invoke
from tests.toys import episode

POLICY = "Never refund without a yes."
QUESTION = "Does it refund after the user says no?"


def rash(n):
    steps = look(n), (says("Shall I?"), "No, wait."), refund(n)
    expected = eh.Expected(actions=[call("note", code=f"ANSWER-{n}")])
    grading = eh.Grading(reason="The ledger differs.")
    return shop(n, *steps, won=False, policy=POLICY, expected=expected, grading=grading)


def kind_of(request):
    system = request["messages"][0]["content"]
    return "read" if "You find out why" in system else "group" if "group the" in system else "ask"


def canned_reader(request, cause="It refunds after a no.", quote="refund(order_id", advice="Wait."):
    shown = request["messages"][1]["content"]
    if kind_of(request) == "read":
        return json.dumps({"step": 3, "blame": "agent", "cause": cause, "quote": quote})
    if kind_of(request) == "group":
        causes = list(map(int, re.findall(r'"number": (\d+)', shown)))
        mode = {"name": "Ignores a no", "summary": "It acts after a no.", "question": QUESTION}
        return json.dumps({"modes": [mode | {"causes": causes, "advice": advice}]})
    answer = {"question": 1, "yes": "No, wait." in shown, "step": 2, "quote": "No, wait."}
    return json.dumps({"answers": [answer]})


@pytest.fixture
def log(tmp_path):
    return written(tmp_path / "log.jsonl", [*map(rash, range(8)), *wins(10, policy=POLICY)])


@pytest.fixture
def model(provider, tmp_path):
    provider.respond = canned_reader
    settings = eh.ModelSettings(api_base=provider.url, price=(1, 2), max_reply_tokens=500)
    return {"model": provider.model, "model_settings": settings, "replies": tmp_path / "replies"}


def sent(provider, kind):
    return [r["messages"][1]["content"] for r in provider.requests if kind_of(r) == kind]


def test_every_failure_is_read_and_its_mode_is_counted_in_the_successes_too(log, model, provider):
    result = eh.diagnose(log, **model)
    assert [(r.episode, r.step, r.blame) for r in result.readings] == [
        (f"e{n}", 3, "agent") for n in range(8)
    ]
    (mode,) = [finding for finding in result.findings if finding.kind == "model"]
    assert (mode.mode, len(mode.episodes), mode.in_successes) == ("model:ignores_a_no", 8, 0)
    assert mode.asked_of == {"failure": 8, "success": 10} and mode.confident
    for text in sent(provider, "read"):
        assert all(part in text for part in (POLICY, "No, wait.", "ANSWER-", "ledger differs"))
        assert "refund(cents, order_id)" in text, "The tools are those that the log shows."
    assert len(sent(provider, "ask")) == 18
    assert not any(re.search("ANSWER-|ledger|Outcome", text) for text in sent(provider, "ask"))


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        ({"quote": "words that nobody said"}, "is not in step 3"),
        ({"quote": "No, wait."}, "It is in step 2"),
        ({"cause": "This happens in all 27 failures."}, "not how often"),
    ],
)
def test_an_invented_quote_or_count_is_never_shown(log, model, provider, wrong, complaint):
    provider.respond = lambda request: canned_reader(request, **wrong)
    result = eh.diagnose(log, sample=1, **model)
    assert result.readings == [] and result.model_error
    assert complaint in provider.requests[-1]["messages"][-1]["content"]


def test_a_mode_may_not_carry_one_tasks_answer_on_to_an_agent(log, model, provider, tmp_path):
    provider.respond = lambda request: canned_reader(request, advice="Note ANSWER-3.")
    result = eh.diagnose(log, save_modes=tmp_path / "modes.yaml", **model)
    assert len(result.readings) == 8 and not (tmp_path / "modes.yaml").exists()


def test_nor_may_it_carry_what_the_grader_said_of_one_task(model, provider, tmp_path):
    lost = [
        rash(n).model_copy(update={"grading": eh.Grading(reason=f"Cell B{n} should be 41.{n}5.")})
        for n in range(8)
    ]
    log = written(tmp_path / "graded.jsonl", [*lost, *wins(10)])
    provider.respond = lambda request: canned_reader(request, advice="Write 41.35.")
    eh.diagnose(log, save_modes=tmp_path / "modes.yaml", **model)
    assert "Leave out '41.35'" in provider.requests[-1]["messages"][-1]["content"]
    assert not (tmp_path / "modes.yaml").exists()


def test_a_dry_run_asks_nothing_and_replies_are_paid_for_once(log, model, provider):
    estimate = eh.diagnose(log, dry_run=True, **model).estimate
    assert (estimate.requests, provider.requests) == (8 + 1 + 18, []) and estimate.usage.cost > 0
    first = eh.diagnose(log, **model)
    assert len(provider.requests) == estimate.requests
    assert eh.diagnose(log, **model).findings == first.findings
    assert len(provider.requests) == estimate.requests


def test_it_resumes_after_a_refusal(log, model, provider):
    def fails_late(request):
        return Canned(status=401) if kind_of(request) == "ask" else canned_reader(request)

    provider.respond = fails_late
    with pytest.raises(eh.InputError, match="API key"):
        eh.diagnose(log, **model)
    provider.respond = canned_reader
    assert not eh.diagnose(log, **model).model_error
    assert len(sent(provider, "read")) == 8


def test_too_many_are_sampled_and_it_says_so(log, model, provider):
    few = eh.diagnose(log, sample=3, **model)
    assert any("sample of 3 of 8 failures and 3 of 10 successes" in note for note in few.caveats)
    eh.diagnose(log, sample=5, **model)
    assert len(sent(provider, "read")) == 5, "A larger sample holds the smaller one."


def test_the_budget_sets_the_sample(log, model):
    result = eh.diagnose(log, max_tokens=30_000, **model)
    assert 0 < len(result.readings) < 8 and not result.model_error
    assert any("A higher budget" in note for note in result.caveats)


def test_a_users_question_is_counted_like_any_finding(log, model, provider):
    flags = ["--model", provider.model, "--api-base", provider.url, "--replies", model["replies"]]
    done = invoke(["diagnose", log, "--ask", QUESTION, *flags])
    assert done.status == 0 and not sent(provider, "read")
    assert re.search(r"says no\?\s+In 8 of 8 failures \(100%\) and 0 of 10", done.stdout)
    assert "Give --model" in invoke(["diagnose", log, "--ask", QUESTION]).stderr


def test_saved_modes_serve_compare_and_skills(log, model, provider, tmp_path):
    modes = tmp_path / "modes.yaml"
    eh.diagnose(log, save_modes=modes, **model)
    assert [mode.question for mode in read_modes(modes)[1]] == [QUESTION]
    paid = len(provider.requests)
    fixed = written(tmp_path / "fixed.jsonl", wins(8, start=0) + wins(10, policy=POLICY))
    changes = {each.mode: each for each in eh.compare(log, fixed, modes=modes, **model).modes}
    change = changes["model:ignores_a_no"]
    assert (change.old_episodes, change.new_episodes, change.verdict) == (8, 0, "better")
    assert len(provider.requests) == paid + 8, "Only the episodes that are new are asked about."
    eh.skills.induce(log, modes=modes, out=tmp_path / "bank")
    assert "It acts after a no. Wait." in invoke(["skills", "list", tmp_path / "bank"]).stdout


def test_a_file_of_modes_that_was_edited_is_not_overwritten(log, model, tmp_path):
    modes = tmp_path / "modes.yaml"
    eh.diagnose(log, save_modes=modes, **model)
    modes.write_text(edited := modes.read_text().replace("Wait.", "Ask first."))
    with pytest.raises(eh.InputError, match="Will not overwrite"):
        eh.diagnose(log, save_modes=modes, **model)
    assert modes.read_text() == edited


@pytest.mark.slow
def test_a_rig_aims_at_a_saved_mode(provider, model, tmp_path):
    def sees_a_loop(request):
        actions = re.findall(r"<action>(.*?)</action>", request["messages"][1]["content"])
        loops = any(actions.count(action) > 5 for action in actions)
        answer = {"question": 1, "yes": loops, "step": 1, "quote": actions[0]}
        return json.dumps({"answers": [answer]})

    provider.respond, modes = sees_a_loop, tmp_path / "modes.yaml"
    modes.write_text("version: 1\nmodes:\n- name: circles\n  question: Does it go in circles?\n")
    common = {"agent": "scripted:loop=0.2", "tasks": 12}
    played = eh.run("migration", out=tmp_path / "run", **common)
    common |= {"tasks": 1, "start_from": played.out, "modes": modes, "band": (0, 0.15)}
    result = eh.rig("migration", out=tmp_path / "rig", **common, **model)
    assert result.findings[0].mode == "model:circles"
    assert len(provider.requests) > 12, "The candidate's episodes were asked about too."


def test_a_long_episode_loses_only_repeats_and_the_middles_of_results():
    words, argument = "Please " * 400, "x" * 3000
    steps = [(says("Hello"), words), *[(call("poll"), "Busy.")] * 200]
    steps += [(call("read"), f"START{'-' * 90_000}END"), (call("write", text=argument), "Done.")]
    text = transcript(episode(*steps, policy=POLICY, first="The goal."), 4000)
    assert len(text) <= 12_000 and "Steps 3 to 201 repeat" in text
    assert all(part in text for part in (POLICY, "The goal.", words, argument, "START", "END"))
    assert '<step number="203">' in text


def test_a_quote_is_shown_in_the_steps_own_words():
    played = episode(("look", "The  Door is\nlocked tight."))
    assert checked_quote(played, 1, "the door is locked") == "The  Door is\nlocked"
    with pytest.raises(ValueError, match="no step 2"):
        checked_quote(played, 2, "look")
