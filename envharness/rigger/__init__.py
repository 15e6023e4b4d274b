"""Designing, gating and accepting layers."""
