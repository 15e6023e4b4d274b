"""Imports what google-research/envharness, the reference implementation, has saved."""
