"""An agent that is a process, and the MCP server through which any client plays an episode."""
