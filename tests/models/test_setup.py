"""Names, options, presets, keys and prices."""

import asyncio
import json
import logging
import re
import time
import traceback
from datetime import UTC, datetime

import genai_prices
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LoopbackServer
from azure.core.credentials import AccessToken
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from genai_prices.data_snapshot import get_snapshot

from cameleer_llm import ConfigError, Message, Model, ModelError, ToolCall, Usage
from cameleer_llm.core.usage import listed_rates
from cameleer_llm.testing import Answer, Fault, Verbatim
from tests.models.common import APIS, WEATHER, ask

SECRET = "sk-planted-0123456789"


def target_of(name, **options):
    return Model(name, **options).pipeline.targets[0]


async def test_every_row_of_the_specs_preset_table(shared, sim, monkeypatch):
    spec = (shared / "spec" / "model-providers.txt").read_text("utf-8")
    rows = re.findall(r"^(\w+).*? \| (http\S+) \| ([A-Z_]+)", spec, re.MULTILINE)
    moved = {"together": "https://api.together.ai/v1", "deepseek": "https://api.deepseek.com"}
    assert len(rows) == 20
    for name, url, variable in rows:
        uri = f"llm:chat-completion?provider={name}&model=m"
        assert target_of(uri).base_url == moved.get(name, url)
        monkeypatch.setenv(variable, f"key-of-{name}\n")
        await ask(Model(uri, base_url=sim.url), streamed=True)
        assert sim.requests[-1].headers["authorization"] == f"Bearer key-of-{name}"


@pytest.mark.parametrize(
    ("name", "options", "api", "base_url"),
    [
        ("openai/gpt-6", {}, "openai-responses", "https://api.openai.com/v1"),
        ("gemini/g", {}, "gemini", "https://generativelanguage.googleapis.com/v1beta"),
        ("perplexity/perplexity/sonar", {}, "openai-responses", "https://api.perplexity.ai/v1"),
        ("ollama/qwen3:8b", {}, "openai-chat", "http://localhost:11434/v1"),
        ("llm:chat-completion?provider=anthropic&model=c", {}, "anthropic", "https://api.anthropic.com"),
        (
            "aws-bedrock/a.b:0",
            {"region": "eu-west-1"},
            "bedrock",
            "https://bedrock-runtime.eu-west-1.amazonaws.com",
        ),
        (
            "azure-openai/d",
            {"base_url": "https://r.openai.azure.com/"},
            "openai-chat",
            "https://r.openai.azure.com/openai/v1",
        ),
        (
            "google-vertexai/g?project=p&location=eu",
            {},
            "gemini",
            "https://aiplatform.eu.rep.googleapis.com/v1beta1/projects/p/locations/eu/publishers/google",
        ),
    ],
)
def test_a_name_means_an_api_and_an_address(name, options, api, base_url):
    target = target_of(name, **options)
    assert (target.api, target.base_url) == (api, base_url)


@pytest.mark.parametrize(
    ("name", "options", "complaint"),
    [
        ("grok/llama", {}, "Unknown provider 'grok'. Did you mean 'groq'?"),
        ("groq/llama?maxRetrys=1", {}, "Did you mean 'maxRetries'?"),
        ("groq/llama", {"response_cash": "exact"}, "Did you mean 'response_cache'?"),
        ("groq/llama", {"response_cache": "fuzzy"}, "not one of off, exact"),
        ("groq/llama", {"max_retries": -1}, ">= 0"),
        ("groq/llama", {"retry_delay": "soon"}, "not a duration"),
        ("groq/llama", {"base_url": "localhost:8000"}, "baseUrl must look like"),
        ("groq/llama", {"additional_header": {"X": "a\r\nHost: b"}}, "line break"),
        ("groq/llama", {"guardrail_identifier": "g"}, "means nothing to groq"),
        ("groq/llama", {"fallback_models": "antropic/c"}, "Fallback 1: Unknown provider 'antropic'"),
        ("gpt-6", {}, "such as openai/gpt-6"),
        ("llm:chat?model=m", {}, "Unknown operation 'chat'"),
        ("antropic:messages?model=m", {}, "Did you mean 'anthropic'?"),
        ("llm:chat-completion", {}, "needs a model"),
        ("azure-openai/d", {}, "AZURE_OPENAI_ENDPOINT"),
        ("aws-bedrock/m", {"region": "example.com/"}, "not a region"),
        ("google-vertexai/m", {}, "GOOGLE_CLOUD_PROJECT"),
    ],
)
def test_a_mistake_names_its_fix(name, options, complaint):
    with pytest.raises(ConfigError, match=re.escape(complaint)):
        Model(name, **options)


def test_a_bare_duration_is_milliseconds_in_a_uri_and_seconds_in_python():
    delays = [target_of(f"groq/m?retryDelay={text}") for text in ("1500", "1.5s", "1s500ms")]
    delays += [target_of("groq/m", retry_delay=value) for value in (1.5, "1.5", "1500ms")]
    assert {target.options.retry_delay for target in delays} == {1.5}


def test_commas_split_fallbacks_but_not_their_options():
    model = Model("groq/a?fallbackModels=groq/b?stop=x,y%26maxRetries=0, anthropic:messages?model=c")
    _, second, third = model.pipeline.targets
    assert (second.options.stop, second.options.max_retries, third.model) == (("x", "y"), 0, "c")


# Quirks


async def test_vendors_quirks_reach_the_wire(sim):
    foreign_turn = [
        "Hi",
        Message.assistant(ToolCall("call_1", "weather")),
        Message.tool("call_1", "ok"),
        "And?",
    ]
    for provider in ("mistral", "deepseek", "gemini"):
        model = Model(
            sim.endpoint("openai-chat", f"{provider}-model", provider=provider), seed=1, max_tokens=5
        )
        await ask(model, foreign_turn, streamed=True, tools=[WEATHER])
    mistral, deepseek, gemini = (request.body for request in sim.requests)
    assert mistral.keys() == {"model", "messages", "tools", "stream", "random_seed", "max_tokens"}
    assert [message["role"] for message in mistral["messages"][-3:]] == ["tool", "assistant", "user"]
    assert deepseek["messages"][1]["reasoning_content"] == ""
    assert gemini["messages"][1]["tool_calls"][0]["extra_content"]["google"]["thought_signature"].startswith(
        "skip"
    )


@pytest.mark.parametrize(("provider", "kept"), [("deepseek", True), ("groq", False)])
async def test_reasoning_in_a_dict_goes_only_to_a_vendor_that_takes_it(sim, provider, kept):
    history = ["Hi", {"role": "assistant", "content": "A", "reasoning_content": "Hm"}, "More"]
    await Model(sim.endpoint("openai-chat", "m", provider=provider)).complete(history)
    assert ("reasoning_content" in sim.requests[0].body["messages"][1]) is kept


# The user's own TOML


@pytest.mark.parametrize("saved_as", [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
async def test_a_vendor_and_its_prices_need_no_code(sim, tmp_path, monkeypatch, saved_as):
    text = f"""
        [providers.acme]
        base_url = "{sim.url}/v1"
        key_variables = ["ACME_TOKEN"]
        key_header = "X-Acme-Key"
        overrides = [{{ if_model = "^big", max_tokens_field = "max_new_tokens" }}]

        [prices.big-1]
        input = 3
        output = 15.0
        cache_read = 0.3
    """
    (tmp_path / "cameleer.toml").write_text(text, saved_as[0], newline=saved_as[1])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ACME_TOKEN", "a-token")
    sim.script(Answer("Hi", input_tokens=1000, cache_read_tokens=400, output_tokens=100))
    reply = await Model("acme/big-1").complete("Hi", max_tokens=5)
    assert (sim.requests[0].headers["x-acme-key"], sim.requests[0].body["max_new_tokens"]) == ("a-token", 5)
    assert reply.cost == pytest.approx((600 * 3 + 400 * 0.3 + 100 * 15) / 1e6)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[providers.acme]\nbaseurl = "x"', "Did you mean 'base_url'?"),
        ('[providers.acme]\nkey_variables = "A"', "key_variables"),
        ('[providers.acme]\ncall_id = "("', "[providers.acme]"),
        ("[provider.acme]", "Did you mean 'providers'?"),
        ("[providers.acme", "own.toml"),
        ("[prices.m]\ninput = -1\noutput = 1", "input"),
        ("[prices.m]\ninput = 1", "output"),
        ("[prices.gpt-5.4]\ninput = 1", '[prices."gpt-5.4"]'),
    ],
)
def test_a_mistake_in_the_toml_names_its_place(tmp_path, text, complaint):
    (tmp_path / "own.toml").write_text(text)
    with pytest.raises(ConfigError, match=re.escape(complaint)):
        Model("groq/m", config=tmp_path / "own.toml")


# Keys


@pytest.mark.parametrize(
    ("provider", "variable"),
    [("groq", "GROQ_API_KEY"), ("anthropic", "ANTHROPIC_API_KEY"), ("azure-openai", "AZURE_OPENAI_API_KEY")],
)
async def test_a_missing_key_names_its_variable(sim, monkeypatch, provider, variable):
    model = Model(f"{provider}/m", base_url=sim.url)
    with pytest.raises(ModelError, match=variable):
        await model.complete("Hi")
    monkeypatch.setenv(variable, "loaded-later")
    await model.complete("Hi")
    assert sim.count == 1


@pytest.mark.parametrize(
    ("written", "sent"), [("", False), ("&provider=ollama", False), ("&provider=openai", True)]
)
async def test_the_openai_key_goes_elsewhere_only_when_asked(sim, monkeypatch, written, sent):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    await Model(f"openai:chat-completion?model=m&baseUrl={sim.url}{written}").complete("Hi")
    assert ("authorization" in sim.requests[0].headers) is sent


@pytest.mark.parametrize("api", APIS)
async def test_no_key_shows_anywhere(sim, api, caplog):
    caplog.set_level(logging.DEBUG)
    echo = f"Incorrect key {SECRET}"
    sim.script(Fault(500, echo), Verbatim(json.dumps({"error": echo})), Fault(401, echo), "Hi")
    uri = sim.endpoint(api, api_key=SECRET)
    model = Model(uri, max_retries=1, retry_delay=0, fallback_models=uri)
    with pytest.raises(ModelError) as failure:
        await model.complete("Hi")
    with pytest.raises(ConfigError) as mistake:
        Model(f"{uri}&oops")
    shown = [
        *traceback.format_exception(failure.value),
        *traceback.format_exception(mistake.value),
        caplog.text,
    ]
    shown += map(
        repr, [failure.value, vars(failure.value), model, model.pipeline.targets, await model.complete("Hi")]
    )
    shown += [request.path for request in sim.requests]
    assert SECRET not in "".join(shown) and "Incorrect key ***" in str(failure.value)


async def test_an_entra_token_is_fetched_once_and_renewed_early(sim):
    class Credential:
        def __init__(self):
            self.scopes = []

        def get_token(self, scope):
            self.scopes.append(scope)
            return AccessToken(
                f"token-{len(self.scopes)}", time.time() + (299 if len(self.scopes) == 1 else 3600)
            )

    credential = Credential()
    model = Model(sim.endpoint("azure", api_key=None), credential=credential)
    await model.complete("Hi")
    await asyncio.gather(*(model.complete("Hi") for _ in range(10)))
    assert [request.headers["authorization"] for request in sim.requests] == [
        "Bearer token-1",
        *["Bearer token-2"] * 10,
    ]
    assert credential.scopes == ["https://ai.azure.com/.default"] * 2


async def test_a_service_account_signs_in_to_vertex(sim, tmp_path, monkeypatch):
    grants = []

    async def grant(request):
        grants.append((await request.post())["grant_type"])
        return web.json_response({"access_token": "ya29.granted", "expires_in": 3600})

    app = web.Application()
    app.router.add_post("/token", grant)
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    async with LoopbackServer(app) as google:
        account = {"type": "service_account", "project_id": "my-project", "client_email": "robot@example.com"}
        account |= {"private_key": key.decode(), "token_uri": str(google.make_url("/token"))}
        (tmp_path / "account.json").write_text(json.dumps(account))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
        for options in ({}, {"service_account_key": str(tmp_path / "account.json")}):
            model = Model("google-vertexai/gemini", base_url=sim.url, **options)
            await asyncio.gather(*(model.complete("Hi") for _ in range(5)))
    assert grants == ["urn:ietf:params:oauth:grant-type:jwt-bearer"] * 2
    assert {request.headers["authorization"] for request in sim.requests} == {"Bearer ya29.granted"}
    assert "/projects/my-project/locations/global/" in sim.requests[0].path


async def test_bedrock_takes_a_bearer_token_or_the_usual_variables(sim, monkeypatch, tmp_path):
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    with pytest.raises(ModelError, match="AWS_BEARER_TOKEN_BEDROCK"):
        await Model("aws-bedrock/m", base_url=sim.url).complete("Hi")
    for variables in (
        {"AWS_ACCESS_KEY_ID": "AKID", "AWS_SECRET_ACCESS_KEY": "s"},
        {"AWS_BEARER_TOKEN_BEDROCK": "t"},
    ):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        await Model("aws-bedrock/m", base_url=sim.url).complete("Hi")
    signed, bearer = (request.headers["authorization"] for request in sim.requests)
    assert (
        re.match(r"AWS4-HMAC-SHA256 Credential=AKID/\d{8}/eu-west-1/bedrock/", signed)
        and bearer == "Bearer t"
    )


# Cost


@pytest.mark.parametrize(
    "usage", [Usage(9000, 700, 4000, 3000, cache_write_1h_tokens=1000), Usage(300_000, 700, 100)]
)
def test_our_rates_agree_with_the_price_lists_own_sums(usage):
    now, compared = time.time(), 0
    theirs = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=usage.cache_write_1h_tokens,
    )
    for vendor in get_snapshot().providers:
        for listing in (
            vendor.models
            if vendor.id in ("anthropic", "openai", "google", "aws", "deepseek", "perplexity")
            else ()
        ):
            if rates := listed_rates(vendor.id, listing.id, None, now, usage.input_tokens):
                when = datetime.fromtimestamp(now, UTC)
                price = genai_prices.calc_price(
                    theirs, listing.id, provider_id=vendor.id, genai_request_timestamp=when
                )
                assert rates.cost(usage) == pytest.approx(float(price.total_price)), listing.id
                compared += 1
    assert compared > 150


async def test_cost_is_the_providers_own_figure_or_the_lists_or_unknown(sim):
    stated = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}], "usage": {"cost": 0.25}}
    sim.script(Answer("Hi", input_tokens=1000, output_tokens=100), "Hi", Verbatim(json.dumps(stated)))
    endpoints = [
        sim.endpoint("anthropic", "claude-haiku-4-5"),
        sim.endpoint("anthropic", "unheard-of"),
        sim.endpoint("openai-chat", provider="openrouter"),
    ]
    assert [(await Model(each).complete("Hi")).cost for each in endpoints] == [
        pytest.approx(0.0015),
        None,
        0.25,
    ]
