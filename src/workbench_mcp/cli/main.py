"""The entry points. Command modules import what is heavy only when their command runs."""

import io
import sys
from typing import Annotated, Any

import typer
from typer._click.exceptions import NoSuchOption
from typer.core import TyperGroup

import workbench_mcp
from workbench_mcp.cli import agent, calendar, changes, serve, setup, tools, ui
from workbench_mcp.cli.terminal import reporting_errors
from workbench_mcp.errors import correction, suggestion


class _Commands(TyperGroup):
    """Typer offers whatever looks alike, such as --remove for --move. We offer only corrections."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in self.commands and not args[0].startswith("-"):
            ctx.fail(f"No such command {args[0]!r}.{suggestion(args[0], self.commands)}")
        name, command, rest = super().resolve_command(ctx, args)
        _mend_switches(command, ctx)
        return name, command, rest

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _mend_switches(self, ctx)
        super().format_help(ctx, formatter)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except NoSuchOption as error:
            meant = correction(error.option_name, error.possibilities or ())
            error.possibilities = [meant] if meant else None
            raise


def _mend_switches(command: Any, ctx: Any) -> None:
    """Typer's help would show `<bool>` after each, as if it took a value."""
    for parameter in command.get_params(ctx):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""


def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Your files, databases, calendar and issues, for any AI host. No command starts the chat."""
    if version:
        print(workbench_mcp.__version__)
        raise typer.Exit


def _build_app(named: str = "") -> typer.Typer:
    """With only the command that is `named`, if there is one: building each takes time."""
    app = typer.Typer(
        cls=_Commands,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_root)
    for command in (
        setup.demo,
        agent.chat,
        agent.ask,
        agent.login,
        agent.logout,
        serve.serve,
        setup.install,
        setup.bundle,
        setup.relay,
        setup.doctor,
        tools.tools,
        tools.call,
        tools.inspect,
        ui.ui,
        changes.changes,
        changes.undo,
        changes.forget,
        changes.approvals,
        changes.approve,
        changes.reject,
    ):
        app.command()(command)
    if found := [c for c in app.registered_commands if c.callback and c.callback.__name__ == named]:
        app.registered_commands = found
        return app
    app.add_typer(calendar.build_app(), name="calendar", cls=_Commands)
    app.add_typer(serve.build_token_app(), name="token", cls=_Commands)
    app.add_typer(agent.build_a2a_app(), name="a2a", cls=_Commands)
    return app


def _run(arguments: list[str]) -> None:
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BytesIO())  # None if it was closed.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A pipe on Windows would otherwise get a legacy code page and doubled returns.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    with reporting_errors():
        _build_app(arguments[0])(arguments, prog_name="workbench")


def main() -> None:
    arguments = sys.argv[1:]
    names_command = arguments and (
        not arguments[0].startswith("-") or arguments[0] in {"-h", "--help", "--version"}
    )
    _run(arguments if names_command else ["chat", *arguments])


def serve_main() -> None:
    _run(["serve", *sys.argv[1:]])


def chat_main() -> None:
    _run(["chat", *sys.argv[1:]])
