"""A chat call as a route step: the message becomes the prompt, and the answer the body."""

import mimetypes
import pkgutil
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from cameleer_llm.components.models.endpoint import ModelEndpoint, RouteModelOptions
from cameleer_llm.components.models.headers import report_reply
from cameleer_llm.components.models.thinking import ThinkingFilter
from cameleer_llm.core.errors import ConfigError, invalid_request
from cameleer_llm.core.history import trim_history
from cameleer_llm.core.messages import Document, Image, Json, Message
from cameleer_llm.core.output import Output, output_for, output_for_schema
from cameleer_llm.core.reply import Reply
from cameleer_llm.engine import Endpoint, Exchange
from cameleer_llm.engine.values import to_bool, to_bytes, to_text
from cameleer_llm.model import ModelStream
from cameleer_llm.model.inputs import read_conversation

_OPTION_HEADERS = {
    "CamelOpenAISystemMessage": "system_message",
    "CamelOpenAIDeveloperMessage": "developer_message",
    "CamelOpenAITemperature": "temperature",
    "CamelOpenAITopP": "top_p",
    "CamelOpenAIMaxTokens": "max_tokens",
    "CamelOpenAIPreviousResponseId": "previous_response_id",
    "CamelOpenAIConversationId": "conversation_id",
}


class Chat:
    def __init__(self, models: ModelEndpoint, endpoint: Endpoint) -> None:
        self._models = models
        self._options = options = models.options
        self._output = _output(options.json_schema, options.output_class)
        self._tools = _hosted_tools(options)
        self._chunk_processor = endpoint.resolve(options.chunk_processor) if options.chunk_processor else None

    async def __call__(self, exchange: Exchange) -> None:
        options, headers = self._options, exchange.headers
        model = self._models.model(to_text(headers.get("CamelOpenAIModel")), "CamelOpenAIModel")
        messages = _prompt(await exchange.read_body(), exchange, options)
        if options.conversation_memory and not options.system_message:
            earlier = exchange.properties.get(options.conversation_history_property)
            messages = [*read_conversation(earlier), *messages] if earlier else messages
        output = (
            _output(headers.get("CamelOpenAIJsonSchema"), headers.get("CamelOpenAIOutputClass"))
            or self._output
        )
        settings: Json = {
            name: to_text(headers[key])
            for key, name in _OPTION_HEADERS.items()
            if headers.get(key) is not None
        }
        strips = _flag(exchange, "CamelOpenAIStripThinking", options.strip_thinking)
        thinking = ThinkingFilter(active=strips)

        def finish(reply: Reply) -> None:
            report_reply(exchange, reply, options, thinking.thought)
            if options.conversation_memory:
                exchange.properties[options.conversation_history_property] = trim_history(
                    [*messages, reply.message], options.max_history_messages, options.max_history_tokens
                )

        if not _flag(exchange, "CamelOpenAIStreaming", options.streaming or bool(self._chunk_processor)):
            reply = await model.complete(messages, tools=self._tools, output=output, **settings)
            text = thinking.feed(reply.text) + thinking.end()
            exchange.body = (
                output.json_in(reply.message.answer) if output and reply.finish == "stop" else text
            )
            finish(reply)
            return

        async def chunks(stream: ModelStream) -> AsyncIterator[str]:
            async with stream:
                yield ""  # Open: whatever can be retried or redelivered has happened inside this step.
                async for text in stream.text():
                    # A list travels inside a wrapper, which can be taken off only when it is whole.
                    if (text := thinking.feed(text)) and not (output and output.wrapped):
                        yield text
            if (
                rest := output.json_in(stream.reply.message.answer)
                if output and output.wrapped
                else thinking.end()
            ):
                yield rest
            finish(stream.reply)

        body: Any = chunks(model.stream(messages, tools=self._tools, output=output, **settings))
        await anext(body)
        exchange.body = body if self._chunk_processor is None else await self._process_chunks(body, exchange)

    async def _process_chunks(self, chunks: Any, exchange: Exchange) -> str:
        assert self._chunk_processor
        received: list[str] = []
        async with aclosing(chunks):
            async for chunk in chunks:
                part = exchange.branch()
                part.body = chunk
                part.set_header("CamelAiChunkIndex", len(received))
                received.append(chunk)
                await self._chunk_processor(part)
        return "".join(received)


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
    if turns and all(
        isinstance(each, Message) or (isinstance(each, dict) and each.keys() >= {"role", "content"})
        for each in turns
    ):
        return read_conversation(turns)
    try:
        text = body if isinstance(body, str) else to_bytes(body).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise invalid_request(
            "The body is not UTF-8 text. For an image or a PDF, set CamelOpenAIMediaType."
        ) from None
    if not text.strip():
        raise invalid_request("There is no prompt: the body is empty, and userMessage is not set.")
    return [Message.user(text)]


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


def _output(schema: Any, class_name: Any) -> Output | None:
    if schema:
        return output_for_schema(to_bytes(schema).decode("utf-8-sig"), "camel_schema")
    if not class_name:
        return None
    try:
        return output_for(pkgutil.resolve_name(class_name) if isinstance(class_name, str) else class_name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"outputClass must name a Python type, as module:Name. {error}") from None


def _hosted_tools(options: RouteModelOptions) -> list[Json]:
    settings: dict[str, Json] = {
        "file_search": {"vector_store_ids": options.file_search_vector_store_ids},
        "code_interpreter": {"container": {"type": "auto"}},
    }
    servers = options.hosted_mcp_tools or []
    if not isinstance(servers, list) or not all(isinstance(server, dict) for server in servers):
        raise ConfigError("hostedMcpTools must be a JSON list of objects.")
    hosted = [{"type": name, **settings.get(name, {})} for name in options.builtin_tools]
    return [*hosted, *({"type": "mcp", **server} for server in servers)]
