"""A user who is played by a model. Each reply is stored, so that episodes replay."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType
from typing import Literal

from filelock import FileLock
from pydantic import ValidationError

from envharness.core.errors import InputError, ProviderError
from envharness.core.files import cache_folder, write_text
from envharness.core.records import Episode, Record
from envharness.core.templates import render
from envharness.core.users import USER_BILLS
from envharness.models.chat import ChatModel
from envharness.models.completions import Message
from envharness.models.reasoning import without_reasoning
from envharness.models.settings import ModelSettings

STOP = "###STOP###"
_GREETING = "Hello! How can I help you?"

_Dialogue = tuple[str, ...]
"""The user's lines and the agent's, in turn."""
_recorded: ContextVar[Mapping[_Dialogue, str]] = ContextVar(
    "recorded_replies", default=MappingProxyType({})
)


class _StoredReply(Record):
    version: Literal[1]
    text: str


class ModelUser:
    """A user who is played by a model. Return a new one from `ToolEnv.start`.

    Its cost counts towards the episode's and the command's. Each reply is stored under the
    conversation so far, so the same seed and messages get the same reply again, at no cost.

    Args:
        model: A litellm model, such as "openai/gpt-6-luna".
        instructions: Who the user is, what they want, and what they know. The agent never sees it.
        seed: The episode's seed. Another seed gets other replies.
        opening: The user's first words. By default the model writes them.
        settings: How to call the model.
        store: The folder for the replies. By default, `envharness/user_replies` in `~/.cache`.

    Examples:
        >>> import envharness as eh
        >>> wish = "You want order A1 refunded. Give its number only when asked."
        >>> user = eh.ModelUser("openai/gpt-6-luna", wish, seed=0)  # doctest: +SKIP
        >>> user.opening()  # doctest: +SKIP
        'Hi, I would like a refund.'
    """

    def __init__(
        self,
        model: str,
        instructions: str,
        *,
        seed: int,
        opening: str | None = None,
        settings: ModelSettings | None = None,
        store: str | Path | None = None,
    ) -> None:
        self._model, self._settings, self._seed = model, settings or ModelSettings(), seed
        self._prompt = render("models/prompts/user.j2", instructions=instructions, stop=STOP)
        self._store = Path(store).expanduser() if store else cache_folder() / "user_replies"
        self._dialogue: _Dialogue = (opening,) if opening else ()

    def opening(self) -> str:
        """The first thing that the user says."""
        if not self._dialogue:
            self._dialogue = (self._line_after(()),)
        return self._dialogue[0]

    def reply(self, message: str) -> str | None:
        """What the user says next, or None once the model has ended the conversation.

        Args:
            message: What the agent has said.
        """
        self.opening()
        line = self._line_after((*self._dialogue, message))
        self._dialogue = (*self._dialogue, message, line)
        return None if STOP in line else line

    def _line_after(self, dialogue: _Dialogue) -> str:
        if (recorded := _recorded.get().get(dialogue)) is not None:
            return recorded
        path = self._path_for(dialogue)
        try:
            self._store.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Rollouts of one seed ask at the same moment, and must all get the same reply.
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    stored = _StoredReply(version=1, text=self._ask(dialogue))
                    write_text(path, json.dumps(stored.model_dump()))
                return _StoredReply.model_validate(json.loads(path.read_bytes())).text
        except OSError as error:
            raise InputError(
                f"Cannot keep the user's replies in {self._store}: {error.strerror}. Give "
                "ModelUser another `store`."
            ) from None
        except (ValidationError, json.JSONDecodeError):
            raise InputError(
                f"The stored reply {path} is damaged, or is from a later envharness. Delete it."
            ) from None

    def _path_for(self, dialogue: _Dialogue) -> Path:
        settings = self._settings
        asked = [self._model, settings.api_base, settings.temperature, settings.reasoning_effort]
        key = json.dumps([*asked, self._prompt, self._seed, dialogue])
        return self._store / f"{hashlib.sha256(key.encode()).hexdigest()}.json"

    def _ask(self, dialogue: _Dialogue) -> str:
        # To this model, the agent is the user.
        messages: list[Message] = [{"role": "system", "content": self._prompt}]
        for number, line in enumerate((_GREETING, *dialogue)):
            role = "assistant" if number % 2 else "user"
            messages.append({"role": role, "content": line.strip() or "(silence)"})
        completion = ChatModel(self._model, self._settings).complete(messages)
        line = without_reasoning(completion.text).strip()
        if not line or (STOP in line and not dialogue):
            problem = f"{self._model}, which plays the user, had nothing to say."
            raise ProviderError(problem, completion.usage, was_reply=True)
        USER_BILLS.unpaid.append(completion.usage)
        return line


@contextlib.contextmanager
def replies_from(episode: Episode) -> Iterator[None]:
    """Meanwhile a `ModelUser` says what it said in `episode`, even if this machine has no store."""
    opening = episode.env_first or episode.first
    replies: dict[_Dialogue, str] = {}
    if opening and opening.on_message == "reply":
        dialogue: _Dialogue = (opening.goal,)
        replies[()] = opening.goal
        for turn in episode.turns:
            action, seen = turn.executed, turn.env_observation
            if action and seen and action.message is not None:
                line = seen.text if seen.speaker == "user" else STOP
                replies[(*dialogue, action.message)] = line
                dialogue = (*dialogue, action.message, line)
    token = _recorded.set(replies)
    try:
        yield
    finally:
        _recorded.reset(token)
