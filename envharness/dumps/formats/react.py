"""ReAct transcripts: `> action` lines, or `Thought:`, `Action:` and `Observation:` labels."""

import re
from collections.abc import Iterator
from typing import IO

from envharness.core.records import Ending, Turn
from envharness.dumps import limits
from envharness.dumps.drafts import GOALS, Context, Draft, describe
from envharness.dumps.prompts import opening
from envharness.dumps.raw import Damage, Raw
from envharness.dumps.streams import Lines
from envharness.dumps.turns import command, joined, respond, tool_call, turn
from envharness.dumps.values import Json, as_number, as_text, pick

TRANSCRIPTS = ("traj", "trajectory", "transcript", "scratchpad", "history", "trace", "log", "text")

_LABELLED = re.compile(
    r"\n[ \t]*(Thought|Think|Action Input|ActionPath|Action|Act|Observation|Obs|Final Answer)"
    r"(?: ?\d+)? ?:",
    re.IGNORECASE,
)
_ACTION_LABEL = re.compile(r"^[ \t]*Act(?:ion)?(?: ?\d+)? ?:", re.IGNORECASE | re.MULTILINE)
_OBSERVATION_LABEL = re.compile(r"^[ \t]*Obs(?:ervation)?(?: ?\d+)? ?:", re.I | re.MULTILINE)
_THOUGHT = re.compile(r"(?:think|thought|actionpath)(?:\s*[:\[]|\s+|$)", re.IGNORECASE)
_TASK = re.compile(r"^Your task is|^> ?think", re.IGNORECASE | re.MULTILINE)
_SCORE = re.compile(r"Your score \(min [\d.]+, max ([\d.]+)\): *([\d.]+)")
_GRADED = re.compile(r"Answer is (CORRECT|INCORRECT)|Episode finished, reward = ([\d.]+)")

_RULE = re.compile(r"(?:-{8,}|={8,}|#{5,}|\*{5,}.*)$")
_HEADING = re.compile(r"Environment #(\d+):")
_STATUS = re.compile(r"(?:STATUS|Success|Won): *(\w+)$", re.IGNORECASE)
_TALLY = re.compile(r"\d+ r (\S+) rs \[|(?:[\d.e-]+ ){3}[\d.e-]+$")
_INFO = re.compile(r"\{'steps': .*'em': (\w+)")
_NAME = re.compile(r"\d+|\S+/\S+")
_QUESTION = re.compile(r"(?:(\d+) )?Question:")


def transcript_of(record: Json) -> str | None:
    for key in TRANSCRIPTS:
        text = record.get(key)
        if isinstance(text, str) and not text.startswith(("[{", '{"', "[\n")):
            stepped = "\n>" in text or text.startswith(">") or _ACTION_LABEL.search(text)
            if stepped or key in ("traj", "transcript"):
                return text
    return None


def read(record: Json, context: Context) -> Draft:
    text = "\n" + (transcript_of(record) or "")
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    text = text.rpartition("Here is the task")[2].lstrip(".:")
    labelled = "\n>" not in text or (_has_labels(text) and not _TASK.search(text, text.find("\n>")))
    start, turns = _labelled(text) if labelled else _prompted(text)
    draft = Draft(first=opening(start.strip(), as_text(pick(record, GOALS))), turns=turns)
    if turns and turns[-1].action.name.lower() in ("finish", "respond"):
        draft.ending = Ending.TERMINATED
    describe(draft, record)
    if turns and (draft.score is None or draft.rule == "score >= 1"):
        _judge_by_reply(draft, turns[-1].observation.text)
    return draft


def _has_labels(text: str) -> bool:
    return ("\nObs" in text or "\nOBS" in text) and bool(_ACTION_LABEL.search(text))


def _judge_by_reply(draft: Draft, reply: str) -> None:
    if (score := _SCORE.search(reply)) and (value := as_number(score[2].rstrip("."))) is not None:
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
        line = line.strip()
        if line[:1] in "TtAa" and (label := _THOUGHT.match(line)):
            said = _thought(line, label.end())
            thought = f"{thought}\n{said}" if thought else said
        elif line or reply.strip():
            turns.append(turn(command(line), reply.strip(), thought))
            thought = ""
    return start, turns


def _thought(line: str, start: int) -> str:
    return line[start:].removesuffix("]") if line[start - 1] == "[" else line[start:].lstrip()


def _labelled(text: str) -> tuple[str, list[Turn]]:
    start, *parts = _LABELLED.split(text)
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


def is_log(head: str) -> bool:
    labelled = _ACTION_LABEL.search(head) and _OBSERVATION_LABEL.search(head)
    return bool(labelled or ("\n>" in head and _TASK.search(head)))


def split_log(text: IO[str]) -> Iterator[Raw | Damage]:
    """Cuts printed output into one record for each episode."""
    block = _Block(1)
    for number, line in Lines(text):
        if line is None or block.size > limits.RECORD_CHARACTERS:
            raise limits.record_too_large()
        bare = line.strip()
        if block.ends_before(bare):
            yield from block.finish()
            block = block.following(number)
        block.add(number, bare, line)
    yield from block.finish()


class _Block:
    """The lines of one episode. A rule ends it only if what comes next is not one of its steps."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.size = 0
        self._lines: list[str] = []
        self._fields: Json = {}
        self._acted = self._closed = False
        self._rule_at: int | None = None
        self._last_step = 0
        self._carried: list[str] = []

    def ends_before(self, bare: str) -> bool:
        if not bare or not self._acted:
            return False
        if self._closed or _HEADING.match(bare):
            return True
        if bare.startswith("Your task is") or bare == "Action: reset" or _QUESTION.match(bare):
            cut = self._rule_at if self._rule_at is not None else self._paragraph_start(bare)
            self._carried, self._lines = self._lines[cut:], self._lines[:cut]
            return True
        return False

    def _paragraph_start(self, bare: str) -> int:
        """With no rule between episodes, the next one's scene still comes before its task."""
        if not bare.startswith("Your task is"):
            return len(self._lines)
        return min(self._last_step + 2, len(self._lines))

    def following(self, number: int) -> "_Block":
        block = _Block(number - len(self._carried))
        for offset, line in enumerate(self._carried, block.number):
            block.add(offset, line.strip(), line)
        return block

    def add(self, number: int, bare: str, line: str) -> None:
        self.size += len(line)
        if self._acted:
            if verdict := _STATUS.match(bare) or _INFO.match(bare) or _TALLY.match(bare):
                if verdict[1]:
                    self._fields["success"] = verdict[1]
                self._closed = True
                return
            if _RULE.match(bare) and self._rule_at is None:
                self._rule_at = len(self._lines)
        elif self._is_preamble(bare):
            return
        if bare.startswith(">") or _LABELLED.match(f"\n{bare[:24]}"):
            self._acted, self._rule_at, self._last_step = True, None, len(self._lines)
        if not self._lines:
            self.number = number
        self._lines.append(line)

    def _is_preamble(self, bare: str) -> bool:
        if _RULE.match(bare):
            if not any(line.startswith("Your task is") for line in self._lines):
                self._lines.clear()
            return True
        if heading := _HEADING.match(bare):
            self._lines.clear()
            self._fields = {"name": f"env_{heading[1]}"}
            return True
        if not self._lines and _NAME.fullmatch(bare):
            self._fields = {"name": bare}
            return True
        if (question := _QUESTION.match(bare)) and question[1]:
            self._fields = {"name": question[1]}
        return not bare and not self._lines

    def finish(self) -> Iterator[Raw]:
        if not self._acted:
            return
        lines = self._lines
        if self._rule_at is not None and self._rule_at > self._last_step:
            lines = lines[: self._rule_at]
        transcript = "".join(lines)
        if score := _SCORE.search(transcript):
            self._fields["score"] = as_number(score[2].rstrip("."))
        yield Raw({**self._fields, "transcript": transcript}, f"line {self.number}")
