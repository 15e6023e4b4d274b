"""What a user should know of the rounds that `evolve` has played."""

from collections import Counter
from collections.abc import Sequence

from envharness.core.text import counted
from envharness.evolution.config import NO_DESIGNER
from envharness.evolution.results import Round, total_cost

_TEACHES, _FEWEST_GROUPS = 0.5, 16


def caveats_on(rounds: Sequence[Round], designer: str) -> list[str]:
    caveats = []
    if errors := sum(cost.errors for cost in total_cost(rounds).values()):
        caveats.append(f"{counted(errors, 'episode')} ended in an error. No rate counts them.")
    if len(rounds) < 2 or designer == NO_DESIGNER:
        return caveats
    control = (
        "The gains are from all the training. To see what rigging added, compare with a run that "
        "has --designer none."
    )
    return [*_nothing_rigged(rounds), *_already_teaches(rounds[1]), *caveats, control]


def _nothing_rigged(rounds: Sequence[Round]) -> list[str]:
    bare = [str(each.round) for each in rounds[1:] if not each.groups_beyond_original]
    if not bare:
        return []
    rejected = sum((Counter(each.stacks.rejected) for each in rounds), Counter[str]())
    why = "".join(f" (most often: {reason})" for reason, _ in rejected.most_common(1))
    return [
        f"No rigged task was trained on in round {', '.join(bare)}: no new stack passed{why}, "
        "and no earlier one was left."
    ]


def _already_teaches(first: Round) -> list[str]:
    """An env cannot teach what it never shows, so this is not said where production differs."""
    plain = first.on_original
    if first.on_production.groups or first.on_restarts.groups:
        return []
    if plain.groups < _FEWEST_GROUPS or plain.mixed < _TEACHES * plain.groups:
        return []
    return [
        f"The plain env already teaches this agent: {plain.mixed} of its first {plain.groups} "
        "groups had both a win and a loss. Rigging seldom adds to that, and --designer none "
        "spends the whole budget on learning."
    ]
