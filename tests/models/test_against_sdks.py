"""One conversation with tools and an image, sent by each official SDK and by us. The requests must agree."""

import base64

import anthropic
import boto3
import ollama
import openai
import pytest
from google import genai
from google.genai import types
from google.oauth2.credentials import Credentials

from cameleer_llm import Image, Message, Model
from cameleer_llm.testing import Answer
from tests.models.common import CITY, PNG, WEATHER

KEY = "simulated-key"
PNG_64 = base64.b64encode(PNG).decode()
PNG_URL = f"data:image/png;base64,{PNG_64}"
FUNCTION = WEATHER["function"]
FIRST_TURN = Answer("Checking.", reasoning="Hm.", tool_calls=[("weather", {"city": "Oslo"})])


@pytest.fixture
def theirs_and_ours(sim):
    """Lets the SDK's code hold its two turns, then holds the same two. Gives each side's second request."""
    sim.default = FIRST_TURN

    def compare(endpoint, **options):
        theirs = sim.requests[-1]
        with Model(endpoint, system_message="Be brief.", max_tokens=64, **options) as model:
            history = [Message.user("Weather?", Image(PNG, "image/png"))]
            reply = model.complete_sync(history, tools=[WEATHER])
            model.complete_sync(
                [*history, reply.message, Message.tool(reply.tool_calls[0].id, "Clear")], tools=[WEATHER]
            )
        ours = sim.requests[-1]
        assert ours.path == theirs.path
        return theirs, ours

    return compare


def plain(value):
    """Without nulls, and with the ids and signatures that differ from run to run numbered."""
    seen = {}

    def visit(field, item):
        if isinstance(item, dict):
            return {name: visit(name, item[name]) for name in sorted(item) if item[name] is not None}
        if isinstance(item, list):
            return [visit(field, each) for each in item]
        if field.lower().endswith(("id", "signature", "encrypted_content")):
            return seen.setdefault(item, len(seen))
        if field == "data":  # Google's SDK writes base64 in the URL-safe alphabet.
            return item.replace("-", "+").replace("_", "/")
        return item.replace(" ", "") if field == "arguments" and isinstance(item, str) else item

    return visit("", value)


@pytest.mark.parametrize("azure", [False, True])
def test_chat_completions(sim, theirs_and_ours, azure):
    sim.default = Answer("Checking.", tool_calls=FIRST_TURN.tool_calls)  # OpenAI's Chat shows no reasoning.
    if azure:
        client = openai.AzureOpenAI(azure_endpoint=sim.url, api_key=KEY, api_version="2024-10-21")
        endpoint, key_header = sim.endpoint("azure", api_version="2024-10-21"), "api-key"
    else:
        client = openai.OpenAI(base_url=f"{sim.url}/v1", api_key=KEY)
        endpoint, key_header = sim.endpoint("openai-chat", provider="openai"), "authorization"
    content = [{"type": "text", "text": "Weather?"}, {"type": "image_url", "image_url": {"url": PNG_URL}}]
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": content}]
    for _ in range(2):
        create = client.chat.completions.create
        message = (
            create(model="sim-model", messages=messages, tools=[WEATHER], max_completion_tokens=64)
            .choices[0]
            .message
        )
        messages += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Clear"}]
    theirs, ours = theirs_and_ours(endpoint)
    theirs.body["messages"][2].pop("annotations", None)
    assert plain(ours.body) == plain(theirs.body)
    assert ours.headers[key_header] == theirs.headers[key_header]

    # The SDK's dicts, given to us, come out as they went in.
    Model(endpoint).complete_sync(theirs.body["messages"], tools=theirs.body["tools"], max_tokens=64)
    assert plain(sim.requests[-1].body) == plain(theirs.body)


def test_responses(sim, theirs_and_ours):
    client = openai.OpenAI(base_url=f"{sim.url}/v1", api_key=KEY)
    image = {"type": "input_image", "image_url": PNG_URL, "detail": "auto"}
    items = [{"role": "user", "content": [{"type": "input_text", "text": "Weather?"}, image]}]
    tools = [{"type": "function", **FUNCTION, "strict": False}]
    for _ in range(2):
        output = client.responses.create(
            model="sim-model",
            instructions="Be brief.",
            input=items,
            tools=tools,
            max_output_tokens=64,
            store=False,
        ).output
        items += [*output, {"type": "function_call_output", "call_id": output[-1].call_id, "output": "Clear"}]
    theirs, ours = theirs_and_ours(sim.endpoint("openai-responses"))
    assert plain(ours.body) == plain(theirs.body)


def test_anthropic(sim, theirs_and_ours):
    client = anthropic.Anthropic(base_url=sim.url, api_key=KEY)
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG_64}}
    messages = [{"role": "user", "content": [{"type": "text", "text": "Weather?"}, image]}]
    tools = [{"name": "weather", "description": FUNCTION["description"], "input_schema": CITY}]
    for _ in range(2):
        system = [{"type": "text", "text": "Be brief."}]
        blocks = client.messages.create(
            model="sim-model", system=system, messages=messages, tools=tools, max_tokens=64
        ).content
        result = {
            "type": "tool_result",
            "tool_use_id": blocks[-1].id,
            "content": [{"type": "text", "text": "Clear"}],
        }
        messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
    theirs, ours = theirs_and_ours(sim.endpoint("anthropic"), prompt_caching="off")
    assert plain(ours.body) == plain(theirs.body)


def google_client(sim, api):
    if api == "gemini":
        return genai.Client(api_key=KEY, http_options={"base_url": sim.url, "api_version": "v1beta"})
    where = {
        "project": "sim",
        "location": "global",
        "http_options": {"base_url": sim.url, "api_version": "v1beta1"},
    }
    return genai.Client(vertexai=True, credentials=Credentials("a-token"), **where)


@pytest.mark.parametrize("api", ["gemini", "vertex"])
def test_gemini(sim, theirs_and_ours, api):
    client = google_client(sim, api)
    declaration = {"name": "weather", "description": FUNCTION["description"], "parameters_json_schema": CITY}
    config = {
        "system_instruction": "Be brief.",
        "max_output_tokens": 64,
        "tools": [{"function_declarations": [declaration]}],
    }
    contents = [types.UserContent(["Weather?", types.Part.from_bytes(data=PNG, mime_type="image/png")])]
    for _ in range(2):
        reply = client.models.generate_content(model="gemini-3.5-flash", contents=contents, config=config)
        result = {"id": reply.function_calls[0].id, "name": "weather", "response": {"output": "Clear"}}
        contents += [reply.candidates[0].content, types.UserContent([types.Part(function_response=result)])]
    signed_in = {"api_key": None, "credential": Credentials("a-token")} if api == "vertex" else {}
    theirs, ours = theirs_and_ours(
        sim.endpoint(api, "gemini-3.5-flash", api_key=signed_in.pop("api_key", KEY)), **signed_in
    )
    theirs.body["systemInstruction"].pop("role")  # The API ignores it.
    assert plain(ours.body) == plain(camel_cased(theirs.body))
    for header in ("x-goog-api-key", "authorization"):
        assert ours.headers.get(header) == theirs.headers.get(header)


def camel_cased(value):
    """Google's API takes a field in either spelling, and its SDK mixes them."""
    if isinstance(value, list):
        return list(map(camel_cased, value))
    if not isinstance(value, dict):
        return value
    return {
        name[0] + (name.title().replace("_", "") if "_" in name else name)[1:]: camel_cased(item)
        for name, item in value.items()
    }


@pytest.mark.parametrize(
    ("api", "model", "texts"),
    [
        ("gemini", "gemini-embedding-001", ["a", "b"]),
        ("vertex", "gemini-embedding-001", ["a", "b"]),
        ("vertex", "gemini-embedding-001", ["a"]),
        ("vertex", "text-embedding-005", ["a", "b"]),
    ],
)
def test_google_embeddings(sim, api, model, texts):
    client = google_client(sim, api)
    expected = client.models.embed_content(model=model, contents=texts, config={"output_dimensionality": 4})
    result = Model(sim.endpoint(api, model)).embed_sync(texts, dimensions=4)
    theirs, ours = sim.requests
    for request in theirs.body.get("requests", [theirs.body]):
        request.get("content", {}).pop("role", None)
    assert (ours.path, ours.body) == (theirs.path, theirs.body)
    assert result.vectors == [each.values for each in expected.embeddings]


def test_bedrock_and_its_signature(sim, theirs_and_ours, monkeypatch):
    from datetime import datetime

    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: datetime(2027, 1, 2))
    name = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-opus-5-v1:0"
    session = boto3.Session("AKIDEXAMPLE", "a/secret+key", "a-session-token", "us-east-1")
    client = session.client("bedrock-runtime", endpoint_url=sim.url)
    image = {"image": {"format": "png", "source": {"bytes": PNG}}}
    messages = [{"role": "user", "content": [{"text": "Weather?"}, image]}]
    tool = {
        "toolSpec": {"name": "weather", "description": FUNCTION["description"], "inputSchema": {"json": CITY}}
    }
    rest = {
        "system": [{"text": "Be brief."}],
        "toolConfig": {"tools": [tool]},
        "inferenceConfig": {"maxTokens": 64},
    }
    for _ in range(2):
        message = client.converse(modelId=name, messages=messages, **rest)["output"]["message"]
        result = {"toolUseId": message["content"][-1]["toolUse"]["toolUseId"], "content": [{"text": "Clear"}]}
        messages += [message, {"role": "user", "content": [{"toolResult": result}]}]
    theirs, ours = theirs_and_ours(sim.endpoint("bedrock", name, api_key=None), credential=session)
    assert plain(ours.body) == plain(theirs.body)

    # Given our bytes to send, boto3's own client must arrive at our signature.
    client.meta.events.register("before-call", lambda params, **_: params.update(body=ours.raw))
    client.converse(modelId=name, messages=messages, **rest)
    assert sim.requests[-1].raw == ours.raw
    for header in ("authorization", "x-amz-date", "x-amz-security-token"):
        assert sim.requests[-1].headers[header] == ours.headers[header]


def test_ollama(sim, theirs_and_ours):
    client = ollama.Client(sim.url)
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Weather?", "images": [PNG]},
    ]
    for _ in range(2):
        message = client.chat("sim-model", messages, tools=[WEATHER], options={"num_predict": 64}).message
        messages += [message, {"role": "tool", "content": "Clear", "tool_name": "weather"}]
    theirs, ours = theirs_and_ours(sim.endpoint("ollama"))
    # Ollama's server has these fields, and its Python client does not.
    assert ours.body.pop("truncate") is False
    assert ours.body["messages"][2]["tool_calls"][0].pop("id") == ours.body["messages"][3].pop("tool_call_id")
    assert plain(ours.body) == plain(theirs.body)
