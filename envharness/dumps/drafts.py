"""An episode while it is being read, and the fields that most layouts share."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from envharness.core.records import Ending, Episode, Fault, Observation, Score, Turn, Usage
from envharness.dumps.values import Json, as_bool, as_count, as_dict, as_number, as_text, pick

EPISODE_IDS = (
    "episode_id",
    "trajectory_id",
    "traj_id",
    "traj_uid",
    "rollout_id",
    "conversation_id",
    "session_id",
    "trace_id",
    "episode",
)
GAME_FILES = ("gamefile", "extra.gamefile", "game_file")
TASK_IDS = ("task_id", "instance_id", "example_id", "problem_id", "question_id", "item_id", "game")
GOALS = ("goal", "objective", "instruction", "task_description", "question", "intent")
FLAGS = (
    "success",
    "is_success",
    "won",
    "resolved",
    "is_resolved",
    "solved",
    "passed",
    "correct",
    "is_correct",
    "succeeded",
    "successful",
    "task_success",
    "em",
)
_LOOSE_FLAGS = ("result", "outcome", "verdict")
_SCORES = ("final_reward", "total_reward", "episode_reward", "reward", "final_score", "score")
_VERDICTS = frozenset((*FLAGS, *_LOOSE_FLAGS, *_SCORES))
_NESTS = ("info", "metadata", "meta", "report", "test_result", "result", "evaluation", "metrics")
_IDS = (*EPISODE_IDS, "id", "uuid", "uid")
_TASK_NAMES = (*TASK_IDS, "task_name", "name", "_ng_task_index", "task", "task_idx")
_ENDINGS = ("termination_reason", "exit_status", "stop_reason", "end_reason", "ending", "status")

_ENDING_ACTIONS = ("submit", "finish", "final_answer", "done", "stop", "transfer_to_human_agents")
_STOP_MARKS = ("###STOP###", "###TRANSFER###", "###OUT-OF-SCOPE###")
_STAMPED_NAME = re.compile(r"\d{8}_\d{6}_(.+)")
_STEP_LIMIT = re.compile(
    r"max(?:imum)?[ _-]?(?:number of )?(?:step|iter|turn)"
    r"|(?:step|turn|iteration|message)s?[ _-]?lim"
)
_CUT_OFF = re.compile(
    r"context[ _]?(?:window|length)|exit_(?:context|cost|format|command_timeout|total_execution)"
    r"|(?:cost|budget|token|time|working)[ _]?limit|limitsexceeded|maximum budget|too_many_errors"
    r"|stuck ?in ?(?:a )?loop|agenttimeout|prompt_too_long|overlongprompt|formaterror|truncated"
)
_PROVIDER = re.compile(
    r"litellm|openai|anthropic|rate[ _]?limit|\bapi(?:[ _]?(?:error|connection|timeout|status))"
    r"|internal ?server|service ?unavailable|overloaded|bad ?gateway|authenticationerror|quota"
    r"|connection ?error|retryerror|modelerror|exit_api|provider|\bllm"
    r"|\b(?:http|status|code|error):? ?(?:429|5\d\d)"
)
_THROTTLED = re.compile(r"rate[ _]?limit|quota|too many requests")
_CRASH = re.compile(r"error|exception|traceback|time[d ]*out|crash")
_FINISHED = re.compile(
    r"submitted|finish|complete|done|terminated|(?:user|agent)_stop|exit_forfeit"
)


@lru_cache(maxsize=64)
def _score(success: bool, value: float) -> Score:
    return Score(success=success, value=value)


class Context(NamedTuple):
    path: Path | None
    header: Json


@dataclass(slots=True)
class Draft:
    id: str = ""
    task: str = ""
    task_type: str = ""
    agent: str = ""
    seed: int | None = None
    first: Observation | None = None
    turns: list[Turn] = field(default_factory=list)
    ending: Ending = Ending.UNKNOWN
    score: Score | None = None
    rule: str = ""
    """How `score` was decided, in plain words."""
    error: Fault | None = None
    usage: Usage | None = None
    seconds: float = 0.0
    original: Episode | None = None
    """Set for our own episodes, which have more fields than these."""

    def judge(self, success: bool | None, rule: str, value: float | None = None) -> None:
        if success is not None:
            self.score = _score(success, float(success) if value is None else value)
            self.rule = rule

    def judge_by_number(self, value: Any, name: str) -> None:
        if (number := as_number(value)) is not None:
            self.judge(number >= 1, f"{name} >= 1", number)

    def spend(self, input_tokens: Any, output_tokens: Any, cost: Any = None) -> None:
        if not (input_tokens or output_tokens or cost):
            return
        taken, given, dollars = as_count(input_tokens), as_count(output_tokens), as_number(cost)
        if taken or given or dollars:
            self.usage = Usage(
                input_tokens=taken,
                output_tokens=given,
                cost=dollars or 0.0,
                unpriced_tokens=0 if dollars else taken + given,
            )

    def stop(self, reason: str, crashed: bool = False) -> None:
        """Takes in why the episode stopped. Running into a limit is no error; an outage is."""
        words = reason[:2000].lower()
        if _THROTTLED.search(words):  # Its wording often mentions a token limit.
            self.fail(Fault(source="provider", message=reason[:2000]))
        elif _STEP_LIMIT.search(words):
            self.ending = Ending.STEP_LIMIT
        elif _CUT_OFF.search(words):
            self.ending = Ending.TRUNCATED
        elif is_outage(words):
            self.fail(Fault(source="provider", message=reason[:2000]))
        elif crashed or _CRASH.search(words):
            self.fail(Fault(source="env", message=reason[:2000]))
        elif _FINISHED.match(words):
            self.ending = Ending.TERMINATED

    def fail(self, fault: Fault) -> None:
        self.error, self.ending = fault, Ending.ERROR


def is_outage(message: str) -> bool:
    return bool(_PROVIDER.search(message[:2000].lower()))


def error_text(error: Any) -> str:
    """The message in an `error` field. Empty where that says there was none."""
    if isinstance(error, dict):
        parts = (
            pick(error, ("type", "error", "code")),
            pick(error, ("message", "error_chain_str")),
        )
        return ": ".join(as_text(part) for part in parts if part) or as_text(error or None)
    text = as_text(error or None).strip()
    return "" if text.lower() in ("none", "null", "false", "0", "no", "nan", "-") else text


def describe(draft: Draft, record: Json) -> Draft:
    """Fills in what a reader left open, from fields with the usual names."""
    scopes = [("", record)]
    for key in _NESTS:
        if key in record and isinstance(record[key], dict):
            scopes.append((f"{key}.", record[key]))
    fields = record
    if len(scopes) > 1:
        fields = {k: v for _, scope in scopes[::-1] for k, v in scope.items() if v is not None}
    _name(draft, record, fields)
    if draft.score is None and not _VERDICTS.isdisjoint(fields):
        _judge(draft, scopes)
    raised = fields.get("error") or fields.get("exception")
    if raised and draft.error is None and (error := error_text(raised)):
        draft.stop(error, crashed=draft.score is None)
    if draft.ending is Ending.UNKNOWN:
        _end(draft, fields)
    if draft.usage is None and (usage := fields.get("usage") or fields.get("token_usage")):
        draft.spend(*token_counts(as_dict(usage)), pick(fields, ("cost", "total_cost")))
    return draft


def token_counts(usage: Json) -> tuple[int, int]:
    taken = usage.get("prompt_tokens") or usage.get("input_tokens")
    return as_count(taken), as_count(usage.get("completion_tokens") or usage.get("output_tokens"))


def _name(draft: Draft, record: Json, fields: Json) -> None:
    draft.task = draft.task or _task(fields)
    if not draft.id:
        own = pick(record, _IDS)
        if own is None:
            own = pick(fields, (*EPISODE_IDS, *TASK_IDS))
        draft.id = _label(own) or ("" if " " in draft.task else draft.task)
    if kind := fields.get("task_type") or fields.get("category") or fields.get("domain"):
        draft.task_type = draft.task_type or _label(kind)
    if agent := fields.get("model") or fields.get("model_name") or fields.get("agent"):
        draft.agent = draft.agent or _label(agent)


def _task(fields: Json) -> str:
    if game := _label(pick(fields, GAME_FILES)):
        parts = game.replace("\\", "/").split("/")
        # Every game's file has the same name: the two folders above it tell games apart.
        return "/".join(parts[-3:-1]) if len(parts) > 2 and "." in parts[-1] else game
    stamp = fields.get("timestamp")
    if isinstance(stamp, str) and (stamped := _STAMPED_NAME.fullmatch(stamp)):
        return stamped[1]
    for key in _TASK_NAMES:
        if key in fields and (name := _label(fields[key])):
            return name
    return ""


def _label(value: Any) -> str:
    if value is None or isinstance(value, dict | list):
        return ""
    text = as_text(value).strip()
    return text if len(text) <= 500 and "\n" not in text else ""


def _judge(draft: Draft, scopes: list[tuple[str, Json]]) -> None:
    """A flag beats a number. `done` is neither: it is also true at a step limit."""
    number, number_name = None, ""
    for prefix, scope in scopes:
        for key in _SCORES:
            if number is None and key in scope:
                number, number_name = as_number(scope[key]), prefix + key
    blank_flag = False
    for keys in (FLAGS, _LOOSE_FLAGS):
        for prefix, scope in scopes:
            for key in keys:
                if key not in scope:
                    continue
                if (truth := as_bool(scope[key])) is not None:
                    draft.judge(truth, f"{prefix}{key} is true", number)
                    return
                blank_flag |= keys is FLAGS and not prefix
    # A verdict that was left blank is unknown, whatever reward had been earned by then.
    if not blank_flag:
        draft.judge_by_number(number, number_name)


def _is_last_word(last: Turn) -> bool:
    name, reply = last.action.name.lower(), last.observation.text
    if name == "respond":
        return not reply or any(mark in reply for mark in _STOP_MARKS)
    return name in _ENDING_ACTIONS and not last.refused


def _end(draft: Draft, fields: Json) -> None:
    if isinstance(reason := pick(fields, _ENDINGS), str):
        if draft.score and reason.lower() in ("timeout", "timed_out", "timed out"):
            draft.ending = Ending.TRUNCATED  # It ran out of time, and was graded all the same.
        else:
            draft.stop(reason)
    if draft.ending is Ending.UNKNOWN:
        if "terminated" in fields and as_bool(fields["terminated"]):
            draft.ending = Ending.TERMINATED
        elif as_bool(pick(fields, ("truncated", "is_truncated"))):
            draft.ending = Ending.TRUNCATED
        elif draft.turns and _is_last_word(draft.turns[-1]):
            draft.ending = Ending.TERMINATED
        elif as_bool(fields.get("done")):
            # `done` is also true at a step limit, so on a failure it tells nothing.
            won = draft.score and draft.score.success
            draft.ending = Ending.TERMINATED if won else Ending.UNKNOWN
