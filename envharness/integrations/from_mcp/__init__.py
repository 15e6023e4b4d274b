"""An MCP server as an env: its tasks, the connection to it, and a clean state for each episode."""

from envharness.integrations.from_mcp.env import McpEnv

__all__ = ["McpEnv"]
