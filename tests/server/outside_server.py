"""Someone else's MCP server, made with the official library. Run as a program, it speaks over stdio."""

import asyncio
import os

from mcp.server import MCPServer
from mcp.server.mcpserver import Image
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations


def build():
    server = MCPServer("outside", log_level="CRITICAL")

    @server.tool(name="process.id", annotations=ToolAnnotations(read_only_hint=True))
    def process_id() -> str:
        return f"{os.environ.get('GREETING')} {os.environ.get('NOT_PASSED')} {os.getpid()}"

    @server.tool(name="process_id", annotations=ToolAnnotations(idempotent_hint=True))
    def namesake() -> str:
        return "The namesake"

    @server.tool(name="3d/photo")
    def photo() -> Image:
        return Image(data=b"PNG", format="png")

    @server.tool()
    def decline() -> str:
        raise ToolError("Declined")

    @server.tool()
    async def wait(seconds: float) -> str:
        await asyncio.sleep(seconds)
        return "Waited"

    @server.tool()
    def crash() -> str:
        os._exit(1)

    return server


if __name__ == "__main__":
    build().run()
