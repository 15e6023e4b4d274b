"""`ToolEnv`: an env made of methods, with its schemas, its state and its solver."""
