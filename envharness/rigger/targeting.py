"""Which modes to aim at, and whether a candidate's difficulty really comes from one."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from envharness.core.records import Ending, Episode, Finding, Outcome
from envharness.core.stats import newcombe
from envharness.diagnosis.by_model.modes import Mode
from envharness.diagnosis.diagnoser import Diagnoser, find_modes
from envharness.diagnosis.patterns import shows_pattern

MAX_TARGETS = 3
_MINOR_SHARE = 0.25
"""A mode that explains less than this share of what the first does is not worth a rig."""
_LEAST_SHARE_OF_FAILURES = 0.6
_LEAST_SHARE_OF_ROLLOUTS = 0.3
_FEW = 3


def targets_among(findings: Sequence[Finding]) -> list[Finding]:
    """The agent's own causes. A symptom such as running out of steps comes from luck as well."""
    causes = [
        finding
        for finding in findings
        if finding.blame == "agent" and finding.kind in ("cause", "pattern")
    ]
    causes = [finding for finding in causes if finding.confident] or causes
    least = _MINOR_SHARE * causes[0].explains if causes else 0
    return [finding for finding in causes if finding.explains >= least][:MAX_TARGETS]


class Aim(NamedTuple):
    mode: str | None
    in_failures: int
    in_successes: int
    problem: str | None
    """Why the candidate is off target. None if it is on target."""


@dataclass(frozen=True)
class ModeFinder:
    """Says which episodes show a mode: by the detectors, or by asking a model."""

    modes: Sequence[Mode] = ()
    ask: Callable[[Sequence[Episode], Mode], list[bool | None]] | None = None
    """Gives None for an episode on which the model's replies were unusable."""

    def showing(self, episodes: Sequence[Episode], name: str) -> list[bool | None]:
        if not episodes:
            return []
        mode = next((mode for mode in self.modes if mode.label == name), None)
        if mode and self.ask:
            return self.ask(episodes, mode)
        if name.startswith("pattern:"):
            return [shows_pattern(episode, name) for episode in episodes]
        read = Diagnoser().reading(episodes)
        return [any(mode.name == name for mode in found) for _, found in read]


def is_cut_short(lost: Sequence[Episode]) -> bool:
    """Whether most were ended by a layer, before the agent's own steps ran out."""
    return 2 * sum(episode.ending is Ending.TRUNCATED for episode in lost) > len(lost)


def check_aim(
    mode: str | None, episodes: Sequence[Episode], finder: ModeFinder, fair: Sequence[Episode] = ()
) -> Aim:
    """With no diagnosed mode, any cause that explains these episodes' failures will do.

    `fair` are wins by a player with no flaw, on seeds that the agent lost.
    """
    if mode:
        return _aim_at(mode, episodes, finder, fair)
    causes = targets_among(find_modes(episodes))
    for aim in (_aim_at(cause.mode, episodes, finder, fair) for cause in causes):
        if not aim.problem:
            return aim
    if is_cut_short([episode for episode in episodes if episode.outcome is Outcome.FAILURE]):
        return Aim(None, 0, 0, "The layers cut its failures short, and no cause of them shows.")
    # No detector knows every weakness. The control and the test of luck still have to pass.
    return Aim(None, 0, 0, None)


def _aim_at(
    mode: str, episodes: Sequence[Episode], finder: ModeFinder, fair: Sequence[Episode]
) -> Aim:
    shows = defaultdict[Outcome, list[bool]](list)
    for episode, is_shown in zip(episodes, finder.showing(episodes, mode), strict=True):
        if is_shown is not None:
            shows[episode.outcome].append(is_shown)
    failed, won = shows[Outcome.FAILURE], shows[Outcome.SUCCESS]
    if min(len(failed), len(won)) < _FEW:  # An objective need not leave both outcomes.
        on_target = sum(failed + won) >= _LEAST_SHARE_OF_ROLLOUTS * len(episodes)
    else:
        separates = newcombe(sum(failed), len(failed), sum(won), len(won))[0] > 0
        on_target = separates and sum(failed) >= _LEAST_SHARE_OF_FAILURES * len(failed)
    problem = (
        f"`{mode}` shows in {sum(failed)} of {len(failed)} failures and {sum(won)} of {len(won)} "
        "successes, so it is not what decides this task."
    )
    if on_target and 2 * (forced := sum(map(bool, finder.showing(fair, mode)))) > len(fair):
        on_target = False
        problem = (
            f"The layers force `{mode}`: a player with no flaw shows it too, in {forced} of "
            f"{len(fair)} wins. So it is not the agent's doing."
        )
    return Aim(mode, sum(failed), sum(won), None if on_target else problem)
