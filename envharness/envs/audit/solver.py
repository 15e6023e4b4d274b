"""A winning plan from any state. It reads the answer, but still reads what each finding cites."""

import contextlib
import copy
from collections.abc import Iterator

from envharness.core.errors import ToolError
from envharness.core.records import Action
from envharness.envs.audit.api import Api, filing
from envharness.envs.audit.generator import generate
from envharness.envs.audit.tools import PAGE_SIZE, TABLES


def plan(api: Api, *, is_first: bool) -> list[Action]:
    """Played on a copy, so that it allows for a filing that times out."""
    api = copy.deepcopy(api)
    actions: list[Action] = []
    while not api.submitted:
        actions.append(action := next(_work(api)))
        with contextlib.suppress(ToolError):
            api.call(action, is_first=is_first and len(actions) == 1)
    api.close()
    return actions


def _work(api: Api) -> Iterator[Action]:
    wrong, missing = api.books.compare(generate(api.task_id).breaches)
    reads = [Action(name=name) for name in ("read_policies", "list_vendors", "list_findings")]
    for claim in missing[:1]:
        reads += [
            Action(name=name, args={"vendor": claim.vendor, "cursor": cursor})
            for name, table in TABLES.items()
            for cursor in range(0, len(api.books.records(table, claim.vendor)), PAGE_SIZE)
        ]
        yield from (read for read in reads if read not in api.answered)
        yield filing(claim)
    yield from (Action(name="withdraw_finding", args={"finding": number}) for number in wrong)
    yield Action(name="submit")
