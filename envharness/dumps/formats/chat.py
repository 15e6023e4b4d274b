"""Records that hold a list of messages: chat logs, Responses items, tau-bench and verifiers."""

import re
from functools import lru_cache
from typing import Any

from envharness.core.records import Ending, Fault
from envharness.dumps.conversations import converse
from envharness.dumps.drafts import GOALS, Context, Draft, describe, error_text, token_counts
from envharness.dumps.messages import count_tokens, is_message, read_messages, read_tools
from envharness.dumps.prompts import opening
from envharness.dumps.turns import turn
from envharness.dumps.values import Json, as_dict, as_list, as_number, as_text, dicts, lookup, pick

MESSAGE_LISTS = (
    "messages",
    "conversations",
    "conversation",
    "chat_history",
    "history",
    "traj",
    "trajectory",
    "transcript",
    "contents",
    "chat",
    "dialogue",
    "turns",
    "steps",
)
_CORRECTNESS = re.compile(r"correct|check_answer|exact_match|success|solved|accuracy")
_NOT_CORRECTNESS = re.compile(r"format|partial|incorrect|_calls$|^correct_(?:option|choice|index)")


def _messages_of(record: Json) -> list[Any] | None:
    for key in MESSAGE_LISTS:
        if key in record and (items := as_list(record[key])) and any(map(is_message, items[:3])):
            return items
    return None


def matches(record: Json) -> bool:
    return _messages_of(record) is not None


def _talk(record: Json, items: list[Any], tools: Any = None, goal: str = "") -> Draft:
    declared = read_tools(tools or pick(record, ("tools", "functions", "tool_defs")))
    draft = converse(read_messages(items), declared, goal)
    draft.spend(*count_tokens(items), pick(record, ("agent_cost", "cost", "total_cost")))
    return draft


def read(record: Json, context: Context) -> Draft:
    items = _messages_of(record) or []
    # A logged request holds the last reply apart from the messages that led to it.
    response = as_dict(record.get("response")) or record
    if choices := dicts(response.get("choices")):
        items = [*items, as_dict(choices[0].get("message")) or {"role": None}]
    elif is_message(response) and response is not record:
        items = [*items, response]
    return describe(_talk(record, items, goal=as_text(pick(record, GOALS))), record)


def is_responses(record: Json) -> bool:
    if "responses_create_params" in record:
        return True
    if "output" not in record and "response" not in record:
        return False
    output = as_list((as_dict(record.get("response")) or record).get("output"))
    return bool(output) and is_message(output[0])


def read_responses(record: Json, context: Context) -> Draft:
    request = as_dict(pick(record, ("responses_create_params", "request"))) or record
    response = as_dict(record.get("response")) or record
    items = _as_messages(request.get("input"), "user") + as_list(response.get("output"))
    draft = _talk(record, items, request.get("tools") or response.get("tools"))
    draft.agent = as_text(response.get("model"))
    draft.spend(*token_counts(as_dict(response.get("usage"))))
    if error := error_text(response.get("error")):
        draft.fail(Fault(source="provider", message=error))
    feedback = as_dict(record.get("info")).get("feedback")
    if draft.turns and isinstance(feedback, str) and not draft.turns[-1].observation.text:
        last = draft.turns[-1]
        draft.turns[-1] = turn(last.action, feedback.strip(), last.thought)
    return describe(draft, record)


def _as_messages(value: Any, role: str) -> list[Any]:
    if dicts(value) or not isinstance(value, str):
        return as_list(value)
    return [{"role": role, "content": value}]


def is_verifiers(record: Json) -> bool:
    if "prompt" not in record or "completion" not in record or "step" in record:
        return False
    return "reward" in record or bool(dicts(record["completion"]))


def read_verifiers(record: Json, context: Context) -> Draft:
    prompt = _as_messages(record["prompt"], "user")
    # Replies inside the prompt are few-shot examples.
    shown = [i for i, item in enumerate(prompt) if as_dict(item).get("role") == "assistant"]
    items = prompt[shown[-1] + 1 if shown else 0 :] + _as_messages(
        record["completion"], "assistant"
    )
    tools = record.get("oai_tools") or as_dict(record.get("info")).get("oai_tools")
    draft = _talk(record, items, tools)
    draft.task = as_text(pick(record, ("example_id", "id")))
    if (kind := record.get("task")) != "default" and isinstance(kind, str):
        draft.task_type = kind
    timing = as_dict(record.get("timing")) or record
    draft.seconds = (as_number(timing.get("total_ms")) or 0) / 1000
    # The reward is a weighted sum, in which format and partial credit can outweigh a loss.
    for name, value in (record | as_dict(record.get("metrics"))).items():
        if not draft.score and _measures_correctness(name):
            draft.judge_by_number(value, name)
    if error := error_text(record.get("error")):
        draft.stop(error, crashed=True)
    elif record.get("stop_condition"):
        draft.stop(as_text(record["stop_condition"]))
    describe(draft, record | {"task": None})
    return draft


@lru_cache(maxsize=256)
def _measures_correctness(name: str) -> bool:
    return bool(_CORRECTNESS.search(name)) and not _NOT_CORRECTNESS.search(name)


def is_tau(record: Json) -> bool:
    return "traj" in record and "task_id" in record and isinstance(record["traj"], list)


def read_tau(record: Json, context: Context) -> Draft:
    info = as_dict(record.get("info"))
    goal = as_text(as_dict(info.get("task")).get("instruction"))
    draft = _talk(record, record["traj"], goal=goal)
    if error := error_text(info.get("error")):
        draft.stop(error, crashed=True)
    return describe(draft, record)


def is_tau2(record: Json) -> bool:
    return "termination_reason" in record and "reward_info" in record and "messages" in record


def read_tau2(record: Json, context: Context) -> Draft:
    tasks = dicts(context.header.get("tasks"))
    task = next((task for task in tasks if task.get("id") == record.get("task_id")), {})
    script = lookup(task, "user_scenario.instructions")
    goal = as_text(task.get("ticket") or as_dict(script).get("reason_for_call") or script)
    draft = _talk(record, as_list(record["messages"]), goal=goal)
    draft.first = draft.first or opening(goal)
    draft.task_type = as_text(lookup(context.header, "info.environment_info.domain_name"))
    draft.agent = as_text(lookup(context.header, "info.agent_info.llm"))
    draft.seconds = as_number(record.get("duration")) or 0.0
    draft.judge_by_number(as_dict(record["reward_info"]).get("reward"), "reward_info.reward")
    reason = as_text(record["termination_reason"])
    if reason == "agent_error":  # The agent broke the protocol, which is its own failure.
        draft.ending = Ending.TRUNCATED
    else:
        draft.stop(reason)
    return describe(draft, record)
