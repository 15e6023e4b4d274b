"""Finding and ranking failure modes."""
