"""The vocabulary, `Env`, errors and the registry."""
