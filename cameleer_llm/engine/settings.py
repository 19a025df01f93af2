"""The camel.* settings, by group, and Camel's log levels."""

from typing import Annotated, Literal

from msgspec import Meta

from cameleer_llm.core.options import Duration, Options
from cameleer_llm.engine.values import MAX_BODY_BYTES

LogLevel = Literal["TRACE", "DEBUG", "INFO", "WARN", "ERROR", "OFF"]
LOG_LEVELS = {"TRACE": 5, "DEBUG": 10, "INFO": 20, "WARN": 30, "ERROR": 40, "OFF": 0}
"""Camel's, as Python's."""


class MainSettings(Options, frozen=True):
    name: Annotated[str, "The application's name, for the log and its sources' leases."] = "cameleer"
    duration_max_messages: Annotated[int, "Stop after this many messages; 0 is never.", Meta(ge=0)] = 0
    duration_max_seconds: Annotated[float, "Stop after this many seconds; 0 is never.", Meta(ge=0)] = 0
    shutdown_timeout: Annotated[float, "Seconds that work in progress gets at shutdown.", Meta(ge=0)] = 45
    source_lease: Annotated[Duration, "How long a dead worker holds up a timer or a folder."] = Duration(10)
    worker_timeout: Annotated[Duration, "When a frozen one of `--workers` is replaced; 0 is never."] = (
        Duration(30)
    )


class ServerSettings(Options, frozen=True):
    enabled: Annotated[bool, "Whether `cameleer run` listens for HTTP."] = True
    host: Annotated[str, "The address to listen on."] = "127.0.0.1"
    port: Annotated[int, "The port; 0 picks a free one.", Meta(ge=0, le=65535)] = 8080
    max_body_size: Annotated[int, "The largest request, in bytes.", Meta(ge=0)] = MAX_BODY_BYTES
    mcp_enabled: Annotated[bool, "Serve the exposed tools over MCP too."] = False
    mcp_tags: Annotated[
        tuple[str, ...], "The tags exposed at `/tools` and over MCP, such as `shop` or `shop*`."
    ] = ()
    mcp_path: Annotated[str, "Where MCP is served.", Meta(pattern=r"^/[^{}?#\s]*$")] = "/mcp"
    mcp_server_name: Annotated[str, "The name that MCP clients see."] = "cameleer"
    mcp_tool_timeout: Annotated[
        Duration, "How long an MCP client waits; 0 is no limit. The tool runs on."
    ] = Duration(20)
    mcp_transport: Annotated[Literal["http"], "Serving over stdio is not supported."] = "http"


class SagaSettings(Options, frozen=True):
    lease: Annotated[Duration, "How long after its worker dies a saga is compensated."] = Duration(30)
    max_retry_attempts: Annotated[int, "Rounds before it is left for a person.", Meta(ge=1)] = 5
    retry_delay: Annotated[Duration, "Time between those rounds."] = Duration(5)


class AgentSettings(Options, frozen=True):
    tools: Annotated[tuple[str, ...], "Python modules whose `@tool` functions the routes may use."] = ()
    lease: Annotated[Duration, "How long a dead worker holds up its runs and calls."] = Duration(30)
    retention: Annotated[Duration, "How long a finished run is kept."] = Duration(30 * 86400)


SETTINGS: dict[str, type[Options]] = {
    "camel.main.": MainSettings,
    "camel.server.": ServerSettings,
    "camel.agent.": AgentSettings,
    "camel.saga.": SagaSettings,
}
