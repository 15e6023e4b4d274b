"""What most layouts say under the usual names: ids, the verdict, and how the episode ended."""

import re
from functools import lru_cache
from typing import Any

from envharness.core.records import Ending, Turn
from envharness.dumps.episodes.answer_keys import fill_answer_key
from envharness.dumps.episodes.draft import Draft, error_text, token_counts
from envharness.dumps.loose_values import Json, as_bool, as_dict, as_text, pick, plain_name
from envharness.dumps.outcomes.stop_reasons import OWN_DOING
from envharness.dumps.outcomes.verdicts import VERDICTS, judge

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
    "episode_idx",
    "episode_index",
    "episode_num",
    "episode_number",
    "episode_no",
    "ep",
    "ep_id",
    "ep_idx",
    "traj_idx",
    "trajectory_idx",
    "session",
)
GAME_FILES = ("gamefile", "extra.gamefile", "game_file")
TASK_IDS = (
    "task_id",
    "instance_id",
    "example_id",
    "problem_id",
    "question_id",
    "item_id",
    "game_id",
    "game",
)
BENCHMARKS = (
    "domain",
    "domain_name",
    "benchmark",
    "benchmark_name",
    "dataset",
    "dataset_name",
    "dataset_id",
    "data_source",
    "suite",
    "suite_name",
    "task_suite",
    "task_suite_name",
    "task_set",
    "subset",
    "env_name",
    "env",
    "environment_name",
    "game",
    "game_name",
    "split",
)
SITES = ("site", "website", "app")
"""These name a set of tasks too, but in a step they may only say where the agent is."""
GOALS = ("goal", "objective", "instruction", "task_description", "question", "intent", "query")
ERRORS = ("error", "exception", "error_message", "error_msg", "error_type")
_NESTS = (
    "info",
    "metadata",
    "meta",
    "report",
    "test_result",
    "result",
    "evaluation",
    "metrics",
    "eval",
    "outcome",
    "summary",
)
_IDS = (*EPISODE_IDS, "id", "uuid", "uid")
_TASK_NAMES = (*TASK_IDS, "task_name", "name", "_ng_task_index", "task", "task_idx")
_SETS = (*BENCHMARKS, *SITES, "environment")
_ENDINGS = (
    "termination_reason",
    "exit_status",
    "stop_reason",
    "end_reason",
    "finish_reason",
    "failure_reason",
    "ending",
    "status",
)

_ENDING_ACTIONS = ("submit", "finish", "final_answer", "done", "stop", "transfer_to_human_agents")
_STOP_MARKS = ("###STOP###", "###TRANSFER###", "###OUT-OF-SCOPE###")
_SEED = re.compile(r"(-?[0-9]+)(\.0)?")
_STAMPED_NAME = re.compile(r"\d{8}_\d{6}_(.+)")


def fill_from_usual_fields(draft: Draft, record: Json) -> Draft:
    """Fills in what a reader left open."""
    scopes = [("", record)]
    for key in _NESTS:
        if key in record and isinstance(record[key], dict):
            scopes.append((f"{key}.", record[key]))
    fields = record
    if len(scopes) > 1:
        fields = {k: v for _, scope in scopes[::-1] for k, v in scope.items() if v is not None}
    _name(draft, record, fields)
    if draft.seed is None and (seed := _SEED.fullmatch(_label(fields.get("env_seed")))):
        draft.seed = int(seed[1])  # A plain `seed` is as often the sampler's, or the whole run's.
    fill_answer_key(draft, fields)
    if not draft.is_judged:
        judge(draft, scopes)
    errors = [error_text(fields[key]) for key in ERRORS if key in fields]
    if any(errors) and not draft.is_outage:
        draft.stop(": ".join(filter(None, errors)), raised=True)
    if draft.ending in (Ending.UNKNOWN, Ending.ERROR) and not draft.is_outage:
        _take_reason(draft, record, fields)
    if draft.ending is Ending.UNKNOWN:
        _end(draft, fields)
    if draft.usage is None and (usage := fields.get("usage") or fields.get("token_usage")):
        draft.spend(*token_counts(as_dict(usage)), pick(fields, ("cost", "total_cost")))
    return draft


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
    if draft.task and not draft.benchmark:
        # A number under `env` tells parallel copies of one env apart.
        sets = (_label(fields[key]) for key in _set_keys(tuple(fields)))
        names = (name for name in sets if name not in ("", draft.task) and not name.isdigit())
        draft.benchmark = "/".join(names)


@lru_cache(maxsize=256)
def _set_keys(keys: tuple[str, ...]) -> list[str]:
    """The keys that name a task's set, however they are spelt."""
    spelt = {plain_name(key): key for key in keys}
    return [spelt[name] for name in _SETS if name in spelt]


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
    if isinstance(task := fields.get("task"), dict):
        return _task(task) or _label(task.get("id"))
    return ""


def _label(value: Any) -> str:
    if value is None or isinstance(value, dict | list):
        return ""
    text = as_text(value).strip()
    return text if len(text) <= 500 and "\n" not in text else ""


def _take_reason(draft: Draft, record: Json, fields: Json) -> None:
    for key in _ENDINGS:
        if not isinstance(reason := fields.get(key), str) or not reason:
            continue
        draft.stop(reason)
        if key == "status" and as_bool(reason) is not None:
            # It may be the task's verdict, or only say that the program ran to its end.
            draft.unread_word = draft.unread_word or (key, reason)
        if draft.ending in OWN_DOING:
            # This log has a place for the verdict, and the run was cut off before it got one.
            draft.forfeited |= any(record.get(name, "") is None for name in VERDICTS)
        if draft.ending in OWN_DOING or draft.is_outage:
            return


def _is_last_word(last: Turn) -> bool:
    name, reply = last.action.name.lower(), last.observation.text
    if name == "respond":
        return not reply or any(mark in reply for mark in _STOP_MARKS)
    return name in _ENDING_ACTIONS and not last.refused


def _end(draft: Draft, fields: Json) -> None:
    if "terminated" in fields and as_bool(fields["terminated"]):
        draft.ending = Ending.TERMINATED
    elif as_bool(pick(fields, ("truncated", "is_truncated"))):
        draft.ending = Ending.TRUNCATED
    elif draft.turns and _is_last_word(draft.turns[-1]):
        draft.ending = Ending.TERMINATED
    elif as_bool(fields.get("done")) and draft.score and draft.score.success:
        # `done` is also true at a step limit, so on a failure it tells nothing.
        draft.ending = Ending.TERMINATED
