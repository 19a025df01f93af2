"""A damaged order, as four tools that the model orchestrates and as one route.

The model is a script that makes no mistakes, so the number of turns is given and not found. What is
measured is what those turns cost: the bytes really sent, and the time really taken.
"""

import itertools
import time

from benchmarks import floors, load
from benchmarks.processes import ROOT, start_mock
from benchmarks.rows import Row
from benchmarks.worker import in_worker
from cameleer_llm import Agent, Runtime, tool
from cameleer_llm.testing import Answer, Simulator

TURN_SECONDS = 0.5
SYSTEM = "You are a shop's support agent. Resolve the complaint with your tools, and say what you did."
RULES = (
    " Refund only delivered orders, and only their total. Above 200, refund nothing: a person must decide."
    " After a refund, make a return label and email it."
)
REPLY = "I am sorry. We have refunded 129.90, and emailed you a return label."
LABEL = "https://labels.example/1"


def four_tools(shop: str) -> list:
    session = floors.session()

    async def ask(method, path, **body):
        async with session.request(
            method, f"{shop}/{path}", json=body or None, raise_for_status=True
        ) as reply:
            return await reply.json()

    @tool(read_only=True)
    async def get_order(order_id: str) -> dict:
        """Gives an order's status, its total and the customer's email address."""
        return await ask("GET", f"orders/{order_id}")

    @tool
    async def issue_refund(order_id: str, amount: float, reason: str) -> dict:
        """Pays money back to the customer."""
        return await ask("POST", "refunds", orderId=order_id, amount=amount, reason=reason)

    @tool
    async def create_return_label(order_id: str) -> dict:
        """Makes a label for sending an order back."""
        return await ask("POST", "labels", orderId=order_id)

    @tool
    async def send_email(to: str, label: str) -> dict:
        """Emails a return label to the customer."""
        return await ask("POST", "emails", to=to, label=label)

    return [get_order, issue_refund, create_return_label, send_email]


def calls_for(subject: str, order: str) -> list:
    if subject == "one route":
        return [("resolve_damaged_order", {"orderId": order, "reason": "damaged"})]
    return [
        ("get_order", {"order_id": order}),
        ("issue_refund", {"order_id": order, "amount": 129.9, "reason": "damaged"}),
        ("create_return_label", {"order_id": order}),
        ("send_email", {"to": "ada@example.com", "label": LABEL}),
    ]


async def resolve(subject, port):
    shop, orders = f"http://127.0.0.1:{port}/shop", (f"EU-{number}" for number in itertools.count(4411))

    async def timed(delay):
        order, before = next(orders), load.provider_calls(port)
        simulator.script(*(Answer(tool_calls=[call], delay=delay) for call in calls_for(subject, order)))
        simulator.script(Answer(REPLY, delay=delay))
        began = time.perf_counter()
        run = await agent.run(f"My order {order} arrived broken. I want my money back.")
        seconds = time.perf_counter() - began
        assert run.text == REPLY and not any(call.output.is_error for call in run.calls), run
        assert load.provider_calls(port) - before == 4, "Each back end must be called once."
        return run, seconds

    runtime = Runtime(ROOT / "benchmarks/damaged-order.yaml", properties={"shop": shop})
    with Simulator() as simulator:
        async with runtime:
            tools, system = (
                (runtime.tools("shop"), SYSTEM)
                if subject == "one route"
                else (four_tools(shop), SYSTEM + RULES)
            )
            agent = Agent(simulator.endpoint("openai-chat"), tools=tools, system=system)
            await timed(0)
            while True:
                run, seconds = await timed(0)
                yield {
                    "model turns": len(run.turns),
                    "input tokens": run.usage.input_tokens,
                    "output tokens": run.usage.output_tokens,
                    "ms, with an instant model": seconds * 1000,
                    f"s, at {TURN_SECONDS} s a turn": (await timed(TURN_SECONDS))[1],
                }


ROWS = [
    Row(
        "damaged-order",
        "Looking up, refunding, labelling and emailing",
        ["four tools", "one route"],
        lambda subject, stack: in_worker(stack, resolve, subject, start_mock(stack)[1]),
    )
]
