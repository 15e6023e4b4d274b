"""Sampling through vLLM, which runs in a process of its own."""
