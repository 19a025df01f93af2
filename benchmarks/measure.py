"""Measures one subject on one workload, in a process of its own: measure.py SUBJECT WORKLOAD URL."""

import asyncio
import os
import resource
import sys
import time

import agent_subjects
import subjects
import uvloop
from canned import ANSWER, CHUNKS

SENTENCE = "Please summarise the following report for the board, and keep its figures exact. "
STREAMED = "".join(f"w{n} " for n in range(CHUNKS))
PARAMETER = {"type": "string", "description": "Which record to look up, as the customer wrote it."}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": f"tool_{n}",
            "description": SENTENCE * 2,
            "parameters": {
                "type": "object",
                "properties": {name: dict(PARAMETER) for name in ("id", "region", "since", "fields")},
                "required": ["id"],
            },
        },
    }
    for n in range(20)
]


def conversation(call, turns, sentences):
    """Every message differs from call to call, so nothing can be memoised."""
    roles = ["assistant", "user"] * turns
    return [
        {"role": role, "content": f"{call} {n} {SENTENCE * sentences}"}
        for n, role in enumerate(roles[-turns:])
    ]


async def per_call(subject, calls, turns, sentences, tools=None, same=False):
    """CPU microseconds, one call at a time."""
    tools = getattr(subject, "native_tools", list)(tools) if tools else None
    batch = [conversation(0 if same else call, turns, sentences) for call in range(calls + 100)]
    for call, messages in enumerate(batch):
        if call == 100:
            began = time.process_time()
        assert await subject.call(messages, tools) == ANSWER
    return (time.process_time() - began) / calls * 1e6


async def per_chunk(subject, streams):
    """CPU microseconds, with that many paced streams open."""
    for _ in range(2):
        began = time.process_time()
        answers = await asyncio.gather(*(subject.stream(conversation(n, 1, 12)) for n in range(streams)))
        spent = time.process_time() - began
        assert {"".join(pieces) for pieces in answers} == {STREAMED}
    return spent / (streams * CHUNKS) * 1e6


async def at_once(subject):
    """Wall seconds for 1,000 calls that take a second each, from cold."""
    began = time.perf_counter()
    answers = await asyncio.gather(*(subject.call(conversation(n, 1, 12), None) for n in range(1000)))
    assert set(answers) == {ANSWER}
    return time.perf_counter() - began


async def per_run(subject, runs, turns=1):
    """CPU microseconds for a run, or for each of its turns."""
    for number in range(-max(runs // 10, 1), runs):
        if number == 0:
            began = time.process_time()
        assert await subject.run(number) == ANSWER
    return (time.process_time() - began) / runs / turns * 1e6


WORKLOADS = {
    "agent": lambda build: per_run(build(), 500),
    "20 turns": lambda build: per_run(build(19), 60, 20),
    "200 turns": lambda build: per_run(build(199), 6, 200),
    "small": lambda build: per_call(build(), 3000, 1, 12),
    "hit": lambda build: per_call(build(), 10_000, 1, 12, same=True),
    "large": lambda build: per_call(build(), 600, 40, 27, TOOLS),
    "chunk": lambda build: per_chunk(build(), 32),
    "lone chunk": lambda build: per_chunk(build(), 1),
    "at once": lambda build: at_once(build("slow")),
}


async def main(name, workload, url):
    built = []  # Kept to the end, so that no time goes on collecting or closing it.

    def build(*model):
        built.append((vars(subjects) | vars(agent_subjects))[name](url, *model))
        return built[-1]

    if workload == "import":  # Milliseconds. Each subject imports its library as it is built.
        began = time.perf_counter()
        build()
        figure = (time.perf_counter() - began) * 1000
    else:
        figure = await WORKLOADS[workload](build)
    print(figure, flush=True)
    if folder := getattr(built[0], "folder", None):
        folder.cleanup()
    os._exit(0)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    uvloop.run(main(*sys.argv[1:]))
