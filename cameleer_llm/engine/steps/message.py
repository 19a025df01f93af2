"""Steps that set, remove and convert the parts of a message."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import Options
from cameleer_llm.engine import beans
from cameleer_llm.engine.compiler import EXPRESSION, Compiler, step
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.languages import templates
from cameleer_llm.engine.languages.simple import Simple
from cameleer_llm.engine.recovery import LOG_LEVELS, LogLevel
from cameleer_llm.engine.source import Node
from cameleer_llm.engine.values import check_charset, converter, crunch, name_matcher, to_text, type_named
from cameleer_llm.engine.variables import locate, set_variable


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


class BeanOptions(Options, frozen=True):
    ref: Annotated[str | None, "A bean's name."] = None
    bean_type: Annotated[str | None, "Or a Python function or class, as module.name."] = None
    method: Annotated[str | None, "The method, if the bean has several."] = None


@step("transform", Options, *EXPRESSION)
@step("setBody", Options, *EXPRESSION)
def set_body(node: Node, options: Options, compiler: Compiler) -> Processor:
    """Replaces the body."""
    value = compiler.expression(node)

    async def run(exchange: Exchange) -> None:
        exchange.body = await value(exchange)

    return run


def _writer(kind: str, compiler: Compiler) -> Callable[[Exchange, str, Any], None]:
    if kind.endswith(("Header", "Headers", "HeaderTo")):
        return Exchange.set_header
    if "Variable" in kind:
        return lambda exchange, name, value: set_variable(compiler.engine, exchange, name, value)
    return lambda exchange, name, value: exchange.properties.__setitem__(name, value)


@step("setVariable", Named, *EXPRESSION)
@step("setProperty", Named, *EXPRESSION)
@step("setHeader", Named, *EXPRESSION)
def set_named(node: Node, options: Named, compiler: Compiler) -> Processor:
    """Sets a header, an exchange property or a variable. The name may hold `${...}`."""
    write, name = _writer(node.name, compiler), options.name
    join = templates.join_query if name.lower() in ("camelhttpquery", "camelhttprawquery") else templates.join
    value, _ = compiler.compile(node, parser=Simple(compiler.engine, join))
    computed_name = compiler.template(node["name"])

    async def run(exchange: Exchange) -> None:
        write(exchange, name, await value(exchange))

    async def run_with_computed_name(exchange: Exchange) -> None:
        computed = to_text(await computed_name(exchange))
        if computed.lower().startswith("camel") and not name.lower().startswith("camel"):
            raise RouteError(
                "IllegalArgumentException", "Message data cannot name a Camel* header.", status=400
            )
        write(exchange, computed, await value(exchange))

    return run_with_computed_name if "${" in name else run


@step("setVariables", Options, "variables")
@step("setHeaders", Options, "headers")
def set_several(node: Node, options: Options, compiler: Compiler) -> Processor:
    """Sets a list of them in order, each with a `name` and an expression."""
    listed = node.require(node.name.removeprefix("set").lower())
    items = [Node({node.name[:-1]: replace(item, name=node.name[:-1])}, item.place) for item in listed.items]
    return compiler.unguarded().pipeline(Node(items, node.place))


@step("removeVariable", Named, shorthand="name")
@step("removeProperty", Named, shorthand="name")
@step("removeHeader", Named, shorthand="name")
def remove_named(node: Node, options: Named, compiler: Compiler) -> Processor:
    """Removes one by name."""

    async def run(exchange: Exchange) -> None:
        if node.name == "removeVariable":
            holder, key = locate(compiler.engine, exchange, options.name)
            holder.pop(key, None)
        else:
            (exchange.headers if node.name == "removeHeader" else exchange.properties).pop(options.name, None)

    return run


@step("removeProperties", PatternOptions, shorthand="pattern")
@step("removeHeaders", PatternOptions, shorthand="pattern")
def remove_matching(node: Node, options: PatternOptions, compiler: Compiler) -> Processor:
    """Removes all whose names match."""
    matches = name_matcher([options.pattern])
    is_kept = name_matcher([options.exclude_pattern] if options.exclude_pattern else [])

    async def run(exchange: Exchange) -> None:
        holder = exchange.headers if node.name == "removeHeaders" else exchange.properties
        for name in [name for name in holder if matches(name) and not is_kept(name)]:
            del holder[name]

    return run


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


@step("convertVariableTo", ConvertNamedOptions)
@step("convertHeaderTo", ConvertNamedOptions)
def convert_named(node: Node, options: ConvertNamedOptions, compiler: Compiler) -> Processor:
    """Converts a header or a variable."""
    convert, write = _conversion(options), _writer(node.name, compiler)
    read = Simple(compiler.engine).reader("header" if node.name == "convertHeaderTo" else "variable")

    async def run(exchange: Exchange) -> None:
        write(exchange, options.to_name or options.name, convert(read(exchange, options.name)))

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


@step("process", BeanOptions, shorthand="ref")
@step("bean", BeanOptions, shorthand="ref")
def bean(node: Node, options: BeanOptions, compiler: Compiler) -> Processor:
    """Calls Python with the body, and `headers`, `properties`, `variables` or `exchange` by name."""
    if bool(options.ref) == bool(options.bean_type):
        raise ConfigError(f"'{node.name}' needs either 'ref' or 'beanType'.")
    found = beans.find(options.ref or f"#class:{options.bean_type}", compiler.engine, node.place.file.parent)
    return beans.caller(beans.method_of(found, options.method))
