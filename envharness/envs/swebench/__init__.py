"""SWE-bench: fix a real issue in a real repository, inside Docker."""
