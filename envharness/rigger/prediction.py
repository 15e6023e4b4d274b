"""Fits a proved design to a further task, with rollouts only for as long as the fit is unsure."""

from collections.abc import Callable

from envharness.core.seeds import derive_seed
from envharness.rigger.config import RigConfig
from envharness.rigger.control import LEAST_EFFECT
from envharness.rigger.difficulty import Features, TaskBelief
from envharness.rigger.library import ProvedDesign
from envharness.rigger.objectives import SuccessBand, wins
from envharness.rigger.records import Brief, Prediction, Proposal, Reason
from envharness.rigger.trial import Rejection, Trial

_MOST_ROLLOUTS = 40
_WORTH_A_TURN = 0.08
"""The dial moves only if that adds this much to the chance of the band."""
_HOPELESS = 0.15
_CHECKED_ROLLOUTS = 12
"""The first tasks, and some of the rest, are played however sure the fit is. A few tasks may be
alike by chance, and a fit that is never tested would stay sure."""


def predict(
    proved: ProvedDesign,
    brief: Brief,
    band: SuccessBand,
    features: Features,
    config: RigConfig,
    begin: Callable[[Proposal], Trial],
) -> list[Trial]:
    """The trials in order, each with its `attempt`. Only the last can have been accepted."""
    belief = TaskBelief(proved.fit, features, (band.low, band.high))
    one_in = 1 if proved.fit.tasks < 16 else 10 if proved.fit.tasks < 64 else 25
    least = _CHECKED_ROLLOUTS if derive_seed("checked", brief.task) % one_in == 0 else 0
    trials: list[Trial] = []
    try:
        while True:
            spent = sum(len(each.played) for each in trials)
            if not _turn_the_dial(proved, brief, belief, trials, begin):
                return trials
            trial, strength = trials[-1], trials[-1].proposal.strength or 1.0
            rate, chance = belief.rate(strength), belief.chance_in_band(strength)
            has_played = spent >= least and len(trial.played) >= config.min_rollouts
            if chance >= config.sure and has_played and trial.has_witness():
                if abs(features.plain_rate - rate) < LEAST_EFFECT:
                    raise Rejection(Reason.NO_EFFECT, "The plain task is about as hard.")
                trial.rule_out_luck()
                prediction = Prediction(
                    rate=round(rate, 3), chance=round(chance, 3), proved_on=proved.measured_on[:8]
                )
                trial.accept_by(prediction, proved.mode)
                return trials
            if spent >= _MOST_ROLLOUTS or chance < _HOPELESS:
                raise _missed(belief, strength)
            batch = trial.play_batch()
            belief.add(strength, wins(batch), len(batch))
    except Rejection as rejection:
        trials[-1].reject(rejection)
        return trials


def _turn_the_dial(
    proved: ProvedDesign,
    brief: Brief,
    belief: TaskBelief,
    trials: list[Trial],
    begin: Callable[[Proposal], Trial],
) -> bool:
    """Begins a new trial if that is worth it. False if the design does not apply to the task."""
    best = belief.best_strength()
    now = trials[-1].proposal.strength or 1.0 if trials else None
    if now and belief.chance_in_band(best) < belief.chance_in_band(now) + _WORTH_A_TURN:
        return True
    proposal = proved.design.at(brief.base, brief.task, best)
    if proposal is None or any(trial.proposal.layers == proposal.layers for trial in trials):
        return bool(trials)
    if now:
        trials[-1].reject(_missed(belief, now))
    trials.append(begin(proposal.model_copy(update={"reused_from": proved.measured_on[0]})))
    trials[-1].pass_gates()
    return True


def _missed(belief: TaskBelief, strength: float) -> Rejection:
    rate = belief.rate(strength)
    reason = Reason.TOO_EASY if rate > sum(belief.band) / 2 else Reason.TOO_HARD
    return Rejection(
        reason,
        f"The agent is likely to win about {rate:.0%}, and the chance of the band is only "
        f"{belief.chance_in_band(strength):.0%}.",
    )
