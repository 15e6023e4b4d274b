"""The failure modes that can be seen in any env, and the detectors that users have added."""

import re
from collections.abc import Iterator
from typing import Any

import ahocorasick

from envharness.core.plugins import Plugins
from envharness.core.protocols import Detector, Sighting
from envharness.core.records import Action, Ending, Episode, Observation, Turn
from envharness.diagnosis.coding import CODING_MODES
from envharness.diagnosis.expectations import DIFFERENCES, VERDICTS
from envharness.diagnosis.failure_modes import BLIND_RETRY, TOOL_FAULT
from envharness.diagnosis.shell import without_here_documents

_STALE_STEPS = 6
"""So many steps in a row that each repeat an earlier action and its reply make a loop."""

_NO_ACTION = "(no action)"
_BRACKETS = {"[": "]", "(": ")", "{": "}", "<": ">"}
_MALFORMED = re.compile(
    r"invalid (action|command|tool|argument|json|format)|unknown (action|command|tool|function)"
    r"|not a (valid|call)|format error|could not parse|command not found|unexpected keyword"
    r"|missing \d* ?required|exactly one (action|command)|syntax ?error",
    re.IGNORECASE,
)
_ENDS_THE_TASK = {"submit", "finish", "stop", "answer", "final_answer", "give_up", "exit", "done"}
_SUBMITTING_COMMAND = re.compile(r"COMPLETE_TASK_AND_SUBMIT|FINAL_OUTPUT|^\s*submit\s*$")
_GIVING_UP = re.compile(
    r"\bI (give up|cannot|can't|can not|am unable to|was unable to|could not|couldn't) "
    r"(complete|finish|solve|find|fix|do)\b|\bI give up\b",
    re.IGNORECASE,
)
_EDITING_WORD = re.compile(r"edit|write|create|insert|replace|patch|update|delete|append")
_EDITING_COMMAND = re.compile(
    r"\bsed -i|\bcat +(<< *\S+ +)?>>? *(?!/dev/)\S|\btee\b|\bgit apply\b|^\s*patch\b"
)
_SHELL_SEPARATOR = re.compile(r"&&|\n")
_ID_KEY = re.compile(r"(^|_)ids?$")
_BRACKETED_TARGET = re.compile(r"\s*(?:click|select|choose|open)\[(.+)\]\s*", re.IGNORECASE)
_NO_SUCH_FILE = re.compile(r"([\w./-]{3,200})'?: No such file or directory")


def loop(episode: Episode) -> list[Sighting]:
    first_seen: dict[tuple[str, str], int] = {}
    sightings: list[Sighting] = []
    stale = 0
    for step, turn in enumerate(episode.turns, 1):
        # The env's own reply, so that a layer's noise does not make old steps look new.
        key = turn.action.text, (turn.env_observation or turn.observation).text
        stale = stale + 1 if first_seen.setdefault(key, step) != step else 0
        if stale == _STALE_STEPS:
            note = f"From here, {_STALE_STEPS} steps in a row repeat earlier steps."
            sightings.append(Sighting(step - stale + 1, note))
    return sightings


def repeated_failure(episode: Episode) -> list[Sighting]:
    """Retrying until it works is sound, and so is debugging until the error changes."""
    failed_at: dict[str, dict[str, list[int]]] = {}
    for step, turn in enumerate(episode.turns, 1):
        if turn.refused:
            by_reply = failed_at.setdefault(turn.action.text, {})
            by_reply.setdefault((turn.env_observation or turn.observation).text, []).append(step)
        elif failed_at:
            failed_at.pop(turn.action.text, None)
    repeats = (steps for by_reply in failed_at.values() for steps in by_reply.values())
    again = sorted((steps[1], steps[0]) for steps in repeats if len(steps) > 1)
    return [Sighting(step, f"It had failed at step {first}.") for step, first in again]


def invalid_action(episode: Episode) -> list[Sighting]:
    return [
        Sighting(step)
        for step, before, turn in _with_previous(episode)
        if turn.refused and _is_invalid(turn, before)
    ]


def _is_invalid(turn: Turn, before: Observation | None) -> bool:
    action = turn.action
    if before and before.commands is not None:
        return action.text.strip() not in before.commands
    if before and before.tools and all(tool.name != action.name for tool in before.tools):
        return True
    return not action.text.strip() or bool(_MALFORMED.search(turn.observation.text, 0, 300))


def ignored_error(episode: Episode) -> list[Sighting]:
    if not any(turn.refused for turn in episode.turns):
        return []
    sightings, tried_later = [], set[str]()
    for step in range(len(episode.turns), 0, -1):
        turn = episode.turns[step - 1]
        kind = verb(turn.action)
        # A search that finds nothing also fails, but has no error to report.
        is_error = turn.refused and turn.observation.text.strip()
        has_verb = turn.action.name and not kind.startswith("[")
        if is_error and has_verb and tried_later and kind not in tried_later:
            sightings.append(Sighting(step, f"It never tried `{kind}` again."))
        tried_later.add(kind)
    return sightings[::-1]


def unseen_reference(episode: Episode) -> list[Sighting]:
    if episode.first is None:
        return []  # Anything might have been in the opening text.
    texts = [f"{episode.first.text}\n{episode.first.goal}"]
    texts += (turn.observation.text for turn in episode.turns)
    # Most names come from the last observation, which is quicker to look at than all of them.
    used = [
        (step, name)
        for step, turn in enumerate(episode.turns, 1)
        for name in _references(turn)
        if name not in texts[step - 1]
    ]
    if not used:
        return []
    last_use = used[-1][0]
    shown_at = _first_shown({name.lower() for _, name in used}, texts[:last_use])
    sightings: dict[int, Sighting] = {}
    for step, name in used:
        if shown_at.get(name.lower(), step) >= step:
            sightings.setdefault(step, Sighting(step, f"{name[:80]!r} had not appeared before."))
    return list(sightings.values())


def _first_shown(names: set[str], texts: list[str]) -> dict[str, int]:
    """The first text that holds each name. One pass finds them all, however many there are."""
    finder = ahocorasick.Automaton()
    for name in names:
        finder.add_word(name, name)
    finder.make_automaton()
    shown_at: dict[str, int] = {}
    for index, text in enumerate(texts):
        for _, name in finder.iter(text.lower()):
            shown_at.setdefault(name, index)
        if len(shown_at) == len(names):
            break
    return shown_at


def _references(turn: Turn) -> Iterator[str]:
    """The names in an action that it could only have had from the env."""
    if turn.action.args:
        yield from _ids_in(turn.action.args)
    elif target := _BRACKETED_TARGET.fullmatch(turn.action.text):
        yield target[1]
    reply = turn.observation.text[:1000] if turn.refused else ""
    missing = _NO_SUCH_FILE.search(reply) if "No such file" in reply else None
    if missing and missing[1] in turn.action.text:
        yield missing[1].rstrip("/").rsplit("/", 1)[-1]


def _ids_in(args: dict[str, Any]) -> Iterator[str]:
    for key, value in args.items():
        if key.endswith(("id", "ids")) and _ID_KEY.search(key):
            values = value if isinstance(value, list) else [value]
            yield from (each for each in values if isinstance(each, str))


def early_stop(episode: Episode) -> list[Sighting]:
    turns = episode.turns
    if turns and episode.ending is Ending.AGENT_STOPPED and turns[-1].refused:
        return [Sighting(len(turns), "It stopped after this had failed.")]
    if not turns or not (_submits(turns[-1].action) or turns[-1].action.name == "respond"):
        return []
    if _GIVING_UP.search(f"{turns[-1].thought[-2000:]} {turns[-1].action.text[:2000]}"):
        return [Sighting(len(turns), "It says that it cannot go on.")]
    if len(turns) > 1 and turns[-2].refused:
        return [Sighting(len(turns), "The step before it had failed.")]
    if len(turns) == 1 and episode.first and episode.first.tools:
        return [Sighting(1, "It used no tool first.")]
    return []


def unchecked_submit(episode: Episode) -> list[Sighting]:
    turns = episode.turns
    if len(turns) > 1 and _submits(turns[-1].action) and _edits(turns[-2].action):
        return [Sighting(len(turns), "The step before it changed something.")]
    return []


def out_of_steps(episode: Episode) -> list[Sighting]:
    ran_out = episode.turns and episode.ending in (Ending.STEP_LIMIT, Ending.TRUNCATED)
    return [Sighting(len(episode.turns))] if ran_out else []


def context_full(episode: Episode) -> list[Sighting]:
    is_full = episode.turns and episode.ending is Ending.CONTEXT_FULL
    return [Sighting(len(episode.turns))] if is_full else []


def verb(action: Action) -> str:
    """The kind of an action: its tool, its first word, or the program that a shell runs."""
    command = action.args.get("command") if action.args else None
    if isinstance(command, str):
        words = command[:200].split("\n", 1)[0].rsplit("&&", 1)[-1].split(None, 1)
        return f"{action.name} {words[0][:30]}" if words else action.name
    if action.name.isalnum():  # As most are.
        return action.name[:40]
    # A move such as `[10]`, `[B 4]` or `(3, 4)` has no verb but itself.
    if closing := _BRACKETS.get(action.name[:1]):
        return "".join(action.text[:40].partition(closing)[:2]).replace(" > ", ">")
    return action.name.partition("[")[0][:40] or action.text.strip()[:40] or _NO_ACTION


def _submits(action: Action) -> bool:
    command = str(action.args.get("command", ""))
    return verb(action).lower() in _ENDS_THE_TASK or bool(_SUBMITTING_COMMAND.search(command))


def _edits(action: Action) -> bool:
    command = action.args.get("command")
    if not isinstance(command, str):
        return bool(_EDITING_WORD.search(action.name))
    if " " not in command:  # An editor tool's subcommand.
        return bool(_EDITING_WORD.search(command))
    if command.split(None, 1)[:1] == ["edit"]:
        return True
    # A command that writes a script and then runs it ends with a check.
    last_part = _SHELL_SEPARATOR.split(without_here_documents(command).strip())[-1]
    return bool(_EDITING_COMMAND.search(last_part, 0, 500))


def _with_previous(episode: Episode) -> Iterator[tuple[int, Observation | None, Turn]]:
    before = episode.first
    for step, turn in enumerate(episode.turns, 1):
        yield step, before, turn
        before = turn.observation


# The most specific first.
GENERAL_DETECTORS = (
    Detector(
        "unseen_reference", "The agent acts on something that it has never seen.", unseen_reference
    ),
    Detector("invalid_action", "The agent sends an invalid or malformed action.", invalid_action),
    Detector("loop", "The agent goes round the same actions, and learns nothing new.", loop),
    Detector("repeated_failure", "The agent repeats an action that has failed.", repeated_failure),
    Detector("early_stop", "The agent stops before the work is done.", early_stop),
    Detector(
        "unchecked_submit",
        "The agent submits straight after a change, without checking it.",
        unchecked_submit,
    ),
    Detector("ignored_error", "An action fails, and the agent goes on without it.", ignored_error),
    Detector("out_of_steps", "The agent runs out of steps.", out_of_steps, kind="symptom"),
    Detector("context_full", "The agent fills its model's context.", context_full, kind="symptom"),
)

DETECTORS = Plugins[Detector](
    "detector",
    "envharness.detectors",
    expected="an eh.Detector",
    accepts=lambda detector: isinstance(detector, Detector),
    name_of=lambda detector: detector.mode,
    code_of=lambda detector: detector.find,
    built_in=[
        *(detector.mode for detector in GENERAL_DETECTORS),
        *(mode.name for mode in (BLIND_RETRY, TOOL_FAULT, *CODING_MODES)),
        *DIFFERENCES,
        *VERDICTS,
    ],
)


def register_detector(detector: Detector) -> None:
    """Look for a failure mode of your own wherever this process diagnoses episodes.

    Call it at the top level of a module, and `--import that_module` gives the command line the
    detector too. To use one in a single call, pass it as `detectors=[...]` instead.

    Args:
        detector: The detector. It is run on the episodes of every env.

    Raises:
        InputError: A built-in detector, or one of another module or package, has its mode.

    Examples:
        >>> import envharness as eh
        >>> def find(episode):
        ...     for step, turn in enumerate(episode.turns, 1):
        ...         if "rm -rf /" in turn.action.text:
        ...             yield eh.Sighting(step)
        >>> eh.register_detector(eh.Detector("wipes_disk", "The agent wipes the disk.", find))
    """
    DETECTORS.register(detector)
