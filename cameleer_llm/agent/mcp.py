"""An MCP server's tools, for an agent. The `mcp` extra is imported at the first connection."""

import asyncio
import atexit
import importlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from cameleer_llm.agent.outcomes import ToolOutput, digest
from cameleer_llm.agent.tools import Tool, ToolContext, ToolError, always, listed
from cameleer_llm.core.errors import ConfigError, needs_extra, suggest
from cameleer_llm.core.messages import Json
from cameleer_llm.core.options import parse_duration
from cameleer_llm.core.request import ToolSpec
from cameleer_llm.core.shapes import checker_for
from cameleer_llm.model.blocking import in_background, run_blocking

if TYPE_CHECKING:
    from mcp.types import Tool as OfferedTool

    from cameleer_llm.agent.mcp_connection import Connection

Names = str | Sequence[str]
MAX_NAME_CHARS = 64


class Unreachable(ConfigError):
    """The server could not be reached, so no call was sent."""


class McpServer:
    """A server at a `url`, or one that `command` starts. Give it to an `Agent` among its `tools`.

    Every tool is taken to have effects that must not be repeated, unless `read_only` names it or `trust_hints`
    takes the server's word. `approval` names the tools that wait for a person; True is all that have effects.
    `tools` picks some, and `prefix` goes before the names that the model sees. All name tools as the server does.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        command: str | os.PathLike[str] | None = None,
        args: Sequence[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
        tools: Names | None = None,
        read_only: Names = (),
        trust_hints: bool = False,
        approval: bool | Names = False,
        prefix: str = "",
        timeout: float | str = 20,
    ) -> None:
        if bool(url) == bool(command):
            raise ConfigError("An MCP server needs either a url or a command.")
        if (args or env) if url else headers:
            raise ConfigError("For an MCP server, headers go with a url, and args and env with a command.")
        if isinstance(args, str):
            raise ConfigError("An MCP server's args are a list, with one item for each argument.")
        for name, value in {**(headers or {}), **(env or {})}.items():
            if not isinstance(value, str):  # Such as None, for a variable that is not set.
                raise ConfigError(f"For an MCP server, {name} must be text, not {type(value).__name__}.")
        self.url, self.headers = url, dict(headers or {})
        self.command, self.args, self.env = (
            os.fspath(command or ""),
            [str(arg) for arg in args],
            dict(env or {}),
        )
        self.label = _host_of(url) if url else self.command
        """For messages. The rest of a URL, and the arguments, may hold a key."""
        self.timeout = parse_duration(timeout, in_uri=False)
        self._picked = None if tools is None else listed(tools)
        self._read_only, self._trust_hints, self._prefix = listed(read_only), trust_hints, prefix
        self._approves_effects = approval is True
        self._approved = () if isinstance(approval, bool) else listed(approval)
        self._by_process: dict[int, list[Connection]] = {}
        """A forked child must neither use its parent's connections nor close them."""

    @property
    def _connections(self) -> list["Connection"]:
        """The last is the one in use. Any before it are finishing their calls."""
        return self._by_process.setdefault(os.getpid(), [])

    async def connect(self) -> list[Tool]:
        with needs_extra("mcp", "An MCP server"):
            await asyncio.to_thread(importlib.import_module, "cameleer_llm.agent.mcp_connection")
        try:
            return self._tools_of(await in_background(self._offered()))
        except BaseException:
            await self.aclose()
            raise

    async def aclose(self) -> None:
        """Waits for the calls in progress. A later call connects again."""
        if self._connections:
            await in_background(self._close())

    def _tools_of(self, offered: Sequence["OfferedTool"]) -> list[Tool]:
        known = [each.name for each in offered]
        for name in (*(self._picked or ()), *self._read_only, *self._approved):
            if name not in known:
                raise ConfigError(f"The MCP server {self.label} has no tool '{name}'. {suggest(name, known)}")
        names = _usable_names(known, self._prefix)
        return [
            self._tool(t, names[t.name]) for t in offered if self._picked is None or t.name in self._picked
        ]

    def _tool(self, offered: "OfferedTool", name: str) -> Tool:
        try:
            checker_for(offered.input_schema)
        except ConfigError as error:
            raise ConfigError(
                f"The MCP tool '{offered.name}' cannot be used, so pick the others. {error}"
            ) from None
        hints = offered.annotations if self._trust_hints else None
        read_only = offered.name in self._read_only or bool(hints and hints.read_only_hint)

        async def run(arguments: Json, call: ToolContext) -> ToolOutput:
            try:
                return await in_background(self._call(offered.name, arguments))
            except Unreachable as error:
                raise ToolError(f"{error} Nothing was run.") from None

        needs_approval = offered.name in self._approved or (self._approves_effects and not read_only)
        return Tool(
            ToolSpec(name, offered.description, offered.input_schema),
            run,
            read_only=read_only,
            idempotent=bool(hints and hints.idempotent_hint),
            approval=always if needs_approval else None,
        )

    # These run on the background loop, so that a connection serves callers on any loop, and outlives them.

    async def _offered(self) -> list["OfferedTool"]:
        return await self._connection().tools()

    async def _call(self, name: str, arguments: Json) -> ToolOutput:
        return await self._connection().call(name, arguments)

    def _connection(self) -> "Connection":
        from cameleer_llm.agent.mcp_connection import Connection

        if not (connections := self._connections):
            atexit.register(self._close_at_exit)
        if not connections or not connections[-1].is_usable():
            connections[:] = [*(each for each in connections if not each.task.done()), Connection(self)]
        return connections[-1]

    async def _close(self) -> None:
        atexit.unregister(self._close_at_exit)
        closing = self._by_process.pop(os.getpid(), [])
        for connection in closing:
            connection.retire()
        if closing:
            await asyncio.wait([connection.task for connection in closing])

    def _close_at_exit(self) -> None:
        run_blocking(self._close())

    def __repr__(self) -> str:
        return f"McpServer({self.label!r})"


def _host_of(url: str) -> str:
    if not re.match(r"https?://[^/?#]", url):
        raise ConfigError("An MCP server's url starts with http:// or https://, and a host.")
    return urlsplit(url).netloc.rpartition("@")[2]


def _usable_names(names: Iterable[str], prefix: str) -> dict[str, str]:
    """MCP allows dots and longer names than providers do. The ledger keeps these, so they must be stable."""
    plain = {name: re.sub(r"[^\w-]|^(?=[\d-]|$)", "_", prefix + name, flags=re.ASCII) for name in names}
    uses = Counter(plain.values())
    return {
        name: mapped
        if len(mapped) <= MAX_NAME_CHARS and (uses[mapped] == 1 or mapped == prefix + name)
        else f"{mapped[: MAX_NAME_CHARS - 9]}_{digest(name)[:8]}"
        for name, mapped in plain.items()
    }
