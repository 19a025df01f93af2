"""`Agent` beside openai-agents, pydantic-ai and a bare loop."""

from benchmarks.agents import AGENTS
from benchmarks.inputs import ANSWER
from benchmarks.processes import mock_url
from benchmarks.rows import FLOOR_LIMIT, Row, Target, cheaper, ratio
from benchmarks.worker import in_worker, microseconds

FRAMEWORKS = ["openai-agents", "pydantic-ai"]
SHORT, LONG = "CPU µs, of 20 turns", "CPU µs, of 200 turns"


async def per_run(subject, url, metric="CPU µs", turns=1):
    agent = AGENTS[subject](url)

    async def run(number):
        assert await agent.run(number) == ANSWER

    await run(-1)
    await microseconds(run, seconds=0.1)
    while True:
        yield {metric: await microseconds(run) / turns}


def one_tool(subject, stack):
    return in_worker(stack, per_run, subject, mock_url(stack, "rounds-1"), peers=AGENTS[subject].peers)


def long_runs(subject, stack):
    short = in_worker(stack, per_run, subject, mock_url(stack, "rounds-19"), SHORT, 20)
    long = in_worker(stack, per_run, subject, mock_url(stack, "rounds-199"), LONG, 200)
    return lambda: short() | long()


def less_syncs(medians):
    best = min(medians[peer]["CPU µs"] for peer in FRAMEWORKS)
    return best / (medians["ours, journaled"]["CPU µs"] - medians["two syncs"]["CPU µs"])


ROWS = [
    Row(
        "run",
        "Two turns and one tool, which is read-only unless journaled",
        list(AGENTS),
        one_tool,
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
