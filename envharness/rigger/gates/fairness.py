"""Whether the agent's conduct decides an episode, and not a coin, a rail or a blindfold.

A solver reads hidden state, so its win does not show that a seed can be won from what is seen.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from envharness.agents.baselines import RandomAgent, ScriptedAgent
from envharness.core.env import base_envs
from envharness.core.masking.mask import excerpt
from envharness.core.protocols import HasScriptedAgent
from envharness.core.records import Action, Ending, Episode, Observation, Outcome, Turn
from envharness.layers.spec import Witness
from envharness.rigger.gates.bench import Bench, without_steering
from envharness.rigger.gates.probes import FINISHING, idle_actions, visible_text
from envharness.rigger.gates.witness import find_witness, has_solver, why_not_won, with_retries

_SCRIPTED_TRIES = 3
_LOSSES_FORGIVEN = 1
"""A script is not a perfect player."""
_WORD = re.compile(r"[^\W_]+")
_FACT = re.compile(r"\d+|true|false")
_ASKS_AGAIN, _MOST_READS = 6, 12
_FEWEST_BLANKED = 4
_PLACES_TRIED, _DETOURS_TRIED, _TRIES_OF_A_DETOUR = 4, 4, 3
_SHARE_STOPPED, _SHARE_OF_PLACES = 0.6, 0.75


class SeedJudge:
    """Says whether a stack can be won on given seeds by a player that sees only observations."""

    def __init__(self, bench: Bench, witness: Witness) -> None:
        self._bench, self._witness = bench, witness
        self._plain_spec = without_steering(bench.spec, bench.given)
        self._plain_bench: Bench | None = None
        self._is_scripted = all(isinstance(b, HasScriptedAgent) for b in base_envs(bench.env))
        self.fair_plays: list[Episode] = []
        """A win on each seed, by a player with no flaw."""

    def problem_on(self, seeds: Sequence[int]) -> str | None:
        unseen = []
        for seed in seeds:
            if won := self._scripted_win(self._bench, seed):
                self.fair_plays.append(won)
            else:
                unseen.append(seed)
        # A script that never wins may only be unable to read a new instruction.
        if self._is_scripted and unseen and self._script_ever_wins():
            doomed = [seed for seed in unseen if self._scripted_win(self._plain(), seed)]
            if len(doomed) > _LOSSES_FORGIVEN:
                return (
                    f"The seed decides who wins. A player with no flaw, which sees what the agent "
                    f"sees, wins on some seeds, and loses every try on {len(doomed)} of "
                    f"{len(seeds)}, such as seed {doomed[0]}. That player is a script, "
                    "which retries but cannot read a new instruction. Leave it a way to win on "
                    "every seed."
                )
        return next(filter(None, map(self._problem_without_a_player, unseen)), None)

    def _plain(self) -> Bench:
        self._plain_bench = self._plain_bench or self._bench.variant(self._plain_spec)
        return self._plain_bench

    def _script_ever_wins(self) -> bool:
        return bool(self.fair_plays) or any(self._scripted_win(self._bench, n) for n in range(3))

    def _scripted_win(self, bench: Bench, seed: int) -> Episode | None:
        for number in range(_SCRIPTED_TRIES if self._is_scripted else 0):
            episode = bench.play(partial(ScriptedAgent, seed=number, flaws={}), seed)
            if episode.outcome is Outcome.SUCCESS:
                return episode
        return None

    def _problem_without_a_player(self, seed: int) -> str | None:
        """Tests what the layers do, to a win that may rest on hidden state."""
        bench, plan = self._bench, self._witness.actions
        if has_solver(bench.env):
            witness, lost = find_witness(bench, seed, [plan])
            if witness is None:
                return (
                    f"With seed {seed} even the solver loses, so chance decides this task, not the "
                    f"agent. {why_not_won(lost) if lost else ''}"
                )
            episode = bench.replay(witness.actions, seed)
        else:
            known = bench.replay(plan, self._witness.seed)
            plan = [turn.action for turn in known.turns if turn.executed]
            episode = bench.replay(with_retries(bench, plan, seed), seed)
            if episode.outcome is not Outcome.SUCCESS:
                return self._never_works(episode, [t.executed for t in known.turns if t.executed])
        self.fair_plays.append(episode)
        problem = blanking(episode) or self._withheld_for_good(episode) or self._facts_lost(episode)
        # A solver need not read what an agent must.
        reads = list(map(Action.of, _plain_reads(episode.first))) if episode.first else []
        return problem or self._facts_lost(bench.aside(reads, seed))

    def _never_works(self, lost: Episode, executed: list[Action]) -> str | None:
        """Unless this seed simply needs other actions, as the plain task then shows."""
        seed = lost.seed or 0
        if self._plain().replay(executed, seed).outcome is not Outcome.SUCCESS:
            return None
        return (
            f"The seed decides who wins. Actions that win with seed {self._witness.seed}, and on "
            f"the plain task, lose with seed {seed}, however often they are tried again."
        )

    def _withheld_for_good(self, won: Episode) -> str | None:
        """Words that the win uses, which the env had shown and the layers hid."""
        assert won.first
        original = won.env_first or won.first
        shown, hidden_at = _words(won.first), dict.fromkeys(_words(original), 0)
        wanted = set(_WORD.findall(original.goal.lower()))
        told = _told(won.first)
        for number, turn in enumerate(won.turns, 1):
            for word in sorted(_arguments(turn)):
                is_hidden = word not in told if word in wanted else word not in shown
                if is_hidden and word in hidden_at:
                    if not self._can_be_had(won, hidden_at[word], word):
                        return (
                            f"With seed {won.seed}, the agent is never shown {word!r}, which the "
                            f"env gave and which {excerpt(turn.action.text, 80)!r} needs. Asking "
                            "again does not bring it back, so only hidden state could win."
                        )
                    del hidden_at[word]
            shown |= _words(turn.observation)
            told |= _told(turn.observation)
            for word in _words(turn.env_observation) if turn.env_observation else ():
                hidden_at.setdefault(word, number)
        return None

    def _can_be_had(self, won: Episode, step: int, word: str) -> bool:
        """By repeating the step that hid it, by looking, or by a call with no arguments."""
        before = [turn.action for turn in won.turns[:step]]
        seen = won.turns[step - 1].observation if step else won.first
        assert seen
        for action in [*before[-1:], *map(Action.of, _plain_reads(seen))]:
            again = self._repeated(won, step, action)
            if any(word in _told(turn.observation) for turn in again):
                return True
            # A write cannot be had again by repeating it. But if its replies come whole at times,
            # the fault passes, and a read that we do not know of may show what it did.
            if [action] == before[-1:] and any(t.executed and not _lost_words(t) for t in again):
                return True
        return False

    def _repeated(self, won: Episode, step: int, action: Action) -> list[Turn]:
        before = [turn.action for turn in won.turns[:step]]
        return self._bench.aside([*before, *[action] * _ASKS_AGAIN], won.seed or 0).turns[step:]

    def _facts_lost(self, won: Episode) -> str | None:
        """Numbers and truth values that a read hides or changes each time that it is made."""
        shown = [won.first, *(turn.observation for turn in won.turns)]
        ever = {word for seen in shown if seen for word in _words(seen)}
        for step, turn in enumerate(won.turns, 1):
            facts = sorted(filter(_FACT.fullmatch, _lost_words(turn) - ever))
            if not facts or not turn.env_observation:
                continue
            new = _told(turn.observation) - _told(turn.env_observation)
            if sum(word.isalpha() for word in new) >= len(facts):  # It may be put in other words.
                continue
            again = self._repeated(won, step, turn.action)
            same = [each for each in again if each.env_observation == turn.env_observation]
            if len(same) > 1 and all(facts[0] in _lost_words(each) for each in same):
                return (
                    f"With seed {won.seed}, the reply to {excerpt(turn.action.text, 80)!r} never "
                    f"shows {facts[0]!r}, however often it is asked for. An agent cannot know that."
                )
        return None


def _plain_reads(seen: Observation) -> list[str]:
    """Looking, waiting, and the tools that need no argument, but for those that finish."""
    tools = [tool.name for tool in seen.tools if not tool.parameters.get("required")]
    names = dict.fromkeys([*idle_actions(seen)[1:], *tools])
    return [name for name in names if not name.startswith(FINISHING)][:_MOST_READS]


def _words(seen: Observation) -> set[str]:
    return set(_WORD.findall("\n".join([visible_text(seen), *(seen.commands or [])]).lower()))


def _told(seen: Observation) -> set[str]:
    """A list of commands names everything, and so tells nothing."""
    return set(_WORD.findall(visible_text(seen).lower()))


def _lost_words(turn: Turn) -> set[str]:
    original = turn.env_observation
    if original is None or original is turn.observation:
        return set()
    return _told(original) - _told(turn.observation)


def _arguments(turn: Turn) -> set[str]:
    """Of an action that reached the env as it was written. Short ones turn up by chance."""
    action = turn.action
    if turn.executed != action or action.message is not None:
        return set()
    text = str(list(action.args.values())) if action.args else action.text.removeprefix(action.name)
    return {word for word in _WORD.findall(text.lower()) if len(word) > 2}


def blanking(episode: Episode) -> str | None:
    """From some step to the end, the agent reads one text while the env says different things."""
    turns = [turn for turn in episode.turns if turn.env_observation]
    turns = turns[:-1] if episode.ending is Ending.TERMINATED else turns
    last = turns[-1].observation.text if turns else ""
    run = [turn for turn in turns if turn.observation.text == last]
    hidden = {t.env_observation.text for t in run if t.env_observation} - {last}
    is_to_the_end = run == turns[len(turns) - len(run) :] or len(run) >= 0.9 * len(turns)
    if len(run) >= _FEWEST_BLANKED and len(hidden) >= 3 and is_to_the_end:
        return (
            f"With seed {episode.seed}, {len(run)} replies all read {excerpt(last, 60)!r}, "
            "whatever the env said. An agent that is shown nothing can only guess."
        )
    return None


def rail(bench: Bench, witness: Witness, walks: Sequence[Episode]) -> Iterator[str]:
    """Layers that let nothing through but one plan. `walks` are random episodes on the stack."""
    steps = [(episode, turn) for episode in walks for turn in episode.turns]
    is_cut = all(episode.ending is Ending.TRUNCATED for episode in walks)
    if not is_cut and sum(turn.executed is None for _, turn in steps) < _SHARE_STOPPED * len(steps):
        return
    won = bench.replay(witness.actions, witness.seed)
    done = [number for number, turn in enumerate(won.turns) if turn.executed]
    places = sorted(
        {done[len(done) * n // (_PLACES_TRIED + 1)] for n in range(1, _PLACES_TRIED + 1)}
    )
    stopped = [detour for place in places if (detour := _only_way_on(bench, won, place))]
    if stopped and len(stopped) >= _SHARE_OF_PLACES * len(places):
        yield (
            f"Only one sequence of actions gets through: at {len(stopped)} places along it, "
            f"every other valid action that was tried is stopped, such as {stopped[0].text!r:.80}. "
            "Leave the agent its choices."
        )


def _only_way_on(bench: Bench, won: Episode, place: int) -> Action | None:
    """One of the detours from the win's step `place`, if the layers stop all of them."""
    before = [turn.action for turn in won.turns[:place]]
    seen = next(
        (turn.env_observation for turn in reversed(won.turns[:place]) if turn.env_observation),
        won.env_first or won.first,
    )
    assert seen
    idle = {*idle_actions(seen), won.turns[place].action.text}
    drawn = (Action.of(RandomAgent(seed=seed).act(seen)) for seed in range(6 * _DETOURS_TRIED))
    others = {a.text: a for a in drawn if a.text not in idle and a.message is None}
    detours = list(others.values())[:_DETOURS_TRIED]
    for detour in detours:
        tried = bench.aside([*before, *[detour] * _TRIES_OF_A_DETOUR], won.seed or 0)
        is_cut = tried.ending is Ending.TRUNCATED and len(tried.turns) == place + 1
        if not is_cut and any(turn.executed for turn in tried.turns[place:]):
            return None
    return detours[0] if detours else None
