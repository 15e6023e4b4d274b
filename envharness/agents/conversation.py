"""A local model's prompts. SFT, RL and evaluation all get theirs from here."""

import re
from typing import Literal

from pydantic import Field

from envharness.agents.commands import read_words
from envharness.agents.skills import begins_task
from envharness.core.history import unfolded
from envharness.core.records import Action, Observation, Record
from envharness.core.templates import render
from envharness.models.completions import Message
from envharness.workspace.verbs import guide
from envharness.workspace.views import answered_verb, own_text

CUT_OFF = "length"
"""The finish reason of a reply that reached its limit."""

_FILLER = re.compile(r"\b(?:a|an|the|and)\b|[,.](?!\S)")
_OPENING_TAG, _CLOSING_TAG = "<action>", "</action>"


class PromptStyle(Record):
    context: Literal["chat", "per_turn"] = "chat"
    """A chat that grows, or one new message a turn, which holds the last `history` actions."""
    history: int = Field(default=10, ge=0)
    commands: bool = True
    """Whether the admissible commands are listed."""
    compact: bool = False
    """No instructions, tags, capitals or articles: for a model that learns all from examples."""
    max_tokens: int = Field(default=8192, ge=32)
    """Past this, a chat loses its oldest exchanges."""
    max_reply_tokens: int = Field(default=512, ge=1)
    keep_replies: bool = True
    """A chat shows earlier replies as they were written. Otherwise its template may edit them."""

    def reply_for(self, action: str) -> str:
        return action if self.compact else f"{_OPENING_TAG}{action}{_CLOSING_TAG}"

    def reply_start(self, start: str) -> str:
        return start if self.compact else _OPENING_TAG + start

    def action_in(self, reply: str, observation: Observation) -> Action:
        return Action(text=reply.strip()) if self.compact else read_words(reply, observation)


class Conversation:
    """Call `see` and `say` in turn. A new task starts it afresh."""

    def __init__(self, style: PromptStyle) -> None:
        self.style = style
        self._opening: Observation | None = None
        self._system: list[Message] = []

    def see(self, observation: Observation) -> None:
        """The steps of a visible Setup become its own turns."""
        steps, latest = unfolded(observation)
        for step in steps:
            if not step.awaits_workspace:
                self._see(step.seen)
                self.say(self.style.reply_for(step.action.text), step.action)
        self._see(latest)

    def _see(self, observation: Observation) -> None:
        self.observation = observation
        if begins_task(self._opening, observation):
            self._opening, self._system = observation, self._system_message(observation)
            self._chat: list[Message] = []
            self._actions: list[str] = []
            self._panel: list[str] = []
        if not answered_verb(observation):
            self._surroundings = own_text(observation)
        if self.style.context == "chat":
            self._chat.append(self._user(self._latest(observation), observation))
        else:
            self._chat = [self._user(self._everything(observation), observation)]

    def say(self, reply: str, action: Action) -> None:
        self._chat.append({"role": "assistant", "content": reply})
        self._actions.append(action.text)

    def messages(self) -> list[Message]:
        return [*self._system, *self._chat]

    @property
    def system_prompt(self) -> str:
        return "".join(message["content"] for message in self._system)

    def forget_oldest(self) -> bool:
        """Half of the exchanges after the opening, so that it seldom happens. False if none."""
        exchanges = (len(self._chat) - 1) // 2
        del self._chat[1 : 1 + 2 * (exchanges // 2)]
        return exchanges > 1

    def _system_message(self, opening: Observation) -> list[Message]:
        if self.style.compact:
            policy = _compact(opening.system_prompt)
            return [{"role": "system", "content": policy}] if policy else []
        verbs = opening.workspace.verbs if opening.workspace and not opening.tools else []
        text = render("agents/prompts/local_system.j2", opening=opening, guide=guide(verbs))
        return [{"role": "system", "content": text}]

    def _latest(self, observation: Observation) -> list[str]:
        """A chat already holds the panel's older lines."""
        text, before = own_text(observation), self._panel
        self._panel = observation.workspace.panel.splitlines() if observation.workspace else []
        news = [line for line in self._panel if line not in before]
        is_unsaid = not self._chat and observation.goal not in text
        return [f"Task: {observation.goal}" * is_unsaid, text, "\n".join(news)]

    def _everything(self, observation: Observation) -> list[str]:
        recent = self._actions[max(0, len(self._actions) - self.style.history) :]
        answer = own_text(observation) if answered_verb(observation) else ""
        opening = own_text(self._opening) if self._opening else ""
        sections = {
            "Task": observation.goal or opening,
            "Observation": self._surroundings,
            "Previous actions": "\n".join(recent),
            "Workspace": answer,
        }
        panel = observation.workspace.panel if observation.workspace else ""
        return [*(f"{name}:\n{text}" for name, text in sections.items() if text), panel]

    def _user(self, parts: list[str], observation: Observation) -> Message:
        is_new = self.style.context == "per_turn" or not answered_verb(observation)
        if observation.data and is_new:
            parts.append(f"Data: {observation.data}")
        if observation.commands and self.style.commands and is_new:
            parts.append("\n".join(["Commands you can use now:", *observation.commands]))
        text = "\n\n".join(filter(None, parts)) or "(nothing new)"
        return {"role": "user", "content": _compact(text) if self.style.compact else text}


def _compact(text: str) -> str:
    lines = (" ".join(_FILLER.sub("", line).split()) for line in text.lower().splitlines())
    return " ; ".join(filter(None, lines))
