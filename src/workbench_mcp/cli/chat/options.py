"""The options of `chat` and `ask`. `a2a serve` shares those of the graph."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from workbench_mcp.cli.options import ServerOptions
from workbench_mcp.errors import SettingsError

if TYPE_CHECKING:
    from workbench_mcp.settings import Settings

DEFAULT_URL = "http://127.0.0.1:8765/mcp"

_AGENT = "The agent"
_SERVER = "A server that is already running"


@dataclass(frozen=True)
class GraphOptions(ServerOptions):
    provider: Annotated[
        Literal["anthropic", "openai", "ollama"] | None,
        typer.Option(help="By default, the first that is set up.", rich_help_panel=_AGENT),
    ] = None
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The provider's model.", rich_help_panel=_AGENT),
    ] = None
    prebuilt: Annotated[
        bool,
        typer.Option("--prebuilt", help="Run on LangChain's create_agent.", rich_help_panel=_AGENT),
    ] = False
    accept_changes: Annotated[
        bool,
        typer.Option(
            "--accept-changes",
            help="Make undoable changes without asking, until untrusted text is read.",
            rich_help_panel=_AGENT,
        ),
    ] = False
    max_steps: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Model replies allowed for a question.", rich_help_panel=_AGENT
        ),
    ] = None

    def agent_settings(self) -> "Settings":
        flags = {"provider": self.provider, "model": self.model, "max_steps": self.max_steps}
        given = {name: value for name, value in flags.items() if value is not None}
        return self.settings(agent=given) if given else self.settings()


@dataclass(frozen=True)
class AgentOptions(GraphOptions):
    continue_: Annotated[
        bool,
        typer.Option(
            "--continue", help="Carry on the newest conversation.", rich_help_panel=_AGENT
        ),
    ] = False
    resume: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="Carry on one that /history lists.", rich_help_panel=_AGENT
        ),
    ] = None
    transport: Annotated[
        Literal["stdio", "http"] | None,
        typer.Option(help="stdio starts a server; http joins one.", rich_help_panel=_SERVER),
    ] = None
    url: Annotated[
        str | None,
        typer.Option(
            "--url",
            metavar="URL",
            help=f"Implies http; by default {DEFAULT_URL}. Sends WORKBENCH_TOKEN.",
            rich_help_panel=_SERVER,
        ),
    ] = None

    def server_url(self) -> str | None:
        """Where the running server is, or None if one is to be started."""
        if self.url is None and self.transport != "http":
            return None
        if self.transport == "stdio":
            raise SettingsError("--url joins a server over HTTP. Leave out --transport stdio.")
        if self.root or self.db or self.toolsets is not None or self.read_only:
            raise SettingsError(
                "A running server has its own --root, --db, --toolsets and --read-only. "
                "Give them to `workbench serve`."
            )
        return DEFAULT_URL if self.url is None else self.url
