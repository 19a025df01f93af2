"""One connection to an MCP server, through the official client."""

import asyncio
import base64
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress

import httpx2
from anyio.streams.memory import MemoryObjectReceiveStream
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import SessionNotFoundError

from cameleer_llm.agent.mcp import McpServer, Unreachable
from cameleer_llm.agent.outcomes import ToolOutput
from cameleer_llm.core.messages import Document, Image, Json

log = logging.getLogger(__name__)

MIN_CONNECT_SECONDS = 30
"""A command may have to download its server first."""
MAX_TOOL_PAGES = 100
MAX_EVENT_BYTES = 32 * 2**20


class Connection:
    """A task of its own holds it, since the library must be entered and left in one task."""

    def __init__(self, server: McpServer) -> None:
        self._server = server
        self._opened: asyncio.Future[Client | Exception] = asyncio.get_running_loop().create_future()
        self._users, self._is_retired, self._unused = 0, False, asyncio.Event()
        self._incoming: object = None
        self._status = 0
        """Of the last HTTP response, which the library's errors leave out."""
        self.task = asyncio.create_task(self._hold())

    def is_usable(self) -> bool:
        # A process that ended between calls must not make the next call's outcome unknown.
        incoming = self._incoming
        if isinstance(incoming, MemoryObjectReceiveStream) and not incoming.statistics().open_send_streams:
            self.retire()
        return not self._is_retired

    def retire(self) -> None:
        """It closes when the calls on it have ended: one call's failure must not cut the others."""
        self._is_retired = True
        if not self._users:
            self._unused.set()

    async def tools(self) -> list[types.Tool]:
        async with self._client() as client:
            try:
                async with asyncio.timeout(self._connect_seconds):
                    pages = [await client.list_tools()]
                    while (cursor := pages[-1].next_cursor) and len(pages) < MAX_TOOL_PAGES:
                        pages.append(await client.list_tools(cursor=cursor))
            except Exception as error:
                raise self._unreachable(error) from None
        if cursor:
            raise Unreachable(
                f"The MCP server {self._server.label} has over {MAX_TOOL_PAGES} pages of tools."
            )
        return [tool for page in pages for tool in page.tools]

    async def call(self, name: str, arguments: Json) -> ToolOutput:
        """Raises Unreachable if the call was not sent. After any other failure, its outcome is unknown."""
        async with self._client() as client:
            try:
                async with asyncio.timeout(self._server.timeout or None):
                    return _output_of(await client.call_tool(name, arguments))
            except Exception as error:
                if isinstance(error, MCPError) and error.code == types.INVALID_PARAMS:
                    return ToolOutput.error(error.message)
                self.retire()
                if isinstance(error, SessionNotFoundError) or _was_never_sent(error):
                    raise self._unreachable(error) from None
                raise

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[Client]:
        self._users += 1
        try:
            opened = await asyncio.shield(self._opened)
            if isinstance(opened, Exception):
                raise self._unreachable(opened)
            yield opened
        finally:
            self._users -= 1
            if self._is_retired:
                self.retire()

    async def _hold(self) -> None:
        try:
            async with asyncio.timeout(self._connect_seconds) as deadline, AsyncExitStack() as stack:
                self._opened.set_result(await self._open(stack))
                deadline.reschedule(None)
                await self._unused.wait()
        except Exception as error:
            if self._opened.done():
                log.warning("The connection to %s ended: %s", self._server.label, self._cause(error))
            else:
                self._opened.set_result(error)
        finally:
            self._is_retired = True

    async def _open(self, stack: AsyncExitStack) -> Client:
        server = self._server
        if server.url:
            http = httpx2.AsyncClient(
                headers=server.headers,
                timeout=self._connect_seconds if server.timeout else None,
                event_hooks={"response": [self._note_status]},
            )
            transport = streamable_http_client(
                server.url,
                http_client=await stack.enter_async_context(http),
                max_sse_event_size=MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            )
        else:
            transport = stdio_client(
                StdioServerParameters(command=server.command, args=server.args, env=server.env)
            )
        streams = await stack.enter_async_context(transport)
        self._incoming = streams[0]
        # A result that does not fit its schema is still what happened, and has to be recorded.
        client = Client(nullcontext(streams), validate_tool_results=False, cache=None)
        return await stack.enter_async_context(client)

    async def _note_status(self, response: httpx2.Response) -> None:
        self._status = response.status_code

    @property
    def _connect_seconds(self) -> float:
        return max(self._server.timeout, MIN_CONNECT_SECONDS)

    def _unreachable(self, error: BaseException) -> Unreachable:
        return Unreachable(f"The MCP server {self._server.label} is not available: {self._cause(error)}.")

    def _cause(self, error: BaseException) -> str:
        """Not the error's own text, which may quote a header or the URL."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error.__cause__, httpx2.RequestError):
            return type(error.__cause__).__name__
        if self._status >= 300:
            return f"it answered {self._status}"
        return error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__


def _was_never_sent(error: Exception) -> bool:
    # A GET that cannot connect is the client trying to pick up the reply to a call that it did send.
    cause = error.__cause__
    return isinstance(cause, httpx2.ConnectError) and cause.request.method == "POST"


def _output_of(result: types.CallToolResult) -> ToolOutput:
    values = [_value_of(block) for block in result.content] or [result.structured_content]
    parts = tuple(part for value in values for part in ToolOutput.of(value).content)
    return ToolOutput(parts, is_error=result.is_error)


def _value_of(block: types.ContentBlock) -> str | Image | Document:
    """Never fails, since the call has been made."""
    content = block.resource if isinstance(block, types.EmbeddedResource) else block
    if isinstance(content, types.TextContent | types.TextResourceContents):
        return content.text
    if isinstance(content, types.ResourceLink):
        return f"{content.name}: {content.uri}"
    media_type = content.mime_type or "unknown"
    with suppress(ValueError):
        data = base64.b64decode(
            content.blob if isinstance(content, types.BlobResourceContents) else content.data
        )
        if media_type.startswith("image/"):
            return Image(data, media_type)
        if media_type == "application/pdf":
            return Document(data)
    return f"[The result has content of the type {media_type}, which cannot be shown.]"
