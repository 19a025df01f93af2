"""What the console's pages ask for. Each answer is one read of the store, whose size does not grow with it."""

from collections.abc import Callable, Mapping
from itertools import accumulate

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cameleer_llm.accounts.account import NEVER, end_of
from cameleer_llm.agent.operating import existing_run, run_summary
from cameleer_llm.core.messages import Json
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.server.console.charts import RANGES, Span, charts, health
from cameleer_llm.server.console.timeline import prompt_of, timeline, waiting_call
from cameleer_llm.server.ledger import Reader
from cameleer_llm.server.paging import page_of, place_in, place_of_call, place_of_run
from cameleer_llm.server.replies import json_reply
from cameleer_llm.store import Transaction, allowances, calls, runs, usage
from cameleer_llm.store.access_keys import AccessKey

PAGE = 25
ARGUMENT_CHARS_IN_A_PAGE = 1_000_000
_PERIODS = {"today": 1, "month": 30}

Query = Mapping[str, str]


def api_routes(engine: Engine) -> list[Route]:
    reader = engine.shared(Reader)

    def route(view: Callable[[Transaction, Query], Json]) -> Route:
        def look(tx: Transaction, query: Query) -> Json:
            return view(tx, query) | {"now": tx.now, "waiting": calls.count_pending(tx)}

        async def answer(request: Request) -> Response:
            return json_reply(await reader.read(look, request.query_params) | {"user": request.user.name})

        return Route(f"/pages/{view.__name__.lstrip('_')}", answer)

    return [route(view) for view in (_overview, _providers, _inbox, _runs, _run, _keys)]


def _overview(tx: Transaction, query: Query) -> Json:
    span = _span(query)
    return charts(tx, span, query.get("model")) | {"models": health(tx, span)[:5]}


def _providers(tx: Transaction, query: Query) -> Json:
    models = health(tx, _span(query))
    names = [each["model"] for each in models]
    first = names.index(query["after"]) + 1 if query.get("after") in names else 0
    shown, after = page_of(models[first:], PAGE, lambda each: each["model"])
    return {"models": shown, "next": after}


def _inbox(tx: Transaction, query: Query) -> Json:
    found = calls.pending_after(tx, place_in(query), PAGE + 1, None)
    sizes = accumulate(len(call.arguments) for call in found[:PAGE])
    fitting = sum(size <= ARGUMENT_CHARS_IN_A_PAGE for size in sizes)
    shown, after = page_of(found, max(fitting, 1), place_of_call)
    return {"calls": [waiting_call(tx, call) for call in shown], "next": after}


def _runs(tx: Transaction, query: Query) -> Json:
    found = runs.recent(tx, query.get("status"), PAGE + 1, place_in(query))
    shown, after = page_of(found, PAGE, place_of_run)
    return {"runs": [run_summary(run) | {"prompt": prompt_of(run)} for run in shown], "next": after}


def _run(tx: Transaction, query: Query) -> Json:
    return timeline(tx, existing_run(tx, query.get("id", "")))


def _keys(tx: Transaction, query: Query) -> Json:
    def use_of(name: str) -> Json:
        return {period: usage.of_key(tx, name, days)._asdict() for period, days in _PERIODS.items()}

    def report(key: AccessKey) -> Json:
        grants = key.granted
        resets_at = end_of(grants.period, tx.now)
        return {
            "name": key.name,
            "revoked_at": key.revoked_at,
            "spent": allowances.spent(tx, key.name) if grants.budget is not None else None,
            "resets_at": resets_at if resets_at < NEVER else None,
            **msgspec.structs.asdict(grants),
            **use_of(key.name),
        }

    found = AccessKey.where(tx, "name > ? ORDER BY name LIMIT ?", query.get("after", ""), PAGE + 1)
    shown, after = page_of(found, PAGE, lambda key: key.name)
    return {"keys": [report(key) for key in shown], "keyless": use_of(""), "next": after}


def _span(query: Query) -> Span:
    if (span := RANGES.get(query.get("range", "1h"))) is None:
        raise HTTPException(400, f"The range must be one of {', '.join(RANGES)}.")
    return span
