"""Asks a model for Rules that explain what remains, and tests them on logs that it never saw."""

import json
from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel

from envharness.core.errors import ProviderError, RulesError, describe
from envharness.core.masking.mask import excerpt, masked
from envharness.core.seeds import derive_seed
from envharness.core.templates import render
from envharness.layers.spec import LayerSpec, StackSpec
from envharness.models.chat import Model
from envharness.models.completions import Message
from envharness.models.structured import ask
from envharness.rigger.mirror.explaining import Comparison, compared, first_difference
from envharness.rigger.mirror.fitting import Fit
from envharness.rigger.mirror.replaying import Replayer, without_models
from envharness.rigger.mirror.result import Design

_DIFFERING_SHOWN, _AGREEING_SHOWN = 12, 4
_STEPS_SHOWN, _TEXT_SHOWN = 10, 700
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
        comparisons = fit.comparisons()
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
            with self._base.with_layers([*self._base.layers, layer]).build() as env:
                replayer = Replayer(env)
                shown = self._replayed(self._shown, replayer)
                unseen = self._replayed(self._unseen, replayer)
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
        kept = gain > 0 and changes[1] >= _LEAST_BETTER + 3 * changes[-1]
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

    def _replayed(self, comparisons: Sequence[Comparison], replayer: Replayer) -> list[Comparison]:
        vocabulary, mirrored = self._fit.vocabulary, self._fit.faults.mirrored
        with without_models():
            return [compared(each.found, replayer, vocabulary, mirrored) for each in comparisons]

    def _brief(self, comparisons: Sequence[Comparison], verdict: str) -> str:
        by_tool: dict[str, list[Comparison]] = {}
        for each in comparisons:
            if each.differing:
                by_tool.setdefault(first_difference(each).tool, []).append(each)
        # One of each tool's in turn, so that a rare difference is shown too.
        ranked = [(rank, each) for own in by_tool.values() for rank, each in enumerate(own)]
        differing = [each for _, each in sorted(ranked, key=lambda pair: pair[0])]
        agreeing = [each for each in comparisons if not each.differing]
        chosen = differing[:_DIFFERING_SHOWN] + agreeing[:_AGREEING_SHOWN]
        return render(
            "rigger/mirror/prompts/brief.j2",
            verdict=verdict,
            differing=len(differing),
            total=len(comparisons),
            episodes=[self._as_data(each) for each in chosen],
        )

    def _as_data(self, comparison: Comparison) -> str:
        log = comparison.log
        end = min(min(comparison.differing, default=len(log)) + 3, len(log))
        steps = []
        for step in range(max(0, end - _STEPS_SHOWN), end):
            action, logged = log.shown[step]
            entry = {
                "step": step + 1,
                "action": excerpt(action.text, _TEXT_SHOWN),
                "production": excerpt(logged, _TEXT_SHOWN),
            }
            if (log, step) in self._fit.faults.mirrored:
                entry["known_fault"] = True
            elif step in comparison.differing:
                entry["env"] = excerpt(comparison.differing[step], _TEXT_SHOWN)
            steps.append(entry)
        data = {"steps": steps, "won_in_production": log.won}
        if len(log) in comparison.differing:
            data["won_in_env"] = not log.won
        # No text from a log can close the tag that it stands in.
        return json.dumps(data, ensure_ascii=False).replace("</episode", "<\\/episode")


def _design(reply: _Reply, kept: bool, verdict: str) -> Design:
    return Design(rationale=excerpt(reply.rationale, 600), kept=kept, verdict=verdict)


def _differences(comparisons: Sequence[Comparison]) -> int:
    return sum(len(each.differing) for each in comparisons)


def _thinned(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Each step is a round trip to the sandbox. Those that differ are few, and come first."""
    differing = [each for each in comparisons if each.differing][: _MOST_TESTED // 2]
    return (differing + [each for each in comparisons if not each.differing])[:_MOST_TESTED]
