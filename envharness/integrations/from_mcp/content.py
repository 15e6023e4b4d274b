"""A server's tools and results, as our records and as text."""

import json
from typing import Any

from envharness.core.records import Tool


def tool_of(listed: dict[str, Any]) -> Tool:
    return Tool(
        name=listed["name"],
        description=listed.get("description", ""),
        parameters={"properties": {}, **listed["inputSchema"]},
    )


def text_of(result: dict[str, Any]) -> str:
    """An observation is text, so an image, a sound or a binary file is only named."""
    if not result.get("content") and "structuredContent" in result:
        return json.dumps(result["structuredContent"], ensure_ascii=False)
    return "\n".join(map(_block_text, result.get("content", [])))


def _block_text(block: dict[str, Any]) -> str:
    item = block.get("resource", block)
    if "text" in item:
        return str(item["text"])
    about = [str(item[key]) for key in ("uri", "mimeType") if key in item]
    return f"[{', '.join([block['type'], *about])}]"
