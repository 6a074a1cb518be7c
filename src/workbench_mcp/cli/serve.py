"""Running a server: `workbench serve`, what its process sets up, and `workbench token`."""

import gc
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal, cast

import typer

import workbench_mcp
from workbench_mcp.cli.options import Config, Folders, ListenHost, Port, ServerOptions, with_options
from workbench_mcp.cli.terminal import reporting_errors
from workbench_mcp.errors import SettingsError
from workbench_mcp.rights import TOOLSETS, Rights

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

    from workbench_mcp.settings import Settings
    from workbench_mcp.web.tokens import Tokens

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")

Name = Annotated[str, typer.Argument(metavar="NAME", help="What the journal calls its holder.")]


@contextmanager
def quick_start() -> Iterator[None]:
    """Speeds up importing the MCP SDK and making the server. Only for a process that is ours."""
    from pydantic import BaseModel

    gc.disable()  # Start-up makes little garbage, and looking for it takes a tenth of the time.
    # The SDK has a model for each message of each revision, and a session uses a few of them.
    BaseModel.model_config["defer_build"] = True
    try:
        yield
    finally:
        del BaseModel.model_config["defer_build"]
        gc.freeze()
        gc.enable()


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


@contextmanager
def exporting_traces() -> Iterator[None]:
    """Sends a server's spans to an OpenTelemetry collector, if the standard variables name one."""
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


@with_options
def serve(
    options: ServerOptions,
    folders: Folders = None,
    transport: Annotated[
        Literal["stdio", "http"], typer.Option(help="How hosts connect.")
    ] = "stdio",
    host: ListenHost = "127.0.0.1",
    port: Port = 8765,
) -> None:
    """Run the MCP server."""
    _serve(options.with_folders(folders).settings, (host, port) if transport == "http" else None)


def serve_bundle() -> None:
    """What the bundle's host starts, with the form's folders as arguments."""
    from workbench_mcp.hosts.bundle import settings_from_form

    with reporting_errors():
        _serve(lambda: settings_from_form(sys.argv[1:], os.environ))


def _serve(read_settings: Callable[[], "Settings"], address: tuple[str, int] | None = None) -> None:
    with quick_start():
        settings = read_settings()

        from workbench_mcp.server.app import create_server

        server = create_server(settings)
    with exporting_traces():
        if not address:
            # The SDK cannot be interrupted while it reads stdin, and changes survive being killed.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            server.run()
        else:
            from workbench_mcp.server import http

            http.run(server, *address, _announce)


def _announce(url: str) -> None:
    print(f"Serving MCP at {url}/mcp (older clients: {url}/sse)", file=sys.stderr, flush=True)


def build_token_app() -> typer.Typer:
    app = typer.Typer(help="Bearer tokens for HTTP and A2A.", no_args_is_help=True)
    app.command()(create)
    app.command("list")(list_tokens)
    app.command()(revoke)
    return app


def create(
    name: Name,
    toolsets: Annotated[
        str | None, typer.Option(metavar="NAMES", help=f"Only these, of {','.join(TOOLSETS)}.")
    ] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="No tool that writes.")] = False,
    may_approve: Annotated[
        bool, typer.Option("--may-approve", help="Its holder's yes counts as the user's.")
    ] = False,
    config: Config = None,
) -> None:
    """Make a token and print it, this once. From then on, HTTP needs a token."""
    if toolsets is not None and not toolsets.strip(", "):  # As from an unset shell variable.
        raise SettingsError("--toolsets names none. Leave it out to grant them all.")
    settings = ServerOptions(toolsets=toolsets, config=config).settings()
    granted = settings.toolsets if toolsets is not None and settings.toolsets else TOOLSETS
    rights = Rights.to(granted, write=not read_only, approve=may_approve)
    print(_tokens(settings).create(name, rights))
    print(f"{name} may use: {_in_words(rights)}. It cannot be shown again.", file=sys.stderr)


def list_tokens(config: Config = None) -> None:
    """List the tokens that are in force."""
    settings = ServerOptions(config=config).settings()
    in_force = _tokens(settings).in_force()
    width = max((len(token.name) for token in in_force), default=0)
    for token in in_force:
        made = datetime.fromtimestamp(token.created, settings.zone)
        print(f"{token.name:<{width}}  {made:%Y-%m-%d %H:%M}  {_in_words(token.rights)}")
    if not in_force:
        print("No token is in force.")


def revoke(name: Name, config: Config = None) -> None:
    """End a token. Running servers refuse it from the next request on."""
    _tokens(ServerOptions(config=config).settings()).revoke(name)
    print(f"Revoked {name}.")


def _tokens(settings: "Settings") -> "Tokens":
    from workbench_mcp.state.database import StateDatabase
    from workbench_mcp.web.tokens import Tokens

    return Tokens(StateDatabase.of(settings))


def _in_words(rights: Rights) -> str:
    words = ", ".join(filter(rights.may_read, TOOLSETS))
    words += "" if any(map(rights.may_write, TOOLSETS)) else " (read-only)"
    return words + ("; may approve" if rights.may_approve else "")
