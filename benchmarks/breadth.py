"""Unusual inputs at two sizes, and the rows that set a path beside its floor on each.

The simulator writes each reply once, in each format, and the mock then plays it back.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from benchmarks import inputs, load
from benchmarks.gateways import endpoint
from benchmarks.inputs import SENTENCE, conversation
from benchmarks.rows import FLOOR_LIMIT, Row, Stack, Target, linear
from benchmarks.worker import Worker, microseconds
from cameleer_llm import Image, Message, Model
from cameleer_llm.testing import Answer, Simulator

APIS = ["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock", "ollama"]
SECONDS = 0.04
"""A sample lasts this long, or for one call."""
STEADY_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
"""Has glibc keep the memory that is freed. By default, whether a large buffer is paged in afresh for each call
depends on all that the process did before, and so the same call can cost twice as much."""
NON_LATIN = "Пожалуйста, кратко изложите отчёт. 请为董事会总结这份报告。 يرجى تلخيص التقرير 🐪 "
AT_X, AT_10X = "ms at x", "ms at 10x"
OVER_FLOOR = ["÷ floor at x", "÷ floor at 10x"]


@dataclass(frozen=True)
class Case:
    """Both functions take the size, 1 or 10. `request` takes the call's number first."""

    request: Callable[[object, int], dict]
    text: Callable[[int], str] = lambda _: inputs.ANSWER
    is_streamed: bool = False
    is_argument: bool = False
    """The text is the argument of a tool call."""

    def answer(self, size: int) -> Answer:
        if self.is_argument:
            return Answer(tool_calls=[("tool_0", {"id": self.text(size)})])
        return Answer(self.text(size))


@cache
def picture(size: int) -> bytes:
    return b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(size * 1_000_000)


CASES = {
    "small": Case(lambda call, size: {"messages": conversation(call, 1, SENTENCE * 12 * size)}),
    "conversation": Case(lambda call, size: {"messages": conversation(call, 100 * size + 1)}),
    "image": Case(
        lambda call, size: {
            "messages": [Message.user(f"{call} What is it?", Image(picture(size), "image/png"))]
        }
    ),
    "tools": Case(lambda call, size: inputs.small(call) | {"tools": inputs.tools(20 * size)}),
    "stream": Case(
        lambda call, _: inputs.small(call),
        cache(lambda size: " ".join(f"w{n}" for n in range(5000 * size))),
        is_streamed=True,
    ),
    "argument": Case(
        lambda call, _: inputs.small(call) | {"tools": inputs.tools(1)},
        lambda size: SENTENCE * 1235 * size,
        is_streamed=True,
        is_argument=True,
    ),
    "non-Latin": Case(
        lambda call, size: {"messages": conversation(call, 100 * size + 1, NON_LATIN * 7)},
        lambda size: NON_LATIN * 70 * size,
    ),
}


@dataclass(frozen=True)
class Recording:
    request: bytes
    reply: bytes
    content_type: str

    @classmethod
    def of_last_request(cls, simulator: Simulator) -> "Recording":
        asked = simulator.requests[-1]
        return cls(asked.raw, *load.fetch(simulator.port, asked.path, dict(asked.headers), asked.raw, "POST"))

    def play(self, port: int) -> None:
        load.fetch(port, f"/{self.content_type}", body=self.reply, method="PUT")


def complete_sync(model: Model, case: Case, request: dict):
    if not case.is_streamed:
        return model.complete_sync(request["messages"], tools=request.get("tools"))
    with model.stream_sync(request["messages"], tools=request.get("tools")) as stream:
        for _ in stream:
            pass
    return stream.reply


@cache
def recording(api: str, name: str, size: int) -> Recording:
    case = CASES[name]
    with Simulator() as simulator:
        model = Model(endpoint(api, simulator.url), max_tokens=4096)
        complete_sync(model, case, case.request(load.NUMBER, size))
        simulator.script(case.answer(size))
        return Recording.of_last_request(simulator)


def steady_worker(stack: Stack) -> Worker:
    return Worker(stack, variables=STEADY_HEAP)


async def samples(call: Callable, make: Callable = int, seconds: float = SECONDS, **timing):
    """A worker's job. The first sample warms it up, and is dropped."""
    await microseconds(call, make, seconds)
    while True:
        yield {"µs": await microseconds(call, make, seconds, **timing)}


def beside_floor(
    name: str, about: str, subjects: Sequence[str], measure: Callable[[str, Stack, int], tuple[float, float]]
) -> Row:
    """`measure` gives our microseconds and the floor's, for a subject at size 1 or 10."""

    def prepare(subject, stack):
        def sample():
            (ours, floor), (ours_at_10, floor_at_10) = (measure(subject, stack, size) for size in (1, 10))
            ratios = zip(OVER_FLOOR, (ours / floor, ours_at_10 / floor_at_10), strict=True)
            return {AT_X: ours / 1000, AT_10X: ours_at_10 / 1000, **dict(ratios)}

        return sample

    def over_floor(subject):
        return Target(
            f"{subject}: ÷ floor",
            lambda medians: max(medians[subject][metric] for metric in OVER_FLOOR),
            at_most=FLOOR_LIMIT,
        )

    targets = [*map(over_floor, subjects), *(linear(subject, AT_X, AT_10X) for subject in subjects)]
    return Row(name, about, subjects, prepare, targets)
