"""`envrigger check`: run the gates on a stack."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import Field

from envharness.agents.spec import AgentClass, AgentSpec
from envharness.core.config import Flag, Unchecked, command
from envharness.core.env import Env
from envharness.core.errors import InputError
from envharness.core.outputs import is_same_file
from envharness.layers.spec import StackSpec, Witness
from envharness.layers.stack import STACK_FILE, add_witness, read_stack, spec_of, write_stack
from envharness.models.chat import ChatModel
from envharness.models.options import ModelOptions
from envharness.rigger.gates.check import run_gates
from envharness.rigger.gates.problems import CheckResult, Gate, Problem
from envharness.rigger.reviewer import Reviewer
from envharness.rollouts.equipment import with_sampling
from envharness.rollouts.options import AgentDeadline
from envharness.rollouts.sampling import choose_tasks

_TASKS_SAMPLED = 3


class CheckConfig(AgentDeadline, ModelOptions):
    main_fields = ("agent", "save_to", "reviewer")

    stack: Annotated[str | Path | Env, Unchecked] = Field(kw_only=False)
    """A stack file. In Python, also a live stack."""
    agent: Annotated[str | AgentClass | None, Unchecked] = None
    """An agent that plays a few episodes, if nothing else proves the stack solvable."""
    reviewer: Annotated[str | None, Flag(metavar="MODEL")] = None
    """A model that reads the layers, and may veto them for a hint that no script could follow."""
    save_to: Annotated[str | Path | None, Flag(metavar="FILE")] = None
    """If every gate passes, save the stack here with its witness: the actions that win it. This
    may be the stack's own file."""


@command(CheckConfig)
def check(config: CheckConfig) -> CheckResult:
    """Run the gates on a stack: it must load, be solvable, and give nothing away.

    Returns:
        Whether every gate passed, and otherwise the problems.

    Examples:
        >>> import envharness as eh
        >>> result = eh.check(eh.Setup(eh.make("migration"), ["fly"]))
        >>> result.ok, result.problems[0].gate.value
        (False, 'setup')
    """
    stack, agent, save_to = config.stack, config.agent, config.save_to
    spec = spec_of(stack) if isinstance(stack, Env) else read_stack(Path(stack))
    save = _saver(stack, spec, Path(save_to)) if save_to else None
    player = None
    if agent:
        player = with_sampling(AgentSpec.parse(agent, config.model_settings, config.agent_timeout))
    reviewer = config.reviewer and Reviewer(ChatModel(config.reviewer, config.model_settings))
    try:
        with spec.env.build() as base:
            tasks = choose_tasks(base, [spec.task] if spec.task else _TASKS_SAMPLED, seed=0)
        result = run_gates(spec, tasks, agent=player)
    except InputError as error:
        raise InputError(str(error) if isinstance(stack, Env) else f"{stack}: {error}") from None
    if reviewer and result.ok and (veto := reviewer.veto(spec, tasks[0])):
        problems = [Problem(gate=Gate.REVIEW, message=veto)]
        result = result.model_copy(update={"ok": False, "problems": problems})
    if save and result.ok and result.witness:
        save(result.witness)
    return result


def _saver(stack: str | Path | Env, spec: StackSpec, path: Path) -> Callable[[Witness], None]:
    """Refuses a bad path before the gates run."""
    is_in_place = not isinstance(stack, Env) and is_same_file(Path(stack), path)
    if is_in_place and not STACK_FILE.may_replace(path):
        return partial(add_witness, path)
    STACK_FILE.check(path)
    return lambda witness: write_stack(spec.model_copy(update={"witness": witness}), path)
