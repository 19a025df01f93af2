"""OpenTelemetry spans, for a program that has set a tracer provider. Otherwise nothing of it is imported."""

import os
import sys
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from cameleer_llm.core.errors import ModelError
from cameleer_llm.core.logs import logged

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span, Tracer, TracerProvider

P = ParamSpec("P")
T = TypeVar("T")
Work = Coroutine[Any, Any, T]

MAX_CONTENT_CHARS = 100_000


def tracer() -> "Tracer | None":
    """Asked at each call, because a program may build its models before it sets up tracing."""
    api: Any = sys.modules.get("opentelemetry.trace")
    if api is None or not hasattr(api, "get_tracer_provider"):  # Another thread may be importing it.
        return None
    return _tracer_of(api.get_tracer_provider())


@lru_cache(maxsize=1)
def _tracer_of(provider: "TracerProvider") -> "Tracer | None":
    from opentelemetry.trace import NoOpTracerProvider, ProxyTracerProvider

    is_unset = isinstance(provider, ProxyTracerProvider | NoOpTracerProvider)
    return None if is_unset else provider.get_tracer("cameleer_llm")


def traced(
    in_span: Callable[Concatenate[Callable[[], Work[T]], ...], Work[T]],
) -> Callable[[Callable[P, Work[T]]], Callable[P, Work[T]]]:
    """With tracing on, a call goes through `in_span`, which is given the call to make and its arguments."""

    def decorate(function: Callable[P, Work[T]]) -> Callable[P, Work[T]]:
        @wraps(function)
        def choose(*args: P.args, **keywords: P.kwargs) -> Work[T]:
            if tracer() is None:
                return function(*args, **keywords)
            return in_span(lambda: function(*args, **keywords), *args, **keywords)

        return choose

    return decorate


@contextmanager
def span(
    name: str,
    attributes: Mapping[str, Any],
    kind: str = "INTERNAL",
    parent: "Context | None" = None,
    *,
    outlives_block: bool = False,
) -> Iterator["Span"]:
    """The current span for a block. The library's own would record each exception's text."""
    from opentelemetry import context, trace

    started = (tracer() or trace.NoOpTracer()).start_span(
        name, parent, trace.SpanKind[kind], known(attributes)
    )
    token = context.attach(trace.set_span_in_context(started, parent))
    try:
        yield started
    except BaseException as error:
        record_failure(started, error)
        outlives_block = False
        raise
    finally:
        context.detach(token)
        if not outlives_block:
            started.end()


def known(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None and value != ""}


def record_failure(failed: "Span", error: BaseException) -> None:
    if not isinstance(error, Exception):
        failed.set_attribute("cameleer.cancelled", True)
    elif isinstance(error, ModelError):
        set_error(failed, error.kind, logged(error))
    else:
        set_error(failed, getattr(error, "java_class", type(error).__qualname__), logged(error))


def set_error(failed: "Span", kind: str, description: str | None = None) -> None:
    from opentelemetry.trace import StatusCode

    failed.set_attribute("error.type", kind)
    failed.set_status(StatusCode.ERROR, description)


def captures_content() -> bool:
    setting = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
    return setting.lower() in ("true", "span_only", "span_and_event")


def current_ids() -> dict[str, str]:
    """Those of the current span, for a line in the log."""
    if tracer() is None:
        return {}
    from opentelemetry.trace import get_current_span

    ids = get_current_span().get_span_context()
    return {"trace_id": f"{ids.trace_id:032x}", "span_id": f"{ids.span_id:016x}"} if ids.is_valid else {}
