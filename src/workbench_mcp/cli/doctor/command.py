"""`workbench doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from workbench_mcp.cli.hosts.catalog import Host, find_host, known_hosts
from workbench_mcp.cli.options import ServerOptions, with_options
from workbench_mcp.errors import SettingsError


@with_options
def doctor(
    options: ServerOptions,
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--file", metavar="HOST=FILE", help="Also start the entry in this file. Repeatable."
        ),
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=1, max=3600, help="For all checks together.")
    ] = 30,
    as_json: Annotated[bool, typer.Option("--json", help="For a program to read.")] = False,
) -> None:
    """Check each configured part, and say how to mend it."""
    hosts = [*known_hosts().values(), *map(_named_host, files or ())]

    from workbench_mcp.cli.doctor import report
    from workbench_mcp.cli.doctor.examination import Examination

    examination = Examination(options, hosts)
    show = report.show_json if as_json else report.show
    raise typer.Exit(0 if show(examination.values, examination.findings(timeout)) else 1)


def _named_host(given: str) -> Host:
    name, _, file = given.partition("=")
    if name not in known_hosts() or not file:
        raise SettingsError(f"--file takes HOST=FILE. The hosts are {', '.join(known_hosts())}.")
    return find_host(name, Path(file))
