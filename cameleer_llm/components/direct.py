"""direct:NAME calls another route with the same exchange."""

from typing import Annotated

from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.options import Duration, Options
from cameleer_llm.engine import Component, Endpoint, Exchange, Processor, Route
from cameleer_llm.engine.lifecycle import Engine


class DirectOptions(Options, frozen=True):
    block: Annotated[bool, "Accepted. Every route is ready before the first message."] = True
    timeout: Annotated[Duration, "Likewise."] = Duration(30)


def _routes(engine: Engine) -> dict[str, Route]:
    return {}


def consume(endpoint: Endpoint, route: Route) -> None:
    endpoint.options(DirectOptions)
    routes, name = endpoint.engine.shared(_routes), endpoint.required_path("direct:NAME")
    if name in routes:
        raise ConfigError(f"The route '{routes[name].id}' already starts from direct:{name}.")
    routes[name] = route


def produce(endpoint: Endpoint) -> Processor:
    endpoint.options(DirectOptions)
    routes, name = endpoint.engine.shared(_routes), endpoint.required_path("direct:NAME")

    def check_target() -> None:
        if name not in routes:
            raise ConfigError(f"No route starts from direct:{name}. {suggest(name, routes)}")

    async def call(exchange: Exchange) -> None:
        await routes[name].process(exchange)

    endpoint.after_load(check_target)
    return call


component = Component(
    producer=produce, consumer=consume, options=DirectOptions, read_only=True, internal=True
)
