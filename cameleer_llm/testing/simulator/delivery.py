"""Putting a step on the socket, with its delays and its ways of breaking off."""

import asyncio
import socket
import struct
from collections.abc import Iterable
from itertools import chain

import msgspec
from aiohttp import web

from cameleer_llm.testing.simulator.reply import Reply
from cameleer_llm.testing.simulator.steps import Answer, Fault, Verbatim
from cameleer_llm.testing.simulator.wire import Wire

JSON = "application/json"


class Delivery:
    def __init__(self, request: web.BaseRequest, wire: Wire) -> None:
        self._request = request
        self._wire = wire
        self._headers = {wire.request_id_header: f"req_{wire.id}"}

    async def send(self, step: Answer | Fault | Verbatim, request_size: int) -> web.StreamResponse:
        if isinstance(step, Verbatim):
            return await self._verbatim(step)
        if step.delay:
            await asyncio.sleep(step.delay)
        if isinstance(step, Fault):
            return self._reset() if step.reset else self._fault(step)
        reply = Reply(step, request_size)
        return await (self._streamed(step, reply) if self._wire.stream else self._whole(step, reply))

    def _fault(self, fault: Fault) -> web.Response:
        body = msgspec.json.encode(self._wire.error(fault))
        headers = self._headers | self._wire.error_headers(fault)
        return web.Response(body=body, status=fault.status, headers=headers, content_type=JSON)

    async def _whole(self, answer: Answer, reply: Reply) -> web.StreamResponse:
        if answer.then == "error":
            return self._fault(self._wire.overloaded)
        body = msgspec.json.encode(self._wire.whole(reply))
        response = web.StreamResponse(headers=self._headers | {"content-type": JSON})
        if answer.then:
            await self._write(response, [body[: len(body) // 2]])
            return await self._break_off(response, answer)
        response.content_length = len(body)
        await response.prepare(self._request)
        await response.write_eof(body)
        return response

    async def _streamed(self, answer: Answer, reply: Reply) -> web.StreamResponse:
        wire = self._wire
        response = web.StreamResponse(headers=self._headers | {"content-type": wire.stream_type})
        await self._write(response, chain(wire.opening(reply), wire.content(reply)), answer.chunk_delay)
        if answer.then not in (None, "error"):
            return await self._break_off(response, answer)
        # One write, so that a client that leaves at the final event has not left early.
        await response.write_eof(wire.stream_error() if answer.then else b"".join(wire.ending(reply)))
        return response

    async def _verbatim(self, step: Verbatim) -> web.StreamResponse:
        streams = self._wire.stream and step.status == 200
        response = web.StreamResponse(status=step.status, headers=step.headers)
        response.headers.setdefault("content-type", self._wire.stream_type if streams else JSON)
        body = step.body.encode() if isinstance(step.body, str) else step.body
        *first, last = [body] if isinstance(body, bytes) else body or [b""]
        # The pause lets the client read each write on its own.
        await self._write(response, first, pause=0.001)
        await response.write_eof(last)
        return response

    async def _write(self, response: web.StreamResponse, chunks: Iterable[bytes], pause: float = 0) -> None:
        await response.prepare(self._request)
        for chunk in chunks:
            await response.write(chunk)
            if pause:
                await asyncio.sleep(pause)

    async def _break_off(self, response: web.StreamResponse, answer: Answer) -> web.StreamResponse:
        if answer.then == "stall":
            await asyncio.Event().wait()
        if answer.then == "reset":
            await asyncio.sleep(0.05)  # A client that sees the reset first discards what it has not read.
            self._reset()
        return response

    def _reset(self) -> web.Response:
        if transport := self._request.transport:
            no_linger = struct.pack("ii", 1, 0)  # Makes the close a TCP reset.
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            transport.abort()
        return web.Response()
