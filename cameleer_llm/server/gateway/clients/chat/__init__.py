"""Clients of OpenAI Chat Completions."""

from operator import attrgetter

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
    outline,
)
from cameleer_llm.server.gateway.clients.carrier import CARRIED, MARK
from cameleer_llm.server.gateway.clients.chat.reply import ChatWriter, completion, repaired
from cameleer_llm.server.gateway.clients.chat.request import ChatTranslation
from cameleer_llm.server.gateway.clients.openai import error_body


class _Call(msgspec.Struct, gc=False):
    id: str = ""
    extra_content: object = None


class _Turn(msgspec.Struct, gc=False):
    role: object = None
    content: msgspec.Raw = NO_CONTENT
    tool_calls: list[_Call] | None = None
    reasoning_content: object = None
    reasoning_details: object = None


_content = attrgetter("content")
_TURNS = msgspec.json.Decoder(list[_Turn])
_STREAM_OPTIONS = msgspec.json.Decoder(Json | None)


class ChatAsked(Asked):
    translation = ChatTranslation
    error_body = staticmethod(error_body)
    _wants_usage = False

    def survey(self, request: NativeRequest, headers: Headers) -> None:
        fields, signed = request.fields, False
        calls: list[_Call] = []
        turns = field(fields, "messages", _TURNS)
        request.outline = outline(turns, any(map(holds_media, map(_content, turns))))
        for turn in turns:
            if turn.tool_calls:
                calls += turn.tool_calls
            if turn.reasoning_content or turn.reasoning_details:
                signed = True
        if calls:
            request.call_ids = tuple([call.id for call in calls])
        if calls and any(MARK in call.id for call in calls):
            request.issuers = (CARRIED,)
        elif signed or (calls and any(call.extra_content for call in calls)):
            request.issuers = (request.wire_format,)
        if request.stream and ("n" in fields or "logprobs" in fields):
            # A stream's reply keeps neither further choices nor logprobs, so a plain call must not share it.
            fields["stream"] = msgspec.Raw(b"true")
        if "stream_options" in fields:
            options = field(fields, "stream_options", _STREAM_OPTIONS) or {}
            self._wants_usage = bool(options.pop("include_usage", False))
            del fields["stream_options"]
            if options:
                fields["stream_options"] = msgspec.Raw(msgspec.json.encode(options))

    def native_body(self, reply: Reply) -> Json:
        return repaired(reply)

    def translated_body(self, reply: Reply) -> Json:
        return completion(reply, self.model)

    def writer(self) -> ChatWriter:
        return ChatWriter(self.model, self._wants_usage)
