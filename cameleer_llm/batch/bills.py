"""What each line costs: every attempt of every model call, wherever in a route it is made."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Generic

from cameleer_llm.core.errors import ModelError
from cameleer_llm.core.stream import C, Callee, R, Stream
from cameleer_llm.core.usage import NO_USAGE, Usage


@dataclass(slots=True)
class Bill:
    within: "Bill | None" = None
    usage: Usage = NO_USAGE
    cost: float = 0.0
    unpriced: int = 0
    """Calls that `cost` leaves out, since their price is not known."""

    def add(self, usage: Usage, cost: float | None) -> None:
        self.usage += usage
        self.cost += cost or 0.0
        self.unpriced += cost is None
        if self.within:
            self.within.add(usage, cost)


current_bill: ContextVar[Bill] = ContextVar("current_bill")


class Billed(Generic[C, R]):
    """The policy next to a provider's meter. A call that no line waits for is on the whole batch's bill."""

    def __init__(self, inner: Callee[C, R], total: Bill) -> None:
        self._inner, self._total = inner, total

    async def open(self, request: C) -> Stream[R]:
        bill = current_bill.get(self._total)
        try:
            stream = await self._inner.open(request)
        except ModelError as error:
            if error.usage != NO_USAGE:
                bill.add(error.usage, error.cost)
            raise
        stream.when_whole(lambda result: bill.add(result.usage, result.cost))
        return stream
