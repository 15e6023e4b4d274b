"""The report of `evolve`: one HTML file, with no script."""

import math
from pathlib import Path
from typing import Any

from envharness.core.masking.mask import masked
from envharness.core.outputs import Output, opens_with
from envharness.core.templates import render
from envharness.core.text import printable
from envharness.evolution.production_logs import DIAGNOSIS
from envharness.evolution.results import LEARNING_STAGES, UNFINISHED, EvolveResult
from envharness.experiments.statistics import Measure

_STYLE = Path(__file__).parents[1] / "report" / "assets" / "report.css"
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 420, 10, 190
_MOST_LABELS = 10
EVOLUTION_PAGE = Output(
    "the report of evolve",
    (".html",),
    opens_with(r"<!doctype html>\s+<html.*<title>Evolving .* · EnvRigger</title>"),
)


def write_evolution(path: Path, result: EvolveResult) -> None:
    result = masked(result)
    page = render(
        "evolution/page.html",
        result=result,
        charts={name: _chart(result, name) for name in result.rounds[0].scores},
        grid=[(_y(percent / 100), percent) for percent in range(0, 101, 25)],
        frame={"left": _LEFT, "right": _RIGHT, "bottom": _BOTTOM},
        points=_points,
        diagnosis=DIAGNOSIS,
        budgeted=LEARNING_STAGES,
        unfinished=UNFINISHED,
        style=_STYLE.read_text(encoding="utf-8"),
    )
    EVOLUTION_PAGE.write(path, printable(page) + "\n")


def _y(share: float) -> float:
    return round(_BOTTOM - share * (_BOTTOM - _TOP), 1)


def _chart(result: EvolveResult, name: str) -> list[dict[str, Any]]:
    step = (_RIGHT - _LEFT - 24) / max(1, len(result.rounds) - 1)
    every = math.ceil(len(result.rounds) / _MOST_LABELS)
    return [
        {
            "round": each.round,
            "is_labelled": each.round % every == 0,
            "x": round(_LEFT + 12 + each.round * step, 1),
            "y": _y(success.value),
            "ends": [*map(_y, success.interval)],
        }
        for each in result.rounds
        if (success := each.scores[name].success).value is not None and success.interval
    ]


def _points(measure: Measure) -> str:
    """A difference of rates, with its interval."""
    if measure.value is None:
        return "not measured"
    ends = "\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}".join(
        f"{100 * end:+z.0f}" for end in measure.interval or ()
    )
    return f"{100 * measure.value:+z.1f}" + (f" ({ends})" if ends else "")
