"""An entry of BFCL's result file, or of its score file where that comes alone, as an episode."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from envharness.core.records import Ending, Expected
from envharness.dumps.episodes.conversations import draft_from_messages
from envharness.dumps.episodes.draft import Context, Draft, Format
from envharness.dumps.episodes.messages import Call, Message, Role, read_messages, read_tools
from envharness.dumps.episodes.turns import NO_ACTION, respond
from envharness.dumps.episodes.usual_fields import fill_from_usual_fields
from envharness.dumps.formats.bfcl import scores
from envharness.dumps.formats.bfcl.calls import calls_in, expected_of
from envharness.dumps.loose_values import (
    Json,
    as_dict,
    as_list,
    as_number,
    as_text,
    dicts,
    without_surrogates,
)
from envharness.dumps.paths import File

_TASK = re.compile(
    r"((?:live_|exec_|executable_)?(?:simple|multiple|parallel|irrelevance|relevance|java|rest|sql"
    r"|multi_turn|memory|web_search|format_sensitivity)[a-z_]*)_\d"
)
_FAILED_REQUEST = "Error during inference: "
_FAILED_CALL = ("Error during execution: ", "[{'error': ", "['Error: ")
_ONLY_FAILURES = (
    "A BFCL score file lists only failures, and {} came without its result file. "
    "The successes are missing from the counts."
)


def is_result(record: Json) -> bool:
    task = record.get("id")
    if not isinstance(task, str) or not _TASK.match(task):
        return False
    # Another tool's record may have such an id too, but then it has steps or a verdict.
    return "input_token_count" in record or record.keys() <= {
        "id",
        "result",
        "traceback",
        "latency",
    }


def is_failure(record: Json) -> bool:
    return record.get("valid") is False and "model_name" in record and "id" in record


def read_result(record: Json, context: Context) -> Draft:
    graded = scores.scores_for(context.path)
    failure = graded.failures.get(record["id"], {}) if graded else {}
    draft = _draft(record["id"], record, failure)
    draft.agent = (graded and graded.model) or _model_folder(context.path)
    if graded and not failure:
        draft.judge(None if graded.problem else True, "the score file lists the failures")
        draft.caveat = graded.problem
    return draft


def _model_folder(path: Path | None) -> str:
    """Results lie in `result/MODEL/`, or up to three folders below that."""
    folders = path.absolute().parent.parts[-5:] if path else ()
    below = [model for above, model in pairwise(folders) if above == "result"]
    return without_surrogates(below[-1]) if below else ""


def read_failure(record: Json, context: Context) -> Draft:
    result = {"result": scores.answer_in(record), "inference_log": record.get("inference_log")}
    draft = _draft(scores.task_of(record) or as_text(record["id"]), result, record)
    draft.caveat = _ONLY_FAILURES.format(File(context.path, False).label)
    return draft


def _draft(task: str, record: Json, failure: Json) -> Draft:
    result, prompt = record["result"], failure.get("prompt")
    turns = [turn for turn in dicts(record.get("inference_log")) if "begin_of_turn_query" in turn]
    is_error = isinstance(result, str) and result.startswith(_FAILED_REQUEST)
    if turns:
        messages = [message for turn in turns for message in _logged_turn(turn)]
    else:
        questions = _questions(prompt)
        messages = list(_unlogged([] if is_error else _replies(result), questions))
        if thought := record.get("reasoning_content"):
            messages.insert(len(messages) - 1, Message(Role.AGENT, thought=as_text(thought)))
    draft = draft_from_messages(messages, read_tools(as_dict(prompt).get("function")))
    named = _TASK.match(task)
    draft.id = draft.task = task
    draft.task_type = named[1] if named else as_text(failure.get("test_category"))
    draft.benchmark = "BFCL"
    draft.spend(_total(record.get("input_token_count")), _total(record.get("output_token_count")))
    draft.seconds = _total(record.get("latency"))
    draft.ending = Ending.STEP_LIMIT if turns and _was_cut_off(turns[-1]) else Ending.TERMINATED
    if "irrelevance" in draft.task_type:
        draft.expected = Expected(actions=[])
    elif answer := as_list(failure.get("possible_answer")):
        draft.expected = expected_of(answer, [turn.action for turn in draft.turns])
    if failure:
        draft.agent = as_text(failure.get("model_name"))
        draft.grading = scores.grading_of(failure)
        draft.judge(False, "the score file lists the failures")
    if is_error:
        draft.ending = Ending.UNKNOWN
        draft.stop(as_text(record.get("traceback")) or result, raised=True)
    return fill_from_usual_fields(draft, {})


def _total(counts: Any) -> float:
    """A number, or one for each step of each turn."""
    return sum(map(_total, counts)) if isinstance(counts, list) else as_number(counts) or 0.0


def _questions(prompt: Any) -> list[list[Any]]:
    """The messages that open each turn. Older versions have one turn, or only its text."""
    question = prompt.get("question") if isinstance(prompt, dict) else prompt
    if isinstance(question, str):
        return [[{"role": "user", "content": question}]]
    return [dicts(question)] if dicts(question) else [as_list(turn) for turn in as_list(question)]


def _replies(result: Any) -> list[list[Any]]:
    """For each turn, the model's replies."""
    is_multi_turn = isinstance(result, list) and result and all(isinstance(t, list) for t in result)
    return result if is_multi_turn else [[result]]


def _unlogged(replies: list[list[Any]], questions: list[list[Any]]) -> Iterator[Message]:
    for number in range(max(len(replies), 1)):
        yield from read_messages(questions[number] if number < len(questions) else [])
        for reply in replies[number] if replies else ():
            yield _reply(reply, calls_in(reply))


def _reply(content: Any, calls: list[Call], thought: str = "") -> Message:
    if not calls:
        text = as_text(content[0] if isinstance(content, list) and content else content or None)
        calls = [Call(respond(text), False) if text.strip() else Call(NO_ACTION, True)]
    return Message(Role.AGENT, calls=calls, thought=thought)


def _steps(turn: Json) -> list[list[Json]]:
    """They are numbered, and a tool that sorts keys puts `step_10` before `step_2`."""
    names = sorted((key for key in turn if key.startswith("step_")), key=lambda k: (len(k), k))
    return [dicts(turn[name]) for name in names]


def _logged_turn(turn: Json) -> Iterator[Message]:
    yield from read_messages(dicts(turn["begin_of_turn_query"]))
    for step in _steps(turn):
        # What the harness made of the reply is what it ran, in whatever syntax the model wrote.
        ran = next(filter(None, (entry.get("model_response_decoded") for entry in step)), None)
        for entry in step:
            content = entry.get("content")
            if entry.get("role") == "assistant":
                calls = calls_in(ran) or (calls_in(content) if dicts(content) else [])
                yield _reply(content, calls, as_text(entry.get("reasoning_content")))
            elif entry.get("role") == "tool":
                text = as_text(content)
                yield Message(Role.TOOL, text, failed=_reports_error(text) or None)


def _reports_error(reply: str) -> bool:
    """A call raised, or its result has an `error`, perhaps beside a status or in a list."""
    return reply.startswith(_FAILED_CALL) or (reply.startswith("{") and '"error": "' in reply)


def _was_cut_off(turn: Json) -> bool:
    entries = (entry for step in _steps(turn)[-1:] for entry in step)
    return any(
        entry.get("role") == "handler_log" and "forced to quit" in as_text(entry.get("content"))
        for entry in entries
    )


FORMATS = [
    Format("BFCL", ("result",), is_result, read_result),
    Format("BFCL", ("test_category",), is_failure, read_failure),
]
