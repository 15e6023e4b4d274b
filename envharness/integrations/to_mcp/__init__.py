"""Our stacks behind an MCP server: `envrigger serve --mcp`."""
