"""Variables: an exchange's own, and the shared ones whose names start global:, route: or group:."""

import re
from typing import Any

from cameleer_llm.engine.errors import refusal
from cameleer_llm.engine.exchange import Exchange
from cameleer_llm.engine.lifecycle import Engine

_SCOPE = re.compile(r"(global:|group:|header:)|(route:)(?:[^:]*(:))?|")


def check_scope(name: str, outline: str) -> str:
    """A name with message data in it must lie in the scope that the route's own text gives."""
    found, written = (match and match.groups() for match in map(_SCOPE.match, (name, outline)))
    if found != written:
        raise refusal("choose a variable's scope")
    return name


def locate(engine: Engine, exchange: Exchange, name: str) -> tuple[dict[str, Any], str]:
    """The dict that holds a variable, and its key there."""
    scope, colon, rest = name.partition(":")
    if not colon or scope not in ("global", "route", "group"):
        return exchange.variables, name
    if scope == "route" and ":" not in rest:
        return engine.variables, f"route:{exchange.route_id}:{rest}"
    return engine.variables, name


def get_variable(engine: Engine, exchange: Exchange, name: str) -> Any:
    holder, key = locate(engine, exchange, name)
    return holder.get(key)


def set_variable(engine: Engine, exchange: Exchange, name: str, value: Any) -> None:
    holder, key = locate(engine, exchange, name)
    holder[key] = value
