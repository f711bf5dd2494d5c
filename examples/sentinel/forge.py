"""An MCP server that stands in for a code host: its one tool appends a comment to a file."""

import os

from mcp.server import MCPServer

server = MCPServer("forge", log_level="WARNING")


@server.tool()
def comment(body: str) -> str:
    """Posts a comment on the pull request."""
    with open(os.environ.get("SENTINEL_COMMENTS", "comments.md"), "a", encoding="utf-8") as file:
        file.write(body + "\n")
    return "Posted."


if __name__ == "__main__":
    try:
        server.run()
    except* BrokenPipeError:
        pass  # The client left without waiting for a last message.
