"""A winning plan from any state. It reads the answer, but still makes every call an agent needs."""

import contextlib
import copy

from envharness.core.errors import ToolError
from envharness.core.records import Action
from envharness.envs.migration.api import Api
from envharness.envs.migration.generator import generate
from envharness.envs.migration.tools import BATCH_SIZE


def plan(api: Api, *, is_first: bool) -> list[Action]:
    """Played on a copy, so that it allows for the rate limit and for failing writes."""
    api = copy.deepcopy(api)
    actions = []
    while not api.submitted:
        action = _next_work(api)
        if not api.calls_left and action.name != "submit":
            action = Action(name="wait")
        actions.append(action)
        with contextlib.suppress(ToolError):
            api.call(action, is_first=is_first and len(actions) == 1)
    api.close()
    return actions


def _next_work(api: Api) -> Action:
    for table, cursor in api.unread.items():
        if cursor is not None:
            return Action(name="read_legacy", args={"table": table, "cursor": cursor})
    task, database = generate(api.task_id), api.database
    wrong_plans, missing_plans = database.compare("plans", task.plans)
    wrong_customers, missing_customers = database.compare("customers", task.customers)
    if wrong_customers := sorted({*wrong_customers, *database.customers_on(wrong_plans)}):
        return Action(name="delete", args={"table": "customers", "ids": wrong_customers})
    if wrong_plans:
        return Action(name="delete", args={"table": "plans", "ids": wrong_plans})
    if missing_plans:
        rows = [dict(row) for row in missing_plans[:BATCH_SIZE]]
        return Action(name="insert", args={"table": "plans", "rows": rows})
    if missing_customers:
        rows = database.with_plan_ids(missing_customers[:BATCH_SIZE])
        return Action(name="insert", args={"table": "customers", "rows": rows})
    return Action(name="submit")
