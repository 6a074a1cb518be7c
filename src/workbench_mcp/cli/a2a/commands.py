"""`workbench a2a card` and `send`: what the agent does with peers, by hand and with no model."""

from typing import Annotated

import typer

from workbench_mcp.cli.options import Config, ServerOptions
from workbench_mcp.errors import SettingsError


def card(
    peer: Annotated[str, typer.Argument(metavar="PEER", help="A name under peers, or a URL.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole card.")] = False,
    config: Config = None,
) -> None:
    """Show an agent's card: its skills, and how it is reached."""
    from workbench_mcp.cli.a2a.naming import named_peer
    from workbench_mcp.cli.a2a.showing import show_card

    show_card(named_peer(ServerOptions(config=config).settings(), peer), as_json=as_json)


def send(
    words: Annotated[
        list[str],
        typer.Argument(metavar='[PEER] "TEXT"', help="A name under peers or a URL, and the task."),
    ],
    skill: Annotated[
        str | None,
        typer.Option(metavar="ID", help="In place of PEER: the first peer that has this skill."),
    ] = None,
    config: Config = None,
) -> None:
    """Send a task to an agent, and print its answer."""
    *peer, text = words
    if len(peer) > 1 or not (peer or skill):
        raise SettingsError('Give PEER "TEXT", or --skill ID "TEXT", with the text in quotes.')

    from workbench_mcp.cli.a2a.sending import send_task

    settings = ServerOptions(config=config).settings()
    raise typer.Exit(send_task(settings, text, peer[0] if peer else None, skill))
