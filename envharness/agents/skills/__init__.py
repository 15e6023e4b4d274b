"""Skills: short pieces of advice, the bank that stores them, and their way to an agent."""
