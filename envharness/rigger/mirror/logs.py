"""An episode as production would have logged it, and nothing that only a run of ours knows."""

import dataclasses
import random
from collections.abc import Iterable, Sequence

from envharness.core.masking.mask import masked_episode
from envharness.core.records import Action, Episode, Observation, Turn
from envharness.rigger.mirror.texts import Said
from envharness.workspace.views import answered_verb, own_text


@dataclasses.dataclass(eq=False)
class Log:
    episode: Episode
    """With its secrets, since a call may need them. It is only replayed."""
    shown: list[Said]
    """Each step without its secrets. All that is written, printed or sent comes from here."""
    answered: int
    """How many steps have a reply. Many logs end before the last one."""
    knows_seed: bool

    def __len__(self) -> int:
        return len(self.shown)

    @property
    def won(self) -> bool | None:
        return self.episode.score.success if self.episode.score else None

    def action(self, step: int) -> Action:
        return self.episode.turns[step].action

    def reply(self, step: int) -> str:
        return self.episode.turns[step].observation.text

    def changed(self, **fields: object) -> "Log":
        """With other values for some of the episode's fields."""
        return dataclasses.replace(self, episode=self.episode.model_copy(update=fields))

    def with_actions(self, actions: Sequence[Action]) -> "Log":
        if actions == [turn.action for turn in self.episode.turns]:
            return self
        pairs = zip(self.episode.turns, actions, strict=True)
        log = self.changed(turns=[turn.model_copy(update={"action": new}) for turn, new in pairs])
        return dataclasses.replace(log, shown=_shown(log.episode))


def sample_of(episodes: Iterable[Episode], size: int) -> tuple[list[Log], int]:
    """The same random sample each time, in the logs' order, and how many episodes have steps."""
    rng, kept, count = random.Random(0), list[tuple[int, Episode]](), 0
    for episode in episodes:
        if not episode.turns:
            continue
        count += 1
        if len(kept) < size:
            kept.append((count, episode))
        elif (place := rng.randrange(count)) < size:
            kept[place] = count, episode
    logs = [_log_of(episode) for _, episode in sorted(kept, key=lambda each: each[0])]
    logs = [log for log in logs if log.shown]
    _count_empty_last_replies(logs)
    return logs, count


def _count_empty_last_replies(logs: Sequence[Log]) -> None:
    """A last reply was empty, and not left out, if its tool gives such and others are logged."""
    gives_empty = {
        action.name for log in logs for action, text in log.shown[:-1] if not text.strip()
    }
    ending_in_calls = [log for log in logs if log.shown[-1].action.message is None]
    are_logged = 5 * sum(log.answered == len(log) for log in ending_in_calls) > len(ending_in_calls)
    for log in ending_in_calls:
        if are_logged and log.shown[-1].action.name in gives_empty:
            log.answered = len(log)


def _log_of(episode: Episode) -> Log:
    turns = [
        _as_logged(turn)
        for turn in episode.turns
        if turn.action.text and not answered_verb(turn.observation)
    ]
    first = episode.first and Observation(
        text=own_text(episode.first),
        goal=episode.first.goal or episode.first.text,
        on_message="reply",  # So that a user who is a model repeats the log, and is never called.
    )
    bare = Episode(
        **episode.model_dump(include={"id", "task", "env", "seed"}),
        first=first,
        turns=turns,
        score=None if episode.error else episode.score,
    )
    answered = len(turns) if not turns or turns[-1].observation.text else len(turns) - 1
    # Another tool's seed may be its own, and not the env's.
    knows_seed = bool(episode.env) and episode.seed is not None
    return Log(bare, _shown(bare), answered, knows_seed)


def _shown(episode: Episode) -> list[Said]:
    return [Said(turn.action, turn.observation.text) for turn in masked_episode(episode).turns]


def _as_logged(turn: Turn) -> Turn:
    text = own_text(turn.observation)
    is_users = turn.action.message is not None and text
    seen = Observation(
        text=text, commands=turn.observation.commands, speaker="user" if is_users else "env"
    )
    return Turn(action=turn.action, observation=seen)
