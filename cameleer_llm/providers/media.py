"""Images and documents, as the wire formats write them."""

from functools import partial
from io import BytesIO

import msgspec
import pybase64

from cameleer_llm.core.errors import ModelError, invalid_request
from cameleer_llm.core.messages import Document, Image, Json, Part, plain_value
from cameleer_llm.core.request import to_json
from cameleer_llm.providers.target import Target

_GAP = b"\0"  # Valid JSON never holds one.
_PIECE_BYTES = 3 << 15  # A multiple of three, so that only the last piece is padded.


class Base64:
    """Media's bytes in a body, which `write_body` writes as text after the prefix."""

    def __init__(self, media: Image | Document, prefix: str = "") -> None:
        self.data = media.data or b""
        self.prefix = prefix


def as_url(media: Image | Document) -> str | Base64:
    return media.url or Base64(media, f"data:{media.media_type};base64,")


def write_body(body: Json) -> bytes:
    """Media goes into gaps in the JSON. pybase64 is five times as fast as msgspec, and this needs one buffer."""
    files: list[memoryview] = []
    written = to_json(body, partial(_leave_gap, files))
    if not files:
        return written
    whole = BytesIO()
    for text, data in zip(written.split(_GAP), [*files, memoryview(b"")], strict=True):
        whole.write(text)
        for start in range(0, len(data), _PIECE_BYTES):
            whole.write(pybase64.b64encode(data[start : start + _PIECE_BYTES]))
    return whole.getvalue()


def _leave_gap(files: list[memoryview], value: object) -> object:
    if not isinstance(value, Base64):
        return plain_value(value)
    files.append(memoryview(value.data))
    return msgspec.Raw(b'%b%b"' % (to_json(value.prefix)[:-1], _GAP))


def from_base64(text: str) -> bytes:
    """In either alphabet, with or without line breaks. A lenient decoder would skip what it cannot read."""
    try:
        return pybase64.b64decode(text, validate=True)
    except ValueError:
        plain = "".join(text.split()).rstrip("=").replace("-", "+").replace("_", "/")
    try:
        return pybase64.b64decode(plain + "=" * (-len(plain) % 4), validate=True)
    except ValueError:
        raise ValueError("the data of an image or a document is not base64") from None


def text_in(document: Document) -> str | None:
    """A text file's text, for formats whose documents can only be PDFs."""
    if document.data is None or not document.media_type.startswith(("text/", "application/json")):
        return None
    try:
        return document.data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise invalid_request(
            f"The document {document.name or document.media_type} is not UTF-8 text."
        ) from None


def cannot_carry(part: Part, role: str, target: Target) -> ModelError:
    what = type(part).__name__
    if isinstance(part, Image | Document):
        what += " by URL (send its bytes instead)" if part.url else f" of type {part.media_type}"
    return invalid_request(f"{target.provider}'s {target.api} API takes no {what} in a {role} message.")
