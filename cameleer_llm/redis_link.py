"""The way to a Redis server: connections for each event loop, a time limit, and one kind of error."""

import asyncio
import hashlib
import re
from typing import Any
from urllib.parse import urlsplit

from cameleer_llm.core.errors import ConfigError, needs_extra
from cameleer_llm.core.pools import Pools

with needs_extra("redis", "Redis"):
    from redis.asyncio import ConnectionPool, Redis
    from redis.asyncio.connection import parse_url
    from redis.exceptions import NoScriptError, RedisError, ResponseError

MAX_CONNECTIONS = 16


class RedisFailure(Exception):
    """Redis did not carry out a command."""


class RedisDown(RedisFailure):
    """It did not even answer, so the command may yet be carried out."""


class Script:
    """Lua, which Redis runs as one step."""

    def __init__(self, text: str) -> None:
        self.text, self.digest = text, hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()


class _Client:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.redis = Redis.from_pool(ConnectionPool(**settings))
        self.free = asyncio.Semaphore(settings["max_connections"])
        self.failures, self.last_failure = 0, ""


_clients: Pools[_Client] = Pools(lambda client: client.redis.aclose())


class RedisLink:
    def __init__(self, url: str, timeout: float) -> None:
        """The URL's `socket_timeout` replaces `timeout`."""
        try:
            parts = urlsplit(url)
            given: dict[str, Any] = dict(parse_url(url))
            if not (parts.path if parts.scheme == "unix" else re.fullmatch(r"/?\d*", parts.path)):
                raise ValueError
            if "@" in parts.query + parts.fragment:  # A password's tail, so what passes for the host is not.
                raise ValueError
            self._timeout = given.pop("socket_timeout", timeout)
            # One limit covers the whole exchange. Version 2 of the protocol is the one that every server has.
            self._settings: dict[str, Any] = {
                "max_connections": MAX_CONNECTIONS,
                "socket_timeout": None,
                "protocol": 2,
            } | given
            ConnectionPool(**self._settings).make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError, RedisError):  # Their words may quote a piece of the password.
            raise ConfigError(
                "A Redis URL is redis://user:password@host:6379/0, rediss://... or unix:///path, with only "
                "redis-py's options after a '?'. Percent-encode any / ? # or @ in the password."
            ) from None
        self._pool_key = (url, timeout)
        self.address = given.get("path") or f"{given.get('host', 'localhost')}:{given.get('port', 6379)}"

    async def call(self, *command: str | bytes | int) -> Any:
        client = (await _clients.join(self, self._pool_key, lambda: _Client(self._settings))).client
        failures = client.failures
        async with client.free:
            if client.failures == failures:  # Else each in the queue would wait out the limit in its turn.
                try:
                    async with asyncio.timeout(self._timeout):
                        return await client.redis.execute_command(*command)  # type: ignore[no-untyped-call]
                except NoScriptError:
                    raise
                except ResponseError as error:
                    raise RedisFailure(f"Redis at {self.address} refused a command: {error}") from None
                except (RedisError, OSError) as error:
                    client.failures += 1
                    client.last_failure = str(error).rstrip(".") or f"no answer in {self._timeout:g} s"
        raise RedisDown(f"Redis at {self.address} cannot be reached: {client.last_failure}.")

    async def run(self, script: Script, keys: list[str], *arguments: str | bytes | int) -> Any:
        try:
            return await self.call("EVALSHA", script.digest, len(keys), *keys, *arguments)
        except NoScriptError:
            return await self.call("EVAL", script.text, len(keys), *keys, *arguments)

    async def aclose(self) -> None:
        await _clients.leave(self)
