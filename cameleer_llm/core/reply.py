"""What a call gives back."""

from typing import Any, Literal, Self

import msgspec

from cameleer_llm.core.errors import Attempt, ModelError
from cameleer_llm.core.messages import Json, Message, Reasoning, ToolCall
from cameleer_llm.core.output import Output
from cameleer_llm.core.usage import NO_USAGE, Rates, Usage, listed_rates

Source = Literal["provider", "cache", "coalesced"]
MAX_TOOL_TURN_AGE_SECONDS = 12 * 3600.0
"""A cached turn with tool calls must be gone before the ledger forgets that they were made."""


class Billing(msgspec.Struct, frozen=True):
    """What it takes to price a call later. The price list is large, and most callers never ask."""

    vendor: str | None
    model: str
    rates: Rates | None = None


class Result(msgspec.Struct, kw_only=True):
    usage: Usage = NO_USAGE
    model: str = ""
    """The model that answered, as its provider names it."""
    provider: str = ""
    request_id: str | None = None
    source: Source = "provider"
    failed_attempts: tuple[Attempt, ...] = ()
    created: float = 0.0
    service_tier: str | None = None
    charged: float | None = None
    """The provider's own figure for the cost, where it gives one."""
    billing: Billing | None = None
    usage_is_estimated: bool = False
    """The provider reported none, and a server has put its own estimate in `usage`."""
    metered: tuple[str, float] | None = None
    """The model that a server charged, and the cost. A copy keeps it, which is how a hit knows what it saved."""

    @property
    def cost(self) -> float | None:
        """US dollars, or None when the price or the usage is unknown."""
        if self.billing is None:
            return self.charged
        if self.billing.rates is not None and self.usage != NO_USAGE:
            return self.billing.rates.cost(self.usage)
        if self.charged is not None or self.billing.vendor is None or self.usage == NO_USAGE:
            return self.charged
        # An Azure deployment or an alias is priced by the model that answered.
        for model in (self.model, self.billing.model):
            tier, input_tokens = self.service_tier, self.usage.input_tokens
            if rates := listed_rates(self.billing.vendor, model, tier, self.created, input_tokens):
                return rates.cost(self.usage)
        return None

    @property
    def reusable(self) -> bool:
        """Whether a later identical call may be given this result."""
        return True

    def snapshot(self) -> bytes:
        """The result for callers who did not pay for it. As bytes, so that none can alter another's."""
        return msgspec.json.encode(self._unpaid())

    def _unpaid(self) -> Self:
        return msgspec.structs.replace(self, usage=NO_USAGE, charged=0.0, billing=None, failed_attempts=())


class Reply(Result):
    message: Message
    """Append it to the conversation as it is: it carries the signatures that the next turn needs."""
    finish: str
    """stop, length, tool_calls, content_filter, paused, or a rarer reason in the provider's words."""
    id: str | None = None
    raw: Json = {}
    """The provider's own reply. For a stream, it is put together from the chunks."""
    output: Any = None
    turn_id: str = ""
    """Ours, since providers' ids repeat. A cached or coalesced copy keeps it."""
    native: bool = False
    """It answers a `NativeRequest` in that request's own format, so `raw` may go to the client."""
    abridged: bool = False
    """The client was streamed more than `raw` holds, such as further choices."""

    @property
    def text(self) -> str:
        return self.message.text

    @property
    def reasoning(self) -> str:
        return "".join([part.text for part in self.message.parts if isinstance(part, Reasoning)])

    @property
    def tool_calls(self) -> list[ToolCall]:
        return self.message.tool_calls

    @property
    def reusable(self) -> bool:
        calls = self.tool_calls
        whole = self.finish in ("stop", "tool_calls") and bool(calls or self.text)
        return whole and not self.abridged and all(call.invalid_arguments is None for call in calls)

    def parse_output(self, output: Output) -> None:
        """Sets `output`, unless the model has yet to give its answer."""
        if self.finish in ("tool_calls", "paused") or not output.checks:
            return
        try:
            self.output = output.parse(self.message.answer)
        except ModelError as error:
            if self.finish != "stop":
                error.message = f"The answer ended with '{self.finish}' before it was a whole {output.name}."
            error.body, error.usage, error.cost = self.text, self.usage, self.cost
            raise

    def _unpaid(self) -> Self:
        return msgspec.structs.replace(super()._unpaid(), output=None)

    def __repr__(self) -> str:
        calls = f", tool_calls={self.tool_calls!r}" if self.tool_calls else ""
        return f"Reply({self.text!r}{calls}, finish={self.finish!r}, model={self.model!r}, {self.usage})"


class Embeddings(Result):
    vectors: list[list[float]]
    """One for each text, in the order of the texts."""
    packed: list[str] = []
    """In their place if the request asked: little-endian 32-bit floats, in base64."""

    def __repr__(self) -> str:
        return f"Embeddings({len(self.vectors)} vectors, model={self.model!r}, usage={self.usage})"
