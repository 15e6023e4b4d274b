"""A guess, from its words alone, at what a shell command reads, edits and tests."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from envharness.core.text import shortened

_PATH = re.compile(r"(?:/testbed/|\./)?((?:[\w.-]+/)*\w[\w.-]*\.[A-Za-z]\w{0,4})")
_HEREDOC = re.compile(r"""(?<!<)<<-? ?['"]?(\w+)['"]?""")
_PATCHED = re.compile(r"^\+\+\+ b/(\S+)", re.MULTILINE)
_READERS = {"cat", "head", "tail", "less", "more", "nl", "sed", "awk"}
_SEARCHERS = {"grep", "egrep", "rg", "find"}
_RUNNER = re.compile(
    r"(python[\d.]* (-m )?)?(\./)?"
    r"(pytest|py\.test|unittest|tox|bin/test|(tests/)?runtests\.py)(?= |$)"
)
_LONGEST_WORD = 300


@dataclass
class Effects:
    read: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    searches: bool = False
    test_run: str = ""
    runner: str = ""


def paths_in(text: str) -> list[str]:
    return _paths([word.strip("`'\",;:()").rstrip(".") for word in text.split()])


def _paths(words: list[str]) -> list[str]:
    """Relative to the repository. Those outside it are left out."""
    return [found[1] for word in words if (found := _PATH.fullmatch(word[:_LONGEST_WORD]))]


def effects_of(command: str) -> Effects:
    effects = Effects()
    for words in _simple_commands(command):
        written = [words[at + 1] for at, word in enumerate(words[:-1]) if word in (">", ">>")]
        effects.edited += _paths(written)
        redirection = next((at for at, word in enumerate(words) if word[:1] in "<>"), len(words))
        program, *arguments = words[:redirection] or [""]
        in_place = any(re.match(r"-[a-zA-Z]*i|--in-place", word) for word in arguments)
        if runner := _RUNNER.match(line := " ".join([program, *arguments]).removesuffix(" 2")):
            effects.test_run, effects.runner = shortened(line, 120), runner[0]
        elif program == "patch" or (words[:2] == ["git", "apply"] and "--check" not in words):
            effects.edited += _PATCHED.findall(command)
        elif program == "tee" or (program in ("sed", "perl") and in_place):
            effects.edited += _paths(arguments)
        elif program in _READERS:
            effects.read += _paths(arguments)
        elif program in _SEARCHERS or words[:2] == ["git", "grep"]:
            effects.searches = True
    return effects


def _simple_commands(command: str) -> Iterator[list[str]]:
    """Each one's words, without the variables that it sets. It stops at an unclosed quote."""
    lexer = shlex.shlex(_without_heredocs(command), posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    words: list[str] = []
    try:
        for word in lexer:
            if word and not word.strip("();|&\n"):
                yield words
                words = []
            elif word and (words or not re.match(r"\w+=", word)):
                words.append(word)
    except ValueError:
        return
    yield words


def _without_heredocs(command: str) -> str:
    kept, end = [], None
    for line in command.replace("\\\n", " ").split("\n"):
        if end is None:
            kept.append(line)
            end = opened[1] if (opened := _HEREDOC.search(line)) else None
        elif line.strip() == end:
            end = None
    return "\n".join(kept)
