"""The exposed tools as an MCP server. Importing this needs the `mcp` extra."""

import asyncio
import base64
import logging
from importlib.metadata import version

from mcp import MCPError, types
from mcp.server import Server
from starlette.exceptions import HTTPException
from starlette.routing import Route

from cameleer_llm.agent.outcomes import Outcome, ToolOutput, digest
from cameleer_llm.agent.tools import Tool
from cameleer_llm.components.agents.toolbox import Toolbox
from cameleer_llm.core.logs import logged_traceback
from cameleer_llm.core.messages import Document, Image, Json, Text
from cameleer_llm.core.tracing import tracer
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.settings import ServerSettings
from cameleer_llm.server.exposure import ExposedTools, idempotency_key, listing
from cameleer_llm.server.keyring import Caller
from cameleer_llm.server.mcp_transport import STATUS_IN_SCOPE, Transport, current_request
from cameleer_llm.server.replies import EXPECTED_FAILURES, for_the_caller
from cameleer_llm.store import StoreError, Transaction, keys

log = logging.getLogger("cameleer")

KEY_IN_META = "cameleer/idempotencyKey"
LATE_RESULT_SECONDS = 3600
"""After a timeout, the same arguments ask for that call's result for this long. Then they are a new call."""


class McpEndpoint:
    def __init__(self, engine: Engine) -> None:
        settings = engine.properties.settings(ServerSettings)
        self._exposed, self._store = engine.shared(ExposedTools), engine.store
        self._timeout, self._retention = settings.mcp_tool_timeout, engine.shared(Toolbox).envelope.retention
        server = Server(
            settings.mcp_server_name,
            version=version("cameleer-llm"),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            get_tool_input_schema=self._schema_of,  # Without it, the library lists every tool on each call.
        )
        if tracer() is None:
            server.middleware.clear()  # It makes spans, at a cost even when they go nowhere.
        transport = Transport(server, settings.max_body_size)
        self.route, self.running = Route(settings.mcp_path, transport, methods=["POST"]), transport.running

    def _schema_of(self, name: str) -> Json | None:
        try:
            return self._exposed.find(current_request.get().user, name).spec.schema
        except HTTPException:  # The call itself will be refused.
            return None

    async def _list_tools(self, context: object, params: object) -> types.ListToolsResult:
        try:
            tools = self._exposed.of(current_request.get().user).values()
        except HTTPException as error:
            raise MCPError(types.INVALID_REQUEST, error.detail) from None
        return types.ListToolsResult(tools=[types.Tool.model_validate(listing(tool)) for tool in tools])

    async def _call_tool(self, context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        request = current_request.get()
        caller, arguments = request.user, params.arguments or {}
        given = dict(params.meta or {}).get(KEY_IN_META, request.headers.get("idempotency-key"))
        try:
            tool = self._exposed.find(caller, params.name)
        except HTTPException as error:
            raise MCPError(types.INVALID_PARAMS, error.detail) from None
        try:
            if tool.approval or not tool.read_only:
                return await self._call_on_record(caller, tool, arguments, given)
            key = idempotency_key(given)
            return _result(await self._call(caller, tool, arguments, key), key)
        except StoreError as error:
            # Not the tool's error, which would say that nothing happened.
            refusal = for_the_caller(error)
            request.scope[STATUS_IN_SCOPE] = refusal.status_code
            raise MCPError(types.INTERNAL_ERROR, refusal.detail) from None
        except Exception as error:
            if not isinstance(error, EXPECTED_FAILURES):
                log.error("The MCP call to %s failed", tool.name, exc_info=logged_traceback(error))
            return types.CallToolResult(content=[_block(Text(for_the_caller(error).detail))], is_error=True)

    async def _call_on_record(
        self, caller: Caller, tool: Tool, arguments: Json, given_key: object
    ) -> types.CallToolResult:
        """A model cannot set a key, so we hold the key of a call whose end it has not heard yet.

        Its next call with the same arguments is then that call again, whatever has become of it.
        """
        repository = f"mcp:{digest(caller.name, tool.name, arguments)}"
        held = await self._store.read(keys.oldest_in, repository)
        key = held if held and given_key is None else keys.Key(repository, idempotency_key(given_key))
        outcome = await self._call(caller, tool, arguments, key.key)
        if outcome and not outcome.pending:
            if held:
                await self._store.run_unsynced(keys.release, key)
        elif given_key is None:
            await self._store.run(_hold_afresh, key, self._retention if outcome else LATE_RESULT_SECONDS)
        return _result(outcome, key.key)

    async def _call(self, caller: Caller, tool: Tool, arguments: Json, key: str) -> Outcome | None:
        """None if it is still running at the timeout."""
        try:
            async with asyncio.timeout(self._timeout or None):
                return await self._exposed.call(caller, tool, arguments, key)
        except TimeoutError:
            return None


def _hold_afresh(tx: Transaction, key: keys.Key, seconds: float) -> None:
    """A call that timed out may have come to wait for a person since, which takes longer."""
    keys.release(tx, key)
    keys.claim(tx, key, seconds)


def _result(outcome: Outcome | None, key: str) -> types.CallToolResult:
    meta: Json = {KEY_IN_META: key, "cameleer/status": "running"}
    if outcome is None:
        output = ToolOutput.error(
            "The call timed out, but is still running. Repeat it unchanged to get its result."
        )
    else:
        output = outcome.output
        meta["cameleer/status"] = outcome.status
        meta |= {"cameleer/callId": outcome.call_id, "cameleer/replayed": outcome.replayed}
        if outcome.pending:
            # As an error, so that no client takes it for the tool's result.
            output = ToolOutput.error(
                f"The call waits for a person. {outcome.pending.detail} "
                "Once they have decided, repeat the call unchanged."
            )
    value = output.value if output.is_json else None
    return types.CallToolResult(
        content=[_block(part) for part in output.content],
        structured_content=value if isinstance(value, dict) else None,
        is_error=output.is_error,
        _meta=meta,
    )


def _block(part: Text | Image | Document) -> types.ContentBlock:
    if isinstance(part, Text):
        return types.TextContent(text=part.text)
    if part.data is None:
        return types.ResourceLink(name=part.url or "", uri=part.url or "", mime_type=part.media_type)
    data = base64.b64encode(part.data).decode()
    if isinstance(part, Image):
        return types.ImageContent(data=data, mime_type=part.media_type or "")
    resource = types.BlobResourceContents(uri="cameleer:result", blob=data, mime_type=part.media_type)
    return types.EmbeddedResource(resource=resource)
