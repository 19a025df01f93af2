"""The input: a file's lines, and the shapes that one may have."""

import codecs
from collections.abc import Iterator
from typing import IO, NamedTuple

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.messages import Json
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.values import from_json

MAX_LINE_BYTES = 32 * 2**20
CHAT, RESPONSES, EMBEDDINGS, MESSAGES = "chat/completions", "responses", "embeddings", "messages"

_ID_FIELDS = "custom_id", "id"
_CHAT_OPTIONS = {
    *("max_tokens", "max_completion_tokens", "temperature", "top_p", "stop", "seed", "reasoning_effort"),
    *("response_format", "tools", "tool_choice", "parallel_tool_calls"),
}


class BadLine(ValueError):
    """It cannot be sent. The other lines can."""


class Ask(NamedTuple):
    """A line, as a request to one of the gateway's paths."""

    path: str
    body: Json
    others: Json
    """The line's fields that are no part of the request."""
    is_vendors: bool = False
    """It is in a vendor's batch format, so it is answered in that API's own format too."""


def numbered_lines(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Without the blank ones. Of a line that is too long, only enough is kept to show that it is."""
    number, is_first = 0, True
    while line := file.readline(MAX_LINE_BYTES + 1):
        number += 1
        if len(line) > MAX_LINE_BYTES:
            rest = line
            while rest and not rest.endswith(b"\n"):
                rest = file.readline(MAX_LINE_BYTES)
        elif not (line := line.removeprefix(codecs.BOM_UTF8).strip()):  # Joined files have a mark each.
            continue
        if is_first:
            _refuse_other_formats(line)
            is_first = False
        yield number, line


def _refuse_other_formats(first: bytes) -> None:
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ConfigError("The input is UTF-16. Save it as UTF-8.")
    # Some lines of such a file would pass for prompts.
    if first == b"{" or (first.startswith(b"[") and first.endswith((b"[", b"{", b","))):
        raise ConfigError("The input is indented JSON, not JSON Lines. For an array, run: jq -c '.[]' FILE")


def parse(line: bytes) -> Json:
    if len(line) > MAX_LINE_BYTES:
        raise BadLine(f"It is longer than {MAX_LINE_BYTES >> 20} MiB.")
    try:
        value = from_json(line.decode())
    except UnicodeDecodeError as error:
        raise BadLine(f"It is not UTF-8 (byte {error.start}).") from None
    except RouteError as error:
        hint = "" if line.startswith((b"{", b"[", b'"')) else " Plain text needs double quotes around it."
        reason = str(error).rpartition(": ")[2].rstrip(".")
        raise BadLine(f"It is not JSON that can be read: {reason}.{hint}") from None
    if isinstance(value, str):
        return {"prompt": value}
    if not isinstance(value, dict):
        raise BadLine('It is neither a string nor an object, such as {"prompt": "Hi"}.')
    return value


def id_of(fields: Json) -> Json:
    return {name: fields[name] for name in _ID_FIELDS if name in fields}


def read_ask(fields: Json) -> Ask | None:
    """None for an object that is not shaped like a request to a model."""
    others = {name: value for name, value in fields.items() if name not in _ID_FIELDS}
    if "custom_id" in fields and ("body" in fields or "params" in fields):
        return _vendors_line(others)
    if "prompt" not in fields and "messages" not in fields:
        return None
    if "prompt" in fields and "messages" in fields:
        raise BadLine('It has both "prompt" and "messages".')
    if "prompt" in fields:
        messages = [{"role": "user", "content": _text(others.pop("prompt"), "prompt")}]
    else:
        messages = _messages(others.pop("messages"))
    if (system := others.pop("system", None)) not in (None, ""):
        messages = [{"role": "system", "content": _text(system, "system")}, *messages]
    options = {name: others.pop(name) for name in list(others) if name in _CHAT_OPTIONS}
    return Ask(CHAT, {"messages": messages, **options}, others)


def _vendors_line(fields: Json) -> Ask:
    """OpenAI's has `url` and `body`, and Anthropic's has `params`."""
    name, usual_path = ("body", CHAT) if "body" in fields else ("params", MESSAGES)
    if not isinstance(body := fields.pop(name), dict):
        raise BadLine(f'"{name}" is not an object.')
    path = str(fields.pop("url", usual_path)).removeprefix("/v1").strip("/")
    if path not in (CHAT, RESPONSES, EMBEDDINGS, MESSAGES):
        raise BadLine('"url" is not /v1/chat/completions, /v1/responses, /v1/embeddings or /v1/messages.')
    if path in (CHAT, MESSAGES):
        _messages(body.get("messages"))
    fields.pop("method", None)
    body = {name: value for name, value in body.items() if name not in ("model", "stream", "stream_options")}
    return Ask(path, body, fields, is_vendors=True)


def _text(value: object, name: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise BadLine(f'"{name}" is {"empty" if isinstance(value, str) else "not text"}.')
    return value


def _messages(value: object) -> list[Json]:
    if isinstance(value, list) and value and all(isinstance(each, dict) and "role" in each for each in value):
        return value
    raise BadLine('"messages" is not a list such as [{"role": "user", "content": "Hi"}].')
