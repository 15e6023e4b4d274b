"""Exact match and token F1, after the published normalisation."""

import re
import string
from collections import Counter

from envharness.core.records import Score

_PUNCTUATION = str.maketrans("", "", "".join(set(string.punctuation) - set(".-%")))
_UNITS = re.compile(r"\b(millions?|billions?|dollars?|nominal)\b")


def normalised(answer: str) -> str:
    return " ".join(_UNITS.sub(" ", answer.lower().translate(_PUNCTUATION)).split())


def grade(given: str, expected: str) -> Score:
    """Success is an exact match, and `value` is F1."""
    ours, theirs = normalised(given).split(), normalised(expected).split()
    if ours == theirs:
        return Score(success=True)
    shared = (Counter(ours) & Counter(theirs)).total()
    return Score(success=False, value=2 * shared / (len(ours) + len(theirs)))
