from cameleer_llm import ToolContext, ToolResult, tool
from cameleer_llm.testing import Answer

REFUND = ("refund", {"order_id": "EU-1", "amount": 10})


def calling(*calls, delay=0):
    return Answer(tool_calls=list(calls), delay=delay)


def once_then_done(*calls, delay=0):
    """A model that makes these calls, and answers when it has their results."""
    return lambda request: "Done" if b"tool_result" in request.raw else calling(*calls, delay=delay)


def results(run):
    return [part for message in run.messages for part in message.parts if isinstance(part, ToolResult)]


class Payments:
    """A back end that counts effects. `faults` are raised, one a call, after the money has moved."""

    def __init__(self, *faults):
        self.refunds, self.keys, self.faults = [], [], list(faults)

    def tool(self, **options):
        async def refund(order_id: str, amount: float, call: ToolContext) -> dict:
            self.refunds.append((order_id, amount))
            self.keys.append(call.idempotency_key)
            if self.faults:
                raise self.faults.pop(0)
            return {"receipt": f"r-{len(self.refunds)}"}

        return tool(refund, **options)
