"""Reading other tools' trajectories."""
