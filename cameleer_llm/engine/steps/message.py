"""Steps that set, remove and convert the parts of a message."""

import logging
from collections.abc import Callable, MutableMapping
from dataclasses import replace
from typing import Annotated, Any

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import Options
from cameleer_llm.engine import beans
from cameleer_llm.engine.compiler import EXPRESSION, Compiler, step
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.errors import RouteError, refusal
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.languages import templates
from cameleer_llm.engine.languages.scanning import Compute, Parts, mask
from cameleer_llm.engine.settings import LOG_LEVELS, LogLevel
from cameleer_llm.engine.values import check_charset, converter, crunch, name_matcher, to_text, type_named
from cameleer_llm.engine.variables import check_scope, get_variable, locate, set_variable

_JOIN_BY_HEADER = {
    "camelhttpuri": templates.join_url,
    "camelhttppath": templates.join_path,
    "camelhttpquery": templates.join_query,
    "camelhttprawquery": templates.join_query,
}


class Named(Options, frozen=True):
    name: Annotated[str, "Which one."]


class PatternOptions(Options, frozen=True):
    pattern: Annotated[str, "A name, a prefix with *, or a regular expression."]
    exclude_pattern: Annotated[str | None, "Those to keep."] = None


class ConvertOptions(Options, frozen=True):
    type: Annotated[str, "String, byte[], Integer, Double, Boolean, Map, List and their kin."]
    charset: Annotated[str | None, "The encoding between text and bytes; UTF-8 by default."] = None
    mandatory: Annotated[bool, "If false, a value that does not convert becomes null."] = True


class ConvertNamedOptions(ConvertOptions, frozen=True, kw_only=True):
    name: Annotated[str, "Which one."]
    to_name: Annotated[str | None, "Where the result goes, if not there."] = None


class LogOptions(Options, frozen=True):
    message: Annotated[str, "Simple text."]
    logging_level: Annotated[LogLevel, "Its level."] = "INFO"
    log_name: Annotated[str | None, "The logger; by default the route's id."] = None


class CallOptions(Options, frozen=True):
    ref: Annotated[str | None, "A bean's name."] = None
    bean_type: Annotated[str | None, "Or a Python function or class, as module.name."] = None
    method: Annotated[str | None, "The method, if the bean has several."] = None


@step("transform", Options, *EXPRESSION)
@step("setBody", Options, *EXPRESSION)
def set_body(node: Node, options: Options, compiler: Compiler) -> Processor:
    """Replaces the body."""
    value = compiler.expression(node, templates.join_stored)

    async def run(exchange: Exchange) -> None:
        exchange.body = await value(exchange)

    return run


def _setter(
    node: Node,
    name: str,
    compiler: Compiler,
    write: Callable[[Exchange, str, Any], None],
    join: Callable[[Parts], Compute] = templates.join_stored,
) -> Processor:
    value, computed_name = compiler.expression(node, join), compiler.template(node["name"])

    async def run(exchange: Exchange) -> None:
        write(exchange, name, await value(exchange))

    async def run_with_computed_name(exchange: Exchange) -> None:
        computed = to_text(await computed_name(exchange))
        if computed.lower().startswith("camel") and not name.lower().startswith("camel"):
            raise refusal("name a Camel* header")
        write(exchange, computed, await value(exchange))

    return run_with_computed_name if "${" in name else run


@step("setHeader", Named, *EXPRESSION)
def set_header(node: Node, options: Named, compiler: Compiler) -> Processor:
    """Sets a header, as the route's own. The name may hold `${...}`."""
    join = _JOIN_BY_HEADER.get(options.name.lower(), templates.join_stored)
    return _setter(node, options.name, compiler, Exchange.set_header, join)


@step("setProperty", Named, *EXPRESSION)
def set_property(node: Node, options: Named, compiler: Compiler) -> Processor:
    """Sets an exchange property. The name may hold `${...}`."""

    def write(exchange: Exchange, name: str, value: Any) -> None:
        exchange.properties[name] = value

    return _setter(node, options.name, compiler, write)


@step("setVariable", Named, *EXPRESSION)
def set_one_variable(node: Node, options: Named, compiler: Compiler) -> Processor:
    """Sets a variable. The name may hold `${...}`, but its scope is the one that is written."""
    outline = mask(options.name)

    def write(exchange: Exchange, name: str, value: Any) -> None:
        set_variable(compiler.engine, exchange, check_scope(name, outline), value)

    return _setter(node, options.name, compiler, write)


def _each(name: str, listed: Node, compiler: Compiler) -> Processor:
    items = [Node({name: replace(item, name=name)}, item.place) for item in listed.items]
    return compiler.unguarded().pipeline(Node(items, listed.place))


@step("setHeaders", Options, "headers")
def set_headers(node: Node, options: Options, compiler: Compiler) -> Processor:
    """Sets a list of them in order, each with a `name` and an expression."""
    return _each("setHeader", node.require("headers"), compiler)


@step("setVariables", Options, "variables")
def set_variables(node: Node, options: Options, compiler: Compiler) -> Processor:
    """Sets a list of them in order, each with a `name` and an expression."""
    return _each("setVariable", node.require("variables"), compiler)


def _remover(place_of: Callable[[Exchange], tuple[MutableMapping[str, Any], str]]) -> Processor:
    async def run(exchange: Exchange) -> None:
        holder, key = place_of(exchange)
        holder.pop(key, None)

    return run


@step("removeHeader", Named, shorthand="name")
def remove_header(node: Node, options: Named, compiler: Compiler) -> Processor:
    """Removes a header."""
    return _remover(lambda exchange: (exchange.headers, options.name))


@step("removeProperty", Named, shorthand="name")
def remove_property(node: Node, options: Named, compiler: Compiler) -> Processor:
    """Removes an exchange property."""
    return _remover(lambda exchange: (exchange.properties, options.name))


@step("removeVariable", Named, shorthand="name")
def remove_variable(node: Node, options: Named, compiler: Compiler) -> Processor:
    """Removes a variable."""
    return _remover(lambda exchange: locate(compiler.engine, exchange, options.name))


def _matching_remover(
    options: PatternOptions, holder_of: Callable[[Exchange], MutableMapping[str, Any]]
) -> Processor:
    matches = name_matcher([options.pattern])
    is_kept = name_matcher([options.exclude_pattern] if options.exclude_pattern else [])

    async def run(exchange: Exchange) -> None:
        holder = holder_of(exchange)
        for name in [name for name in holder if matches(name) and not is_kept(name)]:
            del holder[name]

    return run


@step("removeHeaders", PatternOptions, shorthand="pattern")
def remove_headers(node: Node, options: PatternOptions, compiler: Compiler) -> Processor:
    """Removes the headers whose names match."""
    return _matching_remover(options, lambda exchange: exchange.headers)


@step("removeProperties", PatternOptions, shorthand="pattern")
def remove_properties(node: Node, options: PatternOptions, compiler: Compiler) -> Processor:
    """Removes the exchange properties whose names match."""
    return _matching_remover(options, lambda exchange: exchange.properties)


def _conversion(options: ConvertOptions) -> Callable[[Any], Any]:
    convert, charset = converter(options.type), options.charset
    check_charset(charset)

    def conversion(value: Any) -> Any:
        try:
            if charset and type_named(options.type) is bytes and isinstance(value, str):
                return value.encode(charset)
            return convert(value.decode(charset) if charset and isinstance(value, bytes) else value)
        except RouteError:
            if options.mandatory:
                raise
            return None

    return conversion


@step("convertBodyTo", ConvertOptions, shorthand="type")
def convert_body(node: Node, options: ConvertOptions, compiler: Compiler) -> Processor:
    """Converts the body."""
    convert = _conversion(options)

    async def run(exchange: Exchange) -> None:
        exchange.body = await crunch(convert, await exchange.read_body())

    return run


@step("convertHeaderTo", ConvertNamedOptions)
def convert_header(node: Node, options: ConvertNamedOptions, compiler: Compiler) -> Processor:
    """Converts a header. One from outside stays so, but a copy under another `toName` is the route's own."""
    convert, name, to_name = _conversion(options), options.name, options.to_name or options.name

    async def run(exchange: Exchange) -> None:
        write = exchange.headers.revalue if to_name.lower() == name.lower() else exchange.set_header
        write(to_name, convert(exchange.headers.get(name)))

    return run


@step("convertVariableTo", ConvertNamedOptions)
def convert_variable(node: Node, options: ConvertNamedOptions, compiler: Compiler) -> Processor:
    """Converts a variable."""
    convert, engine = _conversion(options), compiler.engine

    async def run(exchange: Exchange) -> None:
        value = convert(get_variable(engine, exchange, options.name))
        set_variable(engine, exchange, options.to_name or options.name, value)

    return run


@step("log", LogOptions, shorthand="message")
def log(node: Node, options: LogOptions, compiler: Compiler) -> Processor:
    """Writes a line to the log."""
    message, level = compiler.template(node["message"]), LOG_LEVELS[options.logging_level]
    logger = logging.getLogger(f"cameleer.route.{options.log_name or compiler.route_name}")

    async def run(exchange: Exchange) -> None:
        if logger.isEnabledFor(level):
            logger.log(level, "%s", to_text(await message(exchange)))

    return run


@step("process", CallOptions, shorthand="ref")
@step("bean", CallOptions, shorthand="ref")
def bean(node: Node, options: CallOptions, compiler: Compiler) -> Processor:
    """Calls Python with the body, and `headers`, `properties`, `variables` or `exchange` by name."""
    if bool(options.ref) == bool(options.bean_type):
        raise ConfigError(f"'{node.name}' needs either 'ref' or 'beanType'.")
    found = beans.find(options.ref or f"#class:{options.bean_type}", compiler.engine, node.place.file.parent)
    return beans.caller(beans.method_of(found, options.method))
