"""An exchange's variables and own properties, carried to a run's tools as its context."""

from typing import Any, NamedTuple

from cameleer_llm.agent.runner import as_context
from cameleer_llm.agent.tools import ToolContext
from cameleer_llm.components.wire import without_camels
from cameleer_llm.core.messages import Json
from cameleer_llm.engine import Exchange

PROPERTIES = "exchangeProperty"
"""The context holds the variables by name, and the properties under this one."""


class LiveState(NamedTuple):
    """The values that are not JSON. They make the run a scope of its own."""

    variables: dict[str, Any]
    properties: dict[str, Any]
    is_storable: bool
    """Each has a JSON form, as a date or a UUID has, which is in the context and serves after a restart."""


def state_of(exchange: Exchange, left_out: str) -> tuple[Json, LiveState | None]:
    own = {k: v for k, v in exchange.properties.items() if not k.startswith("Camel") and k != left_out}
    variables, live_variables = _split(exchange.variables)
    properties, live_properties = _split(own)
    context = variables | {PROPERTIES: properties} if properties else variables
    if not live_variables and not live_properties:
        return context, None
    is_storable = len(variables) == len(exchange.variables) and len(properties) == len(own)
    return context, LiveState(live_variables, live_properties, is_storable)


def _split(values: dict[str, Any]) -> tuple[Json, dict[str, Any]]:
    stored: Json = {}
    for name, value in values.items():
        stored |= as_context({name: value}) or {}
    return stored, {
        name: value for name, value in values.items() if name not in stored or stored[name] != value
    }


def exchange_for(context: Json, caller: str, scope: str, deps: object = None) -> Exchange:
    """A new exchange with that state. The caller's headers are not part of it."""
    exchange = Exchange()
    exchange.variables = dict(context)
    exchange.properties = dict(exchange.variables.pop(PROPERTIES, None) or {})
    if isinstance(deps, LiveState):
        exchange.variables |= deps.variables
        exchange.properties |= deps.properties
    exchange.expects_reply, exchange.scope, exchange.unit.caller = True, scope, caller
    exchange.unit.repeat_of(scope)
    return exchange


def exchange_for_call(arguments: Json, call: ToolContext) -> Exchange:
    exchange = exchange_for(call.context, call.caller, call.idempotency_key, call.deps)
    exchange.receive(without_camels(arguments.items()))  # So they go to no back end unasked.
    exchange.set_header("CamelAiToolCallId", call.idempotency_key)
    if call.run_id:
        exchange.set_header("CamelAiToolConversationId", call.run_id)
    return exchange
