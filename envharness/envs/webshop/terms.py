"""Splits a text into search terms, as Lucene's analyser for English does in WebShop."""

import functools
import threading

import regex
import Stemmer

_STOP_WORDS = frozenset(
    """a an and are as at be but by for if in into is it no not of on or such that the their then
    there these they this to was will with""".split()
)
_POSSESSIVES = ("'s", "\u2019s", "\uff07s")

# Unicode's rules for words (UAX #29): "men's" and "3.5" are one each, and "t-shirt" is two.
_MARKS = r"[\p{WB=Extend}\p{WB=Format}\p{WB=ZWJ}]*"
_LETTER = rf"[\p{{WB=ALetter}}\p{{WB=Hebrew_Letter}}]{_MARKS}"
_DIGIT = rf"\p{{WB=Numeric}}{_MARKS}"
_IN_A_WORD = rf"[\p{{WB=MidLetter}}\p{{WB=MidNumLet}}']{_MARKS}"
_IN_A_NUMBER = rf"[\p{{WB=MidNum}}\p{{WB=MidNumLet}}']{_MARKS}"
_PIECE = rf"{_LETTER}(?:{_IN_A_WORD}{_LETTER})*|{_DIGIT}(?:{_IN_A_NUMBER}{_DIGIT})*"
_OLD_EMOJI = r"\u2605\u2607-\u2612\u2614-\u2685\u2690-\u2705\u2708-\u2712\u2763-\u2767"
"""Stars, hearts and the like, which were pictographs in Lucene's version of Unicode."""
_EMOJI = rf"[\p{{Extended_Pictographic}}{_OLD_EMOJI}]{_MARKS}"
_TOKEN = regex.compile(
    rf"(?:{_PIECE}|\p{{WB=ExtendNumLet}})+"
    rf"|{_EMOJI}(?:(?<=\u200d){_EMOJI})*|\p{{WB=Regional_Indicator}}{{2}}|[#*]\ufe0f?\u20e3"
    rf"|(?:\p{{WB=Katakana}}{_MARKS})+|[\p{{Han}}\p{{Hiragana}}]{_MARKS}"
)
_SYLLABLE = regex.compile("(?:[aeiou]|(?<=[^aeiou])y)[^aeiou]")
_stemmer, _stemmer_lock = Stemmer.Stemmer("porter"), threading.Lock()


def terms_of(text: str) -> list[str]:
    return list(filter(None, map(_term, _TOKEN.findall(text.lower()))))


@functools.lru_cache(maxsize=1 << 16)
def _term(word: str) -> str:
    """Empty for a word that is not searched for."""
    word = word[:-2] if word.endswith(_POSSESSIVES) else word
    if word in _STOP_WORDS or not word.strip("_"):
        return ""
    return _stem(word) if len(word) > 2 else word


def _stem(word: str) -> str:
    with _stemmer_lock:
        stem = str(_stemmer.stemWord(word))
        # Lucene has two rules that Porter added later: "technology" goes with "technological",
        # and "possibly" with "possible".
        if stem.endswith("logi") and _SYLLABLE.search(stem[:-4]):
            return stem[:-1]
        if stem.endswith("bli") and _SYLLABLE.search(stem[:-3]):
            return str(_stemmer.stemWord(stem[:-1] + "e"))
    return stem
