"""What a test tells the simulator to do, and what it learns back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeAlias


@dataclass(frozen=True, slots=True)
class Answer:
    """A model's reply, rendered in whichever format the request came in.

    `input_tokens` includes cached tokens and `output_tokens` includes reasoning; both default to an
    estimate. A tool call's arguments may be a raw string, to send broken JSON. `then` replaces the
    reply's proper ending with a failure.
    """

    text: str = ""
    _: KW_ONLY
    tool_calls: Sequence[tuple[str, Mapping[str, Any] | str]] = ()
    reasoning: str | None = None
    finish: Literal["length", "content_filter"] | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    delay: float = 0
    chunk_delay: float = 0
    then: Literal["cut", "reset", "stall", "error"] | None = None

    def __post_init__(self) -> None:
        if self.finish not in (None, "length", "content_filter"):
            raise ValueError(f"finish must be None, 'length' or 'content_filter', not {self.finish!r}")
        if self.then not in (None, "cut", "reset", "stall", "error"):
            raise ValueError(f"then must be None, 'cut', 'reset', 'stall' or 'error', not {self.then!r}")
        cached = self.cache_read_tokens + self.cache_write_tokens
        if self.input_tokens is not None and self.input_tokens < cached:
            raise ValueError(f"input_tokens includes the cached tokens, so it must be at least {cached}")


@dataclass(frozen=True, slots=True)
class Fault:
    """An error in the provider's own format.

    `quota` sends its exhausted-quota 429, whatever `status` says. `reset` drops the connection unanswered.
    """

    status: int = 500
    message: str = "The simulator was told to fail."
    _: KW_ONLY
    retry_after: float | None = None
    quota: bool = False
    delay: float = 0
    reset: bool = False

    def __post_init__(self) -> None:
        if self.quota:
            object.__setattr__(self, "status", 429)


@dataclass(frozen=True, slots=True)
class Verbatim:
    """A body sent as it is. Each item of a list is a separate write."""

    body: bytes | str | list[bytes]
    _: KW_ONLY
    status: int = 200
    headers: Mapping[str, str] | None = None


@dataclass(slots=True)
class Received:
    """One request, as it reached the simulator."""

    api: str
    path: str
    headers: Mapping[str, str] = field(repr=False)
    raw: bytes = field(repr=False)
    body: Any = None
    model: str = ""
    stream: bool = False
    rejected: str | None = None
    disconnected: bool = False


Step: TypeAlias = str | Answer | Fault | Verbatim | Callable[[Received], "Step"]
