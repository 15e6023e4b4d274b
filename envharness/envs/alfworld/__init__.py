"""ALFWorld: household tasks in text, with a fast engine, a solver and a scripted agent."""
