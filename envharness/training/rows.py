"""Turns as training rows. A turn whose prompt extends the last turn's tokens shares its row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from envharness.models.local.sampling import Allowed, Sample


class Use(Enum):
    """How a row is learnt from."""

    REINFORCE = auto()
    """By its advantage."""
    COPY = auto()
    """Its targets are a guide's."""
    COPY_VERBS = auto()
    """A guide's verbs are copied, and what follows each is restored."""
    HOLD = auto()
    """It is kept as the starting model would play it, unless it has found something better."""
    RESTORE = auto()
    """It is brought back to the starting model at every token."""


@dataclass
class Row:
    """One sequence of a training batch."""

    tokens: list[int]
    targets: list[int] = field(default_factory=list)
    """The positions of the tokens that carry loss."""
    logprobs: list[float] = field(default_factory=list)
    allowed: list[Allowed] = field(default_factory=list)
    advantage: float = 0.0
    use: Use = Use.REINFORCE
    arguments: list[int] = field(default_factory=list)
    """Those of a guide's targets that come after an action's verb."""

    def uses(self) -> list[Use]:
        """That of each target."""
        if self.use is not Use.COPY_VERBS:
            return [self.use] * len(self.targets)
        arguments = set(self.arguments)
        return [Use.RESTORE if target in arguments else Use.COPY for target in self.targets]


def rows_of(samples: Iterable[Sample]) -> list[Row]:
    """Exactly the tokens that were sampled. One that the mask forced has nothing to teach."""
    rows: list[Row] = []
    for sample in samples:
        row = _row_for(sample.prompt, sample.tokens, rows)
        for offset, (logprob, allowed) in enumerate(
            zip(sample.logprobs, sample.allowed, strict=True)
        ):
            if allowed is None or len(allowed) > 1:
                row.targets.append(len(sample.prompt) + offset)
                row.logprobs.append(logprob)
                row.allowed.append(allowed)
                if offset in sample.arguments:
                    row.arguments.append(row.targets[-1])
    return [row for row in rows if row.targets]


def supervised_rows(turns: Iterable[tuple[list[int], Sequence[int]]]) -> list[Row]:
    """From each turn's prompt and reply, with loss on the replies only."""
    rows: list[Row] = []
    for prompt, reply in turns:
        _row_for(prompt, reply, rows).targets += range(len(prompt), len(prompt) + len(reply))
    return rows


def _row_for(prompt: list[int], reply: Sequence[int], rows: list[Row]) -> Row:
    if not rows or prompt[: len(rows[-1].tokens)] != rows[-1].tokens:
        rows.append(Row([]))
    rows[-1].tokens = [*prompt, *reply]
    return rows[-1]
