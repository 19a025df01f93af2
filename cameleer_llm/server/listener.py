"""Listening on a port, and letting the requests in progress finish."""

import asyncio
import math
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.engine.settings import MainSettings, ServerSettings
from cameleer_llm.runtime import Runtime
from cameleer_llm.server.access import is_loopback
from cameleer_llm.server.app import create_app
from cameleer_llm.server.connections import Connection
from cameleer_llm.store import Store, access_keys

KEEP_IDLE_CONNECTION_SECONDS = (
    75  # Longer than clients and load balancers keep one, so that they close it first.
)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Signals are for the program around it, which has more to drain than requests.


async def _has_keys(store: Store) -> bool:
    try:
        return store.exists and bool(await store.read(access_keys.issued))
    finally:
        await store.close()


def _bind(settings: ServerSettings, has_keys: bool) -> socket.socket:
    if not has_keys and not is_loopback(settings.host):
        raise ConfigError(
            f"With no keys, the server listens on loopback only, not on {settings.host}. "
            "Make one first: cameleer keys create NAME"
        )
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such address"
        raise ConfigError(
            f"Cannot listen on {settings.host}, port {settings.port}: {reason}. See --host and --port."
        ) from None


@asynccontextmanager
async def listening(runtime: Runtime) -> AsyncIterator[str]:
    """Starts the runtime and serves it, and gives the base URL. If the port is taken, no route starts."""
    await asyncio.to_thread(runtime.load)
    properties = runtime.engine.properties
    app = await asyncio.to_thread(create_app, runtime)  # It may import the MCP library, or the user's tools.
    with _bind(properties.settings(ServerSettings), await _has_keys(runtime.engine.store)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host, port = listener.getsockname()[:2]
        async with runtime:
            config = uvicorn.Config(
                app,
                lifespan="on",
                http=Connection,
                ws="none",
                timeout_keep_alive=KEEP_IDLE_CONNECTION_SECONDS,
                log_config=None,
                log_level="warning",
                access_log=False,
                server_header=False,
                proxy_headers=False,
                timeout_graceful_shutdown=math.ceil(properties.settings(MainSettings).shutdown_timeout),
            )
            server = _Server(config)
            serving = asyncio.create_task(server.serve([listener]))
            try:
                yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
            finally:
                runtime.engine.stop_sources()
                server.should_exit = True
                await serving
