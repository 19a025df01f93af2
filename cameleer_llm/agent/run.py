"""A run as its caller sees it, and the journal entries that it is made from."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from cameleer_llm.agent.outcomes import Outcome, Pending
from cameleer_llm.core.errors import Attempt
from cameleer_llm.core.messages import Json, Message, Text, ToolCall, ToolResult
from cameleer_llm.core.reply import Reply, Source
from cameleer_llm.core.usage import NO_USAGE, Usage

_REPLAY_NOTE = Text("(This is a replay of the earlier result. It was not done again.)")
_vendors_priced: set[str] = set()


class RunError(ValueError):
    """There is no such run, or it cannot be used in this way."""

    for_the_log = Exception.__str__


class NoSuchRun(RunError):
    pass


class RunConflict(RunError):
    """The name belongs to a run with another prompt or context."""


class LimitReached(Exception):
    for_the_log = Exception.__str__


# These are stored: a field may be added with a default, but never renamed or removed.


class Start(msgspec.Struct, omit_defaults=True):
    messages: list[Message]
    context: Json = {}
    settings: Json = {}
    private: str = ""
    has_deps: bool = False
    tools: list[str] = []
    chosen: Json = {}
    """What a route's headers said of the model and the schema."""
    has_output: bool = False


class Turn(msgspec.Struct, tag="turn", omit_defaults=True):
    message: Message
    turn_id: str
    finish: str
    usage: Usage
    model: str
    failed_attempts: tuple[Attempt, ...] = ()
    cost: float | None = None
    source: Source = "provider"
    asked: str = ""
    """After failed attempts, the model that answered, named as they name theirs."""
    at: float = 0.0
    seconds: float = 0.0
    """From when it was asked for until `at`, with its retries."""


class Answered(msgspec.Struct, tag="answered"):
    position: int
    outcome: Outcome
    repeats: bool = False
    """It was joined to a call of an earlier turn, which the model should be told."""
    at: float = 0.0
    seconds: float = 0.0


class Reprompted(msgspec.Struct, tag="reprompted"):
    message: Message


class Failed(msgspec.Struct, tag="failed"):
    """Why a stretch ended, for the operator. It changes nothing of the run's state."""

    error: str
    attempts: tuple[Attempt, ...]
    at: float


Entry = Turn | Answered | Reprompted | Failed


class Transcript:
    """The state of a run, which is only ever derived from its entries."""

    def __init__(self, start: Start) -> None:
        self.start = start
        self.messages = list(start.messages)
        self.entries: list[Entry] = []
        self.turns: list[Turn] = []
        self.usage = NO_USAGE
        self.outcomes: list[Outcome] = []
        self.reprompts = 0
        self.last_reply: Reply | None = None
        """If it was made in this stretch."""
        self.open_calls: dict[int, ToolCall] = {}
        """The last turn's calls that have no result yet, by position."""
        self._answers: list[Answered] = []
        self._unpriced: list[tuple[Turn, Reply]] = []

    def add_reply(self, reply: Reply, seconds: float) -> None:
        model = f"{reply.provider}/{reply.model}"
        turn = Turn(reply.message, reply.turn_id, reply.finish, reply.usage, model, reply.failed_attempts)
        turn.source, turn.at, turn.seconds = reply.source, time.time(), seconds
        if reply.failed_attempts and reply.billing:
            turn.asked = f"{reply.provider}/{reply.billing.model}"
        self.last_reply = reply
        self._unpriced.append((turn, reply))
        self.add(turn)

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        if isinstance(entry, Failed):
            return
        if isinstance(entry, Answered):
            self._answers.append(entry)
            del self.open_calls[entry.position]
            if not self.open_calls:
                self._close_turn()
            return
        self.messages.append(entry.message)
        if isinstance(entry, Turn):
            self.turns.append(entry)
            self.usage += entry.usage
            self.open_calls = dict(enumerate(entry.message.tool_calls))
        else:
            self.reprompts += 1

    def _close_turn(self) -> None:
        """Results go to the model in the order of the calls, whenever each arrived."""
        tool_calls = self.turns[-1].message.tool_calls
        for answer in sorted(self._answers, key=lambda answer: answer.position):
            output = answer.outcome.output
            content = (*output.content, _REPLAY_NOTE) if answer.repeats else output.content
            self.messages.append(
                Message("tool", (ToolResult(tool_calls[answer.position].id, content, output.is_error),))
            )
            self.outcomes.append(answer.outcome)
        self._answers = []

    @property
    def finished_calls(self) -> list[Outcome]:
        return [*self.outcomes, *(answer.outcome for answer in self._answers)]

    async def load_prices(self) -> None:
        """A vendor's first price takes long enough to hold up the event loop, so a thread asks for it."""
        for _, reply in self._unpriced:
            vendor = reply.billing and reply.billing.rates is None and reply.billing.vendor
            if vendor and vendor not in _vendors_priced:
                await asyncio.to_thread(getattr, reply, "cost")
                _vendors_priced.add(vendor)

    def price(self) -> None:
        """Put off until a cost is needed, because the first one loads the price list."""
        for turn, reply in self._unpriced:
            turn.cost = reply.cost
        self._unpriced.clear()

    @property
    def cost(self) -> float | None:
        self.price()
        costs = [turn.cost for turn in self.turns if turn.cost is not None]
        return sum(costs) if len(costs) == len(self.turns) else None

    @property
    def text(self) -> str:
        """The answer: the last reply with those that paused before it, or the results that ended the run."""
        start, role = len(self.messages), self.messages[-1].role
        while start > len(self.start.messages) and self.messages[start - 1].role == role:
            start -= 1
        if role == "tool":
            return "\n".join(outcome.output.text for outcome in self.outcomes[start - len(self.messages) :])
        return "".join(message.answer or message.text for message in self.messages[start:])


@dataclass(frozen=True)
class Run:
    id: str
    status: Literal["completed", "waiting", "failed"]
    transcript: Transcript = field(repr=False)
    text: str = ""
    output: Any = None
    pending: list[Pending] = field(default_factory=list)
    error: str | None = None
    exception: Exception | None = field(default=None, repr=False)
    """What made it fail, if that was in this process."""
    rolled_back: bool = field(default=False, repr=False)

    @property
    def messages(self) -> list[Message]:
        """The whole conversation. Pass it as `history` to go on."""
        return self.transcript.messages

    @property
    def usage(self) -> Usage:
        return self.transcript.usage

    @property
    def cost(self) -> float | None:
        return self.transcript.cost

    @property
    def turns(self) -> list[Turn]:
        self.transcript.price()
        return self.transcript.turns

    @property
    def calls(self) -> list[Outcome]:
        return self.transcript.finished_calls

    @property
    def finish(self) -> str | None:
        """Why the last model turn ended."""
        return self.transcript.turns[-1].finish if self.transcript.turns else None
