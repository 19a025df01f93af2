"""An MCP server over HTTP, with no sessions: each request is judged by its own key, and any worker can answer it."""

from contextvars import ContextVar
from typing import Any, NoReturn

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.connection import Connection
from mcp.server.runner import ServerRunner, modern_error_data
from mcp.server.streamable_http import check_accept_headers
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import NoBackChannelError
from mcp.shared.transport_context import TransportContext
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from cameleer_llm.core.messages import Json
from cameleer_llm.server.bodies import parsed, read_body
from cameleer_llm.server.replies import json_reply

current_request: ContextVar[Request] = ContextVar("current_request")
STATUS_IN_SCOPE = "cameleer.status"
"""A handler may put the reply's HTTP status there."""


class Transport:
    """The library's own, with a short cut.

    For a protocol revision before 2026, it builds a session with streams and tasks around each request, which
    costs several times as much as a tool call. So such a call goes straight to the library's dispatch, as it does
    by itself for later revisions.
    """

    def __init__(self, server: Server[Any], max_body: int) -> None:
        self._max_body = max_body
        self._library = StreamableHTTPSessionManager(
            server, stateless=True, json_response=True, max_request_body_size=max(max_body, 1)
        )
        self.running = self._library.run
        self._runners = {
            version: ServerRunner(server, Connection.from_envelope(version, None, None), None)
            for version in HANDSHAKE_PROTOCOL_VERSIONS
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_status(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["status"] = scope.get(STATUS_IN_SCOPE, message["status"])
            await send(message)

        body = await read_body(scope, receive, self._max_body)
        current_request.set(request := Request(scope))
        app = await self._short_cut(request, body) or self._library.handle_request
        await app(scope, _replaying(body, receive), send_with_status)

    async def _short_cut(self, request: Request, body: bytes) -> Response | None:
        """None for anything but a well-formed call, so the library has the word on what is wrong with it."""
        try:
            message = await parsed(body)
        except HTTPException as error:  # The library's parser lets through NaN, and deeper nesting.
            unread = {"code": types.PARSE_ERROR, "message": error.detail}
            return json_reply({"jsonrpc": "2.0", "id": None, "error": unread}, 400)
        headers, (accepts_json, _) = request.headers, check_accept_headers(request)
        runner = self._runners.get(headers.get("mcp-protocol-version", types.DEFAULT_NEGOTIATED_VERSION))
        if (
            runner
            and accepts_json
            and headers.get("content-type", "").partition(";")[0] == "application/json"
        ):
            match message:
                case {"jsonrpc": "2.0", "id": call_id, "method": "tools/call", "params": dict(params)}:
                    if type(call_id) in (int, str) and len(message) == 4:  # With `error`, it is no call.
                        return json_reply(await _answer(runner, call_id, params))
        return None


async def _answer(runner: ServerRunner, call_id: int | str, params: Json) -> Json:
    answer: Json = {"jsonrpc": "2.0", "id": call_id}
    try:
        answer["result"] = await runner.on_request(_OneWay(call_id), "tools/call", params)
    except Exception as error:
        answer["error"] = modern_error_data(error).model_dump(exclude_none=True)
    return answer


class _OneWay:
    """The library's `DispatchContext` for a request whose reply has room for nothing but its answer."""

    transport = TransportContext(kind="streamable-http", can_send_request=False)
    can_send_request, message_metadata = False, None

    def __init__(self, request_id: int | str) -> None:
        self.request_id = request_id

    @property
    def cancel_requested(self) -> anyio.Event:
        return anyio.Event()

    async def send_raw_request(self, method: str, params: object, opts: object = None) -> NoReturn:
        raise NoBackChannelError(method)

    async def notify(self, method: str, params: object, opts: object = None) -> None:
        pass

    async def progress(self, progress: float, total: object = None, message: object = None) -> None:
        pass


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
