"""Writes the report: one HTML file that needs no network."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from envharness.core.masking.mask import masked
from envharness.core.outputs import Output, opens_with
from envharness.core.records import Finding, Outcome, Record
from envharness.core.templates import render
from envharness.core.text import printable, shortened
from envharness.layers.spec import LayerSpec, StackSpec
from envharness.report.blocks import unescaped
from envharness.report.cards import card_of, task_type_rows
from envharness.report.groups import Groups, Split
from envharness.report.shelf import PACK_SIZE, EpisodeShelf

_ASSETS = Path(__file__).parent / "assets"
_STYLES = ("report.css", "findings.css", "viewer.css")
_SCRIPTS = (
    "elements episodes address search list alignment code outline partners stops context steps "
    "viewer main"
).split()
"""They are joined in this order into one script, and so share their top-level names."""
_MAX_LABEL = 4000
REPORT_PAGE = Output(
    "a report",
    (".html", ".htm"),
    opens_with(r"<!doctype html>\s+<html.*; script-src 'sha256-.* · EnvRigger</title>"),
)


class Diagnosed(Protocol):
    """What this module reads of a `Diagnosis`. The templates in assets/ read the rest."""

    @property
    def findings(self) -> Sequence[Finding]: ...

    @property
    def by_task_type(self) -> Mapping[str, Mapping[Outcome, int]]: ...

    @property
    def split(self) -> Split | None: ...

    @property
    def stalls(self) -> Sequence[Any]: ...

    @property
    def readings(self) -> Sequence[Any]: ...


def write_report(
    path: Path,
    diagnosis: Diagnosed,
    shelf: EpisodeShelf,
    *,
    title: str,
    stacks: Mapping[str, StackSpec],
    rig: Sequence[Record] = (),
    profile: Record | None = None,
) -> None:
    """`stacks` are those that the episodes were played on. `rig` has each rigged task's result,
    and `profile` what each component did to the agent.

    `diagnosis` is of the episodes that were put on the shelf first. Any that follow are a rig's
    trials, which its findings do not count.
    """
    groups = Groups(shelf.index, diagnosis.by_task_type, diagnosis.split)
    labels = [*dict.fromkeys(text for e in shelf.index for text in e.labels), *shelf.agents]
    modes = [(mode, shelf.summaries.get(mode, "")) for mode in shelf.marks]
    # All at once, so that a name with a secret in it reads the same wherever it stands.
    diagnosis, stacks, rig, profile, title, modes, safe_labels = masked(
        (diagnosis, dict(stacks), list(rig), profile, title, modes, labels)
    )
    label = {
        raw: printable(shortened(safe, _MAX_LABEL))
        for raw, safe in zip(labels, safe_labels, strict=True)
    }
    held = {
        safe: label[raw]
        for raw, safe in zip(labels, safe_labels, strict=True)
        if raw in shelf.number_of
    }
    marks = dict(zip((mode for mode, _ in modes), shelf.marks.values(), strict=True))
    data = {
        "episodes": _rows(shelf, label, groups),
        "diagnosed": groups.diagnosed,
        "packSize": PACK_SIZE,
        "modes": _modes(diagnosis.findings, dict(modes), marks),
        "stalls": [
            [held[stall.episode], stall.step, printable("; ".join(stall.would_have_worked))]
            for stall in diagnosis.stalls
            if stall.episode in held
        ],
        "readings": [
            [held[each.episode], each.step, each.blame, *map(printable, (each.cause, each.quote))]
            for each in diagnosis.readings
            if each.episode in held
        ],
        "stacks": [
            [printable(name), [_layer(layer) for layer in spec.layers]]
            for name, spec in stacks.items()
        ],
    }
    script = "\n".join(_asset(f"scripts/{name}.js") for name in _SCRIPTS)
    page = render(
        "report/assets/report.html",
        title=title,
        diagnosis=diagnosis,
        shelf=shelf,
        held=held,
        rig=rig,
        profile=profile,
        example_of={stack: label[name] for stack, name in _examples(shelf).items()},
        has_originals=any(not entry.stack for entry in shelf.index),
        cards=[card_of(f, groups, [*marks.get(f.mode, ())]) for f in diagnosis.findings],
        task_types=task_type_rows(diagnosis.by_task_type),
        agents=[(label[agent], count) for agent, count in shelf.agents.most_common() if agent],
        is_scripted=any(agent.startswith("scripted") for agent in shelf.agents),
        unescaped=unescaped,
        style="".join(map(_asset, _STYLES)),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    # The data is most of the page, and is plain ASCII, so `printable` need not read it.
    body, closing, rest = printable(page).rpartition("</body>")
    REPORT_PAGE.write(path, "".join([body, *_data_elements(data, shelf), closing, rest, "\n"]))


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _data_elements(data: dict[str, Any], shelf: EpisodeShelf) -> list[str]:
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return [
        f'<script type="application/json" id="data">{text}</script>\n',
        *(
            f'<script type="application/octet-stream" id="pack-{number}">{pack}</script>\n'
            for number, pack in enumerate(shelf.packs())
        ),
    ]


def _rows(shelf: EpisodeShelf, label: Mapping[str, str], groups: Groups) -> list[list[Any]]:
    """What scripts/episodes.js unpacks."""
    rows = []
    for number, entry in enumerate(shelf.index):
        by_score = groups.by_score(number)
        row: list[Any] = [*(label[text] for text in entry.labels), entry.outcome, entry.steps]
        rows.append([*row, by_score.value] if by_score else row)
    return rows


def _modes(
    findings: Sequence[Finding], seen: Mapping[str, str], marks: Mapping[str, Any]
) -> list[list[Any]]:
    """The findings in their order, and then the modes that are no finding."""
    summaries = {finding.mode: finding.summary for finding in findings}
    return [
        [printable(mode), printable(summaries.get(mode, seen[mode])), marks[mode]]
        for mode in dict.fromkeys([*summaries, *sorted(marks)])
        if mode in marks
    ]


def _examples(shelf: EpisodeShelf) -> dict[str, str]:
    """For each stack, the id of the episode that best shows what its layers do."""
    best: dict[str, str] = {}
    for wanted in (Outcome.FAILURE, Outcome.SUCCESS):
        for entry in shelf.index:
            if entry.outcome is wanted:
                best.setdefault(entry.stack, entry.id)
    return best


def _layer(layer: LayerSpec) -> list[str]:
    """A heading, and the code or the actions."""
    return [printable(str(layer)), printable(layer.settings.listing())]
