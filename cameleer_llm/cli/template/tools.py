"""The support agent's tools. Their type hints and docstrings are what the model sees."""

from cameleer_llm import ToolContext, tool


@tool(tags=["shop"], key="order_id", approval=lambda amount: amount > 200)
def refund(order_id: str, amount: float, call: ToolContext) -> str:
    """Refunds an order.

    Args:
        amount: In euros.
    """
    # It runs once for each order. Call your payment API here, and pass it the idempotency key.
    print(f"Paying {amount:.2f} for {order_id}, with the key {call.idempotency_key}", flush=True)
    return f"Refunded {amount:.2f} euros for {order_id}."
