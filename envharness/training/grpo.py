"""Multi-turn GRPO: play groups of episodes, learn from them, and consolidate the bank."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object, set_seed

from envharness.agents.card import BANK
from envharness.core.errors import EnvHarnessError
from envharness.core.progress import Progress
from envharness.core.records import Usage
from envharness.core.seeds import derive_seed
from envharness.models.chat import Model
from envharness.models.local.loading import load_for_training, load_tokenizer, uses_bf16
from envharness.models.local.tokens import ChatTokenizer
from envharness.training import checkpoints
from envharness.training.adapters import with_lora
from envharness.training.groups import Play, Played, play_groups
from envharness.training.lessons import lessons_in
from envharness.training.metrics import MetricsLog, Tick, Update, read_updates
from envharness.training.mixture import Draw, Guide, Lane, draws_for
from envharness.training.objective import GroupMember, token_advantages
from envharness.training.policy_trainer import PolicyTrainer
from envharness.training.recipe import TrainingRecipe
from envharness.training.reliance import reliance
from envharness.training.revision import Revision, settling_pace
from envharness.training.rollouts import Policy, Rollout
from envharness.training.rows import Row
from envharness.training.samplers import LocalPolicy
from envharness.training.thrift import Thrift, Win, shortest
from envharness.workspace.bank import database
from envharness.workspace.bank.experience import ExperienceStore
from envharness.workspace.consolidation import consolidate

if TYPE_CHECKING:
    from envharness.rollouts.ray.tasks import Cluster

_READINGS_OF_A_CHECK = 5
_TASKS_FOR_THRIFT = 64


class GrpoRun:
    """Starts from `recipe.model` and its bank, or from the latest checkpoint in `out`."""

    def __init__(
        self,
        recipe: TrainingRecipe,
        out: Path,
        seed: int,
        consolidator: Model | None = None,
        cluster: "Cluster | None" = None,
    ) -> None:
        assert recipe.model
        self._recipe, self._out, self._seed, self._consolidator = recipe, out, seed, consolidator
        settings, on_gpu = recipe.grpo, torch.cuda.is_available()
        self._accelerator = Accelerator(
            cpu=not on_gpu, mixed_precision="bf16" if uses_bf16() else "no"
        )
        set_seed(seed)
        self._tokenizer = load_tokenizer(recipe.model)
        model = with_lora(
            load_for_training(recipe.model, frozen=bool(settings.lora)), settings.lora
        )
        checkpoint = checkpoints.latest_checkpoint(out)
        self._trainer = PolicyTrainer(model, settings, self._accelerator, checkpoint)
        self._revision = Revision(checkpoint)
        self._bank = out / BANK if recipe.uses_bank else None
        self.finished = checkpoints.step_of(checkpoint) if checkpoint else 0
        self._restore_bank(checkpoint)
        self._policy = Policy(
            self._trainer.plain,
            ChatTokenizer.of(model, self._tokenizer),
            recipe.card(self._bank),
            settings.temperature,
            recipe.max_steps,
            settings.generation_batch,
        )
        log = out / "vllm-logs" / f"{self._accelerator.process_index}.log"
        self._local = LocalPolicy(
            self._policy, settings, self._trainer.optimiser, log, on_ray=bool(cluster)
        )
        self._play = self._local.roll_out
        if cluster:
            from envharness.training.ray_rollouts import RayPolicy

            self._play = RayPolicy(self._policy, cluster).roll_out

    def _restore_bank(self, checkpoint: Path | None) -> None:
        if self._bank and self._accelerator.is_main_process:
            for stale in (BANK, f"{BANK}-journal"):
                (self._out / stale).unlink(missing_ok=True)
            if start := checkpoint / BANK if checkpoint else self._recipe.workspace.bank:
                database.copy(Path(start), self._bank)
            database.create(self._bank)
        self._accelerator.wait_for_everyone()

    def train(
        self,
        lanes: Callable[[Sequence[Update]], Sequence[Lane]],
        stretch: range,
        progress: Progress,
    ) -> None:
        """The updates of `stretch` that are left, then a checkpoint. `lanes` sees earlier ones."""
        updates = [update for update in read_updates(self._out) if update.update <= self.finished]
        until = stretch.stop
        with contextlib.ExitStack() as stack:
            stack.callback(self._local.close)
            log = None
            if self._accelerator.is_main_process:
                log = stack.enter_context(contextlib.closing(MetricsLog(self._out, self.finished)))
            progress("GRPO updates", self.finished, until)
            while self.finished < until:
                pace = settling_pace(self.finished, stretch)
                updates.append(update := self._update(lanes(updates), updates, pace))
                self.finished += 1
                if log:
                    log.add(update)
                if self.finished % self._recipe.grpo.save_every == 0 or self.finished == until:
                    self._save()
                progress("GRPO updates", self.finished, until)

    def _update(self, lanes: Sequence[Lane], earlier: Sequence[Update], pace: float) -> Update:
        settings, started = self._recipe.grpo, time.perf_counter()
        played = play_groups(lanes, settings, self._seed, self.finished, self._roll_out)
        rollouts = played.rollouts
        rewards = [settings.reward.of(r.episode, r.max_steps, self.finished) for r in rollouts]
        errors = Counter(r.episode.error.message for r in rollouts if r.episode.error)
        if errors.total() == len(rollouts):
            raise EnvHarnessError(
                f"Every episode of update {self.finished + 1} was an error "
                f"({errors.most_common(1)[0][0]}). Mend that, and repeat the command to resume."
            )
        judged = [(r, paid) for r, paid in zip(rollouts, rewards, strict=True) if paid is not None]
        sampled = [(r, paid) for r, paid in judged if not r.guide]
        kept = [(r, paid) for r, paid in sampled if r.group not in played.replaced]
        dropped = earlier[-1].dropped if earlier else []
        dropped, for_thrift = self._gather_for_thrift(lanes, played, dropped)
        learning = self._trainer.learn(self._weighed(kept))
        self._teach(rollouts, pace)
        usage = self._keep_experience([rollout for rollout in rollouts if not rollout.guide])
        wins = Counter(r.group for r, _ in sampled if r.has_won)
        return Update(
            update=self.finished + 1,
            episodes=[
                Tick.of(r.group, r.episode, paid, is_only_win=r.has_won and wins[r.group] == 1)
                for r, paid in sampled
            ],
            guided=len(judged) - len(sampled) + for_thrift,
            dropped=dropped,
            errors=errors,
            learning=learning,
            usage=usage,
            seconds=time.perf_counter() - started,
            env_seconds=sum(r.env_seconds for r in rollouts) / self._accelerator.num_processes,
        )

    def _gather_for_thrift(
        self, lanes: Sequence[Lane], played: Played, dropped: list[str]
    ) -> tuple[list[str], int]:
        """Keeps wins without the meta-actions that are to go. It gives those, and its episodes."""
        thrift, episodes = self._recipe.grpo.thrift, 0
        if not thrift or self.finished >= thrift.gather:
            return dropped, episodes

        def play(draws: Sequence[Draw]) -> list[Rollout]:
            nonlocal episodes
            episodes += len(draws)
            return self._roll_out(draws)

        wins = _wins_in(played.rollouts)
        if not dropped and thrift.has_calls_to_cut(wins):
            dropped = self._least_needed(thrift, lanes, play)
        if dropped and wins:
            draws = [played.draws[w.group].guided_by(w.without(dropped)) for w in shortest(wins)]
            self._revision.keep("thrift", play(draws))
        return dropped, episodes

    def _least_needed(self, thrift: Thrift, lanes: Sequence[Lane], play: Play) -> list[str]:
        """By one episode each of many tasks. An update's few may never need a vital call."""
        seed = derive_seed("thrift", self._seed)
        draws = draws_for(lanes, _TASKS_FOR_THRIFT, 1, seed, self.finished)
        wins = _wins_in(play(draws))

        def replay(guided: Sequence[tuple[Win, Guide]]) -> list[Rollout]:
            return play([draws[win.group].guided_by(guide) for win, guide in guided])

        def need(dropped: Sequence[str]) -> dict[str, float]:
            # The first process decides, since another may round otherwise.
            found = reliance(wins, dropped, replay, self._trainer.distributions)
            return dict(gather_object([found])[0])

        return thrift.least_needed(wins, need)

    def _teach(self, rollouts: Sequence[Rollout], pace_of_checks: float) -> None:
        """Takes the update's supervised steps."""
        seed, thrift = derive_seed("rehearsal", self._seed, self.finished), self._recipe.grpo.thrift
        checks = _READINGS_OF_A_CHECK * self._revision.keep("check", rollouts)
        self._trainer.imitate(lessons_in(rollouts, seed))
        self._trainer.imitate(self._revision.steps("check", checks, seed), pace_of_checks)
        if thrift and (pace := thrift.pace(self.finished)):
            self._trainer.imitate(self._revision.steps("thrift", thrift.wins, seed), pace)

    def _weighed(self, rewarded: Sequence[tuple[Rollout, float]]) -> list[list[Row]]:
        """The rows of each episode that is to be learnt from, with its advantage."""
        members = [
            GroupMember(
                group=rollout.group,
                reward=reward,
                won=rollout.has_won,
                tokens=sum(len(row.targets) for row in rollout.rows),
            )
            for rollout, reward in rewarded
        ]
        gains = token_advantages(members, self._recipe.grpo)
        return [
            [replace(row, advantage=gain) for row in rollout.rows]
            for (rollout, _), gain in zip(rewarded, gains, strict=True)
            if gain is not None
        ]

    def _roll_out(self, draws: Sequence[Draw]) -> list[Rollout]:
        """Each process plays a share, and gets them all."""
        accelerator = self._accelerator
        mine = range(accelerator.process_index, len(draws), accelerator.num_processes)
        played = self._play([draws[number] for number in mine])
        numbered = dict(gather_object(list(zip(mine, played, strict=True))))
        return [numbered[number] for number in range(len(draws))]

    def _keep_experience(self, rollouts: Sequence[Rollout]) -> Usage:
        """Between updates, so that a group's episodes all recall the same."""
        usage = Usage()
        if self._bank and self._accelerator.is_main_process:
            store = ExperienceStore(self._bank)
            store.record([rollout.trace for rollout in rollouts if rollout.trace])
            usage = consolidate(store, self._consolidator).usage
        self._accelerator.wait_for_everyone()
        return usage

    def _save(self) -> None:
        if self._accelerator.is_main_process:
            folder = checkpoints.checkpoint_path(self._out, self.finished)
            with checkpoints.staged(self._out, folder) as partial:
                self._trainer.save(partial)
                self._revision.save(partial)
                checkpoints.describe_weights(partial, self._tokenizer, self._recipe, self._bank)
        else:
            self._trainer.save(None)
        self._accelerator.wait_for_everyone()


def _wins_in(rollouts: Sequence[Rollout]) -> list[Win]:
    return [Win(r.group, r.episode) for r in rollouts if r.has_won and not r.guide]
