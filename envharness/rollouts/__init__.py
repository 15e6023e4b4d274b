"""The episode loop, workers and the run store."""
