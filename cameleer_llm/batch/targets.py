"""From the name on the command line to a sender that is ready."""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from cameleer_llm.batch.bills import Bill, Billed
from cameleer_llm.batch.results import digest
from cameleer_llm.batch.senders import ModelSender, RouteSender, Sender
from cameleer_llm.components.models.hosting import Hosting
from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.model_options import CallOptions
from cameleer_llm.core.stream import Callee
from cameleer_llm.core.uri import parse_uri
from cameleer_llm.engine import Processor
from cameleer_llm.engine.dsl.files import read_yaml, route_files
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.dsl.problems import Place, Problems
from cameleer_llm.model.pipeline import Pipeline
from cameleer_llm.providers.target import OPERATIONS, Target, as_uri, read_endpoint
from cameleer_llm.runtime import Runtime
from cameleer_llm.server.gateway.catalog import Catalog, Entry, Served

# Keys, timeouts and retries may change between runs, since they do not shape an answer.
_SHAPE_AN_ANSWER = (*CallOptions.__struct_fields__, "json_schema", "dimensions", "base_url")


@asynccontextmanager
async def opened(
    name: str, runtime: Runtime, system: str | None, total: Bill, warn: Callable[[str], None]
) -> AsyncIterator[tuple[Sender, str]]:
    """The sender, and a digest of its setup. Routes' own sources, such as folders and timers, stay off."""
    engine, models = runtime.engine, []

    def billed(provider: Callee[Any, Any], target: Target) -> Callee[Any, Any]:
        models.append(target.label)
        return Billed(provider, total)

    engine.shared(Hosting).around_meter, engine.starts_sources = billed, False
    async with AsyncExitStack() as stack:
        stack.push_async_callback(engine.stop)
        if name in engine.config.models or not _is_model(name, engine.config.models):
            runtime.load()
        in_routes = sorted(set(models))
        found = _find(name, runtime, stack)
        if isinstance(found, Entry):
            for pipeline in found.first.pipelines:
                pipeline.check_keys()
            first_choices = [_shape(pipeline.targets[0]) for pipeline in found.first.pipelines]
            yield ModelSender(found, system, warn), digest([first_choices, system])[:12]
        elif system:
            raise ConfigError("--system is for a model. A route has its own prompts.")
        else:
            await stack.enter_async_context(runtime)
            setup = engine.config.models.get(name, name), _routes(runtime), in_routes
            yield RouteSender(engine, found), digest(setup)[:12]


def _find(name: str, runtime: Runtime, stack: AsyncExitStack) -> Entry | Processor:
    """A model, or the way into a route."""
    config = runtime.engine.config
    if name in config.models:
        catalog = Catalog(runtime)
        stack.push_async_callback(catalog.aclose)
        entry = catalog.named[name]
        if entry.has_route and entry.chat is not entry.first.route:
            raise ConfigError(f"'{name}' mixes a route with fallbacks. Name the route itself.")
        return entry.first.route.producer if entry.first.route else entry
    if not _is_model(name, config.models):
        return runtime.producer(name)
    pipeline = Pipeline(read_endpoint(name), config, runtime.engine.shared(Hosting).host())
    stack.push_async_callback(pipeline.aclose)
    return Entry({name: Served([pipeline])})


def _is_model(name: str, known: Collection[str]) -> bool:
    """For a name that is not in the config."""
    if ":" not in (uri := as_uri(name)).partition("?")[0]:
        shown = name.partition("?")[0]
        hint = f"{suggest(shown, known)} " if known else ""
        raise ConfigError(
            f"There is no model '{shown}' in cameleer.toml. {hint}"
            "You can also write provider/model, an endpoint URI, or a route such as direct:ask."
        )
    return parse_uri(uri).scheme in OPERATIONS


def _shape(target: Target) -> object:
    # Only what is set, so that a new option does not make every output look like another model's.
    return target.label, {
        name: str(value) for name in _SHAPE_AN_ANSWER if (value := getattr(target.options, name)) is not None
    }


def _routes(runtime: Runtime) -> object:
    """What the route files say once their placeholders are filled in, without comments or layout."""
    trees = (Node(read_yaml(file), Place(file, 1)) for file in route_files(runtime.paths))
    return [runtime.engine.properties.fill(tree, Problems()).plain() for tree in trees]
