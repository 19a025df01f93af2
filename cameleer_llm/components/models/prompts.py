"""What a message asks of a model."""

import mimetypes
from typing import Any, NamedTuple

from cameleer_llm.components.models.endpoint import RouteModelOptions
from cameleer_llm.core.errors import invalid_request
from cameleer_llm.core.messages import Document, Image, Json, Message
from cameleer_llm.engine import Exchange
from cameleer_llm.engine.values import to_bool, to_bytes, to_text
from cameleer_llm.model.inputs import read_conversation

CLIENT_HISTORY = "CamelAiClientHistory"
"""The property that holds the earlier messages, when the gateway serves the route as a model."""

_SETTING_HEADERS = {
    "CamelOpenAISystemMessage": "system_message",
    "CamelOpenAIDeveloperMessage": "developer_message",
    "CamelOpenAITemperature": "temperature",
    "CamelOpenAITopP": "top_p",
    "CamelOpenAIMaxTokens": "max_tokens",
    "CamelOpenAIPreviousResponseId": "previous_response_id",
    "CamelOpenAIConversationId": "conversation_id",
}
_CHOICE_HEADERS = {
    "CamelOpenAIModel": "model",
    "CamelOpenAIJsonSchema": "schema",
    "CamelOpenAIOutputClass": "class",
}


class Question(NamedTuple):
    messages: list[Message]
    settings: Json
    chosen: Json
    """The model, the schema and the output class, where headers name them."""
    streams: bool
    strips_thinking: bool


async def question_in(exchange: Exchange, options: RouteModelOptions) -> Question:
    messages = _prompt(await exchange.read_body(), exchange, options)
    remembers = options.conversation_memory and not options.system_message
    remembered = exchange.properties.get(options.conversation_history_property) if remembers else None
    if earlier := remembered or exchange.properties.get(CLIENT_HISTORY):
        messages = [*read_conversation(earlier), *messages]
    return Question(
        messages,
        _texts(exchange, _SETTING_HEADERS),
        _texts(exchange, _CHOICE_HEADERS),
        _flag(exchange, "CamelOpenAIStreaming", options.streaming or bool(options.chunk_processor)),
        _flag(exchange, "CamelOpenAIStripThinking", options.strip_thinking),
    )


def _texts(exchange: Exchange, names: dict[str, str]) -> Json:
    headers = exchange.headers
    return {
        name: to_text(to_bytes(headers[key])) for key, name in names.items() if headers.get(key) is not None
    }


def _flag(exchange: Exchange, header: str, default: bool) -> bool:
    value = exchange.headers.get(header)
    return default if value is None else to_bool(value)


def _prompt(body: Any, exchange: Exchange, options: RouteModelOptions) -> list[Message]:
    text = to_text(exchange.headers.get("CamelOpenAIUserMessage")) or options.user_message
    if media := _media(body, exchange):
        return [Message.user(text, media) if text else Message.user(media)]
    if text:
        return [Message.user(text)]
    turns = body if isinstance(body, list) else [body]
    if turns and all(map(_is_turn, turns)):
        return read_conversation(turns)
    try:
        text = body if isinstance(body, str) else to_bytes(body).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise invalid_request(
            "The body is not UTF-8 text. For an image or a PDF, set CamelOpenAIMediaType."
        ) from None
    if not text.strip():
        raise invalid_request(
            "There is no prompt: the body is empty, and userMessage is not set.", is_fit_to_log=True
        )
    return [Message.user(text)]


def _is_turn(item: object) -> bool:
    if isinstance(item, dict):
        return "role" in item and ("content" in item or "tool_calls" in item)
    return isinstance(item, Message)


def _media(body: Any, exchange: Exchange) -> Image | Document | None:
    if isinstance(body, Image | Document):
        return body
    if not isinstance(body, bytes):
        return None
    headers = exchange.headers
    file_name = to_text(headers.get("CamelFileNameOnly") or headers.get("CamelFileName"))
    for declared in (
        headers.get("CamelOpenAIMediaType"),
        headers.get("Content-Type"),
        mimetypes.guess_type(file_name)[0],
    ):
        media_type = to_text(declared).partition(";")[0].strip().lower()
        if media_type.startswith("image/"):
            return Image(body, media_type)
        if media_type == "application/pdf":
            return Document(body, name=file_name or None)
    return None
