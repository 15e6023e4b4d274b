"""The kinds of folder that commands write, and where each keeps its episodes and its stacks.

Code that is handed a folder asks here what it is, and so needs to know nothing of the command.
"""

from dataclasses import dataclass
from pathlib import Path

from envharness.core.errors import InputError

EPISODES, STACKS = "episodes.jsonl", "stacks"
BASELINE, TRIALS = "baseline", "trials"
JOURNAL, STAGES, SPENDING = "journal.jsonl", "stages.json", "spending.log"


@dataclass(frozen=True)
class FolderKind:
    name: str
    manifest: str
    """The file that marks such a folder. It is written before anything else."""
    contents: tuple[str, ...]
    """All else that the command may write there. It never starts among files of those names."""
    episodes_in: str | None = None
    """The subfolder whose episodes stand for it when it is read as a log, if not all do."""
    version: int = 1
    """Of the manifest, and of the files beside it that carry none. Each version only adds."""

    def is_at(self, folder: Path) -> bool:
        return (folder / self.manifest).is_file()


RUN = FolderKind("run", "run.json", (EPISODES, "retried_errors.log", "shown_skills.jsonl"))
# A rig's trials were played under other layers, so only its baseline stands for it.
RIG = FolderKind("rig", "rig.json", (JOURNAL, BASELINE, TRIALS, STACKS), BASELINE, version=2)
EXPERIMENT = FolderKind(
    "experiment", "experiment.json", (STAGES, "results.json", "results.svg", "train", "evaluate")
)
EVOLUTION = FolderKind(
    "evolution", "evolve.json", (STAGES, "results.json", "report.html", "rounds", "training")
)
TRAINING = FolderKind(
    "training run",
    "training.json",
    (
        *("model", "checkpoints", "teacher", "tensorboard", ".saving", ".discarded"),
        *("experience.bank", "metrics.jsonl", "annealing.png", "calls.png", "vllm-logs"),
    ),
)
REPLIES = FolderKind("folder of replies", "replies.json", (JOURNAL,))
MIRROR = FolderKind("mirror", "mirror.json", (JOURNAL, STACKS))

KINDS = (RUN, RIG, MIRROR, EXPERIMENT, EVOLUTION, TRAINING, REPLIES)


def stacks_folder(folder: Path) -> Path:
    """Where the stack files are, in a command's folder or in a plain folder of them."""
    if (folder / STACKS).is_dir():
        return folder / STACKS
    for kind in KINDS:
        if STACKS in kind.contents and kind.is_at(folder):
            raise InputError(
                f"The {kind.name} {folder} has accepted no stack. `envrigger view` shows why."
            )
    return folder


def episodes_folder(folder: Path) -> Path | None:
    """If a command wrote `folder` and only one of its subfolders is to be read as a log: that."""
    for kind in KINDS:
        if kind.episodes_in and kind.is_at(folder):
            return folder / kind.episodes_in
    return None
