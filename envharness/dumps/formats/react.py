"""ReAct transcripts: `> action` lines, or `Thought:`, `Action:` and `Observation:` labels."""

import re

from envharness.core.records import Ending, Turn
from envharness.dumps.drafts import GOALS, Context, Draft, describe
from envharness.dumps.prompts import opening
from envharness.dumps.turns import command, joined, respond, tool_call, turn
from envharness.dumps.values import Json, as_number, as_text, pick

TRANSCRIPTS = ("traj", "trajectory", "transcript", "scratchpad", "history", "trace", "log", "text")

LABELLED = re.compile(
    r"\n[ \t]*(Thought|Think|Action Input|ActionPath|Action|Act|Observation|Obs|Final Answer)"
    r"(?: ?\d+)? ?:",
    re.IGNORECASE,
)
ACTION_LABEL = re.compile(r"^[ \t]*Act(?:ion)?(?: ?\d+)? ?:", re.IGNORECASE | re.MULTILINE)
_THOUGHT = re.compile(r"(?:think|thought|actionpath)(?:\s*[:\[]|\s+|$)", re.IGNORECASE)
_USUAL_THOUGHTS = frozenset((" think", " Think", " ActionPath"))
TASK = re.compile(r"^Your task is|^> ?think", re.IGNORECASE | re.MULTILINE)
SCORE = re.compile(r"Your score \(min [\d.]+, max ([\d.]+)\): *([\d.]+)")
_GRADED = re.compile(r"Answer is (CORRECT|INCORRECT)|Episode finished, reward = ([\d.]+)")


def transcript_of(record: Json) -> str | None:
    for key in TRANSCRIPTS:
        text = record.get(key)
        if isinstance(text, str) and not text.startswith(("[{", '{"', "[\n")):
            stepped = "\n>" in text or text.startswith(">") or ACTION_LABEL.search(text)
            if stepped or key in ("traj", "transcript"):
                return text
    return None


def read(record: Json, context: Context) -> Draft:
    text = "\n" + (transcript_of(record) or "")
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    if "Here is the task" in text:
        text = text.rpartition("Here is the task")[2].lstrip(".:")
    labelled = "\n>" not in text or (_has_labels(text) and not TASK.search(text, text.find("\n>")))
    start, turns = _labelled(text) if labelled else _prompted(text)
    draft = Draft(first=opening(start.strip(), as_text(pick(record, GOALS))), turns=turns)
    describe(draft, record)
    if turns and (draft.score is None or draft.rule == "score >= 1"):
        _judge_by_reply(draft, turns[-1].observation.text)
    return draft


def _has_labels(text: str) -> bool:
    return ("\nObs" in text or "\nOBS" in text) and bool(ACTION_LABEL.search(text))


def _judge_by_reply(draft: Draft, reply: str) -> None:
    if (score := SCORE.search(reply)) and (value := as_number(score[2].rstrip("."))) is not None:
        draft.judge(value >= (as_number(score[1]) or 1), "the final score is the maximum", value)
        draft.ending = Ending.TERMINATED
    elif graded := _GRADED.search(reply):
        won = graded[1] == "CORRECT" or (as_number(graded[2]) or 0) >= 1
        draft.judge(won, "the last observation says that the answer is right")


def _prompted(text: str) -> tuple[str, list[Turn]]:
    start, *entries = text.split("\n>")
    turns, thought = [], ""
    for entry in entries:
        line, _, reply = entry.partition("\n")
        label, _, said = line.partition(": ")
        if label not in _USUAL_THOUGHTS:
            action = command(line)
            if action.name[:1] not in "TtAa" or not (found := _THOUGHT.match(action.text)):
                reply = reply.strip()
                if action.text or reply:
                    turns.append(turn(action, reply, thought))
                    thought = ""
                continue
            said = _thought(action.text, found.end())
        thought = f"{thought}\n{said}" if thought else said
    return start, turns


def _thought(line: str, start: int) -> str:
    return line[start:].removesuffix("]") if line[start - 1] == "[" else line[start:].lstrip()


def _labelled(text: str) -> tuple[str, list[Turn]]:
    start, *parts = LABELLED.split(text)
    turns: list[Turn] = []
    steps: list[dict[str, str]] = []
    thought = ""
    for label, body in zip(parts[::2], parts[1::2], strict=True):
        label, body = label.lower(), body.strip()
        if label in ("thought", "think", "actionpath"):
            thought = joined(thought, body)
        elif label in ("action", "act", "final answer"):
            steps.append({label if label == "final answer" else "action": body, "thought": thought})
            thought = ""
        elif steps:
            steps[-1].setdefault("input" if label == "action input" else "reply", body)
        else:
            start = joined(start.strip(), body)
    thought = ""
    for step in steps:
        line, reply = step.get("action", ""), step.get("reply", "")
        thought = joined(thought, step["thought"])
        if line == "reset" and not turns:
            start = reply
            continue
        if label_end := _THOUGHT.match(line):
            thought = joined(thought, _thought(line, label_end.end()))
            continue
        if "final answer" in step:
            action = respond(step["final answer"])
        elif "input" in step:
            given = step["input"]
            action = tool_call(line, given if given.startswith("{") else {"input": given})[0]
        else:
            action = command(line)
        turns.append(turn(action, reply, thought))
        thought = ""
    return start, turns
