"""Reads what an instruction asks for: one of WebShop's templates, or a person's own sentence."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

_TEMPLATE_OPENING = "Find me "
_PRICE = re.compile(r",? and price lower than (\d{1,9}(?:\.\d+)?) dollars\W{0,3}$")
_NAME = r"((?:(?! with )[a-z ]){1,40}): "
_FIRST_OPTION, _NEXT_OPTION = re.compile(f" with {_NAME}"), re.compile(f", and {_NAME}")
_WORD = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+(?:'[st])?")
_FILLER = frozenset(
    """a also am an and any are as at be buy but by can choose color colored come comes could d find
    flavor for from get has have help i if im in interested is it it's like ll look looking m made
    me must my need of on one or order pick please prefer purchase search searching should show size
    so some something style that that's the them they this to too trying ve want was which will with
    would you""".split()
)
_PLAIN_COLOURS = frozenset(
    "beige black blue brown gold gray green navy pink purple red silver white yellow".split()
)
_STEM_LENGTH = 5
_SHARE_SAID = 0.5
_NUMBERS = "two three four five six seven eight nine ten eleven twelve".split()
_SPELLINGS = {"grey": "gray", "oz": "ounce", "ft": "feet", "lb": "pound", "fl": "fluid"}
_SPELLINGS |= {word: str(number) for number, word in enumerate(_NUMBERS, 2)}


class Instruction(NamedTuple):
    request: str = ""
    """All but the price."""
    kind: str = ""
    """The kind of product. Only a template sets it apart."""
    traits: tuple[str, ...] = ()
    """What the product must be: a template's attributes, or each word of a person's sentence."""
    options: tuple[tuple[str, str], ...] = ()
    """Only a template names them, as in "with color: red, and size: small"."""
    price_limit: float | None = None

    @property
    def is_template(self) -> bool:
        return self.request.startswith(_TEMPLATE_OPENING)

    def rules_out(self, prices: Sequence[float]) -> bool:
        """Whether a price, or all of a range, is over the limit."""
        return self.price_limit is not None and min(prices) > self.price_limit

    def asked_value(self, name: str, values: Sequence[str], chosen: str | None) -> str | None:
        """Which of an option's values it asks for, if any. In doubt, `chosen` is taken as right."""
        if not self.is_template:
            return _most_nearly_said(self.request, values, chosen)
        asked = dict(self.options).get(name)
        return asked if asked in values else None

    def unmet_specifics(self, text: str) -> list[str]:
        """Its numbers and plain colours that a text lacks. In a sentence, those are the options."""
        shown = set(words_of(text))
        specifics = (each for each in self.traits if each[0].isdigit() or each in _PLAIN_COLOURS)
        return [each for each in specifics if each not in shown and each != "1"]

    def unconfirmed(self, text: str) -> list[str]:
        """What it asks of a product, and a product's text does not bear out."""
        shown = f" {_stems(text)} "
        missing = [trait for trait in self.traits if f" {_stems(trait)} " not in shown]
        # A kind is a shop's department, such as "boots & booties", so one word of it will do.
        if self.kind and not any(f" {stem} " in shown for stem in _stems(self.kind).split()):
            missing.append(self.kind)
        return missing

    def share_confirmed(self, text: str) -> float:
        return 1 - len(self.unconfirmed(text)) / max(len(self.traits) + bool(self.kind), 1)


@functools.lru_cache(maxsize=1024)
def read_instruction(text: str) -> Instruction:
    text = text.strip()
    price = _PRICE.search(text)
    request, limit = (text[: price.start()], float(price[1])) if price else (text, None)
    if not request.startswith(_TEMPLATE_OPENING):
        words = tuple(word for word in dict.fromkeys(words_of(request)) if word not in _FILLER)
        return Instruction(request, "", words, (), limit)
    subject = request
    options: tuple[tuple[str, str], ...] = ()
    if first := _FIRST_OPTION.search(request):
        parts = [first[1], *_NEXT_OPTION.split(request[first.end() :])]
        subject = request[: first.start()]
        options = tuple(zip(parts[::2], map(str.lower, parts[1::2]), strict=True))
    kind, traits = _kind_and_traits(subject.removeprefix(_TEMPLATE_OPENING))
    return Instruction(request, kind, traits, options, limit)


def _kind_and_traits(subject: str) -> tuple[str, tuple[str, ...]]:
    """As in "non slip, easy clean ottomans for living room". Each trait has two words."""
    head, *tails = re.split(" with | for ", subject)
    pieces = head.split(", ")
    at = next((n for n, piece in enumerate(pieces) if len(piece.split()) != 2), len(pieces) - 1)
    traits, words = pieces[:at], ", ".join(pieces[at:]).split()
    if len(words) > 2 and all(word.isalnum() for word in words[:2]) and words[2] != "&":
        traits, words = [*traits, " ".join(words[:2])], words[2:]
    traits += [trait for tail in tails for trait in tail.split(", ")]
    return " ".join(words), tuple(trait for trait in traits if _stems(trait))


def _most_nearly_said(request: str, values: Sequence[str], chosen: str | None) -> str | None:
    """People word a value in their own way. What all the values share tells nothing."""
    said, words = _word_set(request), {value: _word_set(value) for value in values}
    shared = frozenset.intersection(*words.values()) if len(words) > 1 else frozenset[str]()
    fits = {}
    for value in words:
        own = words[value] - shared - {"1"} or words[value]  # As "large" has, beside "x-large".
        numbers = {word for word in own if word[0].isdigit()}
        # "10 ounce" is not said by "16 ounce". But "07.pastel blue" is by "pastel blue".
        is_other_amount = numbers and not numbers & said and len(own & said) < 2
        if own and len(own & said) >= _SHARE_SAID * len(own) and not is_other_amount:
            fits[value] = (len(words[value] & said), -len(words[value]))
    best = [value for value in fits if fits[value] == max(fits.values())]
    if len(best) != 1:
        return None
    is_better = chosen not in words or words[chosen] & said < words[best[0]] & said
    return best[0] if is_better else chosen


def words_of(text: str) -> list[str]:
    return [_SPELLINGS.get(word, word) for word in _WORD.findall(text.lower())]


def _word_set(text: str) -> frozenset[str]:
    return frozenset(_stems(text).split())


@functools.lru_cache(maxsize=1024)
def _stems(text: str) -> str:
    """Rough, so that "resistant" meets "resistance", and "shirts" meets "shirt"."""
    words = (word.removesuffix("'s") for word in words_of(text) if word not in _FILLER)
    return " ".join((word.rstrip("s") or word)[:_STEM_LENGTH] for word in words)
