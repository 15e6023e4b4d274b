"""Each test hides a fault in production, and `mirror` must find it in plain chat logs."""

import json
import random
import re

import pytest

import envharness as eh
from benchmarks.mirror import practice
from benchmarks.mirror.practice import Bank, Production
from envharness.layers.stack import read_stack
from envharness.rigger.mirror.fitting import fit
from envharness.rigger.mirror.logs import sample_of
from tests.rigger.mirror.productions import HASTY, bank_log, mirrored, played, write_log
from tests.shops import Desk, ModelDesk, clerk


def by_tool(result):
    return {fault.tool: fault for fault in result.faults}


def replies_to(result, action, count=80, task="bank-0"):
    with eh.load(result.stack) as env:
        for seed in range(count):
            env.reset(task, seed)
            yield env.step(action).observation.text


def test_logs_of_the_clean_env_give_no_faults(tmp_path):
    """The agent sometimes names a customer wrongly, and gets an error for it."""
    result = mirrored(tmp_path, lambda p, action: p.run(action), 60)
    assert "there is no customer" in (tmp_path / "production.jsonl").read_text()
    assert (result.faults, result.wording, result.remaining) == ([], [], [])
    assert result.explained.episodes_clean == result.replayed == 60
    assert read_stack(tmp_path / "mirror/stacks/mirror.yaml").layers == []


def test_time_outs_have_their_text_their_rate_and_their_effect(tmp_path):
    result = mirrored(tmp_path, practice.time_outs, 120)
    pay, empty = by_tool(result)["pay"], by_tool(result)["list_bills"]
    assert pay.rate == pytest.approx(0.25, abs=0.05)
    assert pay.takes_effect == pytest.approx(0.6, abs=0.12)
    assert (empty.kind, empty.message, empty.takes_effect) == ("empty", "", 0)
    assert result.explained.replies_clean < result.explained.replies_mirrored
    assert result.remaining == []
    errors = [text for text in replies_to(result, 'set_note(note="paid")') if text != "Saved."]
    assert len(set(errors)) == len(errors) > 10
    pattern = r"Error: timed out after \d{4}ms \(request [0-9a-f]{8}\)"
    assert all(re.fullmatch(pattern, text) for text in errors)


@pytest.mark.parametrize("lands", [0.0, 1.0])
def test_later_reads_show_the_effect_in_a_log_with_no_outcomes(tmp_path, lands):
    def behave(p, action):
        is_hit = action.name == "pay" and p.chance(0.3)
        return p.lose(action, "Der Dienst antwortet nicht.", lands) if is_hit else p.run(action)

    [fault] = mirrored(tmp_path, behave, 60, drop=["success"]).faults
    assert fault.takes_effect == lands


def test_an_outage_goes_on_from_one_tool_to_the_next(tmp_path):
    result = mirrored(tmp_path, practice.outages, 70)
    after_a_fault = []
    with eh.load(result.stack) as env:
        for seed in range(150):
            env.reset("bank-0", seed)
            if env.step("list_payments").refused:
                after_a_fault.append(env.step('set_note(note="x")').observation.text)
    assert 8 < len(after_a_fault) < 35
    assert set(after_a_fault) == {'{"error": "upstream unavailable", "tool": "set_note"}'}


def test_silent_no_ops_are_found_under_other_wording(tmp_path):
    result = mirrored(tmp_path, practice.silent_and_reworded, 80)
    [fault] = result.faults
    assert (fault.tool, fault.kind, fault.takes_effect) == ("pay", "silent", 0)
    assert fault.rate == pytest.approx(0.2, abs=0.06)
    paid = []
    with eh.load(result.stack) as env:
        for seed in range(60):
            env.reset("bank-0", seed)
            listing = json.loads(env.step('list_bills(customer="C1000")').observation.text)
            bill, cents = listing["bills"][0]["bill"], listing["bills"][0]["amount"]
            reply = env.step(eh.Action(name="pay", args={"bill": bill, "cents": cents}))
            assert reply.observation.text == f"Bill {bill} settled: {cents}"
            paid.append(bool(env.unwrapped.payments))
    assert 35 < sum(paid) < 58


def test_cut_replies_and_a_fault_that_depends_on_an_argument(tmp_path):
    faults = by_tool(mirrored(tmp_path, practice.stale_cut_and_large, 70))
    assert faults["list_bills"].template == "${reply:25}... [truncated]"
    [case] = faults["pay"].cases
    assert case.when["arg:cents"].min == pytest.approx(600, abs=40)
    assert faults["pay"].takes_effect == 1


def test_stale_replies_added_text_and_terse_errors(tmp_path):
    def behave(p, action):
        step = p.run(action)
        text = step.observation.text
        if step.refused:
            text = "Bad request"
        elif action.name == "list_payments" and action.text in p.replies and p.chance(0.5):
            text = p.replies[action.text]
        elif action.name == "set_note" and p.chance(0.3):
            text += f"\nWarning: {p.rng.randint(1, 99)} calls left"
        p.replies[action.text] = text
        seen = step.observation.model_copy(update={"text": text})
        return step.model_copy(update={"observation": seen})

    def watcher(episode):
        episode.call("list_bills", customer="nobody")
        listing = episode.call("list_bills", customer=re.search(r"C\d+", episode.goal)[0])
        episode.call("list_payments")
        episode.call("pay", **json.loads(listing)["bills"][0])
        episode.call("list_payments")
        episode.call("set_note", note="paid")
        episode.call("list_payments")

    result = mirrored(tmp_path, behave, 50, agent=watcher)
    assert {(f.tool, f.kind) for f in result.faults if f.rate < 0.9} == {
        ("list_payments", "stale"),
        ("set_note", "added"),
    }
    assert by_tool(result)["list_payments"].rate == pytest.approx(0.5, abs=0.15)
    assert set(replies_to(result, 'list_bills(customer="nobody")', 10)) == {"Bad request"}
    assert all("B-" in text for text in replies_to(result, 'list_bills(customer="C1000")', 10))


def test_wording_that_comes_and_goes_keeps_the_envs_data(tmp_path):
    def behave(p, action):
        return p.run(action, lambda t: t.replace('"bills"', '"items"') if p.chance(0.4) else t)

    result = mirrored(tmp_path, behave, 60)
    assert (result.faults, result.remaining) == ([], [])
    replies = set(replies_to(result, 'list_bills(customer="C1000")', 20))
    assert len(replies) == 2
    assert len({reply.replace("items", "bills") for reply in replies}) == 1


class Gauge(Bank):
    @eh.tool
    def balance(self):
        """Say what is paid."""
        return f"Account {self.customer} has paid {sum(map(self.bills.get, self.payments))} cents."


def test_a_rewording_keeps_the_envs_values_where_silent_no_ops_change_them(tmp_path):
    def behave(p, action):
        if action.name == "pay" and p.chance(0.2):
            return p.fail("Paid {cents} cents for {bill}.".format(**action.args))
        new = r"Total: \2 (\1)" if p.chance(0.3) else r"\g<0>"
        return p.run(action, lambda t: re.sub(r"Account (\w+) has paid (\d+) cents.", new, t))

    def agent(episode):
        HASTY(episode)
        episode.call("balance")

    result = mirrored(tmp_path, behave, 80, env=Gauge, agent=agent)
    assert [(fault.tool, fault.kind) for fault in result.faults] == [("pay", "silent")]
    replies = set(replies_to(result, "balance", 30))
    assert replies == {"Account C1000 has paid 0 cents.", "Total: 0 (C1000)"}


def test_the_envs_data_in_words_that_no_rewording_holds_is_no_fault(tmp_path):
    def behave(p, action):
        def backwards(text):
            return "Due: " + " ".join(reversed(re.findall(r"B-\d+|\d+", text)))

        is_hit = action.name == "list_bills" and "C" in action.text and p.chance(0.3)
        return p.run(action, backwards) if is_hit else p.run(action)

    assert mirrored(tmp_path, behave, 60).faults == []


class MoodyBank(Bank):
    """On some seeds, its first payment fails."""

    def start(self, task, seed):
        self._fails = random.Random(seed).random() < 0.4
        return super().start(task, seed)

    def call_tool(self, name, arguments):
        if name == "pay" and self._fails:
            self._fails = False
            raise eh.ToolError("connection reset by the ledger.")
        return super().call_tool(name, arguments)


def test_the_envs_own_faults_are_not_mirrored(tmp_path):
    def behave(p, action):
        is_hit = action.name == "set_note" and p.chance(0.3)
        return p.fail("Error: 503") if is_hit else p.run(action)

    result = mirrored(tmp_path, behave, 50, env=MoodyBank)
    assert "connection reset" in (tmp_path / "production.jsonl").read_text()
    assert [(fault.tool, fault.message) for fault in result.faults] == [("set_note", "Error: 503")]


def test_more_of_an_envs_own_fault_is_mirrored_as_the_excess(tmp_path):
    def behave(p, action):
        is_hit = action.name == "pay" and p.chance(0.3)
        return p.fail("Error: connection reset by the ledger.") if is_hit else p.run(action)

    [fault] = mirrored(tmp_path, behave, env=MoodyBank).faults
    assert fault.rate == pytest.approx(0.3, abs=0.1)


class SeededBank(Bank):
    """The seed makes the customer, so a log without one cannot be replayed."""

    def start(self, task, seed):
        return super().start(f"bank-{seed}", seed)


def test_logs_that_cannot_be_replayed_count_for_what_they_show_alone(tmp_path):
    result = mirrored(tmp_path, practice.time_outs, 120, env=SeededBank, with_task=True)
    assert result.replayed == 0
    assert "could not be replayed" in result.caveats[0]
    assert by_tool(result)["pay"].rate == pytest.approx(0.25, abs=0.06)
    assert by_tool(result)["pay"].takes_effect == pytest.approx(0.6, abs=0.25)
    assert not any("no customer" in fault.message for fault in result.faults)


def test_a_run_is_read_without_what_its_layers_recorded(tmp_path):
    eh.register("bank", Bank)
    params = {"rate": 0.3, "verbs": ["pay"]}
    stack = {
        "version": 1,
        "env": "bank",
        "layers": [{"rules": {"use": "lost_replies", "params": params}}],
    }
    (tmp_path / "stack.json").write_text(json.dumps(stack))
    episodes = played(eh.load(tmp_path / "stack.json"), 50)
    lie = {"intervention": eh.Intervention(executed=None, observation=None)}
    lying = [
        episode.model_copy(update={"turns": [t.model_copy(update=lie) for t in episode.turns]})
        for episode in episodes
    ]

    honest, misled = (fit(sample_of(each, 50)[0], Bank(), seeds=1) for each in (episodes, lying))
    assert honest.params == misled.params
    assert honest.params.faults[0].takes_effect == 1


def test_people_who_answer_in_their_own_words_are_no_fault(tmp_path):
    class People(Desk):
        def start(self, task, seed):
            super().start(task, seed)
            return eh.ScriptedUser(["I want a refund.", f"Sure: {task}, please."])

    log = write_log(tmp_path / "chats.jsonl", played(People(), 21, clerk), with_task=True)
    result = eh.mirror(log, env="tests.shops:Desk", out=tmp_path / "mirror")
    assert (result.replayed, result.faults, result.remaining) == (21, [], [])


@pytest.mark.slow
def test_a_user_who_is_a_model_is_never_called(tmp_path, provider):
    log = write_log(tmp_path / "chats.jsonl", played(Desk(), 4, clerk), with_task=True)
    options = {"api_base": provider.url, "store": str(tmp_path / "store")}
    result = eh.mirror(log, env=ModelDesk(**options), out=tmp_path / "mirror")
    assert (result.explained.episodes_clean, provider.requests) == (4, [])


def test_an_env_that_crashes_on_a_logged_call_ends_only_that_replay(tmp_path):
    log = bank_log(tmp_path, practice.time_outs, 40)
    result = eh.mirror(log, env=f"{__name__}:BrittleBank", out=tmp_path / "mirror")
    assert any("KeyError" in caveat for caveat in result.caveats)
    assert "pay" in by_tool(result)


class BrittleBank(Bank):
    def call_tool(self, name, arguments):
        if arguments.get("customer") == "C1003":
            raise KeyError("C1003")
        return super().call_tool(name, arguments)


def test_a_fault_of_a_command_env_may_be_its_usual_refusal(tmp_path, alfworld_data):
    with Production(eh.make("alfworld", split="valid_unseen"), practice.fumbles) as env:
        episodes = [
            eh.play(env, env.unwrapped.scripted_agent(seed, {"acted_from_afar": 0.3}), task, seed)
            for seed, task in enumerate(env.tasks()[::3])
        ]
    log = write_log(tmp_path / "chats.jsonl", episodes, with_task=True)
    result = eh.mirror(log, env="alfworld", split="valid_unseen", out=tmp_path / "mirror")
    assert by_tool(result).keys() == {"go", "take", "open", "move"}
    assert by_tool(result)["open"].rate == pytest.approx(0.3, abs=0.1)
    assert (result.wording, result.remaining) == ([], [])


def test_real_alfworld_logs_show_the_older_games_wording(tmp_path, alfworld_data, test_data):
    log = test_data / "dumps/react_text/knowagent_alfworld_llama2-13b_D0.jsonl"
    result = eh.mirror(log, env="alfworld", out=tmp_path, sample=20)
    assert (result.faults, result.remaining) == ([], [])
    with eh.load(result.stack) as env:
        place = next(c for c in env.reset().commands if c.startswith("go to "))
        assert not env.step(place).observation.text.startswith("You arrive")
