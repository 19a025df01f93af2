"""Our reader of AWS's frames, beside botocore's."""

import json
from contextlib import suppress

from botocore.eventstream import EventStreamBuffer

from cameleer_llm.providers.bedrock.frames import EventStream
from cameleer_llm.testing.simulator.bedrock import _frame

SENT = _frame("event", "contentBlockDelta", {"delta": {"text": "读"}}) + _frame("event", "messageStop", {})


def test_frames_read_as_botocore_reads_them_wherever_they_are_split():
    theirs = EventStreamBuffer()
    theirs.add_data(SENT)
    delta, stop = theirs
    expected = [json.loads(delta.payload), {stop.headers[":event-type"]: json.loads(stop.payload)}]
    for size in range(1, len(SENT)):
        ours = EventStream()
        read = [each for at in range(0, len(SENT), size) for each in ours.feed(SENT[at : at + size])]
        assert list(map(json.loads, read)) == expected


def test_no_damaged_byte_goes_unnoticed():
    unnoticed = []
    for position in range(len(SENT)):
        damaged = bytearray(SENT)
        damaged[position] ^= 0x40
        with suppress(ValueError):
            EventStream().feed(bytes(damaged))
            unnoticed.append(position)
    assert unnoticed == []
