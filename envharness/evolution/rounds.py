"""The loop of `evolve`: rig, learn, evaluate and audit, round after round."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pydantic import ValidationError

from envharness.core.errors import InputError
from envharness.core.files import read_text, write_text
from envharness.evolution.demonstrations import in_its_own_words
from envharness.evolution.learners import Learner
from envharness.evolution.measuring import AUDIT, EVALUATE, audit, evaluate
from envharness.evolution.mix import Mix
from envharness.evolution.production import PRODUCTION, Production
from envharness.evolution.restarts import Restarts, is_restart
from envharness.evolution.results import LEARNING_STAGES, Draws, Round
from envharness.evolution.rigging import SURVEY, RoundRigger, stacks_in
from envharness.evolution.runner import RoundRunner
from envharness.evolution.weights import ORIGINAL, Group
from envharness.layers.spec import StackSpec
from envharness.rollouts.store import read_run

ROUND = "round.json"
_MAX_BYTES = 16 << 20


@dataclass(frozen=True)
class Rounds:
    runner: RoundRunner
    learner: Learner
    rigger: RoundRigger
    episodes: int
    """A round's budget."""
    production: Production | None = None
    """If its faults are to be trained on."""
    restarts: Restarts | None = None

    def up_to(self, count: int) -> Iterator[Round]:
        """From round 0. Those that were finished before are read, even past `count`."""
        done: list[Round] = []
        while (path := self.runner.home(len(done)) / ROUND).exists() or len(done) <= count:
            if not path.exists():
                played = self._round(done) if done else self._start()
                write_text(path, played.model_dump_json(indent=1) + "\n")
            try:
                done.append(Round.model_validate_json(read_text(path, _MAX_BYTES)))
            except ValidationError:
                raise InputError(
                    f"{path} is damaged, or is from a later envharness. Upgrade, or delete it: its "
                    "stages are kept."
                ) from None
            yield done[-1]

    def _start(self) -> Round:
        agent = self.learner.agent(self.runner, 0, explores=False)
        measured, cost = evaluate(self.runner, 0, agent, self.rigger.sets)
        return Round(round=0, **measured, cost={EVALUATE: cost})

    def _round(self, done: Sequence[Round]) -> Round:
        runner, learner, settings = self.runner, self.learner, self.rigger.settings
        number, last = len(done), done[-1]
        stacks: dict[str, StackSpec] = {}
        for earlier in range(1, number):
            stacks |= stacks_in(runner.home(earlier))
        history = _flat(learner.batches(runner, last.round)[: last.batches])
        explorer = learner.agent(runner, last.round, explores=True)
        added, cost = self.rigger.add_stacks(runner, number, explorer, stacks, history)

        stacks |= stacks_in(runner.home(number))
        components = {component.name: component for component in self.rigger.components()}
        restarts = self._restarts()
        mix = Mix(
            self.rigger.sets.training,
            stacks,
            settings.mix,
            learner.group_size,
            learner.groups_per_batch,
            components,
            self.production,
            restarts,
        )
        batch = learner.group_size * learner.groups_per_batch
        # What an earlier round could not fill with a whole batch is spent now.
        left = number * self.episodes - last.spent - sum(c.episodes for c in cost.values())
        batches = range(last.batches, last.batches + max(1, left // batch))
        cost["learn"] = learner.learn(runner, number, batches, mix)
        groups = _flat(learner.batches(runner, number)[batches.start : batches.stop])
        live = mix.live(so_far := [*history, *groups])
        retired = len(mix.live(history).keys() - live.keys())

        agent = learner.agent(runner, number, explores=False)
        measured, cost[EVALUATE] = evaluate(runner, number, agent, self.rigger.sets)
        sides = {"before": 0, "after": number}
        agents = {side: learner.agent(runner, n, explores=True) for side, n in sides.items()}
        audited, cost[AUDIT] = audit(runner, number, agents, mix, groups, settings.audit)
        return Round(
            round=number,
            spent=last.spent + sum(cost[s].episodes for s in LEARNING_STAGES if s in cost),
            batches=batches.stop,
            **measured,
            stacks=added.model_copy(update={"live": len(live), "retired": retired}),
            on_original=_draws([group for group in groups if group.stack == ORIGINAL]),
            on_rigged=_draws([group for group in groups if group.stack in stacks]),
            on_production=_draws([group for group in groups if group.stack == PRODUCTION]),
            on_restarts=_draws([group for group in groups if is_restart(group)]),
            dials={name: level for name, level in mix.levels(so_far).items() if level},
            restarts=restarts.progress(so_far) if restarts else [],
            audit=audited,
            cost=cost,
        )

    def _restarts(self) -> Restarts | None:
        """By the first survey, so that a win has the same steps in every round."""
        if not (self.restarts and self.restarts.demonstrations and self.rigger.diagnoses):
            return self.restarts
        own = list(read_run(self.runner.home(1) / SURVEY))
        wins = in_its_own_words(self.restarts.demonstrations, own)
        return replace(self.restarts, demonstrations=wins)


def _flat(batches: Sequence[Sequence[Group]]) -> list[Group]:
    return [group for batch in batches for group in batch]


def _draws(groups: Sequence[Group]) -> Draws:
    return Draws(
        groups=len(groups),
        mixed=sum(group.is_mixed for group in groups),
        episodes=sum(len(group.outcomes) for group in groups),
        successes=sum(sum(group.outcomes) for group in groups),
    )
