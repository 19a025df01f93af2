"""The steps. Each is one function that runs at load and returns the closure that runs for each message."""

from cameleer_llm.engine.steps import (  # noqa: F401 (importing a module registers its steps)
    aggregate,
    balance,
    breaker,
    fanout,
    flow,
    formats,
    idempotency,
    message,
    pacing,
    saga,
    sending,
)
