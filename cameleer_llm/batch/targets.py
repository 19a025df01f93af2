"""From the name on the command line to a sender that is ready."""

import hashlib
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import msgspec

from cameleer_llm.batch.bills import Bill, Billed
from cameleer_llm.batch.senders import ModelSender, RouteSender, Sender
from cameleer_llm.components.models.hosting import Hosting
from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.model_options import CallOptions
from cameleer_llm.core.stream import Callee
from cameleer_llm.core.uri import parse_uri
from cameleer_llm.engine.dsl.files import read_yaml, route_files
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.dsl.problems import Place, Problems
from cameleer_llm.model.pipeline import Pipeline
from cameleer_llm.providers.target import OPERATIONS, Target, as_uri, read_endpoint
from cameleer_llm.runtime import Runtime
from cameleer_llm.server.gateway.catalog import Catalog, Entry, Served

# Keys, timeouts and retries may change between runs, since they do not shape an answer.
_SHAPE_AN_ANSWER = (*CallOptions.__struct_fields__, "json_schema", "dimensions", "base_url")


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:24]


@asynccontextmanager
async def opened(
    name: str, runtime: Runtime, system: str | None, total: Bill, warn: Callable[[str], None]
) -> AsyncIterator[tuple[Sender, str]]:
    """The sender, and a digest of its setup. Routes' own sources, such as folders and timers, stay off."""
    engine, models = runtime.engine, []

    def billed(provider: Callee[Any, Any], target: Target) -> Callee[Any, Any]:
        models.append(target)
        return Billed(provider, total)

    engine.shared(Hosting).around_meter, engine.starts_sources = billed, False
    async with AsyncExitStack() as stack:
        stack.push_async_callback(engine.stop)
        if name in engine.config.models:
            runtime.load()
            in_routes, catalog = list(models), Catalog(runtime)
            stack.push_async_callback(catalog.aclose)
            entry = catalog.named[name]
            if entry.has_route and entry.chat is not entry.first.route:
                raise ConfigError(f"'{name}' mixes a route with fallbacks. Name the route itself.")
            producer = entry.first.route.producer if entry.first.route else None
            route = engine.config.models[name]
        elif ":" not in (uri := as_uri(name)).partition("?")[0]:
            shown, known = name.partition("?")[0], engine.config.models
            hint = f"{suggest(shown, known)} " if known else ""
            raise ConfigError(
                f"There is no model '{shown}' in cameleer.toml. {hint}"
                "You can also write provider/model, an endpoint URI, or a route such as direct:ask."
            )
        elif parse_uri(uri).scheme in OPERATIONS:
            pipeline = Pipeline(read_endpoint(name), engine.config, engine.shared(Hosting).host())
            stack.push_async_callback(pipeline.aclose)
            entry, producer = Entry({name: Served([pipeline])}), None
        else:
            producer, route, in_routes = runtime.producer(name), name, models
        if producer is None:
            for pipeline in entry.first.pipelines:
                pipeline.check_keys()
            first_choices = [_shape(pipeline.targets[0]) for pipeline in entry.first.pipelines]
            yield ModelSender(entry, system, warn), digest([first_choices, system])[:12]
            return
        if system:
            raise ConfigError("--system is for a model. A route has its own prompts.")
        await stack.enter_async_context(runtime)
        setup = route, _routes(runtime), sorted({target.label for target in in_routes})
        yield RouteSender(engine, producer), digest(setup)[:12]


def _shape(target: Target) -> object:
    # Only what is set, so that a new option does not make every output look like another model's.
    return target.label, {
        name: str(value) for name in _SHAPE_AN_ANSWER if (value := getattr(target.options, name)) is not None
    }


def _routes(runtime: Runtime) -> object:
    """What the route files say once their placeholders are filled in, without comments or layout."""

    def plain(node: Node) -> object:
        if isinstance(node.value, dict):
            return {name: plain(child) for name, child in node.value.items()}
        return list(map(plain, node.value)) if isinstance(node.value, list) else node.value

    trees = (Node(read_yaml(file), Place(file, 1)) for file in route_files(runtime.paths))
    return [plain(runtime.engine.properties.fill(tree, Problems())) for tree in trees]
