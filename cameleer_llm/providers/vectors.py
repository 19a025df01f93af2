"""An embedding comes as a list of numbers, or packed: little-endian 32-bit floats, in base64."""

import struct
from base64 import b64decode, b64encode

import msgspec


def unpacked(vector: object) -> list[float]:
    if not isinstance(vector, str):
        return msgspec.convert(vector, list[float])
    data = b64decode(vector)
    if len(data) % 4:
        raise ValueError("the embedding is not a whole number of floats")
    return list(struct.unpack(f"<{len(data) // 4}f", data))


def packed(vector: object) -> str:
    if isinstance(vector, str):
        return vector
    numbers = unpacked(vector)
    try:
        return b64encode(struct.pack(f"<{len(numbers)}f", *numbers)).decode()
    except OverflowError as error:
        raise ValueError(error) from None
