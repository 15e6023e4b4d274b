"""Held-out envs, agents, designs and productions, written without sight of the rigger."""
