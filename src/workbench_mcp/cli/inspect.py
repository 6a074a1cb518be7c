"""`workbench inspect`: the protocol by hand, with no SDK on this side of the pipe."""

import json
import subprocess
from typing import Annotated, Any, Literal

import typer

import workbench_mcp
from workbench_mcp.cli.options import ServerOptions, with_options
from workbench_mcp.cli.pairs import parse_pairs
from workbench_mcp.cli.terminal import console, inert, print_result
from workbench_mcp.errors import ToolFailure

Revision = Literal["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"]

_FIRST_WITHOUT_HANDSHAKE = "2026-07-28"
_HARMLESS_CALLS = ("list_directory", "list_tables")


@with_options
def inspect(
    options: ServerOptions,
    tool: Annotated[
        str | None, typer.Argument(metavar="[TOOL]", help="By default, one that only lists.")
    ] = None,
    pairs: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
    protocol: Annotated[Revision, typer.Option(help="The revision to speak.")] = "2025-11-25",
) -> None:
    """Talk raw JSON-RPC to the server, and print each frame both ways."""
    options.settings()
    pipe = subprocess.PIPE
    with subprocess.Popen(options.serve_command(), stdin=pipe, stdout=pipe) as server:
        wire = _Wire(server, protocol)
        wire.greet()
        schemas = {each["name"]: each["inputSchema"] for each in wire.ask("tools/list")["tools"]}
        wire.ask("resources/templates/list")
        wire.ask("prompts/list")
        if not (name := tool or next((each for each in _HARMLESS_CALLS if each in schemas), None)):
            return  # The other tools would reach out to servers, unasked.
        arguments = parse_pairs(pairs or (), schemas.get(name, {}))
        result = wire.ask("tools/call", name=name, arguments=arguments)
    raise typer.Exit(1 if result.get("isError") else 0)


class _Wire:
    def __init__(self, server: "subprocess.Popen[bytes]", revision: str) -> None:
        self._server = server
        self._revision = revision
        self._client = {"name": "workbench-inspect", "version": workbench_mcp.__version__}
        self._last_id = 0

    def greet(self) -> None:
        if self._revision >= _FIRST_WITHOUT_HANDSHAKE:
            self.ask("server/discover")
            return
        self.ask(
            "initialize", protocolVersion=self._revision, capabilities={}, clientInfo=self._client
        )
        self._send({"method": "notifications/initialized"})

    def ask(self, method: str, **params: Any) -> Any:
        if self._revision >= _FIRST_WITHOUT_HANDSHAKE:
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": self._revision,
                "io.modelcontextprotocol/clientInfo": self._client,
                "io.modelcontextprotocol/clientCapabilities": {},
            }
        self._last_id += 1
        self._send({"id": self._last_id, "method": method, "params": params})
        while (reply := self._receive()).get("id") != self._last_id:
            pass
        if "error" in reply:
            raise ToolFailure(f"The server refused {method}: {reply['error']['message']}")
        return reply["result"]

    def _send(self, message: dict[str, Any]) -> None:
        assert self._server.stdin
        frame = json.dumps({"jsonrpc": "2.0", **message}, separators=(",", ":"))
        _show("-->", frame)
        self._server.stdin.write(frame.encode() + b"\n")
        self._server.stdin.flush()

    def _receive(self) -> Any:
        assert self._server.stdout
        if not (frame := self._server.stdout.readline().decode().rstrip()):
            # It has said why on the stderr that we share.
            raise typer.Exit(2 if self._server.wait() == 2 else 1)
        _show("<--", frame)
        return json.loads(frame)


def _show(arrow: str, frame: str) -> None:
    from rich.highlighter import JSONHighlighter

    out = console()
    if not out.is_terminal:
        print_result(f"{arrow} {frame}")
        return
    indented = inert(json.dumps(json.loads(frame), indent=2, ensure_ascii=False))
    out.print(arrow, style="bold cyan" if arrow == "-->" else "bold green", end=" ")
    out.print(JSONHighlighter()(indented), soft_wrap=True)
