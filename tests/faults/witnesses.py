"""What the nodes talk to. Their own records, and not the nodes', are what a run is judged by."""

import asyncio
import re
from collections import Counter
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from cameleer_llm.testing import Answer, Fault

ANSWER = "The camel has been fed and watered. Done"
ANSWER_TOKENS, CENTS_A_TOKEN = 10, 0.1
STALL_SECONDS = 1
"""The nodes' read timeout at the flaky model."""


class Provider:
    """The simulator's behaviour. The model `flaky` fails a share of its calls, and the others never do."""

    def __init__(self, chance, fault_share):
        self._chance, self._fault_share = chance, fault_share
        self.calls, self.faults, self.billed_cents = Counter(), Counter(), Counter()

    def __call__(self, request):
        self.calls[request.model] += 1
        if request.model == "flaky" and self._chance.random() < self._fault_share:
            faults = {
                "429": Fault(429, retry_after=0.05),
                "529": Fault(529),
                "reset": Fault(reset=True),
                "stall": Fault(504, delay=3 * STALL_SECONDS),
                "reset in the answer": Answer(ANSWER, then="reset"),
            }
            name = self._chance.choice(list(faults))
            self.faults[name] += 1
            return faults[name]
        if order := re.search(rb"Pay for ([\w-]+)", request.raw):
            pay = ("pay", {"order": order[1].decode(), "amount": 10})
            return (
                request.body["messages"][-1]["content"]
                if b"receipt" in request.raw
                else Answer(tool_calls=[pay])
            )
        if payer := re.search(rb"Bill ([\w-]+)", request.raw):
            self.billed_cents[payer[1].decode()] += round(ANSWER_TOKENS * CENTS_A_TOKEN)
        delay = 1 if request.model == "slow" else 0.01
        return Answer(ANSWER, output_tokens=ANSWER_TOKENS, delay=delay)


class Backend:
    """Does whatever it is asked, however often: it takes no idempotency key."""

    def __init__(self):
        self.payments, self.legs, self.cancelled = Counter(), Counter(), set()

    @asynccontextmanager
    async def serving(self):
        async with RawTestServer(self._handle) as server:
            yield str(server.make_url("")).rstrip("/")

    async def _handle(self, request):
        _, action, name = request.path.split("/")
        if action == "pay":
            self.payments[name] += 1
        elif action == "cancel":  # It also stops a booking that is still on its way.
            self.cancelled.add(name)
        else:
            self.legs[name, action] += 1
        receipt = f"receipt {name} #{self.payments[name]}"
        await asyncio.sleep(0.02)  # So that faults fall between an effect and its record.
        return web.Response(text=receipt)

    def trips(self):
        """By order, the legs that stand."""
        standing = {}
        for (booking, leg), count in self.legs.items():
            if booking not in self.cancelled:
                standing.setdefault(booking.partition(".")[0], []).extend([leg] * count)
        return standing
