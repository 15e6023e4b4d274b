"""What `--agent "cmd:PROGRAM ARGS"` names."""

import importlib.util
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from envharness.core.commands import script_among, words_of
from envharness.core.errors import InputError, missing_extra
from envharness.core.masking.mask import masked
from envharness.core.secrets import HIDDEN

COMMAND = "cmd:"
_FLAG_WITH_A_SECRET = re.compile(
    r"""(?<!\S)(--?(?:\w+-)*(?:key|token|secret|password)[= ]+)("[^"]*"|'[^']*'|[^\s"']+)""",
    re.IGNORECASE,
)
_SHORTEST_SECRET = 4


def shown_command(agent: str) -> str:
    """Without its secrets, so that it can be stored."""
    return masked(_FLAG_WITH_A_SECRET.sub(rf"\1{HIDDEN}", agent))


@dataclass(frozen=True)
class AgentCommand:
    name: str
    words: tuple[str, ...] = field(repr=False)
    folder: Path
    """Where the user typed it. A worker may have started elsewhere."""

    @staticmethod
    def parse(agent: str) -> "AgentCommand":
        name, words = shown_command(agent), words_of(agent.removeprefix(COMMAND))
        if not importlib.util.find_spec("mcp"):
            raise missing_extra("An agent that is a process", "mcp")
        if not shutil.which(words[0]):
            raise InputError(f"Cannot start the agent {name}: {_why_not_found(words[0])}")
        return AgentCommand(name, tuple(words), Path.cwd())

    def script_text(self) -> str:
        """Empty if it runs no script that can be seen from here."""
        if (place := script_among(self.words, self.folder)) is None:
            return ""
        return (self.folder / self.words[place]).read_text(encoding="latin-1")

    def secrets(self) -> list[str]:
        """What `name` hides, since the program may repeat it with nothing to give it away."""
        pieces = {piece for word in self.words for piece in re.split(r"[\s=:@]", word)}
        hidden = (p for p in pieces if len(p) >= _SHORTEST_SECRET and p not in self.name)
        # A piece with a quote in it may only be spelt differently in `name`.
        return sorted((p for p in hidden if not re.search(r"""["'\\]""", p)), key=len, reverse=True)


def _why_not_found(program: str) -> str:
    if "=" in program:
        return "no shell reads the command. To set a variable, write cmd:env NAME=VALUE PROGRAM."
    if Path(program).is_file():
        return (
            f"{program} is not an executable on the PATH. Name what runs it, as in "
            f"cmd:python {program}, or make it executable and give its path."
        )
    return f"there is no program {program!r}."
