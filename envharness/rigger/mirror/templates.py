"""Messages with blanks, such as `Timed out (request ${hex:8})`. `$$` is a dollar sign.

A template is data. It is filled in one pass, so nothing that goes into it is read as a blank.
"""

from __future__ import annotations

import functools
import json
import random
import re
import string
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from envharness.core.records import Action

if TYPE_CHECKING:
    from envharness.rigger.mirror.params import Rewording

ANY_VALUE = "\0"
"""What a random blank is filled with when there is no source of chance."""
EARLIER = "${earlier}"

_BLANK = re.compile(r"\$\$|\$\{([^{}]*)\}")
_KNOWN = re.compile(
    r"tool|earlier|reply(?::\d{1,7}|:\d{1,3}-\d{1,3}%)?|arg:.+|word:[1-9]\d?"
    r"|(?:hex|id|digits):\d{1,3}|number:\d{1,18}-\d{1,18}|one_of:.+"
).fullmatch
_ALPHABETS = {
    "hex": "0123456789abcdef",
    "digits": string.digits,
    "id": string.ascii_letters + string.digits,
}
# Possessive, so that no text can make a match slow.
_VALUE = r"(?<![\w@])([\w@]++(?:[.-][\w@]++)*+)"


def literal(text: str) -> str:
    """A template that gives just `text`."""
    return text.replace("$", "$$")


def check_template(template: str, slots: Collection[str] = ()) -> None:
    for blank in _BLANK.finditer(template):
        if blank[1] is not None and blank[1] not in slots and not _KNOWN(blank[1]):
            raise ValueError(f"{blank[0]} is no blank that can be filled. Write $$ for a dollar")


def needs_the_reply(template: str) -> bool:
    return any(name.startswith(("reply", "earlier")) for name in _BLANK.findall(template))


def slots_in(pattern: str) -> list[str]:
    return [name for name in _BLANK.findall(pattern) if name.isdecimal()]


def as_said(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def filled(
    template: str, action: Action, rng: random.Random | None, texts: Mapping[str, str]
) -> str:
    """`texts` holds the env's `reply`, the `earlier` one, or a rewording's numbered values."""

    def fill(blank: re.Match[str]) -> str:
        if blank[1] is None:
            return "$"
        kind, _, detail = blank[1].partition(":")
        match kind:
            case "tool":
                return action.name
            case "arg":
                return as_said(action.args.get(detail, ""))
            case "word":
                return "".join(action.text.split()[int(detail) - 1 : int(detail)])
            case "reply" if detail:
                return _cut(texts.get("reply", ""), detail, rng or random.Random(0))
            case "hex" | "digits" | "id" | "number" | "one_of":
                return _drawn(kind, detail, rng) if rng else ANY_VALUE
        return texts.get(kind, "")

    return _BLANK.sub(fill, template)


def _drawn(kind: str, detail: str, rng: random.Random) -> str:
    if kind == "one_of":
        return rng.choice(detail.split("|"))
    if kind == "number":
        return str(rng.randint(*sorted(map(int, detail.split("-")))))
    return "".join(rng.choices(_ALPHABETS[kind], k=int(detail)))


def _cut(reply: str, length: str, rng: random.Random) -> str:
    if not length.endswith("%"):
        return reply[: int(length)]
    least, most = map(int, length.removesuffix("%").split("-"))
    return reply[: int(len(reply) * rng.uniform(least, most) / 100)]


def reworded(
    reply: str, action: Action, wording: Iterable[Rewording], rng: random.Random | None = None
) -> str:
    """With no source of chance, every rule applies."""
    for rule in wording:
        if action.name in rule.tools and (rng is None or rng.random() < rule.rate):
            replace = functools.partial(_replacement, rule, action, rng)
            reply = _pattern(rule.old, rule.at).sub(replace, reply)
    return reply


def _replacement(
    rule: Rewording, action: Action, rng: random.Random | None, found: re.Match[str]
) -> str:
    values = dict(zip(slots_in(rule.old), found.groups(), strict=True))
    return filled(rule.new, action, rng, values)


@functools.lru_cache(maxsize=1024)
def _pattern(old: str, at: str) -> re.Pattern[str]:
    parts, place = [], 0
    for blank in _BLANK.finditer(old):
        parts.append(re.escape(old[place : blank.start()]))
        is_slot = blank[1] is not None and blank[1].isdecimal()
        parts.append(_VALUE if is_slot else re.escape(blank[0].replace("$$", "$")))
        place = blank.end()
    parts.append(re.escape(old[place:]))
    # A word is not replaced inside a longer one.
    start = r"\A" if at in ("start", "whole") else r"(?<![^\W_])" * old[:1].isalnum()
    end = r"\Z" if at in ("end", "whole") else r"(?![^\W_])" * old[-1:].isalnum()
    return re.compile(start + "".join(parts) + end)
