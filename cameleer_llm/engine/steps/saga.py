"""saga: steps that are all done, or all undone."""

import asyncio
import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Annotated, Literal

from cameleer_llm.core.options import Duration, Options
from cameleer_llm.engine.compiler import EXPRESSION, URI, Compiler, step
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.durable.coordinator import Coordinator
from cameleer_llm.engine.errors import RouteError, describe
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.values import from_json, to_json, to_text
from cameleer_llm.store import StoreError, sagas
from cameleer_llm.store.sagas import Saga, SagaStep

log = logging.getLogger("cameleer")

Propagation = Literal["REQUIRED", "REQUIRES_NEW", "MANDATORY", "SUPPORTS", "NOT_SUPPORTED", "NEVER"]


class SagaOptions(Options, frozen=True):
    propagation: Annotated[Propagation, "Whether to join the saga around it, or start one."] = "REQUIRED"
    timeout: Annotated[Duration | None, "Steps that took longer are compensated once they end."] = None
    completion_mode: Annotated[Literal["AUTO"], "A saga ends with its steps."] = "AUTO"
    saga_service: Annotated[str | None, "Accepted. Sagas are always kept in the store."] = None


class OptionEntry(Options, frozen=True):
    key: Annotated[str, "The header that the compensation and the completion get."]


@step("saga", SagaOptions, "steps", "compensation", "completion", "option")
def saga(node: Node, options: SagaOptions, compiler: Compiler) -> Processor:
    """If its steps fail, calls `compensation`, and else `completion`, with each `option` as a header.

    Without steps of its own, it covers those that follow it.
    """
    coordinator, store = compiler.engine.shared(Coordinator), compiler.engine.store

    def action(name: str) -> str | None:
        if name in node:
            with compiler.problems.at(node[name].place):
                compiler.options(node[name].spelled_out("uri"), Options, *URI)
                target = compiler.target(node[name])
                return coordinator.register(target.uri, compiler.producer_for(target, node[name].place))
        return None

    compensation, completion = action("compensation"), action("completion")
    entries = {}
    for entry in node["option"].items:
        entry.name = "option"
        entries[compiler.options(entry, OptionEntry, *EXPRESSION).key] = compiler.expression(entry)
    steps = compiler.pipeline(node["steps"])

    async def enlist(exchange: Exchange, current: Saga) -> None:
        values = {key: await value(exchange) for key, value in entries.items()}
        # Through JSON now, so that an action sees the same values whether or not there was a crash.
        stored = from_json(
            to_json({k: to_text(v) if isinstance(v, bytes | Decimal) else v for k, v in values.items()})
        )
        current.steps.append(
            SagaStep(len(current.steps), compensation, completion, stored, exchange.unit.root.caller)
        )
        current.held_keys += [
            c.stored for c in exchange.claims if c.stored and c.stored not in current.held_keys
        ]

    async def run_timed(exchange: Exchange) -> None:
        clock = asyncio.get_running_loop().time
        started = clock()
        await steps(exchange)
        if options.timeout and clock() - started > options.timeout:
            exchange.stopped = False
            raise RouteError(
                "ExchangeTimedOutException", f"The saga took over {options.timeout} s.", status=504
            )

    async def join(exchange: Exchange) -> None:
        await enlist(exchange, exchange.saga)
        await store.run(sagas.save, exchange.saga)
        await run_timed(exchange)

    async def lead(exchange: Exchange) -> None:
        current = Saga(uuid.uuid4().hex, exchange.route_id, "running", [], [])
        await enlist(exchange, current)
        exchange.unit.has_effects = True
        with coordinator.holding(current.id):
            await coordinator.begin(current, [claim.hold for claim in exchange.claims if claim.hold])
            for claim in exchange.claims:
                claim.open_sagas += 1
            with _confirming(coordinator, current, exchange):
                failure = await _within(current, run_timed, exchange)
            if exchange.failure_handled:
                log.warning("The saga at %s is not undone: its failure was handled inside it", node.place)
            current.status = "compensating" if failure else "completing"
            root, can_undo = exchange.unit.root, all(each.compensation for each in current.steps)
            root.has_lasting_effects |= not (failure and can_undo)
            try:
                if not await coordinator.settle(current, has_caller=True) and failure:
                    # Not raised from the failure: a doCatch for that would report that nothing changed.
                    message = f"Saga {current.id} failed ({describe(failure)}) and is not undone yet."
                    raise RouteError("RuntimeCamelException", message, status=502)
            except (RouteError, StoreError) as unsettled:
                root.has_lasting_effects = True
                exchange.exhausted = unsettled  # Redelivery would start a second saga on top of it.
                raise
        for claim in exchange.claims:
            claim.open_sagas -= 1
        if failure:
            raise failure

    async def suspend(exchange: Exchange) -> None:
        if failure := await _within(None, steps, exchange):
            raise failure

    async def refuse(exchange: Exchange) -> None:
        where = "inside" if exchange.saga else "outside"
        raise RouteError(
            "CamelExchangeException", f"A {options.propagation} saga cannot run {where} another."
        )

    inside, outside = {
        "REQUIRED": (join, lead),
        "REQUIRES_NEW": (lead, lead),
        "MANDATORY": (join, refuse),
        "SUPPORTS": (join, steps),
        "NOT_SUPPORTED": (suspend, steps),
        "NEVER": (refuse, steps),
    }[options.propagation]
    return lambda exchange: (inside if exchange.saga else outside)(exchange)


@contextmanager
def _confirming(coordinator: Coordinator, current: Saga, exchange: Exchange) -> Iterator[None]:
    """Stops a worker that has lost this saga, or one around it, from taking its remaining steps."""
    outer = exchange.confirm_lease

    async def confirm() -> None:
        if outer:
            await outer()
        await coordinator.confirm(current)

    exchange.confirm_lease = confirm
    try:
        yield
    finally:
        exchange.confirm_lease = outer


async def _within(current: Saga | None, steps: Processor, exchange: Exchange) -> Exception | None:
    """Runs the steps as part of that saga, or of none, and returns their failure."""
    place, inner_place = exchange.place, exchange.next_place()
    outer, scope, writes = exchange.saga, exchange.scope, exchange.writes
    exchange.saga = current
    if current:  # After a saga has been undone, a second try must not look like a repeat to a back end.
        exchange.scope, exchange.writes, exchange.place = current.id, 0, inner_place
    try:
        await steps(exchange)
    except Exception as failure:
        return failure
    finally:
        exchange.saga = outer
        if current:
            exchange.scope, exchange.writes, exchange.place = scope, writes, place
    return None
