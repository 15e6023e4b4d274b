"""An agent and a user, scripted or played by a model. The models' replies here are canned."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import envharness as eh
from envharness.agents.conversation import Conversation, PromptStyle
from envharness.layers.catalog import components_for, layers_of
from envharness.layers.stack import spec_of
from tests.fake_provider import Canned
from tests.shops import Desk, ModelDesk, Shop, clerk

QUESTION = "Sure. Could you give me your user id?\n\n```\nAction: none\n```"
REFUND = Canned(calls=[("refund", '{"order_id": "A1", "cents": 500}')])


def played_by_a_model(env, provider, folder):
    settings = eh.ModelSettings(api_base=provider.url)
    eh.run(env, agent=provider.model, model_settings=settings, tasks=["A1"], out=folder)
    [episode] = eh.read_run(folder)
    return episode


def test_a_models_plain_message_goes_to_the_user(provider, tmp_path):
    provider.script = [f"<think>Hm.</think>{QUESTION}", REFUND, "Done"]
    episode = played_by_a_model(Desk(), provider, tmp_path / "run")
    assert [turn.message for turn in episode.turns] == [QUESTION, None, "Done"]
    assert [turn.observation.speaker for turn in episode.turns] == ["user", "env", "env"]
    assert (episode.outcome, episode.ending) == ("success", "terminated")
    assert episode.policy == episode.turns[-1].observation.system_prompt == Desk.system_prompt
    chat = [(m["role"], m["content"]) for m in provider.requests[-1]["messages"]]
    assert chat[:2] == [("system", Desk.system_prompt), ("user", "I want a refund.")]
    assert chat[3] == ("user", "It is order A1.") and chat[5] == ("tool", "Refunded.")
    assert eh.verify(tmp_path / "run").ok


def test_a_garbled_call_does_not_end_the_episode(provider, tmp_path):
    garbled = ['<tool_call>{"name": "refund", </tool_call>', Canned(calls=[("refund", "{oops")])]
    provider.script = [*garbled, 'refund(order_id="A1", cents=5)', "It is refunded."]
    episode = played_by_a_model(Shop(), provider, tmp_path / "run")
    assert [turn.refused for turn in episode.turns] == [True, True, False, False]
    assert episode.outcome == "success" and "plain message" in episode.policy


@pytest.mark.parametrize("compact", [False, True])
def test_a_local_model_is_shown_the_policy_and_can_answer(compact):
    seen, conversation = Desk().reset(), Conversation(style := PromptStyle(compact=compact))
    conversation.see(seen)
    assert "before you refund it" in conversation.system_prompt
    said = style.reply_for('respond(text="Which one?")')
    assert style.action_in(said, seen).message == "Which one?"


SHOUTING = """
class Shouting(Rules):
    def filter_action(self, action, state):
        return Blocked("Be polite.") if action.message == "Order number!" else action

    def filter_observation(self, observation, state):
        if observation.speaker != "user":
            return observation.model_copy(update={"on_message": None})
        policy = observation.system_prompt + " Be polite."
        return observation.model_copy(update={"text": observation.text.upper(), "system_prompt": policy})
"""


def test_sandboxed_rules_act_on_user_turns():
    with eh.Rules.from_source(Desk(), SHOUTING) as env:
        first = env.reset()
        blocked, answered = env.step("Order number!"), env.step("Which order?")
    assert first.text == "I WANT A REFUND." and first.system_prompt.endswith("it. Be polite.")
    seen = blocked.observation
    assert (seen.text, seen.speaker, seen.on_message) == ("Be polite.", "env", "reply")
    assert answered.observation.text == "IT IS ORDER A1."


def test_a_setup_keeps_all_that_the_user_said():
    opening = eh.Setup(Desk(), ["Which order?", "list_refunds", "list_refunds"]).reset()
    assert opening.text == "I want a refund.\n\nIt is order A1.\n\n[]"


def under(name, env):
    [component] = [each for each in components_for("migration") if each.name == name]
    env.reset()
    return spec_of(env).with_layers(layers_of(component, env, 1.0)).build()


def test_the_components_for_conversations():
    with under("chatty_user", Desk()) as env:
        episode = eh.play(env, clerk)
        assert episode.score.success and episode.turns[0].observation.text.count("\n") == 8
        assert episode.turns[1].observation.text == "Refunded." and eh.check(env).ok
    with under("unheard_messages", Desk()) as env:
        env.reset(seed=1)
        missed, heard = (env.step("Which order?").observation for _ in range(2))
        assert "again" in missed.text and missed.speaker == "user" and "A1" in heard.text
        assert eh.check(env).ok
    assert isinstance(under("chatty_user", Shop()), Shop)


@pytest.mark.parametrize("name", ["flaky_actions", "lost_replies", "cooldown"])
def test_faults_of_tools_spare_the_users_words(name):
    with under(name, Desk()) as env:
        for seed in range(8):
            env.reset(seed=seed)
            env.step("list_refunds"), env.step("list_refunds")
            assert env.step("Which order?").observation.text == "It is order A1."


@pytest.fixture
def desk(provider, tmp_path):
    """Its user's model never says the same thing twice, as a sampled one would not."""

    def respond(request):
        line = ["A refund, please.", "It is A1.", "Thanks! ###STOP###"][
            len(request["messages"]) // 2 - 1
        ]
        return f"{line} ({len(provider.requests)})"

    provider.respond = respond
    return ModelDesk(provider.url, str(tmp_path / "replies"))


def test_a_model_users_cost_is_counted_and_its_episode_replays(desk, provider, tmp_path):
    result = eh.run(desk, agent=clerk, tasks=["A1"], out=tmp_path / "run")
    [episode] = eh.read_run(tmp_path / "run")
    assert (episode.outcome, episode.ending) == ("success", "terminated")
    assert result.usage.cost == episode.usage.cost == pytest.approx(0.3)
    assert "You want order A1" in provider.requests[0]["messages"][0]["content"]
    assert "You want order" not in episode.model_dump_json()

    again = eh.play(desk, clerk, "A1", episode.seed)
    assert again.turns == episode.turns and not again.usage.tokens
    shutil.rmtree(tmp_path / "replies")  # As on another machine.
    assert eh.verify(tmp_path / "run").ok and len(provider.requests) == 3
    assert eh.play(desk, clerk, "A1", episode.seed + 1).first.text != episode.first.text


def test_the_opening_is_paid_for_even_if_the_agent_does_nothing(desk):
    assert eh.play(desk, lambda episode: None).usage.cost == pytest.approx(0.1)


def test_a_budget_holds_for_the_user(desk, tmp_path):
    result = eh.run(desk, agent=clerk, rollouts=20, max_tokens=17_500, out=tmp_path / "run")
    assert result.stopped and 0 < result.episodes < 80 and not result.errors


def test_rollouts_of_one_seed_meet_the_same_user(desk, provider):
    provider.script = [Canned("A refund.", delay=0.1)]
    with ThreadPoolExecutor(4) as threads:
        envs = [ModelDesk(desk.api_base, desk.store) for _ in range(4)]
        assert {seen.text for seen in threads.map(lambda env: env.reset(), envs)} == {"A refund."}


@pytest.mark.parametrize(
    "fault", [Canned(status=503), Canned("maximum context length exceeded", status=400)]
)
def test_a_fault_of_the_users_model_is_no_failure(desk, provider, fault):
    provider.script = ["A refund, please.", fault]
    episode = eh.play(desk, clerk)
    assert (episode.outcome, episode.error.source) == ("error", "provider")
    assert episode.usage.cost == pytest.approx(0.1)


def test_a_stored_reply_has_a_version(desk, tmp_path):
    desk.reset()
    [stored] = (tmp_path / "replies").glob("*.json")
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"version": 2}))
    with pytest.raises(eh.InputError, match="later envharness"):
        desk.reset()


def test_a_meta_action_as_text_is_no_message():
    episode = eh.play(
        eh.Workspace(Shop()), lambda episode: episode.step("commit [refund]") and None
    )
    assert episode.turns[0].observation.workspace.answers == "commit"
