"""A relay's quick path, beside its careful one, on what real providers sent."""

import json
import re
from contextlib import suppress

import pytest

from cameleer_llm import ModelError
from cameleer_llm.providers import anthropic, openai_chat, openai_responses
from tests.models.recorded import body_of, load


def comparable(text):
    return json.loads(re.sub(r"call_[0-9a-f]{24}", "minted", text))


def relayed(relay, frames):
    """What the client gets, what the relay made of it, and how many frames took the quick path."""
    sent, quick, body = [], 0, None

    def write(data):
        sent.append(data)
        return True

    with suppress(ModelError):
        for frame in [*frames, b""]:
            if relay.pass_on(write, frame):
                quick += 1
            else:
                relay.feed(frame)
                sent += [each.data for each in relay.take_events()]
        body = comparable(json.dumps(relay.body()))
    chunks = [comparable(each.decode()) for each in re.findall(rb"(?m)^data: (.*)", b"".join(sent))]
    return chunks, body, quick


@pytest.mark.parametrize(
    ("name", "codec", "quick_share"),
    [
        ("openai-chat", openai_chat, 0.6),
        ("openai-responses", openai_responses, 0.4),
        ("anthropic", anthropic, 0.25),
    ],
)
def test_skimming_changes_nothing_and_serves_most_text(shared, name, codec, quick_share):
    """The recorded streams are short, so many of their frames open or close something."""
    total = skimmed = 0
    for recording in load(shared, name):
        if recording["stream"] and recording["response"]["status"] == 200:
            frames = re.findall(rb"(?s).*?\n\n|.+", body_of(recording))
            careful = codec.FORMAT.relay()
            careful.skim = lambda payload: None
            *read, quick = relayed(codec.FORMAT.relay(), frames)
            assert (*read, 0) == relayed(careful, frames), recording["id"]
            total, skimmed = total + len(frames), skimmed + quick
    assert skimmed / total > quick_share
