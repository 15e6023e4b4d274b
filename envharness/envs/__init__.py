"""The envs that we ship, each with all that is specific to it."""
