"""Samples of Inspect's logs."""

from typing import Any

from envharness.core.records import Ending
from envharness.dumps.conversations import converse
from envharness.dumps.drafts import Context, Draft, describe, error_text
from envharness.dumps.messages import read_messages, read_tools, text_of
from envharness.dumps.values import Json, as_bool, as_count, as_dict, as_number, as_text, dicts

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_ATTACHMENT = "attachment://"
_INPUT_TOKENS = ("input_tokens", "input_tokens_cache_read", "input_tokens_cache_write")


def is_sample(record: Json) -> bool:
    return "epoch" in record and "target" in record and "input" in record


def is_log(record: Json) -> bool:
    return isinstance(record.get("eval"), dict) and ("samples" in record or "plan" in record)


def read(record: Json, context: Context) -> Draft:
    items = dicts(record.get("messages"))
    if attachments := as_dict(record.get("attachments")):
        items = _resolved(items, attachments)
    # Replies that came with the input are few-shot examples.
    items = [
        item | {"is_demo": True}
        if (item.get("role"), item.get("source")) == ("assistant", "input")
        else item
        for item in items
    ]
    events = dicts(record.get("events"))
    tools = next((event["tools"] for event in events if event.get("tools")), None)
    goal = record["input"] if isinstance(record["input"], str) else ""
    draft = converse(read_messages(items), read_tools(tools), text_of(goal))
    run = as_dict(context.header.get("eval"))
    draft.id, draft.task_type = as_text(record.get("id")), as_text(run.get("task"))
    draft.task = f"{draft.task_type}/{draft.id}" if draft.task_type else draft.id
    draft.agent = as_text(run.get("model"))
    draft.seconds = as_number(record.get("total_time")) or 0.0
    usages = [as_dict(usage) for usage in as_dict(record.get("model_usage")).values()]
    draft.spend(
        sum(as_count(usage.get(key)) for usage in usages for key in _INPUT_TOKENS),
        sum(as_count(usage.get("output_tokens")) for usage in usages),
        sum(as_number(usage.get("total_cost")) or 0 for usage in usages),
    )
    _judge(draft, as_dict(record.get("scores")) or {"score": record.get("score")})
    if limit := as_dict(record.get("limit")):
        by_steps = limit.get("type") in ("message", "turn")
        draft.ending = Ending.STEP_LIMIT if by_steps else Ending.TRUNCATED
    if error := error_text(record.get("error")):
        draft.stop(error, crashed=True)
    return describe(draft, {})


def _judge(draft: Draft, scores: Json) -> None:
    name, score = next(iter(scores.items()))
    value = as_dict(score).get("value")
    if isinstance(value, dict) and value:
        part, value = next(iter(value.items()))
        name = f"{name}.{part}"
    number = _GRADES.get(value, as_number(value)) if isinstance(value, str) else as_number(value)
    truth = as_bool(value) if number is None else number >= 1
    draft.judge(truth, f'the first score ({name}) is "C" or at least 1', number)


def _resolved(value: Any, attachments: Json) -> Any:
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments.get(value.removeprefix(_ATTACHMENT), value)
    if isinstance(value, list):
        return [_resolved(item, attachments) for item in value]
    if isinstance(value, dict):
        return {key: _resolved(item, attachments) for key, item in value.items()}
    return value
