import asyncio
import base64
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

APIS = ["openai-chat", "openai-responses", "azure", "anthropic", "gemini", "vertex", "bedrock", "ollama"]
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
PDF = b"%PDF-1.4 a very small document"
PROJECT = Path(__file__).parents[2]
CAMELEER = Path(sys.executable).with_name("cameleer")
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "weather", "description": "Today's", "parameters": CITY}}


async def ask(model, messages="Hi", streamed=False, **arguments):
    if not streamed:
        return await model.complete(messages, **arguments)
    async with model.stream(messages, **arguments) as stream:
        text = "".join([piece async for piece in stream.text()])
    assert text == stream.reply.text
    return stream.reply


async def until(condition):
    async with asyncio.timeout(5):
        while not condition():
            await asyncio.sleep(0.005)


@contextmanager
def serving(routes, folder, **variables):
    """Runs `cameleer run` on a free port, and gives its URL."""
    command = [CAMELEER, "run", routes, "--port", "0"]
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | variables, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            line = server.stderr.readline()
            assert "Listening" in line, line
            yield re.search(r"http://\S+", line)[0]
        finally:
            server.terminate()
