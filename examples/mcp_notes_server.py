"""A small MCP server on stdio, which keeps notes in its current folder. Needs `.[mcp]`."""

from pathlib import Path

try:
    from mcp.server.mcpserver import MCPServer
except ImportError:  # The SDK's 1.x.
    from mcp.server.fastmcp import FastMCP as MCPServer

server = MCPServer("notes")
NOTES = Path("notes.txt")


@server.tool()
def add_note(text: str) -> str:
    """Add a note."""
    with NOTES.open("a", encoding="utf-8") as file:
        print(text, file=file)
    return "Added."


@server.tool()
def read_notes() -> str:
    """Read all the notes."""
    return NOTES.read_text(encoding="utf-8") if NOTES.exists() else "There are no notes."


server.run()
