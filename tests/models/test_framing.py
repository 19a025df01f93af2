from itertools import product

from cameleer_llm.providers.framing import ServerSentEvents

LINES = [
    b"",
    b'data: {"a":1} ',
    b"data:{",
    b"data: [DONE]",
    b"event: delta",
    b"event:  error",
    b": hi",
    b"{}",
]


def payloads(pieces):
    frames = ServerSentEvents()
    return [payload for piece in pieces for payload in frames.feed(piece)] + frames.end()


def test_frames_that_come_together_read_as_they_do_a_byte_at_a_time():
    for lines, ending in product(product(LINES, repeat=3), [b"\n", b"\r\n"]):
        data = ending.join([b"data: {}", b"", *lines, b"", b'data: {"b":2}', b"", b""])
        expected = payloads([bytes([byte]) for byte in data])
        assert expected[0] == b"{}" and expected[-1] == b'{"b":2}'
        for at in range(0, len(data), 3):
            assert payloads([data[:at], data[at:]]) == expected, data
