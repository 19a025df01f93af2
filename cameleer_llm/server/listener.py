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
from cameleer_llm.server.keyring import has_keys

KEEP_IDLE_CONNECTION_SECONDS = 75
"""Longer than clients and load balancers keep one, so that they close it first."""


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Signals are for the program around it, which has more to drain than requests.


async def _allowed_address(runtime: Runtime) -> tuple[str, int]:
    settings = runtime.engine.properties.settings(ServerSettings)
    if not await has_keys(runtime.engine.store) and not is_loopback(settings.host):
        raise ConfigError(
            f"With no keys, the server listens on loopback only, not on {settings.host}. "
            "Make one first: cameleer keys create NAME"
        )
    return settings.host, settings.port


def _bind(host: str, port: int, *, is_shared: bool = False) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048, reuse_port=is_shared)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such address"
        raise ConfigError(f"Cannot listen on {host}, port {port}: {reason}. See --host and --port.") from None


def base_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def reserve_port(runtime: Runtime) -> socket.socket:
    """Keeps the port for workers, who each listen on it so that the kernel spreads connections among them."""
    # The first bind is not shared, or a second server would quietly take some of the first one's connections.
    with _bind(*await _allowed_address(runtime)) as probe:
        family, address = probe.family, probe.getsockname()
    holder = socket.socket(family)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    holder.bind(address)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)  # Else it would keep no one out.
    return holder


@asynccontextmanager
async def listening(runtime: Runtime, reserved_port: int | None = None) -> AsyncIterator[str]:
    """Starts the runtime and serves it, and gives the base URL. If the port is taken, no route starts."""
    await asyncio.to_thread(runtime.load)
    properties = runtime.engine.properties
    app = await asyncio.to_thread(create_app, runtime)  # It may import the MCP library, or the user's tools.
    host, port = await _allowed_address(runtime)
    with _bind(host, reserved_port or port, is_shared=bool(reserved_port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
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
                yield base_url(listener)
            finally:
                runtime.engine.stop_sources()
                server.should_exit = True
                await serving
