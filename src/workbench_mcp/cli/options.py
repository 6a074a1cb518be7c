"""The options that commands share: those of the server, and those of the agent."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import typer

from workbench_mcp.errors import SettingsError, ToolFailure
from workbench_mcp.flags import ServerFlags

if TYPE_CHECKING:
    from workbench_mcp.settings import Settings
    from workbench_mcp.workspace import Workspace

CALLER = "workbench-cli"
"""The name under which commands appear in the journal."""

Config = Annotated[Path | None, typer.Option(metavar="FILE", help="Read this config.toml.")]
"""For the commands that take no other of the options."""
Folders = Annotated[list[str] | None, typer.Argument(metavar="DIR", help="The same as --root.")]
ListenHost = Annotated[
    str, typer.Option(help="Where to listen. Beyond loopback, a token is needed.")
]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")]

DEFAULT_URL = "http://127.0.0.1:8765/mcp"

_reach_option = functools.partial(typer.Option, rich_help_panel="What the tools may reach")
_agent_option = functools.partial(typer.Option, rich_help_panel="The agent")
_server_option = functools.partial(typer.Option, rich_help_panel="A server that is already running")


@dataclass(frozen=True)
class ServerOptions(ServerFlags):
    """The options that every command that reaches the tools takes."""

    root: Annotated[
        list[str] | None,
        _reach_option(metavar="DIR", help="A folder for the file tools. Repeatable."),
    ] = None
    db: Annotated[
        list[str] | None,
        _reach_option(metavar="[NAME=]PATH_OR_URL", help="A database. Repeatable."),
    ] = None
    toolsets: Annotated[
        str | None, _reach_option(metavar="NAMES", help="Only these, of files,sql,calendar,github.")
    ] = None
    read_only: Annotated[bool, _reach_option("--read-only", help="Offer no tool that writes.")] = (
        False
    )
    config: Annotated[Path | None, _reach_option(metavar="FILE", help="Read this config.toml.")] = (
        None
    )

    def with_folders(self, folders: list[str] | None) -> Self:
        return replace(self, root=[*(folders or ()), *(self.root or ())] or None)

    def terminal_workspace(self) -> "Workspace":
        """For commands that work on the state directly, with no server in between."""
        from workbench_mcp.workspace import Workspace

        return Workspace(self.settings(), at_terminal=True)

    def writable_workspace(self, done: str) -> "Workspace":
        """`done` is what read-only mode would forbid, such as "undone"."""
        workspace = self.terminal_workspace()
        if workspace.settings.read_only:
            raise ToolFailure(f"Nothing can be {done} in read-only mode.", "Leave out --read-only.")
        return workspace


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Spreads a command's first parameter, a dataclass, into one option for each field."""
    first, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(first.annotation).parameters

    @functools.wraps(command)
    def run(**values: Any) -> None:
        command(first.annotation(**{name: values.pop(name) for name in shared}), **values)

    parameters = [*own, *shared.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


# The options of `chat` and `ask`. `a2a serve` shares those of the graph.


@dataclass(frozen=True)
class GraphOptions(ServerOptions):
    provider: Annotated[
        Literal["anthropic", "openai", "google", "ollama"] | None,
        _agent_option(help="By default, the first that is set up."),
    ] = None
    model: Annotated[str | None, _agent_option(metavar="NAME", help="The provider's model.")] = None
    prebuilt: Annotated[
        bool, _agent_option("--prebuilt", help="Run on LangChain's create_agent.")
    ] = False
    accept_changes: Annotated[
        bool,
        _agent_option(
            "--accept-changes",
            help="Make undoable changes without asking, until untrusted text is read.",
        ),
    ] = False
    max_steps: Annotated[
        int | None, _agent_option(min=1, metavar="N", help="Model replies allowed for a question.")
    ] = None

    def agent_settings(self) -> "Settings":
        flags = {"provider": self.provider, "model": self.model, "max_steps": self.max_steps}
        flags["prebuilt"] = self.prebuilt or None
        given = {name: value for name, value in flags.items() if value is not None}
        return self.settings(agent=given) if given else self.settings()


@dataclass(frozen=True)
class AgentOptions(GraphOptions):
    continue_: Annotated[
        bool, _agent_option("--continue", help="Carry on the newest conversation.")
    ] = False
    resume: Annotated[
        str | None, _agent_option(metavar="ID", help="Carry on one that /history lists.")
    ] = None
    transport: Annotated[
        Literal["stdio", "http"] | None,
        _server_option(help="stdio starts a server; http joins one."),
    ] = None
    url: Annotated[
        str | None,
        _server_option(
            "--url",
            metavar="URL",
            help=f"Implies http; by default {DEFAULT_URL}. Sends WORKBENCH_TOKEN.",
        ),
    ] = None

    def flags(self) -> list[str]:
        """What another process needs to carry the conversation on, beyond what that remembers."""
        flags = [f"--config={self.config.expanduser().absolute()}"] if self.config else []
        flags += [f"--max-steps={self.max_steps}"] if self.max_steps else []
        return [*flags, *(["--accept-changes"] if self.accept_changes else [])]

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
