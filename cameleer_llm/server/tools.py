"""GET /tools and POST /tools/NAME."""

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from cameleer_llm.agent.outcomes import Outcome, ToolOutput
from cameleer_llm.components import wire
from cameleer_llm.core.messages import Json, Text
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.settings import ServerSettings
from cameleer_llm.server.bodies import parse_object, read_body
from cameleer_llm.server.exposure import ExposedTools, idempotency_key, listing
from cameleer_llm.server.replies import json_reply, refusal
from cameleer_llm.store import StoreError

_ERROR_STATUS = {"invalid": 400, "denied": 403, "conflict": 409, "failed": 422, "done": 422}


def tool_routes(engine: Engine) -> list[Route]:
    exposed, max_body = engine.shared(ExposedTools), engine.properties.settings(ServerSettings).max_body_size

    async def list_tools(request: Request) -> Response:
        return json_reply({"tools": [listing(tool) for tool in exposed.of(request.user).values()]})

    async def call_tool(request: Request) -> Response:
        tool = exposed.find(request.user, request.path_params["name"])
        key = idempotency_key(request.headers.get("idempotency-key"))
        arguments = await parse_object(await read_body(request.scope, request.receive, max_body), Json)
        try:
            reply = _reply(await exposed.call(request.user, tool, arguments, key), key)
        except StoreError as error:
            reply = refusal(error)
        # Even a caller who sent none can then ask again, and get this call rather than a second one.
        reply.headers["idempotency-key"] = key
        return reply

    return [Route("/tools", list_tools), Route("/tools/{name}", call_tool, methods=["POST"])]


def _reply(outcome: Outcome, key: str) -> Response:
    if outcome.pending:
        waiting = {
            "status": "waiting",
            "pending": [outcome.pending],
            "idempotency_key": key,
            "next": "Once a person has decided, repeat this request with that Idempotency-Key.",
        }
        reply = json_reply(waiting, 202)
    elif outcome.output.is_error:
        error = {"status": outcome.status, "error": outcome.output.text}
        reply = json_reply(error, _ERROR_STATUS[outcome.status])
    else:
        reply = _result(outcome.output)
    if outcome.call_id:
        reply.headers["cameleer-call-id"] = outcome.call_id
    if outcome.replayed:
        reply.headers["idempotent-replayed"] = "true"
    return reply


def _result(output: ToolOutput) -> Response:
    if not all(isinstance(part, Text) for part in output.content):
        return json_reply({"content": output.content})
    payload = output.text.encode()
    is_json = output.is_json or wire.is_json(payload)
    return Response(payload, media_type="application/json") if is_json else PlainTextResponse(payload)
