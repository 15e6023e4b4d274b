"""Rounds of rigging and learning: what to train on next, and whether the gains are real."""
