"""Against a real llama.cpp and a real Ollama, with a tiny model. Opt in with `make test-real`."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import httpx
import msgspec
import pytest

from cameleer_llm import Message, Model, ModelError, ToolSpec
from tests.models.common import PROJECT, ask, serving

FOLDER = os.environ.get("CAMELEER_REAL_SERVERS")
pytestmark = pytest.mark.skipif(not FOLDER, reason="needs llama.cpp, Ollama and a model: run make test-real")


class Verdict(msgspec.Struct):
    colour: Literal["red", "blue"]
    sure: bool


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, ready_at, environment=None):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, **quiet) as server:
        try:
            for _ in range(240):
                try:
                    httpx.get(ready_at, trust_env=False).raise_for_status()
                    break
                except httpx.HTTPError:
                    time.sleep(0.25)
            yield
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("ollama"), f"127.0.0.1:{free_port()}"
    program = Path(FOLDER, "ollama/bin/ollama").resolve()
    settings = {
        "HOME": str(folder),
        "OLLAMA_MODELS": str(folder),
        "OLLAMA_HOST": address,
        "OLLAMA_NO_CLOUD": "1",
    }
    (folder / "Modelfile").write_text(f"FROM {Path(FOLDER, 'model').resolve()}")
    with running([program, "serve"], f"http://{address}", os.environ | settings):
        subprocess.run(
            [program, "create", "smol"],
            cwd=folder,
            env=os.environ | settings,
            check=True,
            capture_output=True,
        )
        yield f"http://{address}/v1", max((folder / "blobs").iterdir(), key=lambda blob: blob.stat().st_size)


@pytest.fixture(scope="module")
def urls(ollama, shared):
    """llama.cpp serves the GGUF file that Ollama has converted."""
    port = free_port()
    command = [
        Path(FOLDER, "llama/bin/llama-server"),
        "-m",
        ollama[1],
        "--alias",
        "smol",
        "--port",
        str(port),
    ]
    command += [
        "-t",
        "1",
        "-c",
        "2048",
        "--offline",
        "--jinja",
        "--chat-template-file",
        shared / "reference/tools.jinja",
    ]
    with running(command, f"http://127.0.0.1:{port}/health"):
        yield {"ollama": ollama[0], "llamacpp": f"http://127.0.0.1:{port}/v1"}


def endpoint(urls, server, address):
    options = f"model=smol&baseUrl={urls[server]}&apiKey=none&maxTokens=60&temperature=0"
    return f"{address.format(server)}{'&' if '?' in address else '?'}{options}"


CHAT, RESPONSES, MESSAGES = (
    "llm:chat-completion?provider={}",
    "llm:responses?provider={}",
    "anthropic:messages",
)
OLLAMA_CHAT = ("ollama", "llm:chat-completion?apiFormat=ollama")


@pytest.mark.parametrize(("server", "address"), [("llamacpp", CHAT), ("ollama", CHAT), OLLAMA_CHAT])
def test_the_quickstart_route(urls, tmp_path, server, address):
    with serving(
        PROJECT / "routes/quickstart", tmp_path, LLM_ENDPOINT=endpoint(urls, server, address)
    ) as url:
        answer = httpx.post(f"{url}/ask", content="What is the capital of France?", timeout=120)
    assert answer.status_code == 200 and "Paris" in answer.text


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("server", "address"),
    [*((s, a) for s in ("llamacpp", "ollama") for a in (CHAT, RESPONSES, MESSAGES)), OLLAMA_CHAT],
)
async def test_two_turns_in_each_format(urls, server, address, streamed):
    model = Model(endpoint(urls, server, address))
    first = await ask(model, "What is the capital of France?", streamed)
    second = await ask(model, ["What is the capital of France?", first.message, "And of Italy?"], streamed)
    assert "Paris" in first.text and second.text
    assert second.usage.input_tokens > first.usage.input_tokens > 0 < first.usage.output_tokens


@pytest.mark.parametrize(("server", "address"), [("llamacpp", CHAT), ("ollama", CHAT), OLLAMA_CHAT])
async def test_structured_output(urls, server, address):
    reply = await Model(endpoint(urls, server, address)).complete(
        "The sky's colour, as JSON?", output=Verdict
    )
    assert isinstance(reply.output, Verdict)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("address", [CHAT, RESPONSES, MESSAGES])
async def test_a_tool_call_and_its_result(urls, address, streamed):
    tools = [
        ToolSpec(
            "look_up",
            "Looks up",
            {"type": "object", "properties": {"q": {"type": "string"}}, "required": ["q"]},
        )
    ]
    model = Model(endpoint(urls, "llamacpp", address))
    first = await ask(
        model, "Look up Paris.", streamed, tools=tools, tool_choice="required", parallel_tool_calls=False
    )
    assert (first.tool_calls[0].name, list(first.tool_calls[0].arguments)) == ("look_up", ["q"])
    results = [Message.tool(call.id, "It is sunny") for call in first.tool_calls]
    assert (await ask(model, ["Look up Paris.", first.message, *results], streamed, tools=tools)).text


async def test_real_errors(urls):
    with pytest.raises(ModelError, match="not found") as missing:
        await Model("ollama/absent", base_url=urls["ollama"]).complete("Hi")
    for server, address in [("llamacpp", CHAT), OLLAMA_CHAT]:
        with pytest.raises(ModelError) as overflow:
            await Model(endpoint(urls, server, address)).complete("word " * 10_000)
        assert (missing.value.status, overflow.value.kind) == (404, "context_overflow")
