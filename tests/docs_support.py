"""Reading the manual's Markdown: its blocks, shell commands, links and anchors."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    line: int
    """That of its opening fence."""
    file: str | None
    """The name that a reader would save it under."""


class Page:
    def __init__(self, path: Path):
        self.path, self.text = path, path.read_text(encoding="utf-8")
        self._tokens = MarkdownIt("commonmark").enable("table").parse(self.text)
        self._inline = [child for token in self._tokens for child in token.children or []]

    def blocks(self):
        for token in self._tokens:
            if token.type == "fence":
                language, _, file = token.info.strip().partition(" ")
                named = re.match(r"# ([\w-]+\.(?:py|yaml))\n", token.content)
                file = named[1] if named else file or None
                yield Block(language, token.content, token.map[0] + 1, file)

    def code_spans(self):
        return [token.content for token in self._inline if token.type == "code_inline"]

    def anchors(self):
        """As GitHub makes them."""
        seen = Counter()
        for opening, heading in zip(self._tokens, self._tokens[1:], strict=False):
            if opening.type == "heading_open":
                title = "".join(child.content for child in heading.children)
                slug = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
                yield f"{slug}-{seen[slug]}" if seen[slug] else slug
                seen[slug] += 1

    def broken_links(self):
        broken = []
        for token in self._inline:
            link = token.attrs.get("href") or token.attrs.get("src")
            if not link or (parts := urlsplit(link)).scheme:
                continue
            target = self.path.parent / unquote(parts.path) if parts.path else self.path
            anchor = unquote(parts.fragment) if target.suffix == ".md" else ""
            if not target.exists() or (anchor and anchor not in Page(target).anchors()):
                broken.append(link)
        return broken


def commands(script):
    """The words of each command. One may go on after a backslash, or inside quotes."""
    pending = ""
    for line in script.replace("\\\n", " ").splitlines(keepends=True):
        pending += line
        try:
            words = shlex.split(pending, comments=True)
        except ValueError:
            continue
        pending = ""
        while words:
            end = words.index("&&") if "&&" in words else len(words)
            yield words[:end]
            words = words[end + 1 :]
    assert not pending, f"A quote is never closed: {pending}"


def shape(value):
    """A JSON value's keys and types."""
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    return [shape(item) for item in value[:1]] if isinstance(value, list) else type(value)
