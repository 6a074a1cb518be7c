"""Keeps values out of traces."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # These come with the `otel` extra.
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult


class WithoutMessages:
    """An error's text quotes paths and arguments. Its type and the span's status are enough."""

    def __init__(self, exporter: "SpanExporter") -> None:
        self._exporter = exporter
        self.force_flush = exporter.force_flush
        self.shutdown = exporter.shutdown

    def export(self, spans: Sequence["ReadableSpan"]) -> "SpanExportResult":
        return self._exporter.export([*map(_without_messages, spans)])


def _without_messages(span: "ReadableSpan") -> "ReadableSpan":
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.trace import Status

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
