"""The two things that a batch can be sent through: a model, or a route."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import Protocol

import msgspec

from cameleer_llm.batch.lines import CHAT, EMBEDDINGS, MESSAGES, RESPONSES, Ask, BadLine, id_of, read_ask
from cameleer_llm.batch.results import Record
from cameleer_llm.components.wire import without_camels
from cameleer_llm.core.messages import Json
from cameleer_llm.core.reply import Result
from cameleer_llm.engine import Exchange, Processor
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.values import to_json, to_text
from cameleer_llm.server.gateway.catalog import Entry
from cameleer_llm.server.gateway.clients.asked import Asked
from cameleer_llm.server.gateway.clients.chat import ChatAsked
from cameleer_llm.server.gateway.clients.messages import MessagesAsked
from cameleer_llm.server.gateway.clients.responses import ResponsesAsked
from cameleer_llm.server.gateway.embeddings import read_embeddings
from cameleer_llm.server.gateway.route_model import exchange_asking

_FORMATS: dict[str, type[Asked]] = {CHAT: ChatAsked, RESPONSES: ResponsesAsked, MESSAGES: MessagesAsked}


class Checkpoint(Protocol):
    def __call__(self, record: Record, *, synced: bool) -> Awaitable[None]:
        """Writes down a line that is not finished."""


class Sender(Protocol):
    def identity(self, fields: Json) -> object:
        """All of a line that its result depends on. Raises BadLine."""

    async def send(self, fields: Json, record: Record, checkpoint: Checkpoint) -> None:
        """Fills in the record, or raises."""


class ModelSender:
    def __init__(self, entry: Entry, system: str | None, warn: Callable[[str], None]) -> None:
        assert entry.target
        self._entry, self._target, self._system, self._warn = entry, entry.target, system, warn

    def identity(self, fields: Json) -> object:
        ask = self._read(fields)
        for name in ask.others:
            self._warn(f'The field "{name}" is not sent to the model.')
        return id_of(fields), ask.path, ask.body

    def _read(self, fields: Json) -> Ask:
        if (ask := read_ask(fields)) is None:
            raise BadLine('It has no "prompt", no "messages", and no "custom_id" with a "body".')
        if "prompt" in fields and self._target.api == "openai-embeddings":
            return Ask(EMBEDDINGS, {"input": fields["prompt"]}, ask.others)
        return ask

    async def send(self, fields: Json, record: Record, checkpoint: Checkpoint) -> None:
        ask = self._read(fields)
        result, whole = await (self._embed if ask.path == EMBEDDINGS else self._chat)(ask, record)
        record.status, record.model = "ok", f"{result.provider}/{result.model}"
        if ask.is_vendors:
            body = msgspec.json.format(whole(), indent=-1)  # A provider's own JSON may have line breaks.
            record.response = {"status_code": 200, "body": msgspec.Raw(body)}

    async def _chat(self, ask: Ask, record: Record) -> tuple[Result, Callable[[], bytes]]:
        asked = _asked(ask.path, self._with_system(ask), self._target.model)
        reply = await (await self._entry.chat.open(asked.request)).whole()
        record.output, record.finish = reply.text, reply.finish
        record.tool_calls = [
            {"id": call.id, "name": call.name, "arguments": call.invalid_arguments or call.arguments}
            for call in reply.tool_calls
        ] or None
        for name in asked.dropped:
            self._warn(f'The field "{name}" is dropped, since this provider has no such thing.')
        return reply, lambda: asked.whole(reply)

    async def _embed(self, ask: Ask, record: Record) -> tuple[Result, Callable[[], bytes]]:
        asked, _ = read_embeddings(msgspec.json.encode(ask.body | {"model": self._target.model}))
        result = await (await self._entry.embeddings.open(asked.request(self._target))).whole()
        if not ask.is_vendors:  # Vectors are too large to write twice.
            record.output = result.vectors[0]
        return result, lambda: asked.whole(result)

    def _with_system(self, ask: Ask) -> Json:
        """A line's own system prompt wins."""
        if not self._system:
            return ask.body
        if ask.path != CHAT:
            return {"system" if ask.path == MESSAGES else "instructions": self._system} | ask.body
        if ask.body["messages"][0]["role"] in ("system", "developer"):
            return ask.body
        return ask.body | {"messages": [{"role": "system", "content": self._system}, *ask.body["messages"]]}


class RouteSender:
    def __init__(self, engine: Engine, producer: Processor) -> None:
        self._engine, self._producer = engine, producer

    def identity(self, fields: Json) -> object:
        if (ask := read_ask(fields)) and ask.path == EMBEDDINGS:
            raise BadLine("A route has no embeddings.")
        return fields

    async def send(self, fields: Json, record: Record, checkpoint: Checkpoint) -> None:
        exchange, is_first_try, had_effects = _exchange(fields), record.run is None, record.effects
        unit = exchange.unit
        exchange.scope = unit.request_key = record.run = record.run or f"batch-{os.urandom(12).hex()}"
        unit.repeat_of(record.run)
        marks: dict[str, asyncio.Future[None]] = {}

        async def before_effect(is_journaled: bool) -> None:
            # Another try finds an agent's run again by its name, and so repeats none of its tools.
            if not is_journaled or self._engine.store.is_in_memory:
                record.status, record.effects = "unknown", True
            if record.status not in marks:
                marks[record.status] = asyncio.ensure_future(checkpoint(record, synced=True))
            await asyncio.shield(marks[record.status])

        async def process(exchange: Exchange) -> None:
            await self._producer(exchange)
            await exchange.read_body()

        unit.before_effect = before_effect
        await checkpoint(record, synced=False)
        try:
            await self._engine.run(process, exchange)
        except Exception:
            if not unit.has_lasting_effects:  # Nothing began, or a saga has undone it.
                record.effects, record.run = had_effects, None if is_first_try else record.run
            raise
        finally:
            unit.before_effect = None
        body, is_waiting = exchange.body, exchange.headers.get("CamelAiRunStatus") == "waiting"
        is_json = body is None or isinstance(body, dict | list | int | float)
        record.output = msgspec.Raw(to_json(body)) if is_json else to_text(body)
        record.status = "waiting" if is_waiting else "ok"


def _asked(path: str, body: Json, model: str) -> Asked:
    return _FORMATS[path](msgspec.json.encode(body | {"model": model}), ())


def _exchange(fields: Json) -> Exchange:
    """A request reaches the route as it would through the gateway. Any other object is the body."""
    if (ask := read_ask(fields)) is None:
        exchange = Exchange(fields)
        exchange.expects_reply = True
        return exchange
    exchange = exchange_asking(_asked(ask.path, ask.body, "route").request)
    headers = ask.others | id_of(fields)
    exchange.receive(without_camels(headers.items()))
    return exchange
