"""`Agent` beside openai-agents, pydantic-ai and a bare loop."""

from functools import partial

from benchmarks.agents import AGENTS, run_checked
from benchmarks.processes import mock_url
from benchmarks.rows import FLOOR_LIMIT, Row, Target, cheaper, ratio
from benchmarks.worker import in_worker, microseconds

FRAMEWORKS = ["openai-agents", "pydantic-ai"]
SHORT, LONG = "CPU µs, of 20 turns", "CPU µs, of 200 turns"


async def per_run(subject, url, tool_calls, metric, divisor):
    run = partial(run_checked, AGENTS[subject](url), tool_calls)
    await run(-1)
    await microseconds(run, seconds=0.1)
    while True:
        yield {metric: await microseconds(run) / divisor}


def runs(subject, stack, tool_calls=1, metric="CPU µs", divisor=1):
    url = mock_url(stack, f"rounds-{tool_calls}")
    return in_worker(stack, per_run, subject, url, tool_calls, metric, divisor, peers=AGENTS[subject].peers)


def long_runs(subject, stack):
    short, long = (
        runs(subject, stack, turns - 1, metric, turns) for metric, turns in {SHORT: 20, LONG: 200}.items()
    )
    return lambda: short() | long()


def less_syncs(medians):
    best = min(medians[peer]["CPU µs"] for peer in FRAMEWORKS)
    return best / (medians["ours, journaled"]["CPU µs"] - medians["two syncs"]["CPU µs"])


ROWS = [
    Row(
        "run",
        "Two turns and one tool, which is read-only unless journaled",
        list(AGENTS),
        runs,
        [
            cheaper("CPU µs", "ours", FRAMEWORKS, 8),
            Target("CPU µs: the best framework ÷ ours, journaled, less two syncs", less_syncs, at_least=3),
        ],
    ),
    Row(
        "turn",
        "A turn of a long run, which sends the whole history",
        ["ours", "ours, journaled", "floor", "floor, with syncs"],
        long_runs,
        [
            ratio(metric, ours, floor, at_most=FLOOR_LIMIT)
            for ours, floor in (("ours", "floor"), ("ours, journaled", "floor, with syncs"))
            for metric in (SHORT, LONG)
        ],
    ),
]
