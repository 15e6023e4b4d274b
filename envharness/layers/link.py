"""Link: a layer that continues the episode with another env's task."""

from typing import Any

from envharness.core.adapter import as_env
from envharness.core.env import Env, Layer, is_free
from envharness.core.records import Action, Intervention, Observation, Score, Step
from envharness.core.seeds import derive_seed

HANDOFF_NOTICE = "That task is over. A new one begins."


class Link(Layer):
    """Plays `first`, then `second`, each with its own tools and step limit.

    `task` is the second part's; by default it derives from the episode's task and seed. Losing
    the first part ends the episode, unless `keep_going`. Success needs every part.
    """

    task: str | None = None  # Its own: the two parts have different ones.

    def __init__(
        self, first: Any, second: Any, task: str | None = None, *, keep_going: bool = False
    ) -> None:
        super().__init__(first)
        self.first, self.second = self.inner, as_env(second)
        self.task = self.first._task_id
        self.second_task = self.second._task_id if task is None else task
        self.keep_going = keep_going
        self._built_with = ((self.first, self.second, self.second_task), {"keep_going": keep_going})
        self._step_cap: int | None = None
        self._seed = self._steps = self._steps_in_part = 0
        self._first_score: Score | None = None
        self._handoff: Observation | None = None

    @property
    def max_steps(self) -> int:
        return self._step_cap or self.first.max_steps + self.second.max_steps

    @max_steps.setter
    def max_steps(self, limit: int) -> None:
        self._step_cap = limit

    @property
    def steps_taken(self) -> int:
        return self._steps

    @steps_taken.setter
    def steps_taken(self, steps: int) -> None:
        self._steps = self._steps_in_part = self.inner.steps_taken = steps

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        self.inner, self._seed = self.first, seed
        self._first_score = self._handoff = None
        return super().reset(task, seed)

    def step(self, action: Action | str) -> Step:
        self._handoff = None
        step = self.inner.step(action)
        if is_free(step):
            return step
        part_is_out = self._spend() and not step.terminated
        may_continue = self._first_score is None and self._steps < self.max_steps
        if may_continue and (step.terminated or step.truncated or part_is_out):
            score = self.first.score()
            if score.success or self.keep_going:
                return self._hand_over(Action.of(action), step, score)
        if self._steps >= self.max_steps and self._first_score is None and step.terminated:
            return step.model_copy(update={"terminated": False, "truncated": True})
        if part_is_out or (self._steps >= self.max_steps and not step.terminated):
            return step.model_copy(update={"truncated": True})
        return step

    def count_step(self) -> bool:
        part_is_out = any([self.inner.count_step(), self._spend()])
        may_hand_over = self.keep_going and self._first_score is None  # At the next real step.
        return (part_is_out and not may_hand_over) or self._steps >= self.max_steps

    def _spend(self) -> bool:
        self._steps += 1
        self._steps_in_part += 1
        return self._steps_in_part >= self.inner.max_steps

    def _hand_over(self, action: Action, last: Step, score: Score) -> Step:
        seed = derive_seed("link", self.task, self._seed, len(base_envs(self.first)))
        task = self.second_task
        if task is None:
            tasks = self.second.tasks()
            task = tasks[seed % len(tasks)]
        opening = self.second.reset(task, seed=seed)
        self.inner, self._first_score = self.second, score
        self._steps_in_part = self.second.steps_taken = 0
        text = f"{last.observation.text}\n\n{HANDOFF_NOTICE}\n\n{opening.text}"
        self._handoff = opening.model_copy(update={"text": text})
        return Step(
            observation=self._handoff,
            reward=last.reward,
            refused=last.refused,
            info={**last.info, "handoff": task},
            intervention=last.intervention
            or Intervention(executed=action, observation=last.observation),
        )

    def observe(self) -> Observation:
        return self._handoff or self.inner.observe()

    def score(self) -> Score:
        first = self._first_score or self.first.score()
        second = self.second.score() if self._first_score else Score(success=False)
        weights = len(base_envs(self.first)), len(base_envs(self.second))
        value = (first.value * weights[0] + second.value * weights[1]) / sum(weights)
        return Score(success=first.success and second.success, value=value)

    def tasks(self) -> list[str]:
        return self.first.tasks()

    def task_type(self, task: str) -> str:
        return self.first.task_type(task)

    def close(self) -> None:
        try:
            self.first.close()
        finally:
            self.second.close()

    def __repr__(self) -> str:
        task = "" if self.second_task is None else f", task={self.second_task!r}"
        keep_going = ", keep_going=True" if self.keep_going else ""
        return f"Link({self.first!r}, {self.second!r}{task}{keep_going})"


def base_envs(env: Env) -> list[Env]:
    """Every part's base env, in the order of play."""
    if isinstance(env, Link):
        return base_envs(env.first) + base_envs(env.second)
    return base_envs(env.inner) if isinstance(env, Layer) else [env]
