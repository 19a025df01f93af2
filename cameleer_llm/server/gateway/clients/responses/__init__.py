"""Clients of OpenAI Responses."""

import msgspec

from cameleer_llm.core.messages import Json
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.request import NativeRequest, Outline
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
from cameleer_llm.server.gateway.clients.openai import error_body
from cameleer_llm.server.gateway.clients.responses.reply import Response, repaired
from cameleer_llm.server.gateway.clients.responses.request import ResponsesTranslation
from cameleer_llm.server.gateway.clients.responses.stream import ResponsesWriter


class _Item(msgspec.Struct, gc=False):
    type: str | None = None
    role: object = None
    content: msgspec.Raw = NO_CONTENT
    output: msgspec.Raw = NO_CONTENT
    id: str | None = None
    call_id: str | None = None
    encrypted_content: str | None = None

    def has_media(self) -> bool:
        kind = self.type or ("message" if self.role else "item_reference")
        return is_media(kind) or holds_media(self.content) or holds_media(self.output)

    def is_marked(self) -> bool:
        return (
            MARK in (self.id or "")
            or MARK in (self.call_id or "")
            or (self.encrypted_content or "").startswith(MARK)
        )


_INPUT = msgspec.json.Decoder(str | list[_Item] | None)


class ResponsesAsked(Asked):
    translation = ResponsesTranslation
    error_body = staticmethod(error_body)

    def survey(self, request: NativeRequest, headers: Headers) -> None:
        items = field(request.fields, "input", _INPUT) if "input" in request.fields else None
        if isinstance(items, str):
            request.outline = Outline(["user"], items)
        elif items:
            request.outline = outline(items, any(map(_Item.has_media, items)))
            request.call_ids = tuple([item.call_id or "" for item in items if item.type == "function_call"])
            if any(map(_Item.is_marked, items)):
                request.issuers = (CARRIED,)

    def native_body(self, reply: Reply) -> Json:
        return repaired(reply)

    def translated_body(self, reply: Reply) -> Json:
        return Response(reply.model or self.model, self.request.fields).whole(reply)

    def writer(self) -> ResponsesWriter:
        return ResponsesWriter(Response(self.model, self.request.fields))
