"""Our envs in TRL's ordinary `GRPOTrainer`, through its `environment_factory`."""

import copy
import importlib.util
import logging
import os
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from envharness.core.errors import EnvHarnessError, InputError, describe, missing_extra
from envharness.core.records import Action, Episode
from envharness.integrations.chat_episode import (
    ChatEpisode,
    ends_a_turn,
    metrics_of,
    reward_of,
)
from envharness.integrations.task_source import TaskSource, TrainingSource
from envharness.layers.stack_set import TaskTable

Schemas = list[dict[str, Any]]
_TASKS_TO_SAMPLE = 16
_CHATML_TOKENS = ("<|im_start|>", "<|im_end|>")
_log = logging.getLogger(__name__)


def to_trl(
    source: TrainingSource,
    tokenizer: Any,
    *,
    tasks: Sequence[str] | None = None,
    groups: int = 100_000,
    tools_vary: bool = False,
    seed: int = 0,
) -> dict[str, Any]:
    """The keywords that make TRL's `GRPOTrainer` train on an env. It needs the `train` extra.

    The reward is 1 or 0 by the verifier. An error has none, so TRL leaves it out of its group.

    Args:
        source: An env's name, module:Class, a live env, a stack file, a folder of them, a rig, a
            `Curriculum`, or a curriculum's file.
        tokenizer: The model's tokenizer, or the model's name or folder. If it writes ChatML and its
            template has no tool calls, it gets a template that has.
        tasks: The ids of the tasks to play. By default, all.
        groups: The dataset's length, with a row for each group. Set the run's by `max_steps`.
        tools_vary: Start every task once, to learn its tools. By default that is done only if a
            sample of the tasks differ in their tools.
        seed: Decides the envs' seeds.

    Returns:
        `train_dataset`, `environment_factory`, `reward_funcs` and `processing_class`.

    Raises:
        InputError: No task starts, or the chat template cannot show tool calls.

    Examples:
        >>> import envharness as eh
        >>> from trl import GRPOConfig, GRPOTrainer  # doctest: +SKIP
        >>> inputs = eh.to_trl("runs/rig", "Qwen/Qwen3-0.6B")  # doctest: +SKIP
        >>> config = GRPOConfig(max_steps=100, max_completion_length=4096)  # doctest: +SKIP
        >>> GRPOTrainer("Qwen/Qwen3-0.6B", args=config, **inputs).train()  # doctest: +SKIP
    """
    if not all(map(importlib.util.find_spec, ("trl", "datasets"))):
        raise missing_extra("Training with TRL", "train")
    if groups < 1:
        raise InputError(f"`groups` must be at least 1, not {groups}.")
    from datasets import Dataset

    plan = TaskSource(source, tasks, seed)
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        plan.check_can_be_shared()
    tokenizer = _with_tool_calls(tokenizer)
    toolsets = _Toolsets(plan.table, tools_vary)
    dataset = Dataset.from_dict({"group": range(groups)})
    dataset.set_transform(_Rows(plan, toolsets))
    return {
        "train_dataset": dataset,
        "environment_factory": {
            name: _environment_class(plan.table, schemas)
            for name, schemas in toolsets.schemas.items()
        },
        "reward_funcs": [_Verifier(plan, getattr(tokenizer, "tokenizer", tokenizer))],
        "processing_class": tokenizer,
    }


def _with_tool_calls(tokenizer: Any) -> Any:
    from transformers import AutoTokenizer
    from trl import chat_template_utils as templates

    if isinstance(tokenizer, str | Path):
        try:
            tokenizer = AutoTokenizer.from_pretrained(
                tokenizer, padding_side="left", truncation_side="left"
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot load a tokenizer from {tokenizer}: {describe(error)}"
            ) from None
    if templates.supports_tool_calling(tokenizer):
        return tokenizer
    if not all(token in str(tokenizer.chat_template) for token in _CHATML_TOKENS):
        raise InputError(
            "TRL needs a chat template that shows tool calls, and this tokenizer has none. Choose "
            "a model that was trained to call tools, such as Qwen3, or set its `chat_template`."
        )
    _log.warning(
        "The chat template has no tool calls, so Qwen3's is used. A model that never learnt that "
        "form needs supervised examples before it can earn a reward."
    )
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.chat_template = templates.qwen3_instruct_2507_chat_template
    return tokenizer


class _Toolsets:
    """TRL fixes an environment's tools before it trains, so each set of tools is one of its own."""

    def __init__(self, table: TaskTable, tools_vary: bool) -> None:
        self.schemas: dict[str, Schemas] = {}
        self._table = table
        self._names: dict[str, str] = {}
        self._last_fault = ""
        order = random.Random(0).sample(list(table), len(table))
        for number, task in enumerate(order):
            if number >= _TASKS_TO_SAMPLE and len(self.schemas) < 2 and not tools_vary:
                break
            self._look_at(task)
        if not self.schemas:
            raise InputError(f"None of the tasks that were tried starts: {self._last_fault}")

    def name_for(self, task: str) -> str:
        return self._names.get(task) or next(iter(self.schemas))

    def _look_at(self, task: str) -> None:
        chat = ChatEpisode(self._table, task, 0, responds_by_tool=True)
        chat.close()
        if chat.episode and chat.episode.error:
            self._last_fault = chat.episode.error.message
            return
        tools = chat.tools()
        same = (name for name, schemas in self.schemas.items() if schemas == tools)
        name = self._names[task] = next(same, f"tools-{len(self.schemas)}")
        self.schemas[name] = tools


class _Rows:
    """Fills a row in when TRL fetches it, so that a curriculum knows the latest outcomes."""

    def __init__(self, plan: TaskSource, toolsets: _Toolsets) -> None:
        self._plan, self._toolsets, self._process = plan, toolsets, os.getpid()
        # Every process of a run sees the same count here, and a later run sees another.
        self._run = plan.curriculum.groups if plan.curriculum else 0

    def __call__(self, batch: dict[str, list[Any]]) -> dict[str, list[Any]]:
        draws = [self._draw(group) for group in batch["group"]]
        return {
            "prompt": [[{"role": "user", "content": ""}] for _ in draws],
            "environment": [self._toolsets.name_for(task) for task, _ in draws],
            "task": [task for task, _ in draws],
            "seed": [seed for _, seed in draws],
        }

    def _draw(self, group: int) -> tuple[str, int]:
        if self._plan.curriculum is None:
            return self._plan.in_turn(group)
        if os.getpid() != self._process:  # A worker of the data loader.
            self._plan.check_can_be_shared()
        return self._plan.curriculum.draw(f"trl-{self._run}-{group}")


class _Tool(dict[str, Any]):
    """A schema that can be called. From a function, TRL would make a schema that says less."""

    def __init__(self, schema: dict[str, Any], call: Callable[[Action], str]) -> None:
        super().__init__(schema)
        self.__name__, self._call = schema["function"]["name"], call

    def __call__(self, /, **arguments: Any) -> str:
        return self._call(Action(name=self.__name__, args=arguments))


class _Environment:
    """One rollout at a time. TRL offers every public method but `reset` as a tool."""

    _table: TaskTable
    _schemas: Schemas

    def __init__(self) -> None:
        self._chat: ChatEpisode | None = None
        self._fatal: EnvHarnessError | None = None
        for number, schema in enumerate(self._schemas):
            setattr(self, _method_name(number), _Tool(schema, self._call))

    def reset(self, prompt: list[dict[str, Any]], task: str, seed: int, **_: Any) -> str:
        if self._chat:
            self._chat.close()
        self._chat = chat = ChatEpisode(self._table, task, seed, responds_by_tool=True)
        if not chat.episode and _names_in(chat.tools()) != _names_in(self._schemas):
            chat.close()
            raise InputError(
                f"The task {task} has other tools than TRL was told of. Pass tools_vary=True to "
                "to_trl. Tools that depend on the seed cannot be offered in TRL."
            )
        # TRL adds what we return to the last message. It has no other way to a system message.
        system, user = chat.opening()
        prompt[:-1] = [system]
        return str(user["content"])

    def _call(self, action: Action) -> str:
        assert self._chat
        if self._fatal:
            raise self._fatal
        try:
            return self._chat.play(action)
        except EnvHarnessError as error:  # TRL would only show it to the model, and go on.
            self._fatal = error
            raise

    def _finish(self, last: dict[str, Any], is_cut_off: bool) -> tuple[Episode, bool]:
        """The episode, and whether it counts. TRL hands an env no plain message, so we do."""
        assert self._chat
        if self._fatal:
            raise self._fatal
        if last["role"] == "assistant" and not last.get("tool_calls") and not is_cut_off:
            self._chat.answer(last.get("content") or "")
        episode = self._chat.finish(is_cut_off=is_cut_off)
        lacked_tools = self._chat.has_new_tools and not reward_of(episode)
        if lacked_tools:
            _log.warning(
                "The loss %s is left out: TRL cannot offer tools that come later.", episode.id
            )
        return episode, not lacked_tools


def _environment_class(table: TaskTable, schemas: Schemas) -> type[_Environment]:
    """TRL finds the tools' names among a class's functions, and takes the tools from its object."""
    methods = {_method_name(number): lambda self: None for number in range(len(schemas))}
    return type("Environment", (_Environment,), {"_table": table, "_schemas": schemas, **methods})


def _method_name(number: int) -> str:
    return f"tool_{number:04}"  # TRL sorts them by name.


def _names_in(schemas: Schemas) -> set[str]:
    return {schema["function"]["name"] for schema in schemas}


class _Verifier:
    """The reward function. It ends each episode, and reports to the curriculum."""

    __name__ = "success"

    def __init__(self, plan: TaskSource, tokenizer: Any) -> None:
        self._curriculum, self._tokenizer = plan.curriculum, tokenizer

    def __call__(
        self,
        environments: list[_Environment],
        completions: list[list[dict[str, Any]]],
        completion_ids: list[list[int]],
        log_metric: Callable[[str, float], None],
        **_: Any,
    ) -> list[float | None]:
        rewards: list[float | None] = []
        groups, metrics = defaultdict(list), defaultdict(list)
        for env, messages, tokens in zip(environments, completions, completion_ids, strict=True):
            is_cut_off = not (tokens and ends_a_turn(self._tokenizer, tokens[-1]))
            episode, counts = env._finish(messages[-1], is_cut_off)
            rewards.append(reward_of(episode) if counts else None)
            groups[episode.task, episode.seed].append(episode if counts else None)
            own = {"cut_off": is_cut_off, "left_out": rewards[-1] is None}
            for name, value in (metrics_of(episode) | own).items():
                metrics[name].append(value)
        for name, values in metrics.items():
            log_metric(f"env/{name}", sum(values) / len(values))
        if self._curriculum:
            for (task, seed), outcomes in groups.items():
                self._curriculum.report(task, outcomes, seed)
        return rewards
