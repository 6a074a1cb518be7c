"""`workbench a2a`: be an A2A agent, or talk to one."""

import typer

from workbench_mcp.cli.a2a.commands import card, send
from workbench_mcp.cli.a2a.serve import serve


def build_app() -> typer.Typer:
    app = typer.Typer(help="Be an A2A agent, or talk to one.", no_args_is_help=True)
    app.command()(serve)
    app.command()(card)
    app.command()(send)
    return app
