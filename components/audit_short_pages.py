import json

from envharness import Rules


class AuditShortPages(Rules):
    """Some pages of invoices or ledger entries end early. Their next_cursor leads to the rest.

    rows: how many records a short page holds.
    rate: the chance that a page is short.
    """

    defaults = {"rows": 2, "rate": 0.5}

    def modify_transition(self, action, step, state):
        table = {"read_invoices": "invoices", "read_ledger": "entries"}.get(action.name)
        text, rows = step.observation.text, max(1, self.params["rows"])
        if not text.startswith(f'{{"{table}":') or self.rng.random() >= self.params["rate"]:
            return step
        page, end = json.JSONDecoder().raw_decode(text)
        if len(page[table]) > rows:
            page |= {table: page[table][:rows], "next_cursor": page["cursor"] + rows}
        seen = step.observation.model_copy(update={"text": json.dumps(page) + text[end:]})
        return step.model_copy(update={"observation": seen})
