"""Reads plain YAML many times faster than `parse_document`, for folders of thousands of files.

It builds the data from libyaml's events, since libyaml's own loader recurses in C, where a deeply
nested file crashes the process. It reports no errors: what it cannot read goes to the full reader.
"""

import functools
import itertools
from collections.abc import Collection, Iterator
from typing import Any

import yaml

from envharness.core.documents import MAX_DEPTH, MAX_VALUES

_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = (f"{_TAG}str", f"{_TAG}timestamp")
_VALUE_TAGS = (f"{_TAG}int", f"{_TAG}float", f"{_TAG}bool", f"{_TAG}null")
_RESOLVER: Any = yaml.resolver.Resolver()
_CONSTRUCTOR = yaml.constructor.SafeConstructor()


class _NotPlain(Exception):
    """Such as an alias, a tag, a repeated key or a second document."""


def plain_mapping(text: str, without: Collection[str] = ()) -> dict[str, Any] | None:
    """The mapping in `text`, less the keys in `without`. None if the full reader must judge it."""
    if not yaml.__with_libyaml__:
        return None
    try:
        events = _events(text)
        _stream, _document, first = next(events), next(events), next(events)
        if type(first) is not yaml.MappingStartEvent or first.tag:
            return None
        data = _mapping(events, 1, without)
        _document_end, last = next(events), next(events)
    except (_NotPlain, yaml.YAMLError, ValueError, StopIteration):
        return None
    return data if type(last) is yaml.StreamEndEvent else None


def _events(text: str) -> Iterator[Any]:
    parser: Any = yaml.CSafeLoader(text)
    return itertools.islice(iter(parser.get_event, None), MAX_VALUES)


def _mapping(events: Iterator[Any], depth: int, without: Collection[str] = ()) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    while type(event := next(events)) is not yaml.MappingEndEvent:
        key = _value(event, events, depth)
        if not isinstance(key, str) or key in mapping:
            raise _NotPlain
        if key in without:
            _skip_value(events)
        else:
            mapping[key] = _value(next(events), events, depth)
    return mapping


def _value(event: Any, events: Iterator[Any], depth: int) -> Any:
    kind = type(event)
    if kind is yaml.AliasEvent or event.tag or depth >= MAX_DEPTH:
        raise _NotPlain
    if kind is yaml.ScalarEvent:
        is_unquoted = event.implicit[0]
        return _unquoted(event.value) if is_unquoted else event.value
    if kind is yaml.MappingStartEvent:
        return _mapping(events, depth + 1)
    items = []
    while type(event := next(events)) is not yaml.SequenceEndEvent:
        items.append(_value(event, events, depth + 1))
    return items


@functools.lru_cache(maxsize=4096)  # Files of one kind repeat their keys.
def _unquoted(text: str) -> Any:
    tag = _RESOLVER.resolve(yaml.ScalarNode, text, (True, False))
    if tag in _TEXT_TAGS:
        return text
    if tag not in _VALUE_TAGS:
        raise _NotPlain
    return _CONSTRUCTOR.yaml_constructors[tag](_CONSTRUCTOR, yaml.ScalarNode(tag, text))


def _skip_value(events: Iterator[Any]) -> None:
    depth = 0
    while True:
        event = next(events)
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth >= MAX_DEPTH:
            raise _NotPlain
        if not depth:
            return
