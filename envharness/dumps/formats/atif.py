"""The Agent Trajectory Interchange Format, in which one episode may span several files."""

from collections.abc import Iterator
from pathlib import Path

from envharness.core.files import read_text
from envharness.dumps import limits
from envharness.dumps.conversations import converse
from envharness.dumps.drafts import Context, Draft, describe
from envharness.dumps.messages import Message, Role, read_call, read_tools, text_of
from envharness.dumps.values import Json, as_dict, as_list, as_number, as_text, dicts, parse_json

_TOTALS = ("prompt_tokens", "completion_tokens", "cost_usd")


def matches(record: Json) -> bool:
    return "steps" in record and as_text(record.get("schema_version")).startswith("ATIF")


def read(record: Json, context: Context) -> Draft:
    parts = [record, *_continuations(record, context.path)]
    steps = dicts(record["steps"])
    # Copied steps repeat an earlier file. Read alone, a later file has its task only in them.
    steps = [s for i, s in enumerate(steps) if i == 0 or not s.get("is_copied_context")]
    for part in parts[1:]:
        steps += [step for step in dicts(part.get("steps")) if not step.get("is_copied_context")]
    agent = as_dict(record.get("agent"))
    draft = converse(_messages(steps), read_tools(agent.get("tool_definitions")))
    draft.id = as_text(record.get("trajectory_id") or record.get("session_id"))
    draft.agent = as_text(agent.get("model_name") or agent.get("name"))
    if totals := as_dict(parts[-1].get("final_metrics")):
        draft.spend(*(totals.get(f"total_{key}") for key in _TOTALS))
    else:
        metrics = [as_dict(step.get("metrics")) for step in steps]
        draft.spend(*(sum(as_number(each.get(key)) or 0 for each in metrics) for key in _TOTALS))
    return describe(draft, as_dict(record.get("extra")))


def _continuations(record: Json, path: Path | None) -> Iterator[Json]:
    if path is None:
        return
    # Files that were gathered into one folder keep their names behind a prefix.
    prefix = path.name.rpartition("trajectory")[0]
    visited = {path.name}
    while name := Path(as_text(record.get("continued_trajectory_ref"))).name:
        beside = (path.parent / (prefix + name), path.parent / name)
        following = next((file for file in beside if file.is_file()), None)
        if following is None or following.name in visited:
            return
        visited.add(following.name)
        try:
            record = as_dict(parse_json(read_text(following, limits.RECORD_CHARACTERS)))
        except ValueError as error:
            raise limits.UnreadableError(f"its next part, {name}, is damaged ({error})") from None
        yield record


def _messages(steps: list[Json]) -> Iterator[Message]:
    for step in steps:
        text = text_of(step.get("message"))
        if step.get("source") != "agent":
            yield Message(Role.USER if step.get("source") == "user" else Role.SYSTEM, text)
            continue
        calls = [read_call(each) for each in as_list(step.get("tool_calls"))]
        yield Message(Role.AGENT, text, calls, as_text(step.get("reasoning_content")))
        for result in dicts(as_dict(step.get("observation")).get("results")):
            answers = as_text(result.get("source_call_id"))
            # A result for no call in particular is the screen after them all.
            role = Role.TOOL if answers else Role.USER
            yield Message(role, text_of(result.get("content")), answers=answers)
