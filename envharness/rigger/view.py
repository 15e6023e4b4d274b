"""`envrigger view`: one offline page for a dump, a run or a rig."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from envharness.core.config import Flag, ProgressOption, command
from envharness.core.folders import BASELINE, EPISODES, RIG, TRIALS
from envharness.core.progress import Progress
from envharness.core.records import Record
from envharness.diagnosis.diagnose import diagnose
from envharness.diagnosis.diagnoser import Diagnoser
from envharness.diagnosis.options import OwnParts, ToolHints
from envharness.dumps.config import LogOptions
from envharness.layers.stack import read_stack
from envharness.report.page import REPORT_PAGE, write_report
from envharness.report.shelf import EpisodeShelf
from envharness.rigger.records import stored_profile, task_results
from envharness.rollouts.folder import read_config
from envharness.rollouts.store import read_run


class ViewResult(Record):
    report: str
    episodes: int


class ViewConfig(LogOptions, ToolHints, OwnParts, ProgressOption):
    main_fields = ("out",)

    path: str | Path = Field(kw_only=False)
    """A run, a rig, or another tool's log."""
    out: Annotated[str | Path | None, Flag(metavar="FILE")] = None
    """The page to write. By default report.html, in the run or the rig, or else in this folder."""


@command(ViewConfig)
def view(config: ViewConfig) -> ViewResult:
    """Write one self-contained page of findings and episodes.

    Returns:
        The page's path, and the number of episodes that were read.

    Examples:
        >>> import envharness as eh
        >>> played = eh.run("migration", agent="solver", tasks=2, out="runs/viewed")
        >>> eh.view(played.out).report
        'runs/viewed/report.html'
    """
    source = Path(config.path)
    is_ours = RIG.is_at(source) or (source / EPISODES).is_file()
    page = Path(config.out or (source if is_ours else Path()) / "report.html")
    REPORT_PAGE.check(page)
    if RIG.is_at(source):
        return ViewResult(report=str(page), episodes=_write_rig(source, page, config.progress))
    reading = config.values_of(LogOptions) | config.values_of(ToolHints)
    result = diagnose(config.path, html=page, progress=config.progress, **reading)
    return ViewResult(report=str(page), episodes=result.episodes)


def _write_rig(folder: Path, page: Path, progress: Progress) -> int:
    """The findings are the baseline's; or, for a rig that began from a dump, the rigged runs'."""
    config = read_config(folder / RIG.manifest)
    results = sorted(
        task_results(folder).values(), key=lambda result: config["tasks"].index(result.task)
    )
    files = [folder / result.stack for result in results if result.stack]
    stacks = {file.stem: read_stack(file) for file in files if file.is_file()}
    baseline, rigged = Diagnoser(reads_answers=True), Diagnoser(reads_answers=True)
    shelf, profile = EpisodeShelf(), stored_profile(folder)
    examples = {probe.example for probe in profile.probes} if profile else set()
    for name, diagnoser in ((BASELINE, baseline), (TRIALS, rigged)):
        played = read_run(folder / name) if (folder / name / EPISODES).is_file() else ()
        kept = (e for e in played if name == BASELINE or e.stack in stacks or e.id in examples)
        for episode, found in diagnoser.reading(kept):
            shelf.add(episode, found)
            progress("Reading episodes", shelf.count, None)
        shelf.mark_all(diagnoser.population.ids, diagnoser.marks(diagnoser.diagnosis().findings))
    diagnosis = (baseline if baseline.population.ids else rigged).diagnosis()
    title = folder.resolve().name
    write_report(page, diagnosis, shelf, title=title, stacks=stacks, rig=results, profile=profile)
    return shelf.count
