"""The agent's commands: `workbench chat`, `ask` and `a2a`. The agent loads only when one runs."""

import gc
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from workbench_mcp.cli.options import (
    AgentOptions,
    Config,
    GraphOptions,
    ListenHost,
    Port,
    ServerOptions,
    with_options,
)
from workbench_mcp.cli.terminal import print_result
from workbench_mcp.errors import SettingsError, ToolFailure

if TYPE_CHECKING:
    from workbench_mcp.settings import Settings


@with_options
def chat(options: AgentOptions) -> None:
    """Talk to the agent."""
    settings = options.agent_settings()

    from workbench_mcp.cli.chat import run_chat

    raise typer.Exit(run_chat(options, settings))


@with_options
def ask(
    options: AgentOptions,
    text: Annotated[
        str, typer.Argument(metavar="TEXT", help="The question. Piped input is added to it.")
    ] = "",
    as_json: Annotated[
        bool, typer.Option("--json", help="With the tool calls and token use.")
    ] = False,
) -> None:
    """Ask the agent one question."""
    settings = options.agent_settings()

    from workbench_mcp.cli.ask import run_ask

    raise typer.Exit(run_ask(options, settings, text, as_json=as_json))


@with_options
def serve_a2a(options: GraphOptions, host: ListenHost = "127.0.0.1", port: Port = 8766) -> None:
    """Take tasks from other agents."""
    import asyncio
    import logging

    from workbench_mcp.agent.events import AgentFailure
    from workbench_mcp.cli.serve import exporting_traces

    settings = options.agent_settings()
    # The SDK logs each caller's mistake with a traceback, and with what the caller sent.
    logging.getLogger().addHandler(logging.NullHandler())
    try:
        with exporting_traces():
            asyncio.run(_serve(options, settings, host, port))
    except AgentFailure as failure:  # There is no model.
        raise ToolFailure(str(failure)) from None


async def _serve(options: GraphOptions, settings: "Settings", host: str, port: int) -> None:
    from workbench_mcp.server.app import create_server
    from workbench_mcp.web.addresses import check_exposure, listen
    from workbench_mcp.web.authenticator import Authenticator

    server = create_server(settings)
    authenticator = Authenticator(settings, server.workspace.database)
    check_exposure(host, authenticator)

    from workbench_mcp.a2a.runner import open_agent
    from workbench_mcp.a2a.server import serve

    async with open_agent(server, accept_changes=options.accept_changes) as agent:
        with listen(host, port) as listener:
            await serve(agent, authenticator, host, listener, _started)


def _started(url: str) -> None:
    gc.freeze()  # Or each full collection would go through all the libraries again.
    print(f"Serving A2A at {url}", file=sys.stderr, flush=True)


ServerName = Annotated[str, typer.Argument(metavar="SERVER", help="A name under servers.")]


def login(server: ServerName, config: Config = None) -> None:
    """Log in to another MCP server, in your browser."""
    import asyncio

    from workbench_mcp.agent.logins import log_in

    asyncio.run(log_in(server, ServerOptions(config=config).settings()))
    print_result(f"Logged in to {server}.")


def logout(server: ServerName, config: Config = None) -> None:
    """Revoke and forget a login."""
    import asyncio

    from workbench_mcp.agent.logins import log_out

    print_result(asyncio.run(log_out(server, ServerOptions(config=config).settings())))


# `workbench a2a card` and `send`: what the agent does with peers, by hand and with no model.


def card(
    peer: Annotated[str, typer.Argument(metavar="PEER", help="A name under peers, or a URL.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole card.")] = False,
    config: Config = None,
) -> None:
    """Show an agent's card: its skills, and how it is reached."""
    from workbench_mcp.cli.peers import named_peer, show_card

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

    from workbench_mcp.cli.send import send_task

    settings = ServerOptions(config=config).settings()
    raise typer.Exit(send_task(settings, text, peer[0] if peer else None, skill))


def build_a2a_app() -> typer.Typer:
    """`workbench a2a`: be an A2A agent, or talk to one."""
    app = typer.Typer(help="Be an A2A agent, or talk to one.", no_args_is_help=True)
    app.command("serve")(serve_a2a)
    app.command()(card)
    app.command()(send)
    return app
