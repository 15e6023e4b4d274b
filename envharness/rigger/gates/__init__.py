"""What a stack must pass before any rollout is spent on it."""
