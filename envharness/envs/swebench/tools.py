"""What the agent is told: the task statement and the tools."""

from envharness.core.records import Tool
from envharness.envs.swebench.instances import Instance

BASH = Tool(
    name="bash",
    description=(
        "Run a command in a new shell in /testbed, with no network and no input. Files persist "
        "between calls; the current folder and variables do not. Long output is cut in the middle."
    ),
    parameters={
        "type": "object",
        "properties": {"command": {"type": "string"}},
        "required": ["command"],
    },
)
SUBMIT = Tool(name="submit", description="Finish. Hidden tests then judge your changes.")
TOOLS = [BASH, SUBMIT]


def statement(instance: Instance, hints: bool) -> str:
    parts = [
        f"The repository {instance.repo} is in /testbed. Change its source so that this issue is "
        "resolved, then submit. Changes to tests are discarded.",
        f"<issue>\n{instance.problem_statement.strip()}\n</issue>",
    ]
    if hints and instance.hints_text.strip():
        parts.append(f"<comments>\n{instance.hints_text.strip()}\n</comments>")
    return "\n\n".join(parts).replace("\r\n", "\n")
