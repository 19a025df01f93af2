"""log:NAME logs the exchange. Headers that look like credentials are masked."""

import logging
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from msgspec import Meta

from cameleer_llm.components.wire import CREDENTIAL
from cameleer_llm.core.options import Options
from cameleer_llm.engine import Component, Endpoint, Exchange, Processor
from cameleer_llm.engine.settings import LOG_LEVELS, LogLevel
from cameleer_llm.engine.values import to_text, type_name


class LogOptions(Options, frozen=True):
    level: Annotated[LogLevel, "Its level."] = "INFO"
    show_all: Annotated[bool, "Show all of the following."] = False
    show_exchange_id: Annotated[bool, "The exchange's id."] = False
    show_route_id: Annotated[bool, "The route's id."] = False
    show_exchange_pattern: Annotated[bool, "InOut if someone waits for the reply."] = False
    show_properties: Annotated[bool, "The properties."] = False
    show_variables: Annotated[bool, "The variables."] = False
    show_headers: Annotated[bool, "The headers."] = False
    show_body_type: Annotated[bool, "The body's type."] = True
    show_body: Annotated[bool, "The body."] = True
    show_exception: Annotated[bool, "The failure that is being handled."] = False
    show_caught_exception: Annotated[bool, "The same."] = False
    show_streams: Annotated[bool, "A streamed body is always shown, joined."] = True
    multiline: Annotated[bool, "Put each on its own line."] = False
    skip_body_line_separator: Annotated[bool, "Leave out the body's line breaks."] = True
    plain: Annotated[bool, "Log the body alone."] = False
    max_chars: Annotated[int, "Cut each value at this length.", Meta(ge=1)] = 10_000


def _masked(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: "xxxxx" if CREDENTIAL.fullmatch(name) else value for name, value in sorted(values.items())}


def _line(exchange: Exchange, options: LogOptions) -> str:
    def body() -> str:
        text = "[Body is null]" if exchange.body is None else to_text(exchange.body)
        if options.plain or not options.skip_body_line_separator:
            return text
        return "".join(text[: 2 * options.max_chars].splitlines())  # Splitting all of it could take seconds.

    if options.plain:
        return body()
    pattern = "InOut" if exchange.expects_reply else "InOnly"
    fields: list[tuple[bool, str, Callable[[], object]]] = [
        (options.show_exchange_id, "Id", lambda: exchange.id),
        (options.show_route_id, "RouteId", lambda: exchange.route_id),
        (options.show_exchange_pattern, "ExchangePattern", lambda: pattern),
        (options.show_properties, "Properties", lambda: _masked(exchange.properties)),
        (options.show_variables, "Variables", lambda: _masked(exchange.variables)),
        (options.show_headers, "Headers", lambda: _masked(exchange.headers)),
        (options.show_body_type, "BodyType", lambda: type_name(exchange.body)),
        (options.show_body, "Body", body),
        (
            options.show_exception or options.show_caught_exception,
            "CaughtException",
            lambda: exchange.exception,
        ),
    ]
    shown = [
        f"{name}: {to_text(value)[: options.max_chars]}"
        for is_wanted, name, read in fields
        if (is_wanted or options.show_all) and (value := read()) is not None
    ]
    return (
        "Exchange[\n  " + "\n  ".join(shown) + "\n]" if options.multiline else f"Exchange[{', '.join(shown)}]"
    )


def produce(endpoint: Endpoint) -> Processor:
    options = endpoint.options(LogOptions)
    logger, level = logging.getLogger("cameleer.route"), LOG_LEVELS[options.level]
    # Loggers are never freed, so a name that messages choose must not make one.
    if not endpoint.is_dynamic:
        logger = logger.getChild(endpoint.required_path("log:NAME"))

    async def log(exchange: Exchange) -> None:
        if logger.isEnabledFor(level):
            if options.show_body or options.show_all or options.plain:
                await exchange.read_body()
            logger.log(level, "%s", _line(exchange, options))

    return log


component = Component(producer=produce, path="loggerName", options=LogOptions, read_only=True, internal=True)
