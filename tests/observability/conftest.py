import logging
import os
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from cameleer_llm import Runtime
from tests.engine.conftest import backend  # noqa: F401


class Spans(InMemorySpanExporter):
    def named(self, beginning):
        return [span for span in self.get_finished_spans() if span.name.startswith(beginning)]

    def one(self, beginning):
        (span,) = self.named(beginning)
        return span

    def tree(self, parent_id=None):
        """The names, each followed by a list of those below it."""
        names = []
        for span in sorted(self.get_finished_spans(), key=lambda span: span.start_time):
            if (span.parent and span.parent.span_id) == parent_id:
                names += [span.name, *filter(None, [self.tree(span.context.span_id)])]
        return names

    def text(self):
        return "\n".join(span.to_json() for span in self.get_finished_spans())


@pytest.fixture(autouse=True)
def clean_start(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CAMEL_SERVER_PORT", "0")
    for name in [name for name in os.environ if name.startswith(("OTEL_", "CAMELEER_LOG"))]:
        monkeypatch.delenv(name)
    for name in ("cameleer", "cameleer_llm"):
        caplog.set_level(logging.DEBUG, name)


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = Spans(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # The public way cannot be undone.
    return exporter


@pytest.fixture
def runtime(sim):
    """Some routes, and a gateway whose model `chat` costs a dollar for 1,000 output tokens."""

    def runtime(routes="- from: {uri: 'direct:unused', steps: [stop]}", **settings):
        Path("test.yaml").write_text(routes.replace("MODEL", sim.endpoint("openai-chat", retry_delay=1)))
        Path("cameleer.toml").write_text(
            "[prices]\nsim-model = { input = 0, output = 1000 }\n"
            f"[models]\nchat = '{sim.endpoint('openai-chat', retry_delay=1)}'"
        )
        return Runtime("test.yaml", store="memory:", **settings)

    return runtime
