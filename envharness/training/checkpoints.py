"""Checkpoint folders, which are whole or absent."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envharness.agents.card import BANK, CHECKPOINTS, FINAL, checkpoints_in, write_card
from envharness.bank import database
from envharness.training.adapters import merged
from envharness.training.recipe import TrainingRecipe, write_recipe

KEPT = 2
SAVING = ".saving"


def checkpoint_path(out: Path, step: int) -> Path:
    return out / CHECKPOINTS / f"step-{step:07}"


def latest_checkpoint(out: Path) -> Path | None:
    return next(reversed(checkpoints_in(out)), None)


@contextlib.contextmanager
def staged(out: Path, folder: Path) -> Iterator[Path]:
    """An empty folder, which becomes `folder` once it has been filled."""
    partial = out / SAVING / folder.name
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    yield partial
    publish(partial, folder, out)


def publish(partial: Path, folder: Path, out: Path) -> None:
    for path in partial.rglob("*"):
        if path.is_file():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
    folder.parent.mkdir(exist_ok=True)
    if folder.exists():
        discard(folder, out)
    partial.rename(folder)
    for old in checkpoints_in(out)[:-KEPT]:
        discard(old, out)
    with contextlib.suppress(OSError):
        (out / SAVING).rmdir()


def discard(folder: Path, out: Path) -> None:
    """Renamed first, so that a kill leaves no half of it under its name."""
    bin_ = out / ".discarded"
    shutil.rmtree(bin_, ignore_errors=True)
    shutil.rmtree(folder.rename(bin_))


def describe_weights(
    folder: Path, tokenizer: Any, recipe: TrainingRecipe, bank: Path | None
) -> None:
    """Put beside the weights all that `hf:PATH` needs to play them."""
    tokenizer.save_pretrained(folder)
    write_card(recipe.card(bank), folder)
    write_recipe(recipe, folder)
    if bank:
        database.copy(bank, folder / BANK)


def save_final(
    accelerator: Any,
    model: Any,
    out: Path,
    tokenizer: Any,
    recipe: TrainingRecipe,
    bank: Path | None,
) -> None:
    """As a plain model, with any adapter merged in. Every process calls it."""
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        with staged(out, out / FINAL) as folder:
            plain = merged(accelerator.unwrap_model(model))
            plain.config.use_cache = True
            plain.save_pretrained(folder)
            describe_weights(folder, tokenizer, recipe, bank)
    accelerator.wait_for_everyone()
