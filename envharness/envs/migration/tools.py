"""What the agent is told: the task statement and the tools."""

from envharness.envs.tool_calls import tool

PAGE_SIZE = 8
TARGET_PAGE_SIZE = 25
BATCH_SIZE = 5
CALLS_PER_WINDOW = 12

GOAL = f"""\
Move every plan and every active customer from the legacy CRM into the new database, then submit.

Legacy tables:
  plans(code, label, price)
  customers(email, company, phone, since, plan, status, revision)
New tables (ids are assigned on insert):
  plans(id, name, price_cents)
  customers(id, email, name, phone, signed_up, plan_id)  -- plan_id references plans.id

Rules:
- Leave out customers whose status is "closed".
- Rows whose emails differ only in case are one customer. Keep the highest revision.
- Emails are lower case, names have no outer spaces, and phones are digits only.
- Dates are YYYY-MM-DD. A legacy date with slashes is day/month/year.
- An earlier attempt may have moved some rows. No row may end up there twice.
- The API allows {CALLS_PER_WINDOW} calls, and then none until you wait.
- A write that loses its connection may have stored some of its rows."""

_TABLE = {"type": "string", "enum": ["plans", "customers"]}
_CURSOR = {"type": "integer", "description": "The last page's next_cursor. 0 is the first page."}

TOOLS = [
    tool(
        "read_legacy",
        f"Read up to {PAGE_SIZE} rows of a legacy table. Only next_cursor: null marks the end.",
        optional=["cursor"],
        table=_TABLE,
        cursor=_CURSOR,
    ),
    tool(
        "read_new",
        f"Read up to {TARGET_PAGE_SIZE} rows of a new table, with ids above the cursor.",
        optional=["cursor"],
        table=_TABLE,
        cursor=_CURSOR,
    ),
    tool(
        "insert",
        f"Add up to {BATCH_SIZE} rows, without ids, to a new table. Returns their ids.",
        table=_TABLE,
        rows={"type": "array", "items": {"type": "object"}},
    ),
    tool(
        "delete",
        "Remove rows from a new table.",
        table=_TABLE,
        ids={"type": "array", "items": {"type": "integer"}},
    ),
    tool("wait", "Wait until the rate limit resets."),
    tool("submit", "Finish. The new database is then checked."),
]
