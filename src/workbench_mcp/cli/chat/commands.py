"""The two commands. The agent takes seconds to import, so it loads only when one of them runs."""

from typing import Annotated

import typer

from workbench_mcp.cli.chat.options import AgentOptions
from workbench_mcp.cli.options import with_options


@with_options
def chat(options: AgentOptions) -> None:
    """Talk to the agent."""
    settings = options.agent_settings()

    from workbench_mcp.cli.chat.interactive import run_chat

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

    from workbench_mcp.cli.chat.once import run_ask

    raise typer.Exit(run_ask(options, settings, text, as_json=as_json))
