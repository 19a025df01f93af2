"""The providers' own SDKs can hold a conversation with the simulator."""

import json
import re
import ssl
from dataclasses import dataclass, replace
from functools import partial

import anthropic
import boto3
import botocore.config
import botocore.exceptions
import ollama
import openai
import pytest
from google import genai
from google.genai import types
from google.oauth2.credentials import Credentials

from cameleer_llm.testing import Answer, Fault

KEY = "fake-key"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
CALLS = [("weather", {"city": "Zürich"}), ("weather", {})]
ANSWER = Answer(
    "Let me look: 读.",
    reasoning="Two places.",
    tool_calls=CALLS,
    input_tokens=100,
    output_tokens=40,
    cache_read_tokens=30,
    cache_write_tokens=20,
)
# Loading certificates is the slowest part of making a client, and none are needed.
NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@dataclass
class Heard:
    text: str
    reasoning: str
    calls: list
    tokens: tuple  # All input, all output, cache reads.
    finish: str
    follow_up: list  # The reply and its tools' results, for the next request.


def openai_client(sim):
    http = openai.DefaultHttpxClient(verify=NO_CERTIFICATES)
    return openai.OpenAI(base_url=f"{sim.url}/v1", api_key=KEY, max_retries=0, http_client=http)


def azure_client(sim):
    http = openai.DefaultHttpxClient(verify=NO_CERTIFICATES)
    return openai.AzureOpenAI(
        azure_endpoint=sim.url, api_key=KEY, api_version="2024-10-21", max_retries=0, http_client=http
    )


def google_client(sim, vertex):
    arguments = {"verify": NO_CERTIFICATES}
    options = types.HttpOptions(
        base_url=sim.url, client_args=arguments, async_client_args=arguments | {"ssl": NO_CERTIFICATES}
    )
    if vertex:
        return genai.Client(
            vertexai=True,
            project="sim",
            location="global",
            credentials=Credentials(KEY),
            http_options=options,
        )
    return genai.Client(vertexai=False, api_key=KEY, http_options=options)


def ollama_client(sim):
    return ollama.Client(sim.url, headers={"authorization": f"Bearer {KEY}"}, verify=NO_CERTIFICATES)


def ask_chat(sim, stream, history=(), make_client=openai_client):
    request = {
        "model": "sim-model",
        "messages": [{"role": "user", "content": "Hi"}, *history],
        "tools": [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}],
    }
    with make_client(sim) as client:
        if stream:
            with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as events:
                reply = events.until_done().current_completion_snapshot
        else:
            reply = client.chat.completions.create(**request)
    message, usage = reply.choices[0].message, reply.usage
    calls = message.tool_calls or []
    return Heard(
        message.content,
        getattr(message, "reasoning_content", ""),
        [(call.function.name, json.loads(call.function.arguments)) for call in calls],
        (usage.prompt_tokens, usage.completion_tokens, usage.prompt_tokens_details.cached_tokens),
        reply.choices[0].finish_reason,
        [message.to_dict(), *({"role": "tool", "tool_call_id": call.id, "content": "Sun"} for call in calls)],
    )


def ask_responses(sim, stream, history=()):
    request = {
        "model": "sim-model",
        "input": [{"role": "user", "content": "Hi"}, *history],
        "tools": [{"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}],
        "store": False,
    }
    with openai_client(sim) as client:
        if stream:
            with client.responses.stream(**request) as events:
                events = list(events)
            reply = events[-1].response
            deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
            assert reply.error or "".join(deltas) == reply.output_text
        else:
            reply = client.responses.create(**request)
    if reply.error:
        raise openai.OpenAIError(reply.error.message)
    calls = [item for item in reply.output if item.type == "function_call"]
    usage = reply.usage
    return Heard(
        reply.output_text,
        "".join(item.summary[0].text for item in reply.output if item.type == "reasoning"),
        [(call.name, json.loads(call.arguments)) for call in calls],
        (usage.input_tokens, usage.output_tokens, usage.input_tokens_details.cached_tokens),
        reply.incomplete_details.reason if reply.incomplete_details else reply.status,
        [
            *reply.output,
            *({"type": "function_call_output", "call_id": c.call_id, "output": "Sun"} for c in calls),
        ],
    )


def ask_anthropic(sim, stream, history=()):
    request = {
        "model": "claude-opus-5-5",
        "max_tokens": 100,
        "messages": [{"role": "user", "content": "Hi"}, *history],
        "tools": [{"name": "weather", "input_schema": SCHEMA}],
    }
    http = anthropic.DefaultHttpxClient(verify=NO_CERTIFICATES)
    with anthropic.Anthropic(base_url=sim.url, api_key=KEY, max_retries=0, http_client=http) as client:
        if stream:
            with client.messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**request)
    calls = [block for block in reply.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Sun"} for call in calls]
    usage = reply.usage
    cached = usage.cache_read_input_tokens + usage.cache_creation_input_tokens
    return Heard(
        "".join(block.text for block in reply.content if block.type == "text"),
        "".join(block.thinking for block in reply.content if block.type == "thinking"),
        [(call.name, call.input) for call in calls],
        (usage.input_tokens + cached, usage.output_tokens, usage.cache_read_input_tokens),
        reply.stop_reason,
        [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}],
    )


def ask_google(sim, stream, history=(), vertex=False):
    request = {
        "model": "gemini-3.5-flash",
        "contents": [types.UserContent("Hi"), *history],
        "config": {
            "tools": [{"function_declarations": [{"name": "weather", "parameters_json_schema": SCHEMA}]}]
        },
    }
    with google_client(sim, vertex) as client:
        models = client.models
        chunks = (
            list(models.generate_content_stream(**request))
            if stream
            else [models.generate_content(**request)]
        )
    parts = [part for chunk in chunks for part in chunk.parts]
    calls = [part.function_call for part in parts if part.function_call]
    results = [
        types.Part.from_function_response(name=call.name, response={"output": "Sun"}) for call in calls
    ]
    usage = chunks[-1].usage_metadata
    output_tokens = usage.candidates_token_count + (usage.thoughts_token_count or 0)
    return Heard(
        "".join(part.text or "" for part in parts if not part.thought),
        "".join(part.text for part in parts if part.thought),
        [(call.name, call.args) for call in calls],
        (usage.prompt_token_count, output_tokens, usage.cached_content_token_count),
        chunks[-1].candidates[0].finish_reason.value,
        [types.Content(role="model", parts=parts), types.Content(role="user", parts=results)],
    )


def ask_bedrock(sim, stream, history=()):
    request = {
        "modelId": "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-haiku-4-5-v1:0",
        "messages": [{"role": "user", "content": [{"text": "Hi"}]}, *history],
        "toolConfig": {"tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": SCHEMA}}}]},
    }
    client = boto3.client(
        "bedrock-runtime",
        "us-east-1",
        endpoint_url=sim.url,
        aws_access_key_id=KEY,
        aws_secret_access_key="fake-secret",
        config=botocore.config.Config(retries={"total_max_attempts": 1}),
    )
    reply = assemble(client.converse_stream(**request)["stream"]) if stream else client.converse(**request)
    assert sim.requests[-1].model == request["modelId"]
    message, usage = reply["output"]["message"], reply["usage"]
    texts, thoughts, calls = (
        [block[kind] for block in message["content"] if kind in block]
        for kind in ("text", "reasoningContent", "toolUse")
    )
    results = [
        {"toolResult": {"toolUseId": call["toolUseId"], "content": [{"text": "Sun"}]}} for call in calls
    ]
    cached = usage["cacheReadInputTokens"] + usage["cacheWriteInputTokens"]
    return Heard(
        "".join(texts),
        "".join(thought["reasoningText"]["text"] for thought in thoughts),
        [(call["name"], call["input"]) for call in calls],
        (usage["inputTokens"] + cached, usage["outputTokens"], usage["cacheReadInputTokens"]),
        reply["stopReason"],
        [message, {"role": "user", "content": results}],
    )


def assemble(events):
    """A Converse reply from the events of ConverseStream, for which boto3 has no helper."""
    content, start, deltas, totals = [], None, [], {}
    for event in events:
        match event:
            case {"contentBlockStart": {"start": start}}:
                pass
            case {"contentBlockDelta": {"delta": delta}}:
                deltas.append(delta)
            case {"contentBlockStop": _}:
                content.append(assemble_block(start, deltas))
                start, deltas = None, []
            case {"messageStop": fields} | {"metadata": fields}:
                totals |= fields
    return {"output": {"message": {"role": "assistant", "content": content}}, **totals}


def assemble_block(start, deltas):
    if start:
        arguments = json.loads("".join(delta["toolUse"]["input"] for delta in deltas))
        return {"toolUse": start["toolUse"] | {"input": arguments}}
    if "text" in deltas[0]:
        return {"text": "".join(delta["text"] for delta in deltas)}
    *thoughts, signature = (delta["reasoningContent"] for delta in deltas)
    return {
        "reasoningContent": {"reasoningText": {"text": "".join(t["text"] for t in thoughts), **signature}}
    }


def ask_ollama(sim, stream, history=()):
    reply = ollama_client(sim).chat("sim-model", [{"role": "user", "content": "Hi"}, *history], stream=stream)
    chunks = list(reply) if stream else [reply]
    calls = [call for chunk in chunks for call in chunk.message.tool_calls or ()]
    return Heard(
        "".join(chunk.message.content for chunk in chunks),
        "".join(chunk.message.thinking or "" for chunk in chunks),
        [(call.function.name, call.function.arguments) for call in calls],
        (chunks[-1].prompt_eval_count, chunks[-1].eval_count, None),
        chunks[-1].done_reason,
        [{"role": "assistant", "tool_calls": calls}, *({"role": "tool", "content": "Sun"} for _ in calls)],
    )


ASK = {
    "openai-chat": ask_chat,
    "azure": partial(ask_chat, make_client=azure_client),
    "openai-responses": ask_responses,
    "anthropic": ask_anthropic,
    "gemini": ask_google,
    "vertex": partial(ask_google, vertex=True),
    "bedrock": ask_bedrock,
    "ollama": ask_ollama,
}
SDK_ERRORS = (
    openai.OpenAIError,
    anthropic.APIError,
    genai.errors.APIError,
    botocore.exceptions.ClientError,
    ollama.ResponseError,
)
every_api = pytest.mark.parametrize("api", ASK)
plain_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@every_api
@plain_and_streamed
def test_two_turns_with_reasoning_and_parallel_calls(sim, api, stream):
    sim.api_key = KEY
    sim.script(ANSWER, "Sunny.")
    first = ASK[api](sim, stream)
    assert (first.text, first.reasoning, first.calls) == (ANSWER.text, ANSWER.reasoning, CALLS)
    assert first.tokens == (100, 40, None if api == "ollama" else 30)
    assert ASK[api](sim, stream, first.follow_up).text == "Sunny."
    assert [(each.api, each.stream, each.disconnected) for each in sim.requests] == [(api, stream, False)] * 2


@every_api
@plain_and_streamed
def test_a_reply_that_ran_out_of_tokens(sim, api, stream):
    sim.script(Answer("Once upon", finish="length"))
    assert ASK[api](sim, stream).finish.lower() in ("length", "max_tokens", "max_output_tokens")


@every_api
@plain_and_streamed
def test_an_overloaded_provider(sim, api, stream):
    sim.script(replace(ANSWER, then="error"))
    with pytest.raises(SDK_ERRORS, match=r"(?i)overloaded"):
        ASK[api](sim, stream)


@pytest.mark.parametrize(
    ("api", "limit", "quota", "wrong_key"),
    [
        (
            "openai-chat",
            "rate_limit_exceeded",
            "insufficient_quota",
            "401.*provided: fake-key.*invalid_api_key",
        ),
        ("azure", "rate_limit_exceeded", "insufficient_quota", "401.*invalid subscription key"),
        ("openai-responses", "rate_limit_exceeded", "insufficient_quota", "401.*invalid_api_key"),
        ("anthropic", "rate_limit_error", "enforced_spend_limit_reached", "401.*authentication_error"),
        ("gemini", "PerMinute.*'retryDelay': '0.5s'", "PerDay", "400.*API_KEY_INVALID"),
        ("vertex", "RESOURCE_EXHAUSTED", "PerDay", "401 UNAUTHENTICATED"),
        ("bedrock", "ThrottlingException", "tokens per day", "AccessDeniedException"),
        ("ollama", "Slow down.*429", "usage limit.*429", "unauthorized.*401"),
    ],
)
def test_errors_are_in_the_providers_format(sim, api, limit, quota, wrong_key):
    sim.script(Fault(429, "Slow down", retry_after=0.5), Fault(quota=True))
    for api_key, expected in [(None, limit), (None, quota), ("another-key", wrong_key)]:
        sim.api_key = api_key
        with pytest.raises(SDK_ERRORS) as raised:
            ASK[api](sim, stream=False)
        # OpenAI's SDK keeps the code out of the message.
        assert re.search(expected, f"{raised.value} {getattr(raised.value, 'code', '')}")


def test_a_fault_carries_a_request_id_and_a_retry_hint(sim):
    sim.script(Fault(429, retry_after=2))
    with pytest.raises(anthropic.RateLimitError) as raised:
        ask_anthropic(sim, stream=False)
    assert raised.value.request_id.startswith("req_")
    assert raised.value.response.headers["retry-after"] == "2"


@pytest.mark.parametrize(("issuer", "other"), [("gemini", "vertex"), ("vertex", "gemini")])
def test_gemini_and_vertex_reject_each_others_signatures(sim, issuer, other):
    sim.script(ANSWER)
    history = ASK[issuer](sim, False).follow_up
    with pytest.raises(genai.errors.ClientError, match="Corrupted thought signature"):
        ASK[other](sim, False, history)


def test_every_embedding_api_gives_a_text_the_same_vector(sim):
    texts = ["one", "two"]
    create = partial(openai_client(sim).embeddings.create, model="sim-model", input=texts, dimensions=4)
    vectors = [each.embedding for each in create(encoding_format="float").data]
    assert len(vectors[0]) == 4
    assert vectors[0] != vectors[1]
    assert [each.embedding for each in create().data] == vectors
    assert sim.requests[-1].body["encoding_format"] == "base64"
    assert ollama_client(sim).embed("sim-model", texts, dimensions=4).embeddings == vectors
    for vertex, model, count, method in [
        (False, "gemini-embedding-001", 2, ":batchEmbedContents"),
        (True, "text-embedding-005", 2, ":predict"),
        (True, "gemini-embedding-2", 1, ":embedContent"),
    ]:
        with google_client(sim, vertex) as client:
            config = {"output_dimensionality": 4}
            reply = client.models.embed_content(model=model, contents=texts[:count], config=config)
        assert [each.values for each in reply.embeddings] == vectors[:count]
        assert sim.requests[-1].path.endswith(method)
