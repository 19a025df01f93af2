import importlib
import json
import random
import re
from collections import defaultdict
from itertools import pairwise

import msgspec
import pytest

from cameleer_llm import Message, ModelError, ReasoningDelta, TextDelta, ToolCallDelta, ToolCallStart
from cameleer_llm.core.reply import Reply
from tests.models.recorded import CHAT_FILES, body_of, call, load, replaying


def reading_of(reply):
    return {
        "text": reply.text,
        "tool_calls": [{"name": each.name, "arguments": each.arguments} for each in reply.tool_calls],
        "finish": reply.finish,
    } | msgspec.structs.asdict(reply.usage)


def assert_events_add_up(events, reply):
    assert "".join(e.text for e in events if isinstance(e, TextDelta)) == reply.text
    thought = "".join(e.text for e in events if isinstance(e, ReasoningDelta))
    # OpenAI may reword a summary between the deltas and the finished item.
    assert thought == reply.reasoning or (thought and reply.raw["object"] == "response")
    starts = [(e.index, e.id, e.name) for e in events if isinstance(e, ToolCallStart)]
    assert starts == [(index, each.id, each.name) for index, each in enumerate(reply.tool_calls)]
    for index, each in enumerate(reply.tool_calls):
        written = "".join(e.arguments for e in events if isinstance(e, ToolCallDelta) and e.index == index)
        assert written == each.invalid_arguments or (json.loads(written or "{}") or {}) == each.arguments


@pytest.mark.parametrize(
    ("name", "presets"), [*((name, True) for name in CHAT_FILES), ("openai-chat", False)]
)
async def test_every_exchange_reads_as_expected(shared, name, presets):
    misread = {}
    async with replaying() as replayer:
        for recording in load(shared, name):
            try:
                reply, events = await call(replayer.model(name, recording, presets), recording)
            except ModelError as error:
                reading = {"error": True, "why": str(error)}
                if "error" in recording["expect"]:
                    assert error.kind != "bad_reply", (recording["id"], error)
                    assert recording["response"]["status"] in (200, error.status)
                    assert error.message.strip() and "<html" not in error.message
            else:
                reading = reading_of(reply)
                if events is not None:
                    assert_events_add_up(events, reply)
            if any(reading.get(field) != value for field, value in recording["expect"].items()):
                misread[recording["id"]] = (reading, recording["expect"])
    assert not misread


async def test_every_embedding_exchange_reads_as_expected(shared):
    async with replaying() as replayer:
        for recording in load(shared, "openai-embeddings"):
            model = replayer.model("openai-embeddings", recording)
            if "error" in recording["expect"]:
                with pytest.raises(ModelError) as failure:
                    await model.embed(["a"])
                assert failure.value.status == recording["response"]["status"]
                continue
            asked = recording["request"]["body"]
            result = await model.embed(asked["input"])
            assert result.usage.input_tokens == recording["expect"]["input_tokens"]
            for vector in result.vectors:
                assert len(vector) == asked.get("dimensions", len(vector))
                assert all(abs(value) <= 128 for value in vector)


ODD_VALUES = [None, 0, -7, 1.5, True, "", ["x"], {"a": 1}]


def with_one_odd_value(text, chance):
    start, end = chance.choice([m.span(1) for m in re.finditer(r'": ?("(?:[^"\\]|\\.)*"|\d+)', text)])
    return text[:start] + json.dumps(chance.choice(ODD_VALUES)) + text[end:]


@pytest.mark.parametrize("name", CHAT_FILES)
async def test_a_value_of_the_wrong_type_is_an_error_or_a_reply_that_can_be_stored(shared, name):
    chance = random.Random(1)
    short = [
        r
        for r in load(shared, name)
        if "error" not in r["expect"] and 0 < len(r["response"].get("body", "")) < 3000
    ]
    outcomes = set()
    async with replaying() as replayer:
        for recording in chance.choices(short, k=300):
            response = recording["response"] | {
                "body": with_one_odd_value(recording["response"]["body"], chance)
            }
            try:
                reply, events = await call(
                    replayer.model(name, recording | {"response": response}), recording
                )
            except ModelError as error:
                outcomes.add(error.kind)
                continue
            outcomes.add("reply")
            assert msgspec.json.decode(reply.snapshot(), type=Reply).message == reply.message
            assert min(msgspec.structs.astuple(reply.usage)) >= 0
            assert all(isinstance(getattr(event, "text", ""), str) for event in events or ())
    assert outcomes >= {"reply", "bad_reply"}


def decoded(wire_format, pieces):
    decoder = wire_format.stream_decoder()
    try:
        for piece in [*filter(None, pieces), b""]:
            decoder.feed(piece)
        outcome = msgspec.json.encode(wire_format.decode(decoder.body(), "issuer"))
    except ModelError as error:
        outcome = error.message.encode()
    return re.sub(rb"call_[0-9a-f]{24}", b"minted", msgspec.json.encode(decoder.events) + outcome)


@pytest.mark.parametrize("name", CHAT_FILES)
def test_streams_read_the_same_wherever_they_are_split(shared, name):
    folder = name.removesuffix("-converse").replace("-", "_")
    wire_format = importlib.import_module(f"cameleer_llm.providers.{folder}").FORMAT
    chance = random.Random(1)
    streams = [body_of(r) for r in load(shared, name) if r["stream"] and r["response"]["status"] == 200]
    assert streams
    for data in streams:
        whole = decoded(wire_format, [data])
        # A byte at a time crosses every split point.
        assert decoded(wire_format, [data[at : at + 1] for at in range(len(data))]) == whole
        cuts = sorted(chance.sample(range(len(data)), 12))
        assert decoded(wire_format, [data[a:b] for a, b in pairwise([0, *cuts, None])]) == whole


STATE = {
    "id",
    "call_id",
    "toolUseId",
    "signature",
    "thoughtSignature",
    "thought_signature",
    "encrypted_content",
    "redactedContent",
    "data",
    "thinking",
    "reasoning",
    "reasoning_content",
    "phase",
    "namespace",
}

# Recorded clients move these between fields. We return each in the field that it came in.
SYNONYMS = {"call_id": "id", "reasoning_content": "reasoning"}


def state_in(value, inside_reasoning=False):
    """The (field, value) pairs that a provider expects back."""
    if isinstance(value, list):
        return {pair for item in value for pair in state_in(item, inside_reasoning)}
    found = set()
    for field, item in value.items() if isinstance(value, dict) else ():
        if isinstance(item, str) and item and (field in STATE or (inside_reasoning and field == "text")):
            # Google takes base64 in either alphabet, and its SDK sends the other one.
            item = item.replace("-", "+").replace("_", "/") if field == "thoughtSignature" else item
            found.add((SYNONYMS.get(field, field), item))
        elif field not in ("input", "args", "arguments"):
            found |= state_in(
                item, inside_reasoning or field in ("reasoningText", "reasoning_details", "thinking")
            )
    return found


def assistant_turns(body):
    turns = body.get("messages") or body.get("contents") or body.get("input")
    return [
        turn
        for turn in (turns if isinstance(turns, list) else [])
        if turn.get("role") in ("assistant", "model") or not (turn.get("role") or "output" in turn["type"])
    ]


@pytest.mark.parametrize("name", CHAT_FILES)
async def test_the_next_request_echoes_what_the_accepted_one_did(shared, name):
    cassettes = defaultdict(dict)
    for recording in load(shared, name):
        cassettes[recording["source"]][recording["turn"]] = recording
    checked, missing = 0, {}
    async with replaying() as replayer:
        for turns in cassettes.values():
            for number, first in turns.items():
                second = turns.get(number + 1)
                if not second or "error" in first["expect"] or second["response"]["status"] != 200:
                    continue
                model = replayer.model(name, first)
                reply, _ = await call(model, first)
                accepted = state_in(assistant_turns(second["request"]["body"]))
                new = accepted - state_in(assistant_turns(first["request"]["body"]))
                # Only what this reply said: clients make up ids, and some cassettes hold unrelated calls.
                said = json.dumps(reply.raw) + body_of(first).decode(errors="ignore")
                said += said.replace("-", "+").replace("_", "/")
                wanted = {pair for pair in new if json.dumps(pair[1]) in said}
                results = [Message.tool(each.id, "done") for each in reply.tool_calls]
                await call(model, first, ["Hi", reply.message, *(results or ["Go on"])])
                checked += bool(wanted)
                if lacking := wanted - state_in(assistant_turns(replayer.received)):
                    missing[first["id"]] = {(field, value[:40]) for field, value in lacking}
    assert not missing
    assert checked >= 2
