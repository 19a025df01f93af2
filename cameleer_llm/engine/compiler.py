"""Turns the nodes of a route into closures. Whatever can be parsed or looked up is, once, here."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

from msgspec import structs

from cameleer_llm.core.errors import ConfigError, suggest_or
from cameleer_llm.core.options import Options, plain_name
from cameleer_llm.core.uri import parse_uri
from cameleer_llm.engine import languages
from cameleer_llm.engine.dsl.files import read_resource
from cameleer_llm.engine.dsl.nodes import Node, OptionsT
from cameleer_llm.engine.dsl.problems import Place, Problems
from cameleer_llm.engine.dsl.spellings import attach_clauses, flatten
from cameleer_llm.engine.endpoints import Endpoint, Target
from cameleer_llm.engine.errors import JAVA_NAMES, Kind, kind_named
from cameleer_llm.engine.exchange import Exchange, Expression, Processor
from cameleer_llm.engine.languages import LANGUAGES, templates
from cameleer_llm.engine.languages.common import Compiled, LanguageOptions
from cameleer_llm.engine.languages.scanning import Compute, Parts, constant
from cameleer_llm.engine.languages.simple import Simple
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.registry import Endpoints
from cameleer_llm.engine.values import converter, is_true

EXPRESSION = ("expression", *LANGUAGES, *languages.UNSUPPORTED)
"""The keys under which a step's expression may be written."""
URI = ("uri", "parameters")

UNSUPPORTED_STEPS = (
    "claimCheck", "dynamicRouter", "intercept", "interceptFrom", "interceptSendToEndpoint", "kamelet",
    "pausable", "policy", "resequence", "resumable", "rollback", "sample", "script", "serviceCall",
    "setExchangePattern", "sort", "threads", "tokenizer", "transacted", "transformDataType",
)  # fmt: skip


class StepKind(NamedTuple):
    build: Callable[[Node, Any, "Compiler"], Processor]
    options: type[Options]
    children: tuple[str, ...]
    """The keys that the step reads itself."""
    shorthand: str | None
    """The key that a bare string stands for."""
    guarded: bool
    """Whether the route's error handler wraps it."""


STEPS: dict[str, StepKind] = {}
Build = Callable[[Node, OptionsT, "Compiler"], Processor]


def step(
    name: str, options: type[OptionsT], *children: str, shorthand: str | None = None, guarded: bool = True
) -> Callable[[Build[OptionsT]], Build[OptionsT]]:
    """Registers the function that compiles a step. Its docstring goes into the reference."""

    def register(build: Build[OptionsT]) -> Build[OptionsT]:
        STEPS[name] = StepKind(build, options, children, shorthand, guarded)
        return build

    return register


async def nothing(exchange: Exchange) -> None:
    """An empty pipeline. It also stands in for whatever did not compile, and then never runs."""


@dataclass(frozen=True)
class Compiler:
    """A method records a mistake in `problems` and carries on, so that one pass finds them all."""

    endpoints: Endpoints
    problems: Problems
    route_name: str = ""
    """Stays the same when other routes are added, so the store can use it."""
    guard: Callable[[Processor], Processor] = lambda processor: processor
    """Wraps a step in the route's error handler."""
    used: list[tuple[Place, Endpoint]] = field(default_factory=list)
    late_checks: list[tuple[Place, Callable[[], object]]] = field(default_factory=list)
    thrown: set[Kind] = field(default_factory=set)

    @property
    def engine(self) -> Engine:
        return self.endpoints.engine

    def unguarded(self) -> Self:
        return replace(self, guard=lambda processor: processor)

    def options(self, node: Node, kind: type[OptionsT], *children: str) -> OptionsT:
        return node.options(kind, self.problems, children)

    def step(self, item: Node) -> Processor:
        with self.problems.at(item.place):
            node = item.only_entry()
            node.choose("step", STEPS, UNSUPPORTED_STEPS)
            kind = STEPS[node.name]
            if kind.shorthand:
                node = node.spelled_out(kind.shorthand)
            try:
                processor = kind.build(node, self.options(node, kind.options, *kind.children), self)
            except ConfigError:
                if isinstance(node.value, dict):
                    self.pipeline(node["steps"])  # Only to find its mistakes too.
                raise
            return self.guard(processor) if kind.guarded else processor
        return nothing

    def steps(self, node: Node) -> list[Processor]:
        return [run for run, _ in self._placed_steps(node)]

    def _placed_steps(self, node: Node) -> list[tuple[Processor, Place]]:
        with self.problems.at(node.place):
            return [(self.step(item), item.place) for item in attach_clauses(node.items)]
        return []

    def pipeline(self, node: Node) -> Processor:
        steps = self._placed_steps(node)

        async def run_steps(exchange: Exchange) -> None:
            for run, place in steps:
                try:
                    await run(exchange)
                except Exception as error:
                    exchange.blame(error, str(place))
                    raise
                if exchange.stopped:
                    return

        return run_steps

    def language(self, holder: Node) -> tuple[Node, LanguageOptions]:
        """The language that a step, or a key such as `onWhen`, holds, in any of Camel's spellings."""
        outer = holder
        if "expression" in holder:
            holder = holder["expression"]
            if isinstance(holder.value, str):
                raise holder.problem(f'Name the language, as in simple: "{holder.value}".')
        written = [node for node in holder.entries.values() if node.name in EXPRESSION or holder is not outer]
        if len(written) != 1:
            raise holder.problem(f"'{outer.name}' needs one expression, such as simple: or constant:.")
        (node,) = written
        node.choose("language", LANGUAGES, languages.UNSUPPORTED)
        node = node.spelled_out("token" if node.name == "tokenize" else "expression")
        options = self.options(node, LANGUAGES[node.name].options)
        text = options.expression
        if text.startswith("resource:"):
            text = read_resource(text, node.place.file.parent)
            if "{{" in text:
                text = self.engine.properties.expand(text) or ""
        if options.trim:
            text = text.strip() + "\n" * (node["expression"].quoted and options.expression.endswith("\n"))
        return node, structs.replace(options, expression=text)

    def compile(
        self, holder: Node, parser: Simple, *, is_predicate: bool = False, as_parts: bool = False
    ) -> Compiled:
        with self.problems.at(holder.place):
            node, options = self.language(holder)
            with self.problems.at(node.place):
                compiled = LANGUAGES[node.name].build(options, parser, is_predicate)
                if as_parts and compiled.parts:
                    return compiled._replace(compute=compiled.parts)
                return (
                    compiled.then(converter(options.result_type))
                    if options.result_type and not is_predicate
                    else compiled
                )
        return Compiled(constant(None))

    def expression(self, holder: Node, join: Callable[[Parts], Compute] = templates.join) -> Expression:
        """`join` puts a Simple text together, escaping its values for where the text will go."""
        parser = Simple(self.engine, join)
        return parser.evaluator(self.compile(holder, parser).compute)

    def predicate(self, holder: Node) -> Expression:
        parser = Simple(self.engine)
        return parser.evaluator(self.compile(holder, parser, is_predicate=True).then(is_true).compute)

    def clause(self, holder: Node, key: str, *, is_predicate: bool = True) -> Expression | None:
        """The expression under an optional key, such as `onWhen`. A bare value is a constant."""
        if key not in holder:
            return None
        node = holder[key].spelled_out("simple" if "${" in str(holder[key].value) else "constant")
        self.options(node, Options, *EXPRESSION)
        return self.predicate(node) if is_predicate else self.expression(node)

    def template(self, node: Node) -> Expression:
        """An option whose text is Simple, such as a log's message."""
        parser, compute = Simple(self.engine), constant(None)
        with self.problems.at(node.place):
            compute = parser.expression(node.text)
        return parser.evaluator(compute)

    def parameters(self, node: Node) -> dict[str, str]:
        return dict(flatten(node["parameters"]))

    def uri_text(self, node: Node) -> tuple[str, dict[str, str]]:
        """The `uri` of a node, with a path that was given as a parameter, and the other `parameters`."""
        node = node.spelled_out("uri")
        text = node.require("uri").text.strip()
        if Problems.UNKNOWN in text:
            raise ConfigError(text)
        parameters = self.parameters(node)
        scheme, _, path = text.partition(":")
        if not path and parameters and "${" not in scheme:
            names = self.endpoints.component(scheme).path.split(":")
            keys = {plain_name(key): key for key in parameters}
            given = [parameters.pop(keys[name]) for name in map(plain_name, names) if name in keys]
            text = ":".join([scheme, *given]).replace(f"{scheme}:{scheme}://", f"{scheme}://")
        return text, parameters

    def target(self, node: Node) -> Target:
        text, parameters = self.uri_text(node)
        uri = parse_uri(text)
        if "${" in uri.path:
            raise ConfigError(f"'{uri}' has ${{...}} in its path, which only 'toD' fills in.")
        return Target(
            uri._replace(options=uri.options | parameters), node.place.file.parent, route=self.route_name
        )

    def producer(self, node: Node) -> Processor:
        """For a URI written as a string, or as `uri` with `parameters`."""
        with self.problems.at(node["uri"].place if isinstance(node.value, dict) else node.place):
            return self.producer_for(self.target(node), node.place)
        return nothing

    def producer_for(self, target: Target, place: Place) -> Processor:
        endpoint, producer = self.endpoints.producer(target)
        self.used.append((place, endpoint))
        return producer

    def exception_kinds(self, node: Node) -> list[Kind]:
        kinds = []
        for item in [node] if isinstance(node.value, str) else node.items:
            with self.problems.at(item.place):
                kinds.append(kind_named(item.text))
                self.late_checks.append((item.place, partial(self._check_raised, kinds[-1])))
        return kinds

    def _check_raised(self, kind: Kind) -> None:
        if isinstance(kind, str) and kind not in JAVA_NAMES.values() and kind not in self.thrown:
            advice = "Name a Python class in full, as in package.module.Class."
            hint = suggest_or(kind, [*JAVA_NAMES.values(), "ModelError"], advice)
            raise ConfigError(f"Nothing here can raise '{kind}'. {hint}")
