"""GET /tools and POST /tools/NAME."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cameleer_llm.agent.outcomes import Outcome
from cameleer_llm.components import wire
from cameleer_llm.core.messages import Json, Text
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.settings import ServerSettings
from cameleer_llm.server.bodies import read_object
from cameleer_llm.server.exposure import ExposedTools, idempotency_key, listing
from cameleer_llm.server.replies import for_the_caller, json_reply
from cameleer_llm.store import StoreError

_ERROR_STATUS = {"invalid": 400, "denied": 403, "conflict": 409, "failed": 422, "done": 422}


def tool_routes(engine: Engine) -> list[Route]:
    exposed, max_body = engine.shared(ExposedTools), engine.properties.settings(ServerSettings).max_body_size

    async def list_tools(request: Request) -> Response:
        return json_reply({"tools": [listing(tool) for tool in exposed.of(request.user).values()]})

    async def call_tool(request: Request) -> Response:
        tool = exposed.find(request.user, request.path_params["name"])
        key = idempotency_key(request.headers.get("idempotency-key"))
        arguments = await read_object(request, Json, max_body)
        # Even a caller who sent none can then ask again, and get this call rather than a second one.
        headers = {"idempotency-key": key}
        try:
            outcome = await exposed.call(request.user, tool, arguments, key)
        except StoreError as failure:
            raise HTTPException(503, for_the_caller(failure).detail, headers) from None
        if outcome.call_id:
            headers["cameleer-call-id"] = outcome.call_id
        if outcome.replayed:
            headers["idempotent-replayed"] = "true"
        return _reply(outcome, headers)

    return [Route("/tools", list_tools), Route("/tools/{name}", call_tool, methods=["POST"])]


def _reply(outcome: Outcome, headers: dict[str, str]) -> Response:
    output = outcome.output
    if outcome.pending:
        waiting = {
            "status": "waiting",
            "pending": [outcome.pending],
            "idempotency_key": headers["idempotency-key"],
            "next": "Once a person has decided, repeat this request with that Idempotency-Key.",
        }
        return json_reply(waiting, 202, headers)
    if output.is_error:
        error = {"status": outcome.status, "error": output.text}
        return json_reply(error, _ERROR_STATUS[outcome.status], headers)
    if not all(isinstance(part, Text) for part in output.content):
        return json_reply({"content": output.content}, 200, headers)
    payload = output.text.encode()
    is_json = output.is_json or wire.is_json(payload)
    return Response(payload, 200, headers, "application/json" if is_json else "text/plain")
