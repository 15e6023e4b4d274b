"""Move customer records from a legacy CRM into a new schema, on SQLite, through tools."""
