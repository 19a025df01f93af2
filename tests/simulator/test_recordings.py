"""The simulator accepts what real providers accepted, and refuses what they refused."""

import json
import re

import pytest

HEADERS = {"anthropic-version": "2023-06-01", "anthropic-beta": "recordings-keep-no-headers"}
FORMATS = [
    "openai-chat",
    "openai-responses",
    "openai-embeddings",
    "anthropic",
    "gemini",
    "bedrock-converse",
    "ollama",
]

# Some Bedrock models let turns that do not alternate pass. Others do not, so the simulator never does.
NOT_ALTERNATING = {
    "bedrock-converse-39d99432e6-0",
    "bedrock-converse-9c94168438-0",
    "bedrock-converse-d7a298aede-0",
}


def recordings(shared, name):
    for line in (shared / "recordings" / f"{name}.jsonl").read_bytes().splitlines():
        # Ids that were redacted no longer have the length that Mistral demands.
        yield json.loads(re.sub(rb"call_REDACTED_(\d+)", lambda found: found[1].zfill(9), line))


@pytest.mark.parametrize("name", FORMATS)
def test_accepted_requests_are_answered(sim, post, shared, name):
    sim.verify_signatures = False
    refused = {}
    for recording in recordings(shared, name):
        if recording["response"]["status"] == 200 and recording["id"] not in NOT_ALTERNATING:
            body = recording["request"]["body"]
            if recording["provider"] == "llamacpp":  # It serves one model, and needs no name for it.
                body["model"] = "local"
            status, reply = post(recording["request"]["path"], body, HEADERS)
            if status != 200:
                refused[recording["id"]] = reply
    assert refused == {}
    assert sim.count > 10


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("anthropic", "temperature: range: 0..1"),
        ("anthropic", "Too many strict tools"),
        ("anthropic", "input_schema.type: Input should be 'object'"),
        ("anthropic", "Circular reference detected"),
        ("anthropic", "'additionalProperties' must be explicitly set to false"),
        ("gemini", "Please use a valid role"),
        ("gemini", "temperature"),
        ("openai-chat", "'logprobs' is not supported with this model"),
        ("openai-chat", "'stop' is not supported with this model"),
        ("openai-responses", "temperature"),
        ("openai-responses", "without its required following item"),
    ],
)
def test_refused_requests_draw_the_same_complaint(sim, post, shared, name, complaint):
    sim.verify_signatures = False
    recording = next(
        each
        for each in recordings(shared, name)
        if each["response"]["status"] == 400 and complaint in each["response"]["body"]
    )
    status, _ = post(recording["request"]["path"], recording["request"]["body"], HEADERS)
    assert status == 400
    assert complaint in sim.requests[0].rejected
