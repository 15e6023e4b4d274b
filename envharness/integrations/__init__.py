"""Other ecosystems."""
