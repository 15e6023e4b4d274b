"""Asks a model for Rules that explain what remains, and tests them on logs that it never saw."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import BaseModel

from envharness.core.errors import ProviderError, RulesError, describe
from envharness.core.masking.mask import excerpt, masked
from envharness.core.seeds import derive_seed
from envharness.core.templates import render
from envharness.layers.spec import LayerSpec, StackSpec
from envharness.models.chat import Model
from envharness.models.completions import Message
from envharness.models.structured import ask
from envharness.rigger.mirror.alignment import Alignment
from envharness.rigger.mirror.explaining import Comparison, compared, first_difference
from envharness.rigger.mirror.fitting import Fit
from envharness.rigger.mirror.luck import LuckyReplayer, uses_chance
from envharness.rigger.mirror.replaying import Replayer, without_models
from envharness.rigger.mirror.result import Design

_DIFFERING_SHOWN, _AGREEING_SHOWN = 12, 4
_STEPS_SHOWN, _STEPS_AFTER, _TEXT_SHOWN, _COMMANDS_SHOWN = 12, 6, 700, 8
_TRIES_OF_LUCK = 12
_MOST_TESTED = 200
_LEAST_BETTER = 2


class _Reply(BaseModel):
    rationale: str
    rules: str


class Designer:
    """`designs` has every attempt so far, also after the budget has cut the work short."""

    def __init__(self, model: Model, base: StackSpec, fit: Fit, sandbox: str) -> None:
        self._model, self._base, self._fit, self._sandbox = model, base, fit, sandbox
        self.designs: list[Design] = []
        self.layer: LayerSpec | None = None
        """The best Rules so far."""
        self.plain_faults, self._known = fit.faults.params, fit.faults.mirrored
        """The fitted faults that the model is to leave alone."""
        self.sees_a_rule = bool(by_chance := fit.faults.by_chance_alone())
        """If so, the fitted wording may be that rule's doing too, and is not used."""
        if by_chance:
            self.plain_faults, self._known = by_chance
        comparisons = self._replayed(fit.alignments.values(), fit.replayer)
        # By task, so that Rules which learn a task's replies by heart gain nothing.
        tasks = sorted({each.log.episode.task for each in comparisons if each.differing})
        tasks.sort(key=lambda task: derive_seed("held out", task))
        others = sorted({each.log.episode.task for each in comparisons}.difference(tasks))
        unseen = {*tasks[::2], *others[::2]}
        if len(tasks) == 1:
            self._shown, self._unseen = comparisons[1::2], comparisons[::2]
        else:
            self._shown = [each for each in comparisons if each.log.episode.task not in unseen]
            self._unseen = [each for each in comparisons if each.log.episode.task in unseen]
        self._shown, self._unseen = _thinned(self._shown), _thinned(self._unseen)

    @property
    def has_work(self) -> bool:
        """Whether there are differences both to show and to test on."""
        unseen = sum(bool(each.differing) for each in self._unseen)
        return unseen >= _LEAST_BETTER and any(each.differing for each in self._shown)

    def design(self, attempts: int) -> None:
        env = self._fit.replayer.env
        instructions = render("rigger/mirror/prompts/designer.j2", state_doc=masked(env.state_doc))
        chat: list[Message] = [
            {"role": "system", "content": instructions},
            {"role": "user", "content": self._brief(self._shown, "")},
        ]
        for _ in range(attempts):
            try:
                reply, _ = ask(self._model, chat, _Reply)
            except ProviderError as error:
                if not error.was_reply:
                    raise
                self.designs.append(Design(rationale="", kept=False, verdict=str(error)))
                continue
            if not reply.rules.strip():
                self.designs.append(_design(reply, False, "The model wrote no Rules."))
                return
            feedback = self._test(reply)
            if not self.has_work:
                return
            chat.append({"role": "assistant", "content": reply.model_dump_json()})
            chat.append({"role": "user", "content": feedback})

    def _test(self, reply: _Reply) -> str:
        """Gives the words for the model, which tell it nothing of the unseen logs' texts."""
        layer = LayerSpec(rules={"source": reply.rules, "sandbox": self._sandbox})
        shown = None
        try:
            shown = self.replayed_under(layer, self._shown)
            unseen = self.replayed_under(layer, self._unseen)
        except RulesError as error:
            problem = excerpt(describe(error), _TEXT_SHOWN)
            self.designs.append(_design(reply, False, f"It crashed: {problem}"))
            where = f": {problem}" if shown is None else " on an episode that you have not seen."
            return f"Your Rules crashed{where}\nReply with new Rules."
        changes = Counter(
            (len(new.differing) < len(old.differing)) - (len(new.differing) > len(old.differing))
            for old, new in zip(self._unseen, unseen, strict=True)
        )
        gain = _differences(self._unseen) - _differences(unseen)
        kept = gain > 0 and _is_clearly_better(changes[1], changes[-1], uses_chance(layer))
        verdict = (
            f"Of {len(unseen)} episodes that the model was not shown, {changes[1]} replay better "
            f"and {changes[-1]} worse."
        )
        if kept:
            replaced = {"kept": False, "verdict": "Later Rules did better."}
            self.designs = [d.model_copy(update=replaced) if d.kept else d for d in self.designs]
            self.layer, self._shown, self._unseen = layer, shown, unseen
        self.designs.append(_design(reply, kept, verdict))
        return self._brief(shown, f"{verdict} Your Rules were {'kept' if kept else 'dropped'}.")

    def replayed_under(
        self, layer: LayerSpec, comparisons: Sequence[Comparison]
    ) -> list[Comparison]:
        """Rules that use chance get several tries at each episode, and their best counts."""
        replayer, best = LuckyReplayer(self._base.build(), layer), []
        with replayer.env:
            for each in comparisons:
                tries = []
                for luck in range(_TRIES_OF_LUCK if uses_chance(layer) else 1):
                    replayer.luck = luck
                    tries += self._replayed([each.found], replayer)
                    if not tries[-1].differing:
                        break
                best.append(min(tries, key=lambda tried: len(tried.differing)))
            return best

    def _replayed(self, alignments: Iterable[Alignment], replayer: Replayer) -> list[Comparison]:
        vocabulary, reworded = self._fit.vocabulary, not self.sees_a_rule
        with without_models():
            return [
                compared(found, replayer, vocabulary, self._known, reworded=reworded)
                for found in alignments
            ]

    def _brief(self, comparisons: Sequence[Comparison], verdict: str) -> str:
        by_tool: dict[str, list[Comparison]] = {}
        for each in comparisons:
            if each.differing:
                by_tool.setdefault(first_difference(each).tool, []).append(each)
        # One of each tool's in turn, so that a rare difference is shown too. Wins take turns with
        # losses, since they show how the agent got past a rule.
        ranked = [
            (rank, each)
            for own in by_tool.values()
            for won in (True, False)
            for rank, each in enumerate(c for c in own if bool(c.log.won) == won)
        ]
        differing = [each for _, each in sorted(ranked, key=lambda pair: pair[0])]
        agreeing = [each for each in comparisons if not each.differing]
        chosen = differing[:_DIFFERING_SHOWN] + agreeing[:_AGREEING_SHOWN]
        return render(
            "rigger/mirror/prompts/brief.j2",
            verdict=verdict,
            differing=len(differing),
            counts=_counts_by_tool(comparisons),
            total=len(comparisons),
            episodes=[self._as_data(each) for each in chosen],
        )

    def _as_data(self, comparison: Comparison) -> str:
        log = comparison.log
        end = min(min(comparison.differing, default=len(log)) + _STEPS_AFTER, len(log))
        steps = []
        for step in range(max(0, end - _STEPS_SHOWN), end):
            action, logged = log.shown[step]
            entry: dict[str, Any] = {
                "step": step + 1,
                "action": excerpt(action.text, _TEXT_SHOWN),
                "production": excerpt(logged, _TEXT_SHOWN),
            }
            if (log, step) in self._known:
                entry["known_fault"] = True
            elif comparison.differing.get(step, logged) != logged:
                entry["env"] = excerpt(comparison.differing[step], _TEXT_SHOWN)
            if other := comparison.lists.get(step):
                entry["commands_only_in_production"] = other.only_logged[:_COMMANDS_SHOWN]
                entry["commands_only_in_env"] = other.only_in_env[:_COMMANDS_SHOWN]
            steps.append(entry)
        data = {"steps": steps, "won_in_production": log.won}
        if len(log) in comparison.differing:
            data["won_in_env"] = not log.won
        # No text from a log can close the tag that it stands in.
        return json.dumps(data, ensure_ascii=False).replace("</episode", "<\\/episode")


def _is_clearly_better(better: int, worse: int, by_luck: bool) -> bool:
    """With luck in the replays, some get worse under any Rules, so a sign test will do as well."""
    if better >= _LEAST_BETTER + 3 * worse:
        return True
    return by_luck and better - worse >= max(_LEAST_BETTER, 2 * math.sqrt(better + worse))


def _counts_by_tool(comparisons: Sequence[Comparison]) -> list[tuple[str, int, int]]:
    """Up to each episode's first difference: a tool, how often it was that, and its calls."""
    calls, firsts = Counter[str](), Counter[str]()
    for each in comparisons:
        first = min(each.differing, default=len(each.log))
        tools = [excerpt(said.action.name) for said in each.log.shown[: first + 1]]
        calls.update(tools)
        firsts.update(tools[first:])
    return [(tool, count, calls[tool]) for tool, count in firsts.most_common(_DIFFERING_SHOWN)]


def _design(reply: _Reply, kept: bool, verdict: str) -> Design:
    return Design(rationale=excerpt(reply.rationale, 600), kept=kept, verdict=verdict)


def _differences(comparisons: Sequence[Comparison]) -> int:
    return sum(len(each.differing) for each in comparisons)


def _thinned(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Each step is a round trip to the sandbox. Those that differ are few, and come first."""
    differing = [each for each in comparisons if each.differing][: _MOST_TESTED // 2]
    return (differing + [each for each in comparisons if not each.differing])[:_MOST_TESTED]
