"""The scripted agent's flaws. Each has the name of the detector that finds it."""

FLAWS: dict[str, str] = {}
