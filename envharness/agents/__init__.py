"""Agents that work in any env."""
