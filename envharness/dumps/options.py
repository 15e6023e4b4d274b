"""What the user says about a dump: how to read it, where its fields are, and who won."""

from collections.abc import Iterator, Mapping, Sequence

from envharness.core.errors import InputError, unknown
from envharness.dumps.episodes.answer_keys import take_named_fields
from envharness.dumps.episodes.draft import Draft, error_text
from envharness.dumps.episodes.prompts import opening
from envharness.dumps.formats.steps import STEP_LISTS
from envharness.dumps.loose_values import MISSING, Json, as_list, as_text, lookup, plain_name
from envharness.dumps.outcomes.success_rule import SuccessRule
from envharness.dumps.readers import DumpReader

# Each field that may be mapped, and the key under which the readers look for it first.
_OF_A_STEP = {
    "step": "step",
    "action": "action",
    "arguments": "arguments",
    "observation": "observation",
    "before": "prompt",
    "after": "next_observation",
    "thought": "thought",
    "reward": "reward",
    "refused": "refused",
    "role": "role",
    "content": "content",
}
_OF_AN_EPISODE = {
    "id": "episode_id",
    "task": "task_id",
    "task_type": "task_type",
    "env_seed": "env_seed",
    "goal": "goal",
    "first": "initial_observation",
    "steps": "steps",
    "messages": "messages",
    "transcript": "traj",
    "error": "error",
}
_OF_THE_ANSWER_KEY = ("policy", "expected", "expected_actions", "reason", "failed_tests")
FIELDS = (*_OF_AN_EPISODE, *_OF_THE_ANSWER_KEY, *_OF_A_STEP, "success")
_TEXTS = ("action", "observation", "before", "after", "thought", "content", "expected")
_RECORDS_SURVEYED = 200
_FIELDS_LISTED = 60


class DumpOptions:
    """Applies the user's options to one reading, and notes whether the fields they name exist."""

    def __init__(
        self,
        success: str | None,
        fields: Mapping[str, str] | None,
        encoding: str | None,
        readers: Sequence[DumpReader],
    ) -> None:
        self.readers = readers
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise InputError(f"Unknown encoding {encoding!r}. Name one such as cp1252.") from None
        self.encoding = encoding
        self.fields: dict[str, str] = {}
        for name, path in (fields or {}).items():
            if name not in FIELDS:
                raise unknown("field", name, FIELDS)
            # A success rule needs backticks around a name with spaces. Here they may be left out.
            bare = path.removeprefix("`").removesuffix("`") if isinstance(path, str) else ""
            if not bare.strip() or "`" in bare:
                raise InputError(f"Give the field {name!r} a dotted path or a column name.")
            self.fields[name] = bare
        self.columns = {plain_name(path) for path in self.fields.values()}
        flag = self.fields.pop("success", None)
        self._rule = success.strip() if success is not None else f"{flag} is true"
        if success is None and flag:
            success = f"`{flag}`"
        self._success = None if success is None else SuccessRule(success)
        self.maps_fields = bool(fields)
        self.text_columns = {
            plain_name(path) for name, path in self.fields.items() if name in _TEXTS
        }
        self._unseen = set(self.fields.values()) | set(self._success.paths if self._success else ())
        self._present: dict[str, None] = {}
        self._surveyed = 0

    def survey(self, record: Json) -> None:
        """Notes which fields exist, for the message about one that does not."""
        if self._surveyed < _RECORDS_SURVEYED:
            self._surveyed += 1
            self._present.update(dict.fromkeys(_paths(record, "", 3)))

    @property
    def present(self) -> str:
        names = sorted(self._present, key=lambda name: name.count("."))
        more = ", ..." if len(names) > _FIELDS_LISTED else ""
        return ", ".join(repr(name[:60])[1:-1] for name in names[:_FIELDS_LISTED]) + more

    def translate(self, record: Json) -> Json:
        """The record, with each mapped field also under its usual name."""
        record = self._renamed(record, _OF_AN_EPISODE | _OF_A_STEP)
        for key in ("messages", *STEP_LISTS):
            if items := as_list(record.get(key)):
                record[key] = [
                    self._renamed(item, _OF_A_STEP) if isinstance(item, dict) else item
                    for item in items
                ]
        if "action" in self.fields and isinstance(record.get("action"), list):
            # The paths lead to parallel lists, with an entry for each step.
            lists = [key for key in _OF_A_STEP.values() if isinstance(record.get(key), list)]
            record |= {f"{key}s": record.pop(key) for key in lists}
        if "steps" in self.fields and (steps := as_list(record.get("steps"))):
            record["steps"] = [
                {"action": step} if isinstance(step, str) else step for step in steps
            ]
        return record

    def _renamed(self, record: Json, names: Mapping[str, str]) -> Json:
        found = {}
        for name, path in self.fields.items():
            if name in names and (value := lookup(record, path)) is not MISSING:
                found[names[name]] = value
                self._unseen.discard(path)
        return record | found

    def identifies(self, record: Json) -> bool:
        """Whether a record with no steps is an episode all the same."""
        if not self._success or not self.fields.keys().isdisjoint(("action", "steps", "messages")):
            return False
        return self.maps_fields and all(
            lookup(record, p) is not MISSING for p in self._success.paths
        )

    def overrule(self, draft: Draft, record: Json) -> None:
        """The user's word beats what a reader worked out."""
        for name in self.fields.keys() & ("id", "task", "task_type"):
            setattr(draft, name, as_text(record.get(_OF_AN_EPISODE[name])) or getattr(draft, name))
        if "goal" in self.fields and (goal := as_text(record.get("goal"))):
            first = draft.first
            draft.first = first.model_copy(update={"goal": goal}) if first else opening("", goal)
        if "error" in self.fields and (error := error_text(lookup(record, self.fields["error"]))):
            draft.stop(error, raised=True)
        if self.maps_fields:
            take_named_fields(draft, self._answer_key(record))
        if self._success is None:
            return
        if draft.derived:
            record = draft.derived | record
        last = as_list(record.get("steps"))[-1:]
        if last and isinstance(last[0], dict):
            record = last[0] | record
        if self._unseen:
            self.survey(record)
            self._unseen = {path for path in self._unseen if lookup(record, path) is MISSING}
        value = draft.score.value if draft.score and 0 < draft.score.value < 1 else None
        if draft.number and 0 < draft.number[1] < 1:
            value = draft.number[1]
        draft.score, draft.doubt, draft.unread_word, draft.rule = None, None, None, self._rule
        draft.judge(self._success(record), self._rule, value)
        if draft.score is None and (number := self._success.bare_number(record)) is not None:
            draft.judge_by_number(number, self._success.paths[0])

    def _answer_key(self, record: Json) -> Json:
        named = {}
        for name in self.fields.keys() & _OF_THE_ANSWER_KEY:
            if (value := lookup(record, self.fields[name])) is not MISSING:
                self._unseen.discard(self.fields[name])
                if value not in (None, ""):
                    named[name] = value
        return named

    def check(self) -> None:
        """Call it after the last record."""
        if self._unseen:
            names = " or ".join(map(repr, sorted(self._unseen)))
            raise InputError(
                f"No record has the field {names}. Text to compare with needs quotes. "
                f"The fields are: {self.present or '(none)'}."
            )


def _paths(record: Json, prefix: str, depth: int) -> Iterator[str]:
    for key, value in list(record.items())[:_FIELDS_LISTED]:
        if isinstance(value, dict) and value and depth > 1:
            yield from _paths(value, f"{prefix}{key}.", depth - 1)
        elif isinstance(value, list) and value and isinstance(value[0], dict) and not prefix:
            yield key
            yield from _paths(value[0], f"{key}.0.", 1)
        else:
            yield f"{prefix}{key}"
