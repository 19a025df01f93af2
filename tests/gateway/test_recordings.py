"""What real providers once said, served through the gateway to each official SDK."""

import traceback

import pytest

from cameleer_llm.providers.presets import Presets
from tests.gateway.sdks import FORMATS, HI, SDK_ERRORS, gateway
from tests.models.recorded import ADDRESSES, CHAT_FILES, load, replaying

# The SDK warns of recorded items that its own types do not know.
pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")

COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


def endpoints(name, url):
    address = ADDRESSES[name]
    uri = f"{address}{'&' if '?' in address else '?'}baseUrl={url}&apiKey=k&maxRetries=0&model=m"
    vendors = set(Presets({}).names()) - {"aws-bedrock", "google-vertexai", "anthropic"}
    return {"other": uri} | {each: f"{uri}&provider={each}" for each in vendors if name.startswith("openai")}


def expected(recording, form):
    expect = dict(recording["expect"])
    if expect.get("input_tokens") == 0:  # The gateway estimates usage that the provider left at zero.
        return {name: value for name, value in expect.items() if name not in COUNTS}
    if form == "messages" and "input_tokens" in expect:
        # Grok on Azure reports more cached tokens than input, which would make Anthropic's input negative.
        expect["input_tokens"] = max(expect["input_tokens"], expect.get("cache_read_tokens", 0))
    return expect


async def reading_of(sdk, model, streamed):
    try:
        turn = await sdk.ask(model, HI, streamed)
    except SDK_ERRORS as error:
        assert getattr(error, "status_code", None) != 500, error
        return {"error": True, "why": str(error)}
    said = {"text": turn.text, "tool_calls": turn.tool_calls, "finish": turn.finish}
    return said | dict(zip(COUNTS, turn.usage or (), strict=False))


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("name", CHAT_FILES)
async def test_every_exchange_reads_as_expected(shared, name, form):
    misread = {}
    async with replaying() as replayer, gateway(**(models := endpoints(name, replayer.url))) as served:
        for recording in load(shared, name):
            replayer.recording = recording
            model = recording["provider"] if recording["provider"] in models else "other"
            try:
                reading = await reading_of(served.sdks[form], model, recording["stream"])
            except Exception as error:
                reading = {"why": "".join(traceback.format_exception(error, limit=-2))}
            if wrong := {
                k: (reading.get(k), v) for k, v in expected(recording, form).items() if reading.get(k) != v
            }:
                misread[recording["id"]] = reading.get("why") or wrong
    assert not misread, "\n".join(f"{name}: {str(why)[:600]}" for name, why in misread.items())
