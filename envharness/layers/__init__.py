"""Setup, Rules and Link, and the files that hold stacks of them."""
