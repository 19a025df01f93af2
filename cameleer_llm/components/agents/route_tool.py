"""ai-tool:NAME makes a route a tool. Each argument is a header, and the body at the end is the result."""

import logging
import re
from collections.abc import Callable
from typing import Annotated, Any

import msgspec

from cameleer_llm.agent.signature import InvalidArguments
from cameleer_llm.agent.tools import Action, Tool, ToolContext, ToolError, Unsettled, always, key_reader
from cameleer_llm.components.agents.state import exchange_for_call
from cameleer_llm.components.agents.toolbox import Toolbox
from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.logs import logged
from cameleer_llm.core.messages import Json
from cameleer_llm.core.options import Duration, Options
from cameleer_llm.core.request import ToolSpec
from cameleer_llm.core.shapes import checker_for
from cameleer_llm.engine import Component, Endpoint, Exchange, Processor, Route
from cameleer_llm.engine.errors import RouteError, class_name
from cameleer_llm.engine.languages.simple import Simple
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.values import is_true, to_bool, to_text

log = logging.getLogger("cameleer")

_HEADER = re.compile(r"\bheaders?(?:\.|\['?|As\()([\w-]+)")
_TYPES = ("string", "integer", "number", "boolean", "array", "object")


class ToolOptions(Options, frozen=True):
    description: Annotated[str | None, "What the model reads; by default the name."] = None
    tags: Annotated[
        tuple[str, ...], "Who gets it. With none, every model that has tools does, and no outside agent."
    ] = ()
    parameter: Annotated[
        dict[str, str], "`parameter.P=TYPE`, with `parameter.P.description`, `.required` and `.enum`."
    ] = {}  # noqa: RUF012
    arg_schema: Annotated[str | None, "Or the arguments' JSON Schema, as text or `resource:`."] = None
    arguments_as_body: Annotated[bool, "The body is the arguments, as a map."] = False
    read_only_hint: Annotated[bool | None, "It has no effects, so it just runs."] = None
    idempotent_hint: Annotated[bool | None, "It may run again when its outcome is unknown."] = None
    destructive_hint: Annotated[bool | None, "Shown to MCP clients."] = None
    open_world_hint: Annotated[bool | None, "Shown to MCP clients."] = None
    title: Annotated[str | None, "Shown to MCP clients."] = None
    return_direct: Annotated[bool, "Its result is the run's answer."] = False
    idempotency_key: Annotated[
        str | None,
        "What makes two calls one action: names of arguments and `context.VARIABLE`, or Simple text.",
    ] = None
    key_ttl: Annotated[Duration | None, "When that key expires; by default never."] = None
    approval: Annotated[str | None, "`true`, or a Simple predicate that says when a person must agree."] = (
        None
    )
    compensation: Annotated[str | None, "An endpoint that undoes it. Its body is the result."] = None
    reconcile: Annotated[str | None, "An endpoint that finds out an unknown outcome."] = None
    timeout: Annotated[
        Duration | None, "After this the outcome is unknown, and the route runs on; 0 is none."
    ] = None


def consume(endpoint: Endpoint, route: Route) -> None:
    engine, options = endpoint.engine, endpoint.options(ToolOptions)
    name, schema = endpoint.required_path("ai-tool:NAME"), _schema(options, endpoint)
    checker_for(schema)
    declared = list(schema["properties"])
    # A header that is never set would let every call through unapproved.
    for header in _HEADER.findall(f"{options.approval} {options.idempotency_key}"):
        if header.lower() not in map(str.lower, declared) and not header.startswith("Camel"):
            raise ConfigError(
                f"${{header.{header}}} is not an argument of {name}. {suggest(header, declared)}"
            )

    def start(arguments: Json, call: ToolContext) -> Exchange:
        exchange = exchange_for_call({key: arguments[key] for key in declared if key in arguments}, call)
        exchange.body = arguments if options.arguments_as_body else call.result
        return exchange

    def hook(uri: str | None, action: Callable[..., Action]) -> Action | None:
        return action(endpoint.resolve(uri), start, engine) if uri else None

    hints = {
        "title": options.title,
        "readOnlyHint": options.read_only_hint,
        "idempotentHint": options.idempotent_hint,
        "destructiveHint": options.destructive_hint,
        "openWorldHint": options.open_world_hint,
    }
    tool = Tool(
        ToolSpec(name, options.description or name, schema),
        _running(route.process, start, engine),
        read_only=bool(options.read_only_hint),
        idempotent=bool(options.idempotent_hint),
        key=_key(options.idempotency_key, name, declared, engine) if options.idempotency_key else None,
        key_ttl=options.key_ttl,
        approval=_approval(options.approval, start, engine),
        reconcile=hook(options.reconcile, _asking),
        compensate=hook(options.compensation, _running),
        timeout=options.timeout,
        stoppable=False,
        ends_run=options.return_direct,
        tags=options.tags,
        annotations={hint: value for hint, value in hints.items() if value is not None},
    )
    engine.shared(Toolbox).add(tool)


Start = Callable[[Json, ToolContext], Exchange]


async def _result_of(process: Processor, exchange: Exchange, engine: Engine) -> Any:
    async def to_the_end(exchange: Exchange) -> None:
        await process(exchange)
        await exchange.read_body()
        if exchange.unit.dead_lettered and exchange.exception:
            raise exchange.exception  # Parked is not done.
        if exchange.stopped and exchange.headers.get("CamelAiRunStatus") == "waiting":
            raise Unsettled(f"stopped at an agent, whose run {exchange.headers['CamelAiRunId']} is waiting")

    await engine.run(to_the_end, exchange)
    return to_text(exchange.body) if isinstance(exchange.body, bytes) else exchange.body


def _running(process: Processor, start: Start, engine: Engine) -> Action:
    async def run(arguments: Json, call: ToolContext) -> Any:
        exchange = start(arguments, call)
        try:
            result = await _result_of(process, exchange, engine)
        except Exception as error:
            if isinstance(error, ToolError | Unsettled) or exchange.unit.has_lasting_effects:
                raise
            log.warning("Call %s failed, having changed nothing: %s", call.idempotency_key, logged(error))
            raise ToolError(f"{_for_the_model(error)} Nothing was changed.") from error
        return "No result" if result is None else result

    return run


def _asking(process: Processor, start: Start, engine: Engine) -> Action:
    """A reconcile route that merely fails has found out nothing. Only its own ToolError says "it did not happen"."""
    return lambda arguments, call: _result_of(process, start(arguments, call), engine)


def _for_the_model(error: Exception) -> str:
    """A failure's text goes to the model only if it is about the call, and not about a back end."""
    if isinstance(error, RouteError) and "statusCode" in error.details:
        return f"A back end answered {error.details['statusCode']}."
    if isinstance(error, RouteError) and (error.status == 400 or error.details.get("is_thrown")):
        return f"{error}".rstrip(".") + "."
    return f"The tool failed with {class_name(error).rpartition('.')[2]}."


def _approval(rule: str | None, start: Start, engine: Engine) -> Action | None:
    if rule is None or "${" not in rule:
        if rule and rule.strip().lower() not in ("true", "false"):
            raise ConfigError("approval is true, false, or a predicate such as ${header.amount} > 200.")
        return always if rule and to_bool(rule) else None
    holds = Simple(engine).predicate(rule)

    async def ask(arguments: Json, call: ToolContext) -> bool:
        return is_true(holds(start(arguments, call)))

    return ask


def _key(written: str, name: str, declared: list[str], engine: Engine) -> Callable[[Json, Json], object]:
    if "${" not in written:
        return key_reader([each.strip() for each in written.split(",")], declared, name)
    functions = [part for part in Simple(engine).parts(written) if not isinstance(part, str)]

    def read(arguments: Json, context: Json) -> object:
        exchange = exchange_for_call(arguments, ToolContext("", context))
        exchange.body = arguments
        values = [function(exchange) for function in functions]
        if any(value is None or value == "" for value in values):
            raise InvalidArguments([f"{written} identifies this action, and has no value"])
        return values

    return read


def _schema(options: ToolOptions, endpoint: Endpoint) -> Json:
    if options.arg_schema is None:
        return _schema_of_parameters(options.parameter)
    if options.parameter:
        raise ConfigError("Give either argSchema or parameter.*, not both.")
    try:
        schema = msgspec.json.decode(endpoint.resource(options.arg_schema), type=Json)
    except msgspec.DecodeError as error:
        raise ConfigError(f"argSchema is not a JSON object: {error}") from None
    if schema.get("type") != "object" or not isinstance(schema.get("properties"), dict):
        raise ConfigError('argSchema needs "type": "object", and "properties".')
    return schema


def _schema_of_parameters(written: dict[str, str]) -> Json:
    properties: dict[str, Json] = {}
    required = []
    for key, value in sorted(written.items(), key=lambda item: "." in item[0]):
        name, _, facet = key.partition(".")
        own = properties.setdefault(name, {"type": "string"})
        if not facet and value in _TYPES:
            own["type"] = value
        elif not facet:
            raise ConfigError(f"parameter.{name} has the unknown type '{value}'. {suggest(value, _TYPES)}")
        elif facet == "description":
            own["description"] = value
        elif facet == "required" and value.lower() in ("true", "false"):
            required += [name] * to_bool(value)
        elif facet == "enum":
            choices = [choice.strip() for choice in value.split(",")]
            own["enum"] = (
                choices if own["type"] == "string" else [_literal(choice, name) for choice in choices]
            )
        else:
            raise ConfigError(f"parameter.{key} is not description, enum, or required=true or false.")
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _literal(text: str, name: str) -> object:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        raise ConfigError(f"'{text}' in parameter.{name}.enum is not of the parameter's type.") from None


component = Component(consumer=consume, path="toolName", options=ToolOptions)
