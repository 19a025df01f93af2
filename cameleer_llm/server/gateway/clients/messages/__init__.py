"""Clients of Anthropic Messages."""

import re

import msgspec

from cameleer_llm.core.messages import Json
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.request import NativeRequest
from cameleer_llm.server.gateway.clients.asked import (
    NO_CONTENT,
    Asked,
    Headers,
    field,
    holds_media,
    is_media,
    outline,
)
from cameleer_llm.server.gateway.clients.carrier import CARRIED, MARK
from cameleer_llm.server.gateway.clients.messages.reply import MessagesWriter, error_body, message, repaired
from cameleer_llm.server.gateway.clients.messages.request import MessagesTranslation
from cameleer_llm.server.gateway.clients.refusal import Refusal


class _Block(msgspec.Struct, gc=False):
    type: str = ""
    id: object = None
    signature: object = None
    data: object = None
    text: msgspec.Raw = NO_CONTENT
    content: msgspec.Raw = NO_CONTENT


class _Turn(msgspec.Struct, gc=False):
    role: object = None
    content: str | list[_Block] = ""


_TURNS = msgspec.json.Decoder(list[_Turn])
_HEADER = re.compile(rb"[\w-]+:[\t -~]*")


class MessagesAsked(Asked):
    translation = MessagesTranslation
    error_body = staticmethod(error_body)

    def survey(self, request: NativeRequest, headers: Headers) -> None:
        call_ids, has_media = [], False
        turns = field(request.fields, "messages", _TURNS)
        for turn in turns:
            for block in () if isinstance(turn.content, str) else turn.content:
                if block.type == "text":
                    continue
                has_media = has_media or is_media(block.type) or holds_media(block.content)
                if block.type == "tool_use":
                    call_ids.append(str(block.id))
                elif (signed := block.signature or block.data) and str(signed).startswith(MARK):
                    request.issuers = (CARRIED,)
        request.call_ids, request.outline = tuple(call_ids), outline(turns, has_media)
        for name, value in headers:
            if name.startswith(b"anthropic-"):
                _forward(name, value, request.headers)

    def native_body(self, reply: Reply) -> Json:
        return repaired(reply)

    def translated_body(self, reply: Reply) -> Json:
        return message(reply, self.model)

    def writer(self) -> MessagesWriter:
        return MessagesWriter(self.model)


def _forward(name: bytes, value: bytes, forwarded: dict[str, str]) -> None:
    if not _HEADER.fullmatch(b"%b:%b" % (name, value)):
        raise Refusal(400, f"The header {name.decode('latin-1')} is not plain ASCII.")
    title, text = name.decode().title(), value.decode()
    forwarded[title] = f"{forwarded[title]},{text}" if title in forwarded else text
