"""The simulator: its thread, its script and its record of requests."""

import asyncio
import socket
import threading
from collections import deque
from contextlib import suppress
from typing import Self
from weakref import WeakSet

import msgspec
from aiohttp import web

from cameleer_llm.testing.simulator.apis import endpoint_uri, find_api
from cameleer_llm.testing.simulator.delivery import Delivery
from cameleer_llm.testing.simulator.steps import Answer, Fault, Received, Step, Verbatim
from cameleer_llm.testing.simulator.wire import Rejection, Wire

BACKLOG = 4096
MAX_BODY_BYTES = 128 * 2**20
MAX_KEPT_BYTES = 256 * 2**20
MAX_KEPT_REQUESTS = 2000


class Simulator:
    """A loopback server that answers, and refuses, as the model providers do.

    It runs on a thread of its own, so it serves sync and async callers alike. With `api_key`, any other
    key is refused. `verify_signatures=False` admits reasoning that a real provider signed.
    """

    def __init__(self, port: int = 0, api_key: str | None = None, *, verify_signatures: bool = True) -> None:
        self.port = port
        self.api_key = api_key
        self.verify_signatures = verify_signatures
        self.default: Step | None = None
        self.requests: list[Received] = []
        self.count = 0
        self.connections = 0
        self._script: deque[Step] = deque()
        self._kept_bytes = 0
        self._transports: WeakSet[asyncio.Transport] = WeakSet()
        self._thread: threading.Thread | None = None

    @property
    def url(self) -> str:
        if not self.port:
            raise RuntimeError("The simulator has no port until it is started")
        return f"http://127.0.0.1:{self.port}"

    def endpoint(self, api: str, model: str = "sim-model", **options: object) -> str:
        """The URI of an endpoint that calls this simulator. An option set to None is left out."""
        return endpoint_uri(
            api, self.url, {"apiKey": self.api_key or "simulated-key", "model": model, **options}
        )

    def script(self, *steps: Step) -> None:
        """Queue steps, one for each request that is not rejected."""
        self._script.extend(steps)

    def start(self) -> Self:
        if self._thread is None:
            # Bound here, so that the caller sees a taken port, and may connect before the thread is up.
            listener = socket.create_server(("127.0.0.1", self.port), backlog=BACKLOG)
            self.port = listener.getsockname()[1]
            self._loop = asyncio.SelectorEventLoop()
            self._stopping = asyncio.Event()
            self._thread = threading.Thread(target=self._run, args=[listener], name="simulator", daemon=True)
            self._thread.start()
        return self

    def stop(self) -> None:
        """Close the port and every connection, without waiting for slow replies."""
        if self._thread is not None:
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()
            self._thread = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _run(self, listener: socket.socket) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(listener))

    async def _serve(self, listener: socket.socket) -> None:
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.router.add_post("/{path:.*}", self._handle)
        runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.001)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=BACKLOG).start()
        await self._stopping.wait()
        await runner.cleanup()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if not (found := find_api(request.rel_url.raw_path)):
            return web.json_response(
                {"error": {"message": f"No API is served at {request.path}"}}, status=404
            )
        api, wire_format, path_model = found
        received = Received(api, request.raw_path, request.headers, await request.read())
        with suppress(ValueError, RecursionError):
            received.body = msgspec.json.decode(received.raw)
        wire = wire_format(received, path_model, self.verify_signatures)
        received.model, received.stream = wire.model, wire.stream
        if refusal := self._refusal(wire, received):
            received.rejected = refusal.message
        self._record(received, request.transport)
        step = refusal or self._next_step(wire, received)
        try:
            return await Delivery(request, wire).send(step, len(received.raw))
        except ConnectionError:
            received.disconnected = True
            return web.Response()
        except asyncio.CancelledError:
            received.disconnected = not self._stopping.is_set()
            raise

    def _refusal(self, wire: Wire, received: Received) -> Fault | None:
        if self.api_key is not None and wire.key != self.api_key:
            return wire.wrong_key().fault
        if not isinstance(received.body, dict):
            return Fault(400, "The request body is not a JSON object.")
        try:
            wire.check()
        except Rejection as rejection:
            return rejection.fault
        # The checks read a request as if it were well formed, which spares each a test of its shape.
        except KeyError as missing:
            return Fault(400, f"Missing required field {missing}.")
        except (AttributeError, TypeError, ValueError) as error:
            return Fault(400, f"A field has the wrong type: {error}.")
        return None

    def _next_step(self, wire: Wire, received: Received) -> Answer | Fault | Verbatim:
        step = self._script.popleft() if self._script else self.default
        while callable(step):
            step = step(received)
        if step is None:
            step = wire.unscripted()
        return Answer(step) if isinstance(step, str) else step

    def _record(self, received: Received, transport: asyncio.Transport | None) -> None:
        if transport is not None and transport not in self._transports:
            self._transports.add(transport)
            self.connections += 1
        if not self.requests:  # The test may have cleared the list.
            self._kept_bytes = 0
        self.requests.append(received)
        self.count += 1
        self._kept_bytes += len(received.raw)
        while len(self.requests) > MAX_KEPT_REQUESTS or self._kept_bytes > MAX_KEPT_BYTES:
            self._kept_bytes -= len(self.requests.pop(0).raw)
