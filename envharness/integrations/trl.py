"""Our stacks and workspace as the rollout loop of TRL's asynchronous GRPO trainer."""

import asyncio
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset
from trl.trainer.async_grpo_trainer import AsyncGRPOTrainer, AsyncRolloutLoop, Rollout

from envharness.agents.card import BANK
from envharness.agents.spec import AgentSpec
from envharness.bank import database
from envharness.bank.experience import ExperienceStore, Trace
from envharness.core.errors import InputError
from envharness.core.registry import import_module
from envharness.layers.spec import StackSpec
from envharness.models.local.sampling import Sample
from envharness.models.local.tokens import ChatTokenizer
from envharness.training.mixture import Draw, Lane, draws_for
from envharness.training.objective import advantages
from envharness.training.recipe import TrainingRecipe, recipe_for
from envharness.training.rollouts import Play
from envharness.training.sources import Stacks, sources_of
from envharness.workspace.consolidation import consolidate

__all__ = ["StackGRPOTrainer", "StackRolloutLoop", "stack_dataset"]

_TRACES_TO_A_CONSOLIDATION = 128


def stack_dataset(
    env: str | None = None,
    *,
    model: str | Path,
    groups: int,
    recipe: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    stacks: Stacks = (),
    split: str | None = None,
    options: Mapping[str, Any] | None = None,
    tasks: int | Sequence[str] | None = None,
    learn_into: str | Path | None = None,
    seed: int = 0,
) -> Dataset:
    """A row for each group, drawn as `train grpo` draws. The other arguments are that command's.

    The model's bank is frozen, unless `learn_into` names a folder for a copy that grows.
    """
    if not isinstance(env, str | None) or (env is None and not stacks):
        raise InputError("Name an env or give stacks. TRL's rollout process builds them by name.")
    plan = recipe_for(str(model), recipe, settings)
    bank = plan.workspace.bank if plan.uses_bank else None
    if learn_into and plan.uses_bank:
        start, bank = bank, str(Path(learn_into, BANK).resolve())
        Path(learn_into).mkdir(parents=True, exist_ok=True)
        if start and not Path(bank).exists():
            database.copy(Path(start), Path(bank))
        database.create(Path(bank))
    sources = sources_of(env, stacks, split, options, tasks, seed, AgentSpec.parse("random"))
    lanes = [lane for source in sources for lane in source.lanes]
    specs = [spec for source in sources for spec in source.description["stacks"]]
    spec_of = {id(lane): spec for lane, spec in zip(lanes, specs, strict=True)}
    shared = {
        # vLLM samples from the whole vocabulary.
        "recipe": plan.overridden({"constrain": False, "workspace.bank": bank}).model_dump_json(),
        "learns": bool(learn_into and bank),
        "module": env.partition(":")[0] if env and ":" in env else None,
    }
    rows = (
        {**shared, "stack": spec_of[id(draw.lane)], "task": draw.task, "seed": draw.seed}
        for draw in draws_for(lanes, groups, 1, seed, 0)
    )
    # A loop is given only a row's prompt. The model never sees this one.
    return Dataset.from_list(
        [{"prompt": [{"role": "user", "content": json.dumps(r)}]} for r in rows]
    )


class StackRolloutLoop(AsyncRolloutLoop):
    """Plays the rows of `stack_dataset`, with our prompts, reward and advantages."""

    @functools.cached_property
    def _chat_tokenizer(self) -> ChatTokenizer:
        return ChatTokenizer(self.tokenizer)

    async def generate_one(
        self, prompt: list[dict[str, Any]], tools: list[Callable[..., Any]], group_id: int = 0
    ) -> Rollout:
        row = json.loads(prompt[0]["content"])
        recipe = _recipe(row["recipe"])
        bank = Path(recipe.workspace.bank) if recipe.workspace.bank else None
        draw = _draw(row, group_id)
        play = await asyncio.to_thread(
            Play, draw, recipe.card(bank), self._chat_tokenizer, recipe.max_steps
        )
        turns = []
        try:
            while not (played := play.rollout):
                turn = await self.generate_one_turn(play.speaker.request(play.observation).prompt)
                turns.append(turn)
                free: list[Any] = [None] * len(turn.output_ids)
                sample = Sample(turn.prompt_ids, turn.output_ids, turn.output_log_probs, free)
                await asyncio.to_thread(play.answer, sample)
        finally:
            play.close()
        if row["learns"] and bank and played.trace:
            await asyncio.to_thread(_keep, ExperienceStore(bank), played.trace)
        episode = played.episode
        return Rollout(
            completion=[{"role": "assistant", "content": t.action.text} for t in episode.turns],
            completion_ids=[token for turn in turns for token in turn.output_ids],
            turns=[] if episode.error else turns,
            reward=recipe.grpo.reward.of(episode, played.max_steps, self.model_version),
        )

    def compute_advantages(self, group: Any) -> Any:
        rewards = [None if np.isnan(reward) else float(reward) for reward in group.rewards]
        return np.array([each or 0.0 for each in advantages(rewards, [0] * len(rewards))])


class StackGRPOTrainer(AsyncGRPOTrainer):
    loop_cls = StackRolloutLoop


_recipe = functools.lru_cache(maxsize=4)(TrainingRecipe.model_validate_json)


def _draw(row: dict[str, Any], group: int) -> Draw:
    if row["module"]:
        import_module(row["module"])
    spec = StackSpec.model_validate({k: v for k, v in row["stack"].items() if k != "version"})
    lane = Lane("", spec.env.name, spec.build, [row["task"]], 1.0)
    return Draw(group, lane, row["task"], row["seed"], 0)


def _keep(store: ExperienceStore, trace: Trace) -> None:
    if store.record([trace]) >= _TRACES_TO_A_CONSOLIDATION:
        consolidate(store)
