"""stream:in starts a route for each line of standard input. stream:out and stream:err write the body."""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future
from typing import Annotated, TextIO

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import Options
from cameleer_llm.engine import Component, Endpoint, Exchange, Processor, Route
from cameleer_llm.engine.errors import BodyTooLarge
from cameleer_llm.engine.exchange import TextStream
from cameleer_llm.engine.values import MAX_BODY_BYTES, to_bytes, to_text


class StreamOptions(Options, frozen=True):
    prompt_message: Annotated[str, "Written before each line is read."] = ""
    read_line: Annotated[bool, "If false, all of the input is one message."] = True
    append_new_line: Annotated[bool, "End what is written with a line break."] = True


async def _read_some() -> bytes:
    # In a daemon thread, and past sys.stdin's lock, so that a read that never ends does not hold up the exit.
    result: Future[bytes] = Future()
    result.set_running_or_notify_cancel()

    def read() -> None:
        try:
            result.set_result(os.read(0, 65536))
        except OSError as error:
            result.set_exception(error)

    threading.Thread(target=read, daemon=True).start()
    return await asyncio.wrap_future(result)


async def _messages(by_line: bool) -> AsyncIterator[bytearray]:
    pending = bytearray()
    while chunk := await _read_some():
        *line_ends, rest = chunk.split(b"\n") if by_line else [chunk]
        for end in line_ends:
            yield (pending + end).removesuffix(b"\r")
            pending.clear()
        pending += rest
        if len(pending) > MAX_BODY_BYTES:
            raise BodyTooLarge("A message on standard input", MAX_BODY_BYTES)
    if pending:
        yield pending


async def _write(output: TextIO, data: bytes) -> None:
    def write() -> None:
        output.buffer.write(data)
        output.buffer.flush()

    if data:
        await asyncio.to_thread(write)


def consume(endpoint: Endpoint, route: Route) -> None:
    options = endpoint.options(StreamOptions)
    if endpoint.uri.path != "in":
        raise ConfigError(f"A route can start from stream:in, but not from {endpoint.uri}.")

    async def read() -> None:
        await _write(sys.stdout, options.prompt_message.encode())
        async for message in _messages(options.read_line):
            await endpoint.engine.deliver(route.process, Exchange(to_text(message)))
            await _write(sys.stdout, options.prompt_message.encode())

    if endpoint.engine.workers.number == 1:  # The others have no standard input.
        endpoint.engine.add_source(read)


def produce(endpoint: Endpoint) -> Processor:
    ending = b"\n" * endpoint.options(StreamOptions).append_new_line
    if endpoint.uri.path not in ("out", "err"):
        raise ConfigError(f"A route can write to stream:out or stream:err, but not to {endpoint.uri}.")

    async def write(exchange: Exchange) -> None:
        output = sys.stdout if endpoint.uri.path == "out" else sys.stderr
        if isinstance(exchange.body, TextStream):
            async for chunk in exchange.body:
                await _write(output, chunk.encode())
            await _write(output, ending)
        elif exchange.body is not None:
            await _write(output, to_bytes(exchange.body) + ending)

    return write


component = Component(producer=produce, consumer=consume, path="kind", options=StreamOptions, internal=True)
