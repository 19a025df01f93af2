"""Images and documents, as the wire formats write them."""

import msgspec

from cameleer_llm.core.errors import ModelError, invalid_request
from cameleer_llm.core.messages import Document, Image, Part
from cameleer_llm.core.request import to_json
from cameleer_llm.providers.target import Target


def as_url(media: Image | Document) -> str | msgspec.Raw:
    if media.url:
        return media.url
    # One JSON string written over the end of another: it may be many megabytes, and each copy counts.
    url = bytearray(to_json(f"data:{media.media_type};base64"))
    comma = len(url) - 1
    msgspec.json.Encoder().encode_into(media.data or b"", url, comma)
    url[comma] = ord(",")
    return msgspec.Raw(url)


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
