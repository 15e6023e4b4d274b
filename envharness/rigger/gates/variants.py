"""A stack with some of its layers taken out."""

from collections.abc import Iterator
from typing import TypeVar

from envharness.layers.spec import LayerSpec, PartSpec

Part = TypeVar("Part", bound=PartSpec)


def _with_layers(part: Part, layers: list[LayerSpec]) -> Part:
    return part.model_copy(update={"layers": layers})


def without_rules(part: Part) -> Part:
    kept = [
        LayerSpec(link=without_rules(layer.link)) if layer.link else layer
        for layer in part.layers
        if not layer.rules
    ]
    return _with_layers(part, kept)


def each_left_out(part: Part, prefix: str = "") -> Iterator[tuple[str, LayerSpec, Part]]:
    """For each Setup and Rules at any depth: its number, itself, and the stack without it."""
    for index, layer in enumerate(part.layers):
        before, after = part.layers[:index], part.layers[index + 1 :]
        number = f"{prefix}{index + 1}"
        if not layer.link:
            yield number, layer, _with_layers(part, [*before, *after])
            continue
        for inner_number, inner, link in each_left_out(layer.link, f"{number}."):
            yield inner_number, inner, _with_layers(part, [*before, LayerSpec(link=link), *after])
