"""Sends a server's spans to an OpenTelemetry collector, if the standard variables name one."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import workbench_mcp
from workbench_mcp.cli.spans import WithoutMessages

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


@contextmanager
def exporting_traces() -> Iterator[None]:
    if not any(map(os.environ.get, _ENDPOINTS)):
        yield
        return
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
    except ImportError:
        # Not an error: the variable is often set for everything on a machine.
        print("No traces are sent, as the `otel` extra is not installed.", file=sys.stderr)
        yield
        return
    service = {
        "service.name": os.environ.get("OTEL_SERVICE_NAME") or "workbench",
        "service.version": workbench_mcp.__version__,
    }
    provider = TracerProvider(resource=Resource.create(service))
    exporter = cast(SpanExporter, WithoutMessages(OTLPSpanExporter()))
    provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()
