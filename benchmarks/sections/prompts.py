"""How much of an agent's input a provider's prompt cache could serve."""

from itertools import pairwise, starmap, takewhile

import msgspec

from benchmarks.agents import PROMPT
from benchmarks.inputs import ANSWER, SENTENCE
from benchmarks.rows import Row, level
from cameleer_llm import Agent, tool
from cameleer_llm.testing import Answer, Simulator

APIS = ["openai-chat", "openai-responses", "azure", "anthropic", "gemini", "vertex", "bedrock", "ollama"]
TURNS = 20
# Providers read the tools, then the system prompt, then the conversation, whatever their order in the JSON.
PROMPT_FIELDS = [
    "tools",
    "toolConfig",
    "system",
    "systemInstruction",
    "instructions",
    "messages",
    "contents",
    "input",
]


def unmarked(value):
    """Cache markers move with each turn, and are not part of what is cached."""
    if isinstance(value, dict):
        return {name: unmarked(inner) for name, inner in value.items() if name != "cache_control"}
    if isinstance(value, list):
        return [unmarked(item) for item in value if not (isinstance(item, dict) and "cachePoint" in item)]
    return value


def prompt_of(body: dict) -> bytes:
    fields = [unmarked(body[name]) for name in PROMPT_FIELDS if name in body]
    parts = [part for field in fields for part in (field if isinstance(field, list) else [field])]
    return b"".join(map(msgspec.json.encode, parts))


def common(earlier: bytes, later: bytes) -> int:
    return sum(takewhile(bool, map(int.__eq__, earlier, later)))


def look_up(record: str) -> dict:
    return {"record": record, "report": SENTENCE * 10}


def prefixes(api: str) -> dict:
    toolbox = [tool(look_up, name=f"tool_{n}", description=SENTENCE * 2, read_only=True) for n in range(10)]
    with Simulator() as simulator:
        for turn in range(TURNS - 1):
            calls = [(f"tool_{turn % 10}", {"record": f"r-{turn}"})]
            simulator.script(Answer("Looking.", reasoning=f"Step {turn} needs a record.", tool_calls=calls))
        simulator.script(ANSWER)
        agent = Agent(simulator.endpoint(api), tools=toolbox, system=SENTENCE * 25, store="memory:")
        assert agent.run_sync(PROMPT).text == ANSWER
    prompts = [prompt_of(request.body) for request in simulator.requests]
    assert len(prompts) == TURNS
    total, shared = sum(map(len, prompts)), sum(starmap(common, pairwise(prompts)))
    return {
        "input, KB": total / 1000,
        "identical prefix, %": shared / total * 100,
        "ideal, %": sum(map(len, prompts[:-1])) / total * 100,
        "turns that extend the last": sum(later.startswith(earlier) for earlier, later in pairwise(prompts)),
    }


ROWS = [
    Row(
        "prefix",
        f"A {TURNS}-turn run with ten tools and signed reasoning",
        APIS,
        lambda api, _: lambda: prefixes(api),
        [level("turns that extend the last", api, at_least=TURNS - 1) for api in APIS],
        max_rounds=1,
    )
]
