"""An experiment as data: its protocol, its statistics and its results."""
