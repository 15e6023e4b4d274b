"""Workspace: a layer that gives the agent Belief, Progress and Experience."""

from pathlib import Path
from typing import Any

from envharness.core.belief import BeliefParser
from envharness.core.documents import validated
from envharness.core.env import FREE_STEP, LAYER_USAGE, Env, Layer, is_free, verified_score, walk
from envharness.core.errors import InputError
from envharness.core.history import unfolded, with_history
from envharness.core.masking.mask import masked
from envharness.core.records import Action, Intervention, Observation, PastStep, Step, Usage
from envharness.core.text import shortened
from envharness.models.chat import ChatModel
from envharness.workspace import views
from envharness.workspace.bank.experience import Trace
from envharness.workspace.belief import ModelTracker, parser_for, tracked
from envharness.workspace.experience import Experience
from envharness.workspace.progress import Plan
from envharness.workspace.settings import Mode, WorkspaceSettings
from envharness.workspace.verbs import VERBS, Call, read_call, usage


class Workspace(Layer):
    """A layer that gives an agent Belief, Progress and Experience.

    It adds the meta-actions `track [..]`, `commit [..]`, `recall [..]` and `note [..]`, as text or
    as tools. They never step the env.

    Args:
        env: The env to wrap.
        mode: With "inline" the agent asks through meta-actions. With "always_on" the answers stand
            under every observation. "off" adds nothing.
        **settings: Those in docs/reference/workspace.md, such as `belief=False`, `charge=False`,
            `bank=PATH` and `learn=True`.

    Examples:
        >>> import envharness as eh
        >>> env = eh.Workspace(eh.make("migration"))
        >>> _ = env.reset()
        >>> env.step("commit [copy the plans]").observation.workspace.answers
        'commit'
    """

    def __init__(self, env: Any, mode: str = "inline", **settings: Any) -> None:
        super().__init__(env)
        if has_workspace(self.inner):
            raise InputError("This stack already has a workspace. Give it only one.")
        if isinstance(settings.get("bank"), Path):
            settings["bank"] = str(settings["bank"])
        self.settings = validated(WorkspaceSettings, {"mode": mode, **settings}, "Workspace")
        if self.settings.learn and not self.settings.bank:
            raise InputError("A workspace that learns needs a bank to write to. Give its path.")
        name = self.settings.extractor
        self._extractor = ChatModel(name, self.settings.model_settings) if name else None
        self._experience = Experience(self.settings)
        self._verbs = self.settings.verbs
        self._shown: Observation | None = None
        self._is_kept = True

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        self._keep(None)
        opening = super().reset(task, seed)
        if self.settings.mode is Mode.OFF:
            return opening
        self._experience.begin()
        self._goal, self._is_kept = opening.goal, False
        self._actions: list[Action] = []
        self._parsers: list[BeliefParser] = []
        self._spent = self._free = 0
        return self._begin_task(opening)

    def _begin_task(self, opening: Observation) -> Observation:
        """It goes through the steps of a visible Setup as if the agent had taken them."""
        steps, latest = unfolded(opening)
        views_after = [*(step.seen for step in steps), latest]
        shown, history = self._open(views_after.pop(0)), []
        for step, after in zip(steps, views_after, strict=True):
            call = self._call_in(step.action) if step.awaits_workspace else None
            if step.awaits_workspace and not call:
                continue
            history.append(PastStep(seen=shown, action=step.action, refused=step.refused))
            if call:
                shown = self._show(answer=(call.verb, self._problem(call) or self._carry_out(call)))
            else:
                self._actions += [] if step.refused else [step.action]
                shown = self._follow(step.action, after, refused=step.refused)
        self._shown = with_history(shown, history)
        return self._shown

    def _open(self, opening: Observation) -> Observation:
        self._part, self._own = self.unwrapped, opening
        self._parsers.append(parser := parser_for(self))
        self._tracker = ModelTracker(self._extractor) if self._extractor else parser
        self._plan, self._advice = Plan(parser), ""
        self._see(None, opening)
        if self.settings.mode is Mode.ALWAYS_ON and self.settings.experience:
            self._advice = self._experience.recall(opening.goal or opening.text)
        return self._show(opens=True)

    def step(self, action: Action | str) -> Step:
        if self._shown is None:
            return self.inner.step(action)
        action = Action.of(action)
        call = self._call_in(action)
        step = self._answer(call) if call else self._act(action)
        self._spent += not is_free(step)
        if step.terminated or step.truncated or self._spent >= self.max_steps:
            self._keep(self.settings.learn and verified_score(self).success)
        if (paid := self._collect_usage()) is None:
            return step
        return step.model_copy(update={"info": {**step.info, LAYER_USAGE: paid}})

    def _call_in(self, action: Action) -> Call | None:
        return read_call(action, self._own) if self.settings.mode is Mode.INLINE else None

    def _act(self, action: Action) -> Step:
        step = self.inner.step(action)
        self._actions += [] if step.refused else [action]
        if self.unwrapped is self._part:
            shown = self._follow(action, step.observation, refused=step.refused)
        else:  # A Link below has handed over to its next task.
            shown = self._begin_task(step.observation)
        change = step.intervention
        if not change and shown.text != step.observation.text:
            change = Intervention(executed=action, observation=step.observation)
        return step.model_copy(update={"observation": shown, "intervention": change})

    def _follow(self, action: Action, reply: Observation, *, refused: bool) -> Observation:
        self._own = reply
        self._see(action, reply)
        self._plan.review(None if refused else action)
        return self._show()

    def _see(self, action: Action | None, observation: Observation) -> None:
        self._parsers[-1].update(action, observation)
        if self._extractor:
            self._tracker.update(action, observation)

    def _problem(self, call: Call) -> str:
        if call.verb not in self._verbs:
            return f"{VERBS[call.verb].part} is switched off, so there is no {call.verb}."
        return call.misuse and f"{call.misuse} Write: {usage(call.verb)}"

    def _answer(self, call: Call) -> Step:
        problem = self._problem(call)
        costs_nothing = not self.settings.charge and self._free < self.max_steps
        self._free += costs_nothing
        return Step(
            observation=self._show(answer=(call.verb, problem or self._carry_out(call))),
            truncated=not costs_nothing and self.inner.count_step(),
            refused=bool(problem),
            info={FREE_STEP: True} if costs_nothing else {},
            intervention=Intervention(executed=None, observation=None),
        )

    def _carry_out(self, call: Call) -> str:
        if call.verb == "track":
            return tracked(self._tracker.facts(), call.argument)
        if call.verb == "recall":
            query = call.argument or self._own.goal or self._own.text
            return self._experience.recall(query) or "Nothing recalled."
        if call.verb == "note":
            return self._experience.note(call.argument)
        self._plan.commit(call.argument)
        return ""  # The plan is in the panel.

    def _show(self, *, answer: tuple[str, str] | None = None, opens: bool = False) -> Observation:
        self._shown = views.shown(self._own, self._verbs, self._panel(), answer=answer, opens=opens)
        return self._shown

    def _panel(self) -> str:
        sections = {}
        if self.settings.mode is Mode.ALWAYS_ON:
            next_up = self._parsers[-1].next_subgoal() or self._own.goal.replace(";", ",")
            if self.settings.progress and next_up.strip():
                self._plan.commit(" ".join(next_up.split()))
            if self.settings.belief:
                sections["Belief"] = tracked(self._tracker.facts(), "")
        sections |= {"Plan": str(self._plan), "Experience": self._advice}
        return "\n".join(f"{name}:\n{text}" for name, text in sections.items() if text)

    def _collect_usage(self) -> Usage | None:
        payers: list[Any] = [self._experience, *([self._tracker] if self._extractor else [])]
        if not any(payer.usage.tokens for payer in payers):
            return None
        paid = sum((payer.usage for payer in payers), Usage())
        for payer in payers:
            payer.usage = Usage()
        return paid

    def trace(self, success: bool | None) -> Trace:
        """What the present episode would leave in the bank.

        Args:
            success: Whether it was won. None if that is not known.
        """
        task_type = self.task_type(self.task or "")
        lessons = [(f.subject, f.state) for parser in self._parsers for f in parser.lessons()]
        taken = [(action.name, action.text) for action in self._actions]
        # Together, so that a password which the goal gives is also hidden where it is typed.
        goal, taken, notes, lessons = masked((self._goal, taken, self._experience.notes, lessons))
        if success and task_type:
            names = (name.partition("[")[0] or name for name, _ in taken)  # As in click[buy now].
            verbs = dict.fromkeys(shortened(name, 40) for name in names)
            lessons.append((f"steps for {task_type.replace('_', ' ')}", " > ".join(verbs)))
        return Trace(
            task=self.task or "",
            task_type=task_type,
            goal=shortened(goal, 1000),
            success=success,
            actions=[shortened(text) for _, text in taken],
            notes=notes,
            lessons=lessons,
            recalled=self._experience.recalled,
        )

    def _keep(self, success: bool | None) -> None:
        """Once an episode. An abandoned one is kept only for its notes."""
        was_kept, self._is_kept = self._is_kept, True
        learns = self.settings.learn and self.settings.experience
        if learns and not was_kept and (success is not None or self._experience.notes):
            self._experience.keep(self.trace(success))

    def observe(self) -> Observation:
        return self._shown or self.inner.observe()

    def close(self) -> None:
        try:
            self._keep(None)
            self._experience.close()
        finally:
            super().close()

    def init_arguments(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json", exclude_defaults=True)


def has_workspace(env: Env) -> bool:
    """At any depth, in either part of a Link."""
    return any(isinstance(each, Workspace) for each in walk(env))
