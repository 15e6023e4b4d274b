"""Our envs as a text env of SkyRL's `skyrl-gym`."""

# skyrl-gym is installed apart, so its classes have no types here.
# mypy: disable-error-code="import-not-found, misc"

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import skyrl_gym
from skyrl_gym.envs.base_text_env import BaseTextEnv

from envharness.agents.commands import written_calls
from envharness.core.templates import render
from envharness.integrations.chat_episode import ChatEpisode, EnvThread, metrics_of, reward_of
from envharness.integrations.task_source import ROW_NAME, TaskSource, TrainingSource
from envharness.models.completions import Message

__all__ = ["register_skyrl"]

_END_OF_TURN = re.compile(r"<\|\w+\|>\s*\Z")


def register_skyrl(source: TrainingSource, *, tasks: Sequence[str] | None = None) -> None:
    """Let SkyRL play the rows of `task_rows`. Call it in the process that runs the generator.

    Args:
        source: What `task_rows` was given.
        tasks: The ids of the tasks that rows may name. By default, all.
    """
    # SkyRL wants a class, and would copy the whole rig for each rollout if it were an argument.
    env_class = type("EpisodeEnv", (EpisodeEnv,), {"_plan": TaskSource(source, tasks)})
    skyrl_gym.registry.pop(ROW_NAME, None)  # SkyRL refuses to register a name twice.
    skyrl_gym.register(ROW_NAME, entry_point=env_class)


class EpisodeEnv(BaseTextEnv):
    """One rollout. SkyRL hands an env only text, so calls are read from `<tool_call>` tags."""

    _plan: TaskSource

    def __init__(self, extras: Mapping[str, Any], env_config: Any = None) -> None:
        super().__init__()
        self._row = extras.get("extra_info") or {}
        self._thread = EnvThread()  # SkyRL calls each method on any thread of a pool.
        self._chat: ChatEpisode | None = None
        self._is_closed = False

    def init(self, prompt: list[Message]) -> tuple[list[Message], dict[str, Any]]:
        task, seed = self._plan.of_row(self._row)
        self._chat = chat = self._thread.call(self._thread.begin, self._plan.table, task, seed)
        system, user = chat.opening()
        tools = [json.dumps(tool, ensure_ascii=False) for tool in chat.tools()]
        text = render("integrations/prompts/tools.j2", system=system["content"], tools=tools)
        return [{"role": "system", "content": text}, user], {"task": task, "seed": seed}

    def step(self, action: str) -> dict[str, Any]:
        assert self._chat, "Call init() first."
        chat, text = self._chat, _END_OF_TURN.sub("", action)
        if calls := written_calls(text):
            results = [self._thread.call(chat.play, call) for call in calls]
            messages = [{"role": "tool", "content": result} for result in results]
        else:
            messages = self._thread.call(chat.answer, text)
        self.turns += 1
        if chat.episode is None:
            return {"observations": messages, "reward": 0.0, "done": False, "metadata": {}}
        # SkyRL has no way to leave a rollout out, so an error gets 0, and a metric counts those.
        reward = reward_of(chat.episode) or 0.0
        return {"observations": [], "reward": reward, "done": True, "metadata": self.get_metrics()}

    def get_metrics(self) -> dict[str, Any]:
        if not (episode := self._chat and self._chat.episode):
            return {"error": 0.0}
        return metrics_of(episode) | {"error": float(episode.error is not None)}

    def close(self) -> None:
        """SkyRL also calls it when a chat outgrows its limit, without telling the env why."""
        if self._is_closed:
            return
        self._is_closed = True
        try:
            if self._chat:
                episode = self._thread.call(self._chat.finish, is_cut_off=True)
                self._plan.report_row(self._row, episode)
        finally:
            self._thread.close()
