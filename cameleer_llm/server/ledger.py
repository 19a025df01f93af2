"""/runs and /calls: looking at the ledger, and deciding what waits in it."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cameleer_llm.agent.operating import (
    ask_server_to_resume,
    call_report,
    no_such_run,
    run_report,
    run_summary,
)
from cameleer_llm.agent.outcomes import ToolOutput
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.settings import ServerSettings
from cameleer_llm.server.access import require_admin
from cameleer_llm.server.bodies import read_object
from cameleer_llm.server.paging import page_of, place_in, place_of_call
from cameleer_llm.server.replies import json_reply
from cameleer_llm.store import Store, Transaction, calls, runs

P = ParamSpec("P")
T = TypeVar("T")

CALLS_IN_A_PAGE = 100

# The rest is the route's own: its prompts, what its tools returned, and the text of its failures.
_FOR_THE_RUNS_CALLER = ("id", "status", "started_at", "rolled_back", "text", "pending", "usage", "cost")


class Denial(msgspec.Struct, forbid_unknown_fields=True):
    reason: str = ""


class Resolution(msgspec.Struct, forbid_unknown_fields=True):
    result: Any = msgspec.UNSET
    retry: bool = False


class Reader:
    """Reads the store for those who look at it, so that no write queues behind them, and no look makes a store."""

    def __init__(self, engine: Engine) -> None:
        self._store, self._blank = engine.store.twin(), Store("memory:")
        engine.on_stop(self._store.close)
        engine.on_stop(self._blank.close)

    async def read(
        self, query: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await (self._store if self._store.exists else self._blank).read(query, *args, **kwargs)


def ledger_routes(engine: Engine) -> list[Route]:
    store, max_body = engine.store, engine.properties.settings(ServerSettings).max_body_size
    reader = engine.shared(Reader)

    async def show_run(request: Request) -> Response:
        run_id, caller = request.path_params["id"], request.user
        run = await store.read(runs.find, run_id) if store.exists else None
        if run is None or not caller.may_see(run.caller):
            raise no_such_run(run_id)
        report = await store.run_unsynced(run_report, run)
        return json_reply(report if caller.grants.admin else {k: report[k] for k in _FOR_THE_RUNS_CALLER})

    async def resume_run(request: Request) -> Response:
        require_admin(request)
        return json_reply(run_summary(await store.run(ask_server_to_resume, request.path_params["id"])), 202)

    async def pending_calls(request: Request) -> Response:
        whose = None if request.user.grants.admin else request.user.name
        found = await reader.read(
            calls.pending_after, place_in(request.query_params), CALLS_IN_A_PAGE + 1, whose
        )
        shown, after = page_of(found, CALLS_IN_A_PAGE, place_of_call)
        return json_reply({"calls": [call_report(call) for call in shown], "next": after})

    async def approve(request: Request) -> Response:
        by = require_admin(request).name
        return json_reply(call_report(await store.run(calls.approve, request.path_params["id"], by)))

    async def deny(request: Request) -> Response:
        by = require_admin(request).name
        reason = (await read_object(request, Denial, max_body)).reason
        return json_reply(call_report(await store.run(calls.deny, request.path_params["id"], by, reason)))

    async def resolve(request: Request) -> Response:
        by = require_admin(request).name
        said = await read_object(request, Resolution, max_body)
        if said.retry == (said.result is not msgspec.UNSET):
            raise HTTPException(400, 'Send {"result": ...} if it happened, or {"retry": true} if it did not.')
        output = None if said.retry else ToolOutput.of(said.result).dump()
        return json_reply(call_report(await store.run(calls.resolve, request.path_params["id"], by, output)))

    return [
        Route("/runs/{id:path}/resume", resume_run, methods=["POST"]),
        Route("/runs/{id:path}", show_run),
        Route("/calls", pending_calls),
        Route("/calls/{id}/approve", approve, methods=["POST"]),
        Route("/calls/{id}/deny", deny, methods=["POST"]),
        Route("/calls/{id}/resolve", resolve, methods=["POST"]),
    ]
