"""A route, served as a model: the last user message is its body, and its body is the answer."""

import asyncio
import os
import time
from collections.abc import Sequence
from contextvars import ContextVar

from cameleer_llm.components.models.prompts import CLIENT_HISTORY
from cameleer_llm.core.errors import ModelError, invalid_request
from cameleer_llm.core.messages import Message, Text
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.request import NativeRequest, Request
from cameleer_llm.core.stream import Event, Stream, TextDelta
from cameleer_llm.core.usage import Usage
from cameleer_llm.engine import Exchange
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.exchange import TextStream
from cameleer_llm.engine.values import to_bytes, to_text
from cameleer_llm.runtime import Runtime

request_key: ContextVar[str | None] = ContextVar("request_key", default=None)
"""The request's Idempotency-Key, which names the run of an agent in the route."""


class RouteModel:
    def __init__(self, name: str, runtime: Runtime, uri: str) -> None:
        self.name, self.engine = name, runtime.engine
        self.producer = runtime.producer(uri)

    async def open(self, request: Request | NativeRequest) -> Stream[Reply]:
        try:
            stream = _RouteStream(self, exchange_asking(request), request.stream)
            try:
                stream.first = await stream.read()
            except BaseException:
                await stream.aclose()
                raise
        except ModelError as error:
            if not error.attempts:
                error.record_attempt(self.name)
            raise
        return stream


def exchange_asking(request: Request | NativeRequest) -> Exchange:
    asked = request.translate(request.dropped) if isinstance(request, NativeRequest) else request
    if asked.tools or asked.builtin_tools or asked.output:
        raise invalid_request(
            "This model is a route, which has its own tools and form of answer. Send neither."
        )
    *earlier, last = asked.messages
    if last.role != "user":
        raise invalid_request("messages: the last one must be the user's.")
    exchange = Exchange(last.text if all(isinstance(part, Text) for part in last.parts) else last)
    exchange.properties[CLIENT_HISTORY] = earlier
    exchange.expects_reply = True
    exchange.unit.caller, exchange.unit.request_key = request.scope, request_key.get()
    return exchange


class _RouteStream(Stream[Reply]):
    def __init__(self, model: RouteModel, exchange: Exchange, streams: bool) -> None:
        super().__init__()
        self.served_by = model.name
        self.first: Sequence[Event] = ()
        self._model, self._exchange, self._streams = model, exchange, streams
        self._chunks: asyncio.Queue[str | None] = asyncio.Queue(1)
        self._text: list[str] = []
        self._is_abandoned = False
        self._work = model.engine.spawn(self._run())

    async def _run(self) -> Exception | None:
        async def process(exchange: Exchange) -> None:
            await self._model.producer(exchange)
            if self._streams and isinstance(exchange.body, TextStream):
                async for chunk in exchange.body:
                    await self._pass_on(chunk)
            else:
                await self._pass_on(to_text(to_bytes(await exchange.read_body())))

        failure = await self._model.engine.attempt(process, self._exchange)
        await self._pass_on(None)
        return failure

    async def _pass_on(self, chunk: str | None) -> None:
        if chunk != "" and not self._is_abandoned:
            await self._chunks.put(chunk)

    async def read(self) -> Sequence[Event]:
        if first := self.first:
            self.first = ()
            return first
        while self.result is None:
            if (chunk := await self._chunks.get()) is None:
                self._end(await asyncio.shield(self._work))
                break
            self._text.append(chunk)
            if self._streams:
                return [TextDelta(chunk)]
        return ()

    def _end(self, failure: Exception | None) -> None:
        if isinstance(failure, ModelError):
            raise failure
        if failure:  # Its text may hold anything, so it stays in the log.
            status = failure.status if isinstance(failure, RouteError) else 500
            message = f"The route failed. The server's log has the cause, under {self._exchange.id}."
            raise ModelError(
                message, "invalid_request" if status in (400, 409) else "provider", status=status
            )
        headers = self._exchange.headers

        def tokens(name: str) -> int:
            return int(
                headers.get(f"CamelOpenAIAgentic{name}Tokens") or headers.get(f"CamelOpenAI{name}Tokens") or 0
            )

        reply = Reply(Message.assistant("".join(self._text)), "stop", turn_id=os.urandom(12).hex())
        reply.usage, reply.charged = Usage(tokens("Prompt"), tokens("Completion")), headers.get("CamelAiCost")
        reply.provider, reply.model, reply.created = "route", self._model.name, time.time()
        self._finish(reply)

    async def aclose(self) -> None:
        """An effect that has begun runs to its end, with no one to hear of it."""
        self._is_abandoned = True
        while not self._chunks.empty():
            self._chunks.get_nowait()
        if not self._exchange.unit.has_effects:
            self._work.cancel()
