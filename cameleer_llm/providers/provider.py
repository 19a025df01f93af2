"""A provider is a codec, credentials, a transport and a preset, put together as a callee."""

import importlib
import os
import time
from collections.abc import Mapping
from functools import cached_property, partial

from msgspec.structs import replace

from cameleer_llm.core.errors import MALFORMED, ModelError, bad_reply, invalid_request
from cameleer_llm.core.messages import Json, Reasoning, Text, ToolCall
from cameleer_llm.core.output import output_for_schema
from cameleer_llm.core.reply import Billing, Embeddings, Reply, Result
from cameleer_llm.core.request import EmbeddingRequest, NativeRequest, Request, to_json
from cameleer_llm.core.stream import Stream
from cameleer_llm.core.usage import Rates
from cameleer_llm.providers.codec import (
    EmbeddingFormat,
    WireFormat,
    decode_json,
    text_of,
    with_extra_fields,
)
from cameleer_llm.providers.failures import readable, reported_error
from cameleer_llm.providers.live_stream import LiveStream
from cameleer_llm.providers.media import write_body
from cameleer_llm.providers.prompt import PromptMaker
from cameleer_llm.providers.target import Target, overlay
from cameleer_llm.providers.upstream import Incoming, Upstream, unreadable
from cameleer_llm.providers.vectors import packed, unpacked

# Each wire format's folder, and the folder that has its embeddings. Only those in use are imported.
_FOLDERS = {
    "openai-chat": ("openai_chat", "openai_chat"),
    "openai-embeddings": ("openai_chat", "openai_chat"),
    "openai-responses": ("openai_responses", "openai_chat"),
    "anthropic": ("anthropic", None),
    "gemini": ("gemini", "gemini"),
    "bedrock": ("bedrock", None),
    "ollama": ("ollama", "ollama"),
}


class Provider:
    """What chat and embeddings share."""

    def __init__(self, target: Target, prices: Mapping[str, Rates]) -> None:
        self.target = target
        self.upstream = Upstream(target)
        self._billing = Billing(target.preset.prices, target.model, target.rates_in(prices))

    async def _read_json(self, incoming: Incoming) -> Json:
        data = await incoming.read_all()
        try:
            body: Json = decode_json(data)
            failed = body.get("error") or body.get("object") == "error"
        except MALFORMED as error:
            raise unreadable(error, readable(data[:20_000].decode(errors="replace"))) from None
        if failed:
            raise reported_error(body)
        return body

    def _stamp(self, result: Result, body: Json, incoming: Incoming) -> None:
        result.provider, result.model = self.target.provider, str(result.model or self.target.model)
        result.request_id, result.created, result.billing = incoming.request_id, time.time(), self._billing
        # With the caller's own key at OpenRouter, its figure is only its fee.
        if (
            (path := self.target.preset.cost_field)
            and (stated := body.get("usage"))
            and not stated.get("is_byok")
        ):
            for name in path.split("."):
                stated = stated.get(name) if isinstance(stated, dict) else None
            if isinstance(stated, int | float) and stated >= 0:  # Less would refill a budget.
                result.charged = stated * self.target.preset.cost_unit


class ChatProvider(Provider):
    def __init__(self, target: Target, prices: Mapping[str, Rates], stands_in_for: Target | None) -> None:
        super().__init__(target, prices)
        self._format: WireFormat = importlib.import_module(f"{__package__}.{_FOLDERS[target.api][0]}").FORMAT
        self._prompts = PromptMaker(target, self._format, stands_in_for)
        self._urls = [self._format.url(target, streamed) for streamed in (False, True)]
        schema = target.options.json_schema
        self._output = output_for_schema(schema, "camel_schema") if schema else None

    async def open(self, asked: Request | NativeRequest, settings: Json | None = None) -> Stream[Reply]:
        """`settings` replace the request's own, once the provider has refused some of those."""
        target, request, incoming = self.target, asked, None
        native = asked if isinstance(asked, NativeRequest) else None
        try:
            new_decoder, headers = self._format.stream_decoder, None
            if native:
                if settings is None:  # Another attempt may have gone without other things.
                    native.dropped[:] = native.withheld
                if native.wire_format == target.api and self._format.relay and not self._output:
                    new_decoder, headers = self._format.relay, native.headers
                else:
                    request = self._prompts.translated(native)
                    request.output = request.output or self._output
            if settings is not None:
                request = replace(request, settings=settings)
            decoder = new_decoder() if request.stream else None
            body = self._encode_for_client(request) if native else self._encode(request)
            if native and isinstance(request, Request):
                request.messages = request.tools = ()  # They are not held while the provider answers.
            incoming = await self.upstream.post(self._urls[request.stream], body, headers)
            if decoder is None or self._answered_whole(incoming):
                return Stream(self._read_reply(request, incoming, await self._read_json(incoming)))
        except ModelError as error:
            self.upstream.blame(error, incoming)
            if amended := self._format.recover(error, target):
                self.target = amended
                self.upstream.add_headers(amended.options.additional_header)
            elif not isinstance(request, Request) or (
                (settings := self._prompts.without_hints(request.settings, native, error)) is None
            ):
                raise
        else:
            read_reply = partial(self._read_reply, request, incoming)
            return await LiveStream(self.upstream, incoming, decoder, read_reply).opened()
        return await self.open(asked, settings)

    async def count_tokens(self, request: NativeRequest) -> int | None:
        """None unless this is Anthropic's API, and the request can go to it as it is."""
        if self.target.api != "anthropic" or not self._prompts.can_pass_through(request):
            return None
        fields = {
            name: value for name, value in request.fields.items() if name not in ("max_tokens", "stream")
        }
        try:
            incoming = await self.upstream.post(
                f"{self._urls[False]}/count_tokens",
                to_json(fields | {"model": self.target.model}),
                request.headers,
            )
            counted = (await self._read_json(incoming)).get("input_tokens")
        except ModelError as error:
            self.upstream.blame(error)
            raise
        return counted if isinstance(counted, int) else None

    def _answered_whole(self, incoming: Incoming) -> bool:
        """Some servers ignore the request to stream."""
        content_type = incoming.response.headers.get("content-type", "")
        return content_type.startswith(("application/json", "text/html")) and not self._format.streams_as_json

    def _encode_for_client(self, request: Request | NativeRequest) -> bytes:
        """Schemas, markers and opaque payloads are a client's own JSON, so they may have any shape."""
        try:
            return self._encode(request)
        except MALFORMED as error:
            raise invalid_request(f"A schema, cache marker or signature is malformed: {error}") from None

    def _encode(self, request: Request | NativeRequest) -> bytes:
        if isinstance(request, Request):
            prompt = self._prompts.make(request)
            body, extra = self._format.encode(prompt, self.target), prompt.options.additional_body_property
        else:
            body, extra = self._prompts.fitted(request), self.target.options.additional_body_property
        if self.target.preset.body:
            body = overlay(self.target.preset.body, body)
        return write_body(with_extra_fields(body, extra) if extra else body)

    def _read_reply(self, request: Request | NativeRequest, incoming: Incoming, body: Json) -> Reply:
        try:
            reply = self._format.decode(body, self.target.issuer)
            _check_types(reply)
            self._stamp(reply, body, incoming)
        except MALFORMED as error:
            raise unreadable(error) from None
        reply.raw, reply.turn_id, reply.finish = body, os.urandom(12).hex(), _true_finish(reply)
        if isinstance(request, NativeRequest):
            reply.native = True
        elif request.output:
            reply.parse_output(request.output)
        return reply


def _check_types(reply: Reply) -> None:
    """A reply with a value of the wrong type could be written to a cache or a journal, but never read back."""
    text_of(reply.finish)
    reply.id = str(reply.id) if reply.id else None
    reply.service_tier = str(reply.service_tier) if reply.service_tier else None
    for part in reply.message.parts:
        if type(part) is Text or type(part) is Reasoning:
            text_of(part.text)
        elif type(part) is ToolCall:
            text_of(part.id)
            text_of(part.name)


def _true_finish(reply: Reply) -> str:
    """Many providers call a turn with tool calls a normal stop, and some give no reason at all."""
    finish, last_call = reply.finish, None
    for part in reply.message.parts:
        if type(part) is ToolCall:
            last_call = part
    if last_call and (finish == "stop" or (finish == "unknown" and last_call.invalid_arguments is None)):
        return "tool_calls"
    if finish == "tool_calls" and not last_call:
        return "unknown"
    if finish == "unknown" and not reply.message.parts and not reply.usage.output_tokens:
        raise bad_reply("The reply has no content and no finish reason.")
    return finish


class EmbeddingProvider(Provider):
    @cached_property
    def _format(self) -> EmbeddingFormat:
        if (folder := _FOLDERS[self.target.api][1]) is None:
            raise invalid_request(f"The {self.target.api} API has no embeddings.")
        found: EmbeddingFormat = importlib.import_module(f"{__package__}.{folder}.embeddings").EMBEDDINGS
        return found

    async def open(self, request: EmbeddingRequest) -> Stream[Embeddings]:
        options, incoming = self.target.options, None
        try:
            url, fields = self._format.encode(
                request.texts, request.dimensions or options.dimensions, self.target
            )
            incoming = await self.upstream.post(
                url, to_json(with_extra_fields(fields, options.additional_body_property))
            )
            return Stream(self._read(await self._read_json(incoming), request, incoming))
        except ModelError as error:
            self.upstream.blame(error, incoming)
            raise

    def _read(self, body: Json, request: EmbeddingRequest, incoming: Incoming) -> Embeddings:
        try:
            result = self._format.decode(body, self.target)
            given, asked = result.vectors, len(request.texts)
            if len(given) != asked or not all(given):
                raise bad_reply(f"The reply has {sum(map(bool, given))} vectors for {asked} texts.")
            if request.packed:
                result.vectors, result.packed = [], list(map(packed, given))
            else:
                result.vectors = list(map(unpacked, given))
            self._stamp(result, body, incoming)
        except MALFORMED as error:
            raise unreadable(error) from None
        return result
