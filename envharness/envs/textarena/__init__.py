"""TextArena's single-player games."""
