"""A gateway on a real socket, and the official SDKs behind one interface."""

import json
import ssl
from contextlib import asynccontextmanager
from dataclasses import dataclass
from tempfile import NamedTemporaryFile

import aiohttp
import anthropic
import openai

from cameleer_llm import Runtime
from cameleer_llm.server import listening
from tests.models.common import CITY

APIS = ["openai-chat", "openai-responses", "anthropic", "gemini", "vertex", "bedrock", "ollama", "azure"]
OWN_API = {"chat": "openai-chat", "responses": "openai-responses", "messages": "anthropic"}
FORMATS = list(OWN_API)
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
SDK_ERRORS = (openai.APIError, anthropic.APIError)
_TLS = ssl.create_default_context()  # Unused, but each client would take 25 ms to make its own.
HI = [{"role": "user", "content": "Hi"}]


@dataclass
class Turn:
    """A reply as its SDK read it. `echo` is what the SDK's documentation says to append to the history."""

    text: str
    reasoning: str
    calls: list
    finish: str
    usage: tuple | None
    echo: list

    @property
    def tool_calls(self):
        return [{"name": name, "arguments": arguments} for _, name, arguments in self.calls]


def parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


class Chat:
    tools = ({"type": "function", "function": {"name": "weather", "parameters": CITY}},)

    def __init__(self, client):
        self.api = client.chat.completions

    async def ask(self, model, history=HI, streamed=False, **fields):
        if streamed:
            options = {"include_usage": True}
            async with self.api.stream(model=model, messages=history, stream_options=options, **fields) as s:
                await s.until_done()
                reply = s.current_completion_snapshot
        else:
            reply = await self.api.create(model=model, messages=history, **fields)
        message, usage = reply.choices[0].message, reply.usage
        assert message.role == "assistant"
        calls = [call for call in message.tool_calls or () if call.type == "function"]
        details = usage.prompt_tokens_details
        cached = [getattr(details, name, 0) or 0 for name in ("cached_tokens", "cache_write_tokens")]
        return Turn(
            message.content or "",
            getattr(message, "reasoning_content", None) or "",
            [(call.id, call.function.name, parsed(call.function.arguments)) for call in calls],
            reply.choices[0].finish_reason,
            (usage.prompt_tokens, usage.completion_tokens, *cached),
            [self.least_echo(message, calls)],
        )

    def least_echo(self, message, calls):
        """Only OpenAI's own fields, which is all that most frameworks send back."""
        echoed = [
            {
                "id": call.id,
                "type": "function",
                "function": call.function.model_dump(include={"name", "arguments"}),
            }
            for call in calls
        ]
        return {"role": "assistant", "content": message.content} | ({"tool_calls": echoed} if calls else {})

    def results(self, turn):
        return [{"role": "tool", "tool_call_id": call[0], "content": "Sunny"} for call in turn.calls]


class Responses:
    tools = ({"type": "function", "name": "weather", "parameters": CITY, "strict": False},)

    def __init__(self, client):
        self.api = client.responses

    async def ask(self, model, history=HI, streamed=False, **fields):
        if streamed:
            async with self.api.stream(model=model, input=history, store=False, **fields) as stream:
                events = [event async for event in stream]
            reply = events[-1].response
            deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
            assert "".join(deltas) == reply.output_text
        else:
            reply = await self.api.create(model=model, input=history, store=False, **fields)
        calls = [item for item in reply.output if item.type == "function_call"]
        thoughts = [part for item in reply.output if item.type == "reasoning" for part in item.summary or ()]
        finish = "tool_calls" if calls else "stop"
        if reply.status == "incomplete":
            finish = reply.incomplete_details.reason.replace("max_output_tokens", "length")
        usage = reply.usage
        details = usage and usage.input_tokens_details
        cached = [getattr(details, name, 0) or 0 for name in ("cached_tokens", "cache_write_tokens")]
        return Turn(
            reply.output_text,
            "".join(part.text for part in thoughts),
            [(call.call_id, call.name, parsed(call.arguments)) for call in calls],
            finish,
            usage and (usage.input_tokens, usage.output_tokens, *cached),
            reply.output,
        )

    def results(self, turn):
        return [
            {"type": "function_call_output", "call_id": call[0], "output": "Sunny"} for call in turn.calls
        ]


class Messages:
    tools = ({"name": "weather", "input_schema": CITY},)
    finishes = (
        ("end_turn", "stop"),
        ("stop_sequence", "stop"),
        ("tool_use", "tool_calls"),
        ("max_tokens", "length"),
        ("refusal", "content_filter"),
    )

    def __init__(self, client):
        self.api = client.messages

    async def ask(self, model, history=HI, streamed=False, **fields):
        if streamed:
            async with self.api.stream(model=model, messages=history, max_tokens=4096, **fields) as stream:
                reply = await stream.get_final_message()
        else:
            reply = await self.api.create(model=model, messages=history, max_tokens=4096, **fields)
        usage = reply.usage
        cached = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
        return Turn(
            "".join(block.text for block in reply.content if block.type == "text"),
            "".join(block.thinking for block in reply.content if block.type == "thinking"),
            [(block.id, block.name, block.input) for block in reply.content if block.type == "tool_use"],
            dict(self.finishes).get(reply.stop_reason, reply.stop_reason),
            (usage.input_tokens + sum(cached), usage.output_tokens, *cached),
            [{"role": "assistant", "content": reply.content}],
        )

    def results(self, turn):
        results = [{"type": "tool_result", "tool_use_id": call[0], "content": "Sunny"} for call in turn.calls]
        return [{"role": "user", "content": results}]


@dataclass
class Gateway:
    url: str
    http: aiohttp.ClientSession
    sdks: dict

    async def post(self, form, headers=None, **fields):
        """Sends the least that the format needs, and `fields`. The response has its `raw` body and `dropped`."""
        least = {"input": HI} if form == "responses" else {"messages": HI}
        body = {"model": "m"} | least | ({"max_tokens": 4096} if form == "messages" else {}) | fields
        async with self.http.post(PATHS[form], json=body, headers=headers) as response:
            response.raw = await response.read()
        response.dropped = set(response.headers.get("x-cameleer-dropped", "").replace(",", " ").split())
        return response


@asynccontextmanager
async def gateway(*routes, **models):
    with NamedTemporaryFile("w", suffix=".toml") as config:
        config.write(
            "[models]\n" + "".join(f"{json.dumps(k)} = {json.dumps(v)}\n" for k, v in models.items())
        )
        config.flush()
        runtime = Runtime(*routes, config=config.name, store="memory:", properties={"camel.server.port": 0})
    settings = {"api_key": "unused", "max_retries": 0}
    async with (
        listening(runtime) as url,
        aiohttp.ClientSession(url) as http,
        openai.AsyncOpenAI(
            base_url=f"{url}/v1", http_client=openai.DefaultAioHttpClient(verify=_TLS), **settings
        ) as gpt,
        anthropic.AsyncAnthropic(
            base_url=url, http_client=anthropic.DefaultAioHttpClient(verify=_TLS), **settings
        ) as claude,
    ):
        yield Gateway(
            url, http, {"chat": Chat(gpt), "responses": Responses(gpt), "messages": Messages(claude)}
        )
