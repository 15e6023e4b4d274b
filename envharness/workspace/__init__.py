"""The Belief, Progress and Experience workspace."""
