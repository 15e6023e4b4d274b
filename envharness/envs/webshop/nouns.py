"""The nouns of each product's title, as spaCy's tagger finds them.

The reward compares the nouns of two titles. The tagger is a large download, and its verdicts
change with its version. So benchmarks/webshop/tag_nouns.py has recorded them once, in nouns.json:
under a hash of each title, where each noun starts and ends.
"""

import functools
import hashlib
import json
from pathlib import Path

from envharness.core.errors import EnvHarnessError

TABLE = Path(__file__).with_name("nouns.json")
TABLE_VERSION = 1


def title_key(title: str) -> str:
    return hashlib.sha256(title.encode(errors="replace")).hexdigest()[:12]


def nouns_of(title: str) -> tuple[str, ...] | None:
    """In order, with repeats, and in lower case. None for a title that was not tagged."""
    if (spans := _spans().get(title_key(title))) is None:
        return None
    ends = (span.split("-") for span in spans.split())
    return tuple(title[int(start) : int(end)].lower() for start, end in ends)


@functools.cache
def _spans() -> dict[str, str]:
    table = json.loads(TABLE.read_text(encoding="utf-8"))
    if table["version"] != TABLE_VERSION:
        raise EnvHarnessError(f"{TABLE} is of another version. Install envharness again.")
    return dict(table["nouns"])
