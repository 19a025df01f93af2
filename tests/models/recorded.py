"""Replays the recordings of real providers to `Model`, over a real socket."""

import asyncio
import base64
import json
from contextlib import asynccontextmanager
from functools import cache

from cameleer_llm import Model
from cameleer_llm.providers.presets import Presets

CHAT_FILES = ["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock-converse", "ollama"]
ADDRESSES = {
    "openai-chat": "llm:chat-completion",
    "openai-responses": "llm:responses",
    "openai-embeddings": "llm:embeddings",
    "anthropic": "anthropic:messages",
    "gemini": "gemini:generate-content",
    "bedrock-converse": "aws-bedrock:converse",
    "ollama": "llm:chat-completion?apiFormat=ollama",
}


@cache
def load(shared, name):
    lines = (shared / "recordings" / f"{name}.jsonl").read_text("utf-8").split("\n")
    return [json.loads(line) for line in lines if line]


def body_of(recording):
    response = recording["response"]
    return base64.b64decode(response["body_b64"]) if "body_b64" in response else response["body"].encode()


class Replayer:
    """Answers every request with `recording`, whatever was asked."""

    def __init__(self):
        self.recording = None
        self.received = None
        self._models = {}

    def model(self, name, recording, presets=True):
        self.recording = recording
        address, provider = ADDRESSES[name], recording["provider"]
        if provider == "google-vertexai":
            address = "google-vertexai:generate-content"
        elif presets and name.startswith("openai") and provider in set(Presets({}).names()) - {"aws-bedrock"}:
            address += f"?provider={provider}"
        key = (address, recording["model"])
        if key not in self._models:
            name = recording["model"] or "unnamed"
            self._models[key] = Model(address, model=name, base_url=self.url, api_key="k", max_retries=0)
        return self._models[key]

    async def serve(self, reader, writer):
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                length = int(head.split(b"content-length:")[1].split()[0])
                self.received = json.loads(await reader.readexactly(length))
                response, body = self.recording["response"], body_of(self.recording)
                headers = response["headers"] | {"content-length": len(body)}
                lines = [
                    f"HTTP/1.1 {response['status']} X",
                    *(f"{k}: {v}" for k, v in headers.items()),
                    "",
                    "",
                ]
                writer.write("\r\n".join(lines).encode() + body)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()


@asynccontextmanager
async def replaying():
    replayer = Replayer()
    async with await asyncio.start_server(replayer.serve, "127.0.0.1", 0) as server:
        replayer.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield replayer
        finally:
            for model in replayer._models.values():
                await model.aclose()
            await asyncio.sleep(0.01)


async def call(model, recording, messages="Hi"):
    """The reply, and the events if it was streamed."""
    if not recording["stream"]:
        return await model.complete(messages), None
    async with model.stream(messages) as stream:
        events = [event async for event in stream]
    return stream.reply, events
