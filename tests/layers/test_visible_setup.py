import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import envharness as eh
from envharness.agents.chat import ChatAgent
from envharness.agents.conversation import Conversation, PromptStyle
from envharness.core.codec import decode_episode, encode_episode
from envharness.core.history import unfolded
from envharness.models.chat import ChatModel
from tests.shops import Shop
from tests.training.support import Corridor

READ, WRONG = 'read_legacy(table="plans")', 'read_legacy(table="none")'
ACTIONS = [READ, WRONG, "commit [copy the plans]", "track [plans]", "note [plans come first]"]
SHOUT = """
class Shout(Rules):
    def filter_observation(self, observation, state):
        return observation.model_copy(update={"text": observation.text.upper(), "history": []})
"""


def chat_after(env, actions, style):
    """What a local model would be shown next."""
    conversation = Conversation(style)
    conversation.see(env.reset())
    for action in actions:
        conversation.say(style.reply_for(action), eh.Action(text=action))
        conversation.see(env.step(action).observation)
    return conversation.messages()


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from(ACTIONS), max_size=6),
    st.integers(0, 6),
    st.sampled_from(["chat", "per_turn"]),
    st.booleans(),
)
def test_the_agent_cannot_tell_its_steps_from_its_own(actions, cut, context, is_workspace_below):
    style, taken, rest = PromptStyle(context=context), actions[:cut], actions[cut:]
    if is_workspace_below:
        begun = eh.Setup(eh.Workspace(eh.make("migration")), taken, visible=True)
    else:
        begun = eh.Workspace(eh.Setup(eh.make("migration"), taken, visible=True))
    by_itself = chat_after(eh.Workspace(eh.make("migration")), actions, style)
    assert chat_after(begun, rest, style) == by_itself
    assert begun.steps_taken == len(rest)


def test_without_a_workspace_meta_actions_are_passed_over():
    begun = eh.Setup(eh.make("migration"), ["track [plans]", READ], visible=True)
    assert "track" not in begun.reset().text
    style = PromptStyle()
    assert chat_after(begun, [], style) == chat_after(eh.make("migration"), [READ], style)


def test_any_agent_reads_the_steps_in_the_text():
    env = eh.Setup(Shop(), ['refund(order_id="B9", cents=1)', "list_refunds"], visible=True)
    assert env.reset().text == (
        "Refund order A1, once.\n\n"
        'Your action: refund(order_id="B9", cents=1)\nResult: Error: there is no order B9.\n\n'
        "Your action: list_refunds\nResult: []"
    )
    assert [step.refused for step in env.observe().history] == [True, False]
    assert env.step("list_refunds").observation.history == []


def test_a_step_that_ends_the_episode_is_still_refused():
    with pytest.raises(eh.SetupError, match="ended the episode"):
        eh.Setup(Corridor(), ["walk"], visible=True).reset("near")


def test_rules_above_keep_the_last_word_on_what_the_agent_reads():
    with eh.Rules.from_source(eh.Setup(Corridor(), ["walk"], visible=True), SHOUT) as env:
        steps, latest = unfolded(env.reset("far"))
    assert steps == [] and latest.text.count("THE CORRIDOR GOES ON.") == 2


def test_it_saves_and_its_episodes_are_stored_whole(tmp_path):
    eh.save(eh.Setup(eh.make("migration"), [WRONG, READ], visible=True), tmp_path / "stack.yaml")
    assert "visible: true" in (tmp_path / "stack.yaml").read_text()
    eh.run(stack=tmp_path / "stack.yaml", agent="scripted", tasks=1, out=tmp_path / "run")
    [episode] = eh.read_run(tmp_path / "run")
    assert [step.action.text for step in episode.first.history] == [WRONG, READ]
    assert decode_episode(json.loads(encode_episode(episode))) == episode
    assert eh.verify(tmp_path / "run").ok


@pytest.mark.parametrize(
    ("env", "action", "roles"),
    [(Corridor, "walk", ["user", "assistant", "user"]), (Shop, "list_refunds", ["user"])],
)
def test_a_hosted_model_gets_commands_as_its_own_turns_and_calls_retold(
    provider, env, action, roles
):
    provider.respond = lambda request: "<action>run</action>"
    agent = ChatAgent(ChatModel(provider.model, eh.ModelSettings(api_base=provider.url)))
    begun = eh.Setup(env(), [action], visible=True)
    agent.act(begun.reset(begun.tasks()[-1]))
    _, *messages = provider.requests[0]["messages"]
    assert [message["role"] for message in messages] == roles
    assert sum(action in message["content"] for message in messages[:2]) == 1
