"""Plays many episodes at once, and samples the replies of all that are live in one batch."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from envharness.agents.card import Card
from envharness.agents.local import Speaker
from envharness.core.env import Env
from envharness.core.errors import AgentStopped, ContextFull, InputError
from envharness.core.records import Ending, Episode, Outcome, Reply
from envharness.models.local.sampling import Request, Sample, Sampler
from envharness.models.local.tokens import ChatTokenizer
from envharness.rollouts.loop import episode_loop, fault_of
from envharness.training.mixture import Draw, Guide
from envharness.training.rows import Row, rows_of
from envharness.workspace.bank.experience import Trace
from envharness.workspace.layer import Workspace, has_workspace
from envharness.workspace.settings import Mode

if TYPE_CHECKING:
    from envharness.models.local.vllm.sampler import VllmSampler


@dataclass(frozen=True)
class Rollout:
    """A finished episode, with the rows to learn from it."""

    group: int
    episode: Episode
    rows: list[Row] = field(default_factory=list)
    max_steps: int = 1
    trace: Trace | None = None
    env_seconds: float = 0.0
    """In building, stepping and closing the stack, with its workspace."""
    guide: Guide | None = None
    """If it followed one, its outcome says nothing of the policy."""

    @property
    def has_won(self) -> bool:
        return self.episode.outcome is Outcome.SUCCESS


class LiveEpisode:
    """One episode under way. It waits for an answer to its `request`, until it has a `rollout`."""

    def __init__(
        self, draw: Draw, card: Card, tokenizer: ChatTokenizer, max_steps: int | None
    ) -> None:
        self.speaker = Speaker(card, tokenizer, draw.agent_seed)
        self.rollout: Rollout | None = None
        self.request: Request
        self._draw, self._samples = draw, list[Sample]()
        self._env: Env | None = None
        self._seconds, started = 0.0, time.perf_counter()
        try:
            self._env = env = draw.lane.build()
            env.max_steps = max_steps or env.max_steps
            if card.workspace.mode is not Mode.OFF and not has_workspace(env):
                self._env = Workspace(env, **dict(card.workspace))
        except InputError:
            self.close()
            raise
        except Exception as error:
            fault = fault_of(error, "env")
            self._finish(Episode(id=draw.task, error=fault, ending=Ending.ERROR), started)
            return
        self._loop = episode_loop(self._env, draw.task, draw.seed)
        self._advance(None, started)
        if draw.guide:
            self._follow(draw.guide)

    def _follow(self, guide: Guide) -> None:
        for number, action in enumerate(guide.actions):
            if not self.rollout:
                is_taught = number >= guide.untaught
                self.answer(self.speaker.sample_of(action, self.request, is_taught=is_taught))
        if not self.rollout:
            self._advance(AgentStopped(), time.perf_counter())

    def answer(self, sample: Sample) -> None:
        self._samples.append(sample)
        try:
            reply = self.speaker.reply(sample)
        except ContextFull as full:
            self.end(full)
        else:
            self._advance(reply, time.perf_counter())

    def end(self, full: ContextFull) -> None:
        """The verifier scores what it has played, and that is learnt from like any episode."""
        self._advance(full, time.perf_counter())

    def _advance(self, answer: Reply | Exception | None, started: float) -> None:
        try:
            if isinstance(answer, Exception):
                observation = self._loop.throw(answer)
            else:
                observation = self._loop.send(answer) if answer else next(self._loop)
        except StopIteration as finished:
            self._finish(finished.value, started)
            return
        self._seconds += time.perf_counter() - started
        try:
            self.request = self.speaker.request(observation)
        except ContextFull as full:
            self.end(full)

    def _finish(self, episode: Episode, started: float) -> None:
        draw, env, trace = self._draw, self._env, None
        if isinstance(env, Workspace) and env.settings.bank and not episode.error:
            trace = env.trace(episode.outcome is Outcome.SUCCESS)
        max_steps = env.max_steps if env else 1
        self.close()
        seconds = self._seconds + time.perf_counter() - started
        labels = {"env": draw.lane.env, "stack": draw.lane.name, "agent_seed": draw.agent_seed}
        rows = [] if episode.error else rows_of(self._samples)
        episode = episode.model_copy(update=labels)
        self.rollout = Rollout(draw.group, episode, rows, max_steps, trace, seconds, draw.guide)

    def close(self) -> None:
        env, self._env = self._env, None
        if env is not None:
            env.close()


@dataclass(frozen=True)
class Policy:
    """A model with all that it needs to play."""

    model: Any
    tokenizer: ChatTokenizer
    card: Card
    temperature: float
    max_steps: int | None = None
    batch: int = 128
    """The most episodes that are live at once."""

    def roll_out(
        self, draws: Sequence[Draw], sampler: "Sampler | VllmSampler | None" = None
    ) -> list[Rollout]:
        """In the order of `draws`."""
        sampler = sampler or Sampler(
            self.model.eval(), self.tokenizer.is_finished, self.temperature
        )
        plays: list[LiveEpisode] = []
        with _closing(plays):
            waiting, live = iter(draws), list[LiveEpisode]()
            while True:
                while len(live) < self.batch and (draw := next(waiting, None)):
                    play = LiveEpisode(draw, self.card, self.tokenizer, self.max_steps)
                    plays.append(play)
                    if not play.rollout:  # Its reset may have failed, or it follows a guide.
                        live.append(play)
                if not live:
                    return [play.rollout for play in plays if play.rollout]
                samples = sampler.sample([play.request for play in live])
                for play, sample in zip(live, samples, strict=True):
                    play.answer(sample)
                    if play.rollout:
                        sampler.forget(play.speaker.conversation)
                live = [play for play in live if not play.rollout]


@contextlib.contextmanager
def _closing(plays: list[LiveEpisode]) -> Iterator[None]:
    try:
        yield
    finally:
        for play in plays:
            play.close()
