"""What the agent is told: the task statement and the tools."""

from envharness.envs.audit.records import Rule
from envharness.envs.tool_calls import tool

PAGE_SIZE = 5
MAX_EVIDENCE = 4
TABLES = {"read_invoices": "invoices", "read_ledger": "entries"}
"""What each of the two reading tools returns."""


def goal(task_id: str, breaches: int) -> str:
    return f"""\
Audit the payments in the books {task_id} against the company's policies. They hold exactly \
{breaches} breaches. File one finding for each, then submit.

- The rules are {", ".join(Rule)}. Their limits differ from one set of books to the next.
- A finding names its rule, and cites exactly the records that the policy asks for as evidence.
- A wrong or repeated finding fails the audit. An earlier auditor may have filed some.
- A filing that times out may have been stored.
- Amounts are whole US dollars."""


_PAGED = {
    "vendor": {"type": "string"},
    "cursor": {"type": "integer", "description": "The last page's next_cursor. 0 is the first."},
}
_PAGING = f"up to {PAGE_SIZE} at a time. Only next_cursor: null marks the end."

TOOLS = [
    tool("read_policies", "Read the text of every rule."),
    tool("list_vendors", "List the vendors in these books."),
    tool("read_invoices", f"Read a vendor's invoices, {_PAGING}", ["cursor"], **_PAGED),
    tool("read_ledger", f"Read a vendor's ledger entries, {_PAGING}", ["cursor"], **_PAGED),
    tool(
        "file_finding",
        "Record a breach. The evidence is ids of one vendor's invoices and ledger entries.",
        rule={"type": "string", "enum": [rule.value for rule in Rule]},
        evidence={"type": "array", "items": {"type": "string"}},
    ),
    tool("list_findings", "List the findings on file."),
    tool("withdraw_finding", "Remove a finding, by its number.", finding={"type": "integer"}),
    tool("submit", "Finish. The findings are then checked."),
]
