"""Keeps values out of traces. Needs the `otel` extra."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter


def exporter_without_messages() -> "SpanExporter":
    """Raises `ImportError` without the `otel` extra."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.trace.export import SpanExportResult
    from opentelemetry.trace import Status

    class ExporterWithoutMessages(OTLPSpanExporter):
        """An error's text quotes paths and arguments. Its type and the span's status are enough."""

        def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
            return super().export([_without_messages(span) for span in spans])

    def _without_messages(span: ReadableSpan) -> ReadableSpan:
        return ReadableSpan(
            span.name,
            span.context,
            span.parent,
            span.resource,
            span.attributes,
            events=[event for event in span.events if event.name != "exception"],
            links=span.links,
            kind=span.kind,
            status=Status(span.status.status_code),
            start_time=span.start_time,
            end_time=span.end_time,
            instrumentation_scope=span.instrumentation_scope,
        )

    return ExporterWithoutMessages()
