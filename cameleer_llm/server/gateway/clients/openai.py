"""What Chat Completions and Responses have in common."""

import msgspec

from cameleer_llm.core.messages import Json
from cameleer_llm.core.request import Request
from cameleer_llm.providers.codec import text_of
from cameleer_llm.server.gateway.clients.refusal import Refusal
from cameleer_llm.server.gateway.clients.translation import reading

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_of(refusal: Refusal) -> Json:
    usual = "server_error" if refusal.status >= 500 else "invalid_request_error"
    kind = _ERROR_TYPES.get(refusal.status, usual)
    return {"message": refusal.message, "type": kind, "param": refusal.param, "code": refusal.code}


def error_body(refusal: Refusal) -> bytes:
    return msgspec.json.encode({"error": error_of(refusal)})


def read_tool_choice(choice: str | Json | None, request: Request) -> None:
    with reading("tool_choice"):
        if isinstance(choice, dict) and choice["type"] == "allowed_tools":
            allowed = choice.get("allowed_tools", choice)
            names = {_name_in(tool) for tool in allowed["tools"]}
            request.tools = [tool for tool in request.tools if tool.name in names]
            choice = allowed["mode"]
        if choice is not None:
            request.settings["tool_choice"] = (
                _name_in(choice) if isinstance(choice, dict) else text_of(choice)
            )


def _name_in(tool: Json) -> str:
    if (kind := tool["type"]) not in ("function", "custom"):
        raise ValueError(f"a tool of type '{kind}' cannot be carried to another API")
    return text_of(tool.get(kind, tool)["name"])
