"""Carries what a provider signed through a client whose format has no field for it, with no state here.

A token holds the outline of one reply: its issuer, its reasoning, and the opaque payload of each part. It is
neither compressed nor trusted. Reading one costs time in proportion to its length, and a forged one can put
in the history only what its client could have sent to that provider anyway.
"""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from zlib import crc32

import msgspec
from msgspec.structs import replace

from cameleer_llm.core.errors import ModelError
from cameleer_llm.core.messages import Json, Message, Part, Reasoning, Text, ToolCall, ToolResult, Unknown
from cameleer_llm.core.request import NativeRequest, Request, note_dropped
from cameleer_llm.providers.foreign import veiled

MARK = "__cml1_"
"""Starts a token. Alone, it marks reasoning that is for show, and that no provider would take back."""
CARRIED = "carried"
"""An issuer that no provider is, so that a history with a token in it never passes through."""

_BAD_SIGNATURE = re.compile(r"invalid .?signature|encrypted.content", re.IGNORECASE)
_ROUTINE = {"type", "id", "status"}


class _Text(msgspec.Struct, tag="t", array_like=True):
    length: int
    opaque: Json | None


class _Call(msgspec.Struct, tag="c", array_like=True):
    id: str
    opaque: Json | None


class _Hidden(msgspec.Struct, tag="h", array_like=True):
    reasoning: str | None
    opaque: Json | None


class _Outline(msgspec.Struct, array_like=True):
    issuer: str
    text_checksum: int
    slots: list[_Text | _Call | _Hidden]


_decode = msgspec.json.Decoder(_Outline).decode


def pack(message: Message) -> str:
    """A token of letters, digits, `_` and `-`; or nothing, if the provider needs nothing back."""
    if not (message.issuer and any(map(_is_wanted_back, message.parts))):
        return ""
    slots: list[_Text | _Call | _Hidden] = []
    for part in message.parts:
        if isinstance(part, Text):
            slots.append(_Text(len(part.text), part.opaque))
        elif isinstance(part, ToolCall):
            slots.append(_Call(part.id, part.opaque))
        elif isinstance(part, Reasoning):  # A payload has the text in it, if the provider wants that.
            slots.append(_Hidden("" if part.opaque else part.text, part.opaque))
        elif isinstance(part, Unknown):
            slots.append(_Hidden(None, part.opaque))
    outline = _Outline(veiled(message.issuer), crc32(message.text.encode()), slots)
    return MARK + urlsafe_b64encode(msgspec.json.encode(outline)).rstrip(b"=").decode()


def _is_wanted_back(part: Part) -> bool:
    if isinstance(part, ToolCall):
        return bool(part.opaque and part.opaque.keys() - _ROUTINE)
    return isinstance(part, Reasoning)


def without_tokens(parts: Sequence[Part]) -> tuple[list[Part], str]:
    """Takes a token off the end of the call ids in calls and results."""
    plain, token = list(parts), ""
    for position, part in enumerate(parts):
        if isinstance(part, ToolResult) and MARK in part.call_id:
            plain[position] = replace(part, call_id=part.call_id.partition(MARK)[0])
        elif isinstance(part, ToolCall) and MARK in part.id:
            call_id, _, token = part.id.partition(MARK)
            plain[position] = replace(part, id=call_id)
    return plain, token


def unpack(token: str, echoed: Sequence[Part]) -> Message:
    """The reply as its provider wrote it, from a token and the text and calls that the client echoed."""
    texts = [part for part in echoed if isinstance(part, Text)]
    calls = [part for part in echoed if isinstance(part, ToolCall)]
    try:
        outline = _decode(urlsafe_b64decode(token.removeprefix(MARK) + "=="))
    except (ValueError, RecursionError):  # Cut short by a client, perhaps. The turn is then merely unsigned.
        return Message("assistant", (*texts, *calls), CARRIED)

    text = "".join([part.text for part in texts])
    unedited = crc32(text.encode()) == outline.text_checksum
    marker = texts[-1].cache_control if texts else None
    waiting = {call.id: call for call in reversed(calls)}
    parts: list[Part] = []
    start = 0
    for slot in outline.slots:
        if isinstance(slot, _Hidden):
            said = slot.reasoning
            parts.append(Unknown(opaque=slot.opaque) if said is None else Reasoning(said, opaque=slot.opaque))
        elif isinstance(slot, _Text) and unedited:
            piece = text[start : start + max(slot.length, 0)]
            start += len(piece)
            is_last = piece and start == len(text)
            parts.append(Text(piece, opaque=slot.opaque, cache_control=marker if is_last else None))
        elif isinstance(slot, _Call) and (call := waiting.pop(slot.id, None)):
            parts.append(replace(call, opaque=slot.opaque))
    if start < len(text):
        first_call = next((n for n, part in enumerate(parts) if isinstance(part, ToolCall)), len(parts))
        parts.insert(first_call, Text(text[start:], cache_control=marker))
    parts += [call for call in calls if call.id in waiting]
    return Message("assistant", tuple(parts), outline.issuer)


def without_refused_signatures(native: NativeRequest, refusal: ModelError) -> NativeRequest | None:
    """What to try next. A signature that passed through has no token, so only a refusal shows it to be another's."""
    if refusal.kind != "invalid_request" or not _BAD_SIGNATURE.search(refusal.message):
        return None

    def conversation(dropped: list[str]) -> Request:
        note_dropped(dropped, "reasoning")
        signed = (native.conversation or native.translate)(dropped)
        return replace(signed, messages=[_unsigned(message) for message in signed.messages])

    return replace(native, issuers=(CARRIED,), conversation=conversation)


def _unsigned(message: Message) -> Message:
    parts = (part for part in message.parts if not isinstance(part, Reasoning))
    return replace(
        message,
        parts=tuple(
            replace(part, opaque=None) if isinstance(part, Text | ToolCall) else part for part in parts
        ),
    )
