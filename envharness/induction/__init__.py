"""Learning skills from episodes: by a model, or by rules from a diagnosis."""
