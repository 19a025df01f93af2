"""A chat call as a route step: the message becomes the prompt, and the answer the body."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from cameleer_llm.components.models.endpoint import ModelEndpoint, RouteModelOptions
from cameleer_llm.components.models.headers import report_reply
from cameleer_llm.components.models.prompts import Question, question_in
from cameleer_llm.components.models.thinking import ThinkingFilter
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.history import trim_history
from cameleer_llm.core.messages import Json, Message
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.request import ToolSpec
from cameleer_llm.engine import Endpoint, Exchange


class Chat:
    def __init__(self, models: ModelEndpoint, endpoint: Endpoint) -> None:
        self._models = models
        self._options = options = models.options
        self._tools: list[Json | ToolSpec] = [*hosted_tools(options)]
        self._chunk_processor = endpoint.resolve(options.chunk_processor) if options.chunk_processor else None

    async def __call__(self, exchange: Exchange) -> None:
        question = await question_in(exchange, self._options)
        if not question.streams:
            await self.answer(exchange, question)
            return
        chunks = self.chunks(exchange, question)
        if await anext(chunks, None) is not None:
            exchange.body = await self._process(chunks, exchange) if self._chunk_processor else chunks

    async def answer(self, exchange: Exchange, question: Question) -> None:
        model, output = self._models.model(question.chosen.get("model")), self._models.output(question.chosen)
        reply = await model.complete(question.messages, output=output, **self._arguments(exchange, question))
        thinking = ThinkingFilter(active=question.strips_thinking)
        text = thinking.whole(reply.text)
        exchange.body = output.json_in(reply.message.answer) if output and reply.finish == "stop" else text
        if reply.tool_calls:
            exchange.body = [
                {"id": call.id, "name": call.name, "arguments": call.arguments} for call in reply.tool_calls
            ]
        self._finish(exchange, question, reply, thinking)

    async def chunks(self, exchange: Exchange, question: Question) -> AsyncGenerator[str]:
        """Its first chunk is empty, and means "open": what can be retried has then happened inside this step."""
        model, output = self._models.model(question.chosen.get("model")), self._models.output(question.chosen)
        thinking = ThinkingFilter(active=question.strips_thinking)
        async with model.stream(
            question.messages, output=output, **self._arguments(exchange, question)
        ) as stream:
            yield ""
            async for text in stream.text():
                # A list travels inside a wrapper, which can be taken off only when it is whole.
                if (text := thinking.feed(text)) and not (output and output.wrapped):
                    yield text
        held_back = thinking.end()
        if rest := output.json_in(stream.reply.message.answer) if output and output.wrapped else held_back:
            yield rest
        self._finish(exchange, question, stream.reply, thinking)

    def _arguments(self, exchange: Exchange, question: Question) -> dict[str, Any]:
        return {"tools": self._tools, "scope": exchange.unit.root.caller, **question.settings}

    def _finish(self, exchange: Exchange, question: Question, reply: Reply, thinking: ThinkingFilter) -> None:
        report_reply(exchange, reply, self._options, thinking.thought)
        self._remember(exchange, [*question.messages, reply.message])

    def _remember(self, exchange: Exchange, messages: list[Message]) -> None:
        options = self._options
        if options.conversation_memory:
            kept = trim_history(messages, options.max_history_messages, options.max_history_tokens)
            exchange.properties[options.conversation_history_property] = kept

    async def _process(self, chunks: AsyncGenerator[str], exchange: Exchange) -> str:
        assert self._chunk_processor
        received: list[str] = []
        async with aclosing(chunks):
            async for chunk in chunks:
                part = exchange.branch()
                part.body = chunk
                part.set_header("CamelAiChunkIndex", len(received))
                received.append(chunk)
                await exchange.run_branch(self._chunk_processor, part)
        return "".join(received)


def hosted_tools(options: RouteModelOptions) -> list[Json]:
    settings: dict[str, Json] = {
        "file_search": {"vector_store_ids": options.file_search_vector_store_ids},
        "code_interpreter": {"container": {"type": "auto"}},
    }
    servers = options.hosted_mcp_tools or []
    if not isinstance(servers, list) or not all(isinstance(server, dict) for server in servers):
        raise ConfigError("hostedMcpTools must be a JSON list of objects.")
    hosted = [{"type": name, **settings.get(name, {})} for name in options.builtin_tools]
    return [*hosted, *({"type": "mcp", **server} for server in servers)]
