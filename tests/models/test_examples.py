"""The examples in routes/ that call models."""

import asyncio
import json
from pathlib import Path

import pytest

from cameleer_llm import Runtime
from cameleer_llm.testing import Answer, Fault
from tests.engine.support import serve
from tests.models.common import PROJECT, until


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def example(name, **properties):
    return Runtime(PROJECT / "routes" / name, properties={"camel.server.port": 0} | properties)


async def test_classification_pays_once_for_each_text(sim, monkeypatch):
    label = {"topic": "billing", "urgent": True}
    sim.default = Answer(json.dumps(label), delay=0.3)
    monkeypatch.setenv("LLM_ENDPOINT", sim.endpoint("openai-chat", "llama-3.3", provider="groq"))
    async with serve(example("classify")) as client:
        burst = await asyncio.gather(*(client.post("/classify", data="Charged twice") for _ in range(5)))
        replies = [
            *burst,
            *[await client.post("/classify", data=text) for text in ("Charged twice", "Other")],
        ]
        assert [await reply.json() for reply in replies] == [label] * 7
    assert [reply.headers["X-Answered-From"] for reply in replies[5:]] == ["cache", "provider"]
    assert sim.count == 2


async def test_the_fallback_chain(sim):
    apis = {"first": "anthropic", "second": "openai-responses", "third": "gemini"}
    sim.script(Fault(429, quota=True), Fault(401), "From the third")
    sim.default = Fault(400)
    async with serve(
        example("fallback", **{place: sim.endpoint(api) for place, api in apis.items()})
    ) as client:
        assert await (await client.post("/answer", data="Hi")).text() == "From the third"
        assert (await client.post("/answer", data="Hi")).status == 503
    assert [request.api for request in sim.requests] == list(apis.values()) * 2


async def test_a_batch_of_files_goes_four_at_a_time(sim, monkeypatch):
    Path("inbox").mkdir()
    for number in range(10):
        Path(f"inbox/{number}.txt").write_text(f"Document {number}")
    ahead = []

    def answer(request):
        ahead.append(sim.count - len(list(Path("inbox").glob(".*/*.txt"))))
        text = request.body["messages"][-1]["content"]
        return Fault(400) if text == "Document 7" else Answer(f"About {text}", delay=0.2)

    sim.default = answer
    monkeypatch.setenv("LLM_ENDPOINT", sim.endpoint("openai-chat"))
    async with example("batch"):
        await until(lambda: not list(Path("inbox").glob("*.txt")))
    summaries = {file.name: file.read_text() for file in Path("summaries").iterdir()}
    assert summaries == {f"{n}.txt": f"About Document {n}" for n in range(10) if n != 7}
    assert max(ahead) == 4 and Path("inbox/.failed/7.txt").exists()
