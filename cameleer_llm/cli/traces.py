"""Exports a server's spans, as OpenTelemetry's standard variables ask."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cameleer_llm.core import tracing
from cameleer_llm.core.errors import ConfigError, needs_extra

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

log = logging.getLogger("cameleer")


@contextmanager
def exporting_traces() -> Iterator[None]:
    """Leaving sends the spans that are still waiting."""
    provider = None
    try:
        provider = _set_provider()
    except ConfigError as error:  # A platform may set the variables for every process that it runs.
        log.warning("No traces are exported. %s", error)
    try:
        yield
    finally:
        if provider:
            provider.shutdown()


def _otlp_setting(name: str) -> str | None:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")


def _set_provider() -> "TracerProvider | None":
    exporter = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp_setting("ENDPOINT") else "none")
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if exporter == "none" or is_disabled or tracing.tracer():  # opentelemetry-instrument sets its own.
        return None
    if exporter not in ("otlp", "console"):
        raise ConfigError(f"OTEL_TRACES_EXPORTER is '{exporter}'. Choose from: otlp, console, none.")
    if exporter == "otlp" and _otlp_setting("PROTOCOL") not in (None, "http/protobuf"):
        raise ConfigError("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, which is usually on port 4318.")
    with needs_extra("otel", "Tracing"):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
        from opentelemetry.trace import set_tracer_provider

    ours = Resource.create({"service.name": "cameleer", "process.pid": os.getpid()})
    provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()))
    provider.add_span_processor(
        BatchSpanProcessor(OTLPSpanExporter() if exporter == "otlp" else ConsoleSpanExporter())
    )
    set_tracer_provider(provider)
    return provider
