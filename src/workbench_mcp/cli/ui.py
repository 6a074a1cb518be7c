"""`workbench ui`: the review page."""

import threading
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from workbench_mcp.calls import Fields
from workbench_mcp.cli.changes import approver, with_tasks
from workbench_mcp.cli.options import Port, ServerOptions, with_options
from workbench_mcp.cli.terminal import print_note
from workbench_mcp.errors import SettingsError, ToolFailure
from workbench_mcp.hosts.catalog import known_hosts

if TYPE_CHECKING:
    from workbench_mcp.settings import Settings

_DOCTOR_SECONDS = 30


@with_options
def ui(
    options: ServerOptions,
    port: Port = 0,
    no_open: Annotated[bool, typer.Option("--no-open", help="Only print the address.")] = False,
) -> None:
    """Review, approve and undo in your browser."""
    import webbrowser

    from workbench_mcp.ui.page import Page
    from workbench_mcp.ui.server import HOST, PageServer
    from workbench_mcp.web.addresses import listen

    def findings() -> list[Fields]:
        from workbench_mcp.doctor.checks import Report

        report = Report(options, known_hosts().values()).findings(_DOCTOR_SECONDS)
        return [{"subject": subject, **asdict(found)} for subject, found in report]

    workspace = options.terminal_workspace()
    with_tasks(workspace).catch_up()
    page = Page(workspace, approver("ui"), _settings_of_hosts, findings)
    server = PageServer(page, listen(HOST, port), workspace.log)
    print(server.address, flush=True)
    print_note("Whoever has this address can approve for you. Ctrl-C closes the page.")
    if not no_open:
        # In a thread, as some browsers do not return until they are closed.
        address = server.address_for_one_visit()
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    with suppress(KeyboardInterrupt):
        server.run()


def _settings_of_hosts() -> dict[str, "Settings"]:
    from workbench_mcp.hosts.access import Access
    from workbench_mcp.hosts.config_file import ConfigFile

    found = {}
    for host in known_hosts().values():
        with suppress(ToolFailure, SettingsError):  # The doctor says what is wrong with it.
            config = ConfigFile(host)
            if not config.is_switched_off and (access := Access.of(config.entry)):
                found[host.title] = access.flags.settings(environ=access.environment)
    return found
