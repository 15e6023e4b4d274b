"""The environment variables that tell an agent's process about its episode."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from envharness.agents.mcp.tools import encodable, reply_text
from envharness.agents.programs import AgentEpisode
from envharness.core.progress import tell_once

MAX_VARIABLE_BYTES = 120_000
"""Linux starts no process with a variable of over 128 KiB."""


def variables_for(episode: AgentEpisode, url: str, folder: Path) -> dict[str, str]:
    """Ours and the user's. Each text is also written whole, to a file in `folder`."""
    variables = {**os.environ, "ENVHARNESS_MCP_URL": url, "ENVHARNESS_SEED": str(episode.seed)}
    texts = {
        "ENVHARNESS_GOAL": reply_text(episode.observation, episode.goal),
        "ENVHARNESS_SYSTEM_PROMPT": episode.system_prompt,
    }
    for name, text in texts.items():
        file = folder / f"{name.lower()}.txt"
        file.write_bytes(encodable(text).encode())
        variables |= {name: _as_variable(name, text, file), f"{name}_FILE": str(file)}
    # A proxy cannot reach our loopback, and must not learn the URL.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if direct != "*":
        direct = ",".join(filter(None, [direct, urlsplit(url).hostname]))
        variables |= {"no_proxy": direct, "NO_PROXY": direct}
    return variables


def _as_variable(name: str, text: str, file: Path) -> str:
    data = encodable(text).replace("\0", "\N{REPLACEMENT CHARACTER}").encode()
    if len(data) > MAX_VARIABLE_BYTES:
        tell_once(
            f"${name} was cut to {MAX_VARIABLE_BYTES:,} bytes, the most that a variable holds. "
            f"Have the agent read the file that ${name}_FILE names."
        )
        start = data[:MAX_VARIABLE_BYTES].decode(errors="ignore")
        data = f"{start}\n\n[This is cut short. The whole text is in {file}]".encode()
    return os.fsdecode(data)  # So that the process gets UTF-8, whatever our locale.
