"""The `envrigger` command: argument parsing and printing only."""
