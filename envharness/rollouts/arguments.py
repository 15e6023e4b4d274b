"""Arguments that several commands share."""

from collections.abc import Mapping
from typing import Any

from envharness.core.errors import InputError
from envharness.core.registry import env_factory, is_known, register
from envharness.layers.spec import EnvSpec, StackSpec


def at_least_one(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise InputError(f"--{name.replace('_', '-')} must be at least 1, not {count}.")


def named_env(name: str, split: str | None, options: Mapping[str, Any] | None) -> StackSpec:
    factory = env_factory(name)  # The user named it, so running it is their wish.
    if not is_known(name):
        register(name, factory)
    return with_options(StackSpec(env=EnvSpec(name=name)), split, options)


def with_options(
    spec: StackSpec, split: str | None, options: Mapping[str, Any] | None
) -> StackSpec:
    merged = {**spec.env.options, **(options or {}), **({"split": split} if split else {})}
    return spec.model_copy(
        update={"env": EnvSpec.model_validate({**merged, "name": spec.env.name})}
    )
