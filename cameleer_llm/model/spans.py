"""The spans of a model call, in OpenTelemetry's GenAI conventions: one for the call, and one for each attempt."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, cast
from urllib.parse import urlsplit

import msgspec

from cameleer_llm.core import tracing
from cameleer_llm.core.errors import ModelError
from cameleer_llm.core.messages import Json, Message, Part, Reasoning, Text, ToolCall, ToolResult
from cameleer_llm.core.reply import Reply, Result
from cameleer_llm.core.request import Call, EmbeddingRequest, NativeRequest, Request, to_json
from cameleer_llm.core.stream import C, Callee, Event, R, Stream
from cameleer_llm.core.usage import NO_USAGE, Usage
from cameleer_llm.providers.target import Target

if TYPE_CHECKING:
    from opentelemetry.trace import Span

# Where the conventions' name for a provider is not its preset's.
_PROVIDER_NAMES = {
    "aws-bedrock": "aws.bedrock",
    "azure-openai": "azure.ai.openai",
    "gemini": "gcp.gemini",
    "google-vertexai": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_SETTINGS = {name: name for name in ("temperature", "top_p", "max_tokens", "seed")}
_NATIVE_SETTINGS = _SETTINGS | {"max_completion_tokens": "max_tokens", "max_output_tokens": "max_tokens"}


class _Spanned(ABC, Generic[C, R]):
    def __init__(self, inner: Callee[C, R], target: Target) -> None:
        self._inner, self._target = inner, target

    def open(self, request: C) -> tracing.Work[Stream[R]]:
        # Not a coroutine itself, so that with tracing off it adds no frame to the call.
        return self._inner.open(request) if tracing.tracer() is None else self._open_in_span(request)

    async def _open_in_span(self, request: C) -> Stream[R]:
        began, (name, attributes) = monotonic(), self._describe(request)
        with tracing.span(name, attributes, "CLIENT", outlives_block=True) as span:
            try:
                stream = await self._inner.open(request)
            except ModelError as error:
                span.set_attributes(tracing.known(self._of_failure(error)))
                raise
        if not span.is_recording():
            return stream
        if request.stream:
            span.set_attribute("gen_ai.response.time_to_first_chunk", monotonic() - began)

        def end(result: R) -> None:
            if span.is_recording():
                span.set_attributes(tracing.known(self._of_result(result)))
                span.end()

        stream.when_whole(end)
        return stream if stream.result else cast(Stream[R], _Watched(stream, span))

    @cached_property
    def _address(self) -> Json:
        url = urlsplit(self._target.base_url)
        port = url.port or (443 if url.scheme == "https" else 80)
        return {"server.address": url.hostname, "server.port": port}

    @abstractmethod
    def _describe(self, request: C) -> tuple[str, Json]: ...

    @abstractmethod
    def _of_result(self, result: R) -> Json: ...

    @abstractmethod
    def _of_failure(self, error: ModelError) -> Json: ...


class CallSpan(_Spanned[C, R]):
    """Around all the policies. Usage is stated here alone, so that a sum over a trace counts it once."""

    def _describe(self, request: C) -> tuple[str, Json]:
        target = self._target
        operation = "generate_content" if target.api == "gemini" else "chat"
        operation = "embeddings" if isinstance(request, EmbeddingRequest) else operation
        return f"{operation} {target.model}", {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": _PROVIDER_NAMES.get(target.provider, target.provider),
            "gen_ai.request.model": target.model,
            "gen_ai.request.stream": request.stream or None,
            "gen_ai.input.messages": _input_of(request) if tracing.captures_content() else None,
            "cameleer.caller": request.scope,
            **self._address,
            **_settings_of(request, target),
        }

    def _of_result(self, result: R) -> Json:
        facts = {
            "gen_ai.response.model": result.model,
            "cameleer.source": result.source,
            "cameleer.provider": result.provider,
            "cameleer.attempts": len(result.failed_attempts) + (result.source == "provider"),
            "cameleer.usage.estimated": result.usage_is_estimated or None,
            **_usage_of(result.usage, result.cost),
        }
        if isinstance(result, Reply):
            facts["gen_ai.response.id"], facts["cameleer.turn.id"] = result.id, result.turn_id
            facts["gen_ai.response.finish_reasons"] = [result.finish]
            if tracing.captures_content():
                facts["gen_ai.output.messages"] = _written([result.message], finish_reason=result.finish)
        return facts

    def _of_failure(self, error: ModelError) -> Json:
        return {"cameleer.attempts": len(error.attempts), **_usage_of(error.usage, error.cost)}


class AttemptSpan(_Spanned[C, R]):
    """Inside the retries: one try at one provider."""

    def _describe(self, request: C) -> tuple[str, Json]:
        return f"attempt {self._target.label}", self._address

    def _of_result(self, result: Result) -> Json:
        return {"cameleer.provider.request_id": result.request_id}

    def _of_failure(self, error: ModelError) -> Json:
        return {"cameleer.provider.request_id": error.request_id, "http.response.status_code": error.status}


class _Watched:
    """Stands for a stream that is still being written, and ends its span if it fails or is cut."""

    def __init__(self, stream: Stream[Any], span: "Span") -> None:
        self._stream, self._span = stream, span

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    whole = Stream.whole

    async def read(self) -> Sequence[Event]:
        try:
            return await self._stream.read()
        except BaseException as error:
            self._end(error)
            raise

    async def aclose(self) -> None:
        try:
            await self._stream.aclose()
        finally:
            self._end(GeneratorExit())

    def _end(self, error: BaseException) -> None:
        if self._span.is_recording():
            tracing.record_failure(self._span, error)
            self._span.end()


def _settings_of(request: Call, target: Target) -> Json:
    settings = {name: getattr(target.options, name) for name in _SETTINGS}
    if isinstance(request, Request):
        settings |= {name: request.settings[name] for name in _SETTINGS if name in request.settings}
    elif isinstance(request, NativeRequest):
        for field in _NATIVE_SETTINGS.keys() & request.fields.keys():
            with suppress(msgspec.DecodeError):  # A client may have put anything there.
                kind = int if field.endswith(("tokens", "seed")) else float
                settings[_NATIVE_SETTINGS[field]] = msgspec.json.decode(request.fields[field], type=kind)
    # A number that OTLP cannot hold would cost the whole batch of spans.
    return {f"gen_ai.request.{name}": n for name, n in settings.items() if n is not None and abs(n) < 2**63}


def _usage_of(usage: Usage, cost: float | None) -> Json:
    if usage == NO_USAGE:
        return {"cameleer.cost": cost}
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens or None,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        "cameleer.cost": cost,
    }


def _input_of(request: Call) -> str | None:
    with suppress(ModelError):  # One that cannot be translated may still pass through.
        readable = request.translate([]) if isinstance(request, NativeRequest) else request
        return _written(readable.messages) if isinstance(readable, Request) else None
    return None


def _written(messages: Sequence[Message], **more: str) -> str:
    listed = [{"role": each.role, "parts": [*map(_part, each.parts)], **more} for each in messages]
    return to_json(listed).decode()[: tracing.MAX_CONTENT_CHARS]


def _part(part: Part) -> Json:
    match part:
        case Text() | Reasoning():
            return {"type": type(part).__name__.lower(), "content": part.text}
        case ToolCall():
            return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.arguments}
        case ToolResult():
            return {"type": "tool_call_response", "id": part.call_id, "response": part.text}
    return {"type": type(part).__name__.lower()}
