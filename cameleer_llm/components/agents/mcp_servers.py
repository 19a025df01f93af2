"""Camel's `mcpServer.NAME.*` options, as the servers that they describe."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Literal

from cameleer_llm.agent.facade import ToolSource
from cameleer_llm.agent.mcp import McpServer
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import Options, Secret


class McpServerOptions(Options, frozen=True):
    transport_type: Annotated[
        Literal["stdio", "streamableHttp"] | None, "By default it follows from `url` or `command`."
    ] = None
    url: Annotated[Secret | None, "The server's address."] = None
    header: Annotated[dict[str, Secret], "Sent to it: `header.NAME=value`."] = {}  # noqa: RUF012
    command: Annotated[str | None, "Or the program that is the server."] = None
    args: Annotated[tuple[Secret, ...], "Its arguments, with commas between them."] = ()
    env: Annotated[dict[str, Secret], "Its environment: `env.NAME=value`."] = {}  # noqa: RUF012
    tool_names: Annotated[tuple[str, ...], "The tools to use; by default all."] = ()
    read_only: Annotated[tuple[str, ...], "The tools that have no effects."] = ()
    trust_hints: Annotated[bool, "Believe the server's read-only and idempotent hints."] = False
    approval: Annotated[
        tuple[str, ...], "The tools that wait for a person, or `true` for all that have effects."
    ] = ()
    prefix: Annotated[str, "Goes before each name that the model sees."] = ""


def servers_named(written: Mapping[str, str], timeout: float) -> list[ToolSource]:
    by_server: dict[str, dict[str, str]] = defaultdict(dict)
    for key, value in written.items():
        name, _, option = key.partition(".")
        if not option:
            raise ConfigError(f"mcpServer.{name} lacks the server's name or an option: mcpServer.NAME.url.")
        by_server[name][option] = str(value)
    servers: list[ToolSource] = []
    for name, options in by_server.items():
        try:
            servers.append(_server(McpServerOptions.parse(options), timeout))
        except ConfigError as error:
            raise ConfigError(f"mcpServer.{name}: {error}") from None
    return servers


def _server(options: McpServerOptions, timeout: float) -> McpServer:
    needed = "command" if options.transport_type == "stdio" else "url"
    if options.transport_type and not getattr(options, needed):
        raise ConfigError(f"transportType={options.transport_type} needs a {needed}.")
    return McpServer(
        options.url,
        headers=options.header,
        command=options.command,
        args=options.args,
        env=options.env,
        tools=options.tool_names or None,
        read_only=options.read_only,
        trust_hints=options.trust_hints,
        approval={"true": True, "false": False}.get(",".join(options.approval).lower(), options.approval),
        prefix=options.prefix,
        timeout=timeout,
    )
