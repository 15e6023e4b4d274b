"""An agent that asks a chat model, for text commands and for tool calls."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from envharness.agents.commands import read_words, written_calls
from envharness.agents.prompting import observation_text, skills_as_data
from envharness.agents.skills import begins_task
from envharness.core.history import unfolded
from envharness.core.records import Action, Observation, Reply, Tool, Usage
from envharness.core.templates import render
from envharness.models.chat import Model, is_claude
from envharness.models.completions import Completion, Message, ToolCall
from envharness.workspace.bank.records import Skill


@dataclass
class _Exchange:
    """One reply, its actions, and the observations that they have brought so far."""

    reply: Completion
    actions: list[Action]
    observations: list[Observation] = field(default_factory=list)


class ChatAgent:
    """Keeps the opening message and at most `history` exchanges. A new task starts a new chat.

    The tool calls of one reply are played in order, as a step each.
    """

    def __init__(self, model: Model, *, history: int = 100) -> None:
        self._model, self._history = model, history
        self._opening: Observation | None = None
        self._retold: list[_Exchange] = []
        """Earlier exchanges, which the opening message tells as plain text."""
        self._exchanges: list[_Exchange] = []
        self._tools: list[Tool] = []
        self._skills: list[str] = []
        self.system_prompt = ""
        """That of the last request."""

    def read_skills(self, skills: Sequence[Skill]) -> None:
        self._skills = skills_as_data(skills)

    def act(self, observation: Observation) -> Reply:
        if self._opening is None or begins_task(self._opening, observation):
            self._begin(observation)
        elif self._exchanges:
            last = self._exchanges[-1]
            last.observations.append(observation)
            if waiting := last.actions[len(last.observations) :]:
                return Reply(action=waiting[0], finish_reason=last.reply.finish_reason)
        self._keep_to_history(observation.tools)
        assert self._opening
        reply = self._model.complete(self._messages(self._opening), tools=observation.tools)
        actions = [_read_call(call) for call in reply.tool_calls]
        if observation.tools and not actions:
            actions = written_calls(reply.text)
        actions = actions or [read_words(reply.text, observation)]
        self._exchanges.append(_Exchange(reply, actions))
        thought = reply.reasoning and f"<think>{reply.reasoning}</think>"
        return Reply(
            action=actions[0],
            text=thought + reply.text,
            usage=reply.usage,
            finish_reason=reply.finish_reason,
        )

    def _begin(self, opening: Observation) -> None:
        """The steps of a visible Setup become its own exchanges.

        Calls are retold instead, since some providers refuse a call that their model did not sign.
        """
        steps, latest = unfolded(opening)
        steps = [step for step in steps if not step.awaits_workspace]
        self._opening, *results = [*(step.seen for step in steps), latest]
        taken = [
            _Exchange(_as_written(step.action), [step.action], [result])
            for step, result in zip(steps, results, strict=True)
        ]
        self._retold, self._exchanges = (taken, []) if latest.tools else ([], taken)

    def _keep_to_history(self, tools: list[Tool]) -> None:
        """Signed reasoning is refused once an earlier message or a tool has changed.

        Such a chat starts again, with its latest exchanges retold. It keeps only half of them, so
        that this seldom happens, and the provider's cache is of use in between.
        """
        exchanges = [*self._retold, *self._exchanges]
        is_too_long = len(exchanges) > self._history
        is_signed = any(exchange.reply.is_signed for exchange in self._exchanges)
        if is_too_long and (is_signed or self._retold or is_claude(self._model.name)):
            self._retold, self._exchanges = exchanges[-max(1, self._history // 2) :], []
        elif is_too_long:
            del self._exchanges[0]
        elif is_signed and tools != self._tools:
            self._retold, self._exchanges = exchanges, []
        self._tools = tools

    def _messages(self, opening: Observation) -> list[Message]:
        # Old command lists are long, and no longer true. One stays only if it may not be edited.
        keeps_list = [*(exchange.reply.is_signed for exchange in self._exchanges), True]
        self.system_prompt = render(
            "agents/prompts/system.j2", opening=opening, skills=self._skills
        )
        messages = [
            {"role": "system", "content": self.system_prompt},
            {"role": "user", "content": self._opening_text(opening, keeps_list[0])},
        ]
        for exchange, has_list in zip(self._exchanges, keeps_list[1:], strict=True):
            texts = _texts_of(exchange.observations, has_list)
            messages.append(exchange.reply.message())
            if calls := exchange.reply.tool_calls:
                for call, text in zip(calls, texts, strict=True):
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
            else:
                messages.append({"role": "user", "content": "\n\n".join(texts)})
        return messages

    def _opening_text(self, opening: Observation, has_list: bool) -> str:
        actions = [action for exchange in self._retold for action in exchange.actions]
        observations = [seen for exchange in self._retold for seen in exchange.observations]
        first, *later = _texts_of([opening, *observations], has_list)
        goal = opening.goal if opening.goal not in opening.text else ""
        steps = list(zip(actions, later, strict=True))
        return render("agents/prompts/opening.j2", goal=goal, first=first, steps=steps)


def _texts_of(observations: Sequence[Observation], has_list: bool) -> list[str]:
    """Only the last may list its commands."""
    shown = [seen.model_copy(update={"commands": None}) for seen in observations]
    if has_list:
        shown[-1] = observations[-1]
    return [observation_text(seen) for seen in shown]


def _as_written(action: Action) -> Completion:
    text = f"<action>{action.text}</action>"
    return Completion(text=text, tool_calls=[], usage=Usage(), cut_off=False)


def _read_call(call: ToolCall) -> Action:
    if (arguments := call.parsed_arguments()) is not None:
        return Action(name=call.name, args=arguments)
    return Action(name=call.name, text=f"{call.name}({call.arguments})")  # For the env to refuse.
