"""Audit generated ledgers and invoices against written policies, on SQLite, through tools."""
