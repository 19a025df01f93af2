"""Loads route files: everything that routes refer to first, then the routes, then the links between them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.options import Options
from cameleer_llm.engine import beans, steps  # noqa: F401 (importing the steps registers them)
from cameleer_llm.engine.compiler import Compiler
from cameleer_llm.engine.dsl import rest_dsl
from cameleer_llm.engine.dsl.files import read_yaml, route_files
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.dsl.problems import Place
from cameleer_llm.engine.routes import CLAUSES, RouteOptions, Scope, compile_route

TOP_LEVEL = ("route", "from", "rest", "restConfiguration", "routeConfiguration", "beans", *CLAUSES)
UNSUPPORTED = (
    "dataFormats", "intercept", "interceptFrom", "interceptSendToEndpoint", "routeTemplate",
    "sslContextParameters", "templatedRoute", "transformers", "validators",
)  # fmt: skip


class Loader:
    def __init__(self, compiler: Compiler, replace_from: Mapping[str, str]) -> None:
        self._compiler, self._problems = compiler, compiler.problems
        self._replace_from = replace_from
        self._routes: list[Node] = []
        self._rests: list[Node] = []
        self._rest_configuration = rest_dsl.RestConfiguration()
        self._files: dict[Path, Scope] = defaultdict(Scope)
        self._configurations: list[tuple[str, Scope]] = []

    def load(self, paths: Iterable[Path], profile: str | None) -> None:
        files, properties = route_files(paths), self._compiler.engine.properties
        folders = dict.fromkeys([*(file.parent for file in files), Path()])
        properties.read(list(folders), profile, self._problems)
        for file in files:
            with self._problems.at(Place(file, 1)):
                items = Node(read_yaml(file), Place(file, 1))
                for item in properties.fill(items, self._problems).items:
                    with self._problems.at(item.place):
                        self._collect(item.only_entry())
        for rest in self._rests:
            with self._problems.at(rest.place):
                self._routes += rest_dsl.routes_of(rest, self._rest_configuration, self._problems)
        for route in self._routes:
            with self._problems.at(route.place):
                self._compile(route)
        checks = [(place, endpoint.check) for place, endpoint in self._compiler.used]
        for place, check in checks + self._compiler.late_checks:
            with self._problems.at(place):
                check()
        self._problems.raise_any()
        routes = self._compiler.engine.routes
        if unknown := next((name for name in self._replace_from if name not in routes), None):
            raise ConfigError(
                f"There is no route '{unknown}' whose source to replace. {suggest(unknown, routes)}"
            )

    def _collect(self, node: Node) -> None:
        node.choose("top-level key", TOP_LEVEL, UNSUPPORTED)
        match node.name:
            case "route":
                self._routes.append(node)
            case "from":
                self._routes.append(Node({"from": node}, node.place, "route"))
            case "rest":
                self._rests.append(node)
            case "restConfiguration":
                settings = self._rest_configuration = self._compiler.options(node, rest_dsl.RestConfiguration)
                self._compiler.engine.properties.set_default("camel.server.host", settings.host)
                self._compiler.engine.properties.set_default("camel.server.port", settings.port)
            case "routeConfiguration":
                self._compiler.options(node, Options, *CLAUSES)
                self._configurations.append((node["id"].text, Scope()))
                for clause in node.hoist(*CLAUSES)[1]:
                    self._configurations[-1][1].add(clause)
            case "beans":
                for bean in node.items:
                    bean.name = "beans"
                    with self._problems.at(bean.place):
                        beans.declare(bean, self._compiler.engine, self._problems)
            case _:
                self._files[node.place.file].add(node)

    def _compile(self, node: Node) -> None:
        options = self._compiler.options(node, RouteOptions, "from", "steps", *CLAUSES)
        if uri := self._replace_from.get(options.id or ""):
            node = node.with_entries(
                node["from"].with_entries(Node(uri, node.place, "uri"), Node(None, node.place, "parameters"))
            )
        scopes = [self._files[node.place.file]]
        for wanted in options.route_configuration_id or [""]:
            found = [scope for name, scope in self._configurations if fnmatchcase(name, wanted)]
            scopes += found
            if wanted and not found:
                with self._problems.at(node["routeConfigurationId"].place):
                    hint = suggest(wanted, (name for name, _ in self._configurations if name))
                    raise ConfigError(f"There is no routeConfiguration '{wanted}'. {hint}")
        compile_route(node, options, scopes, self._compiler)
