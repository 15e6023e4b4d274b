"""A stack file, or a folder of them, as the other ecosystems are handed it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import Field

from envharness.core.config import Config, Unchecked
from envharness.core.env import Env
from envharness.core.errors import InputError, describe
from envharness.layers.spec import StackSpec
from envharness.layers.stack import read_stacks_to_play, spec_of
from envharness.layers.stack_set import StackSet
from envharness.rollouts.lineups import is_env_name, stacks_of

Stacks = str | Path | Env


class StacksOption(Config):
    stacks: Annotated[Stacks, Unchecked] = Field(kw_only=False)
    """A stack file, a folder of them, a rig, or an env's name. In Python, also a live stack."""


def stack_specs(stacks: Stacks) -> dict[str, StackSpec]:
    """As plain data."""
    if isinstance(stacks, StackSet):
        return {name: spec.as_file_data() for name, spec in stacks_of(stacks).items()}
    if isinstance(stacks, Env):
        return {"stack": spec_of(stacks)}
    if isinstance(stacks, str) and is_env_name(stacks) and not Path(stacks).exists():
        return stacks_of(stacks)
    return read_stacks_to_play(Path(stacks))


def check_starts(specs: Mapping[str, StackSpec]) -> None:
    """So that a broken stack is found here, and not by a trainer an hour into its run."""
    for name, spec in specs.items():
        try:
            with spec.build() as env:
                env.reset()
        except Exception as error:
            raise InputError(f"The stack {name!r} does not start: {describe(error)}") from None
