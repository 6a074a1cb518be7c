"""`workbench token`: bearer tokens for the HTTP and A2A servers."""

import sys
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from workbench_mcp.cli.options import Config, ServerOptions
from workbench_mcp.errors import SettingsError
from workbench_mcp.rights import TOOLSETS, Rights

if TYPE_CHECKING:
    from workbench_mcp.auth.tokens import Tokens
    from workbench_mcp.settings import Settings

Name = Annotated[str, typer.Argument(metavar="NAME", help="What the journal calls its holder.")]


def build_app() -> typer.Typer:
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
    from workbench_mcp.auth.tokens import Tokens
    from workbench_mcp.state.database import StateDatabase

    return Tokens(StateDatabase.of(settings))


def _in_words(rights: Rights) -> str:
    words = ", ".join(filter(rights.may_read, TOOLSETS))
    words += "" if any(map(rights.may_write, TOOLSETS)) else " (read-only)"
    return words + ("; may approve" if rights.may_approve else "")
