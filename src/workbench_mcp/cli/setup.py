"""Getting started: `workbench demo`, `install`, `bundle` and `doctor`."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workbench_mcp.cli.options import Config, Folders, ServerOptions, with_options
from workbench_mcp.cli.terminal import console, inert, print_note, print_result
from workbench_mcp.errors import SettingsError
from workbench_mcp.hosts.catalog import TOKEN_VARIABLE, Host, HostName, find_host, known_hosts
from workbench_mcp.text import counted

if TYPE_CHECKING:
    from workbench_mcp.doctor.findings import Finding, GivenSetting

_STYLES = {"ok": "green", "off": "dim", "warn": "bold yellow", "fail": "bold red"}
_MARGIN = " " * 6


def demo(
    samples: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Only write the guides' sample files, to a new folder."),
    ] = None,
) -> None:
    """See three whole jobs on throwaway sample files. Needs no key or network."""
    if samples:
        _write_samples(samples.expanduser())
        return
    import anyio

    from workbench_mcp.cli.tour import run_tour

    anyio.run(run_tour)


def _write_samples(folder: Path) -> None:
    from workbench_mcp.samples.jobs import write_job_samples

    try:
        if folder.exists() and any(folder.iterdir()):
            raise SettingsError(
                f"{folder} is not empty, so nothing was written. Name a new folder."
            )
        write_job_samples(folder)
    except OSError as error:
        raise SettingsError(f"Cannot write to {folder}: {error.strerror}.") from None
    names = ", ".join(sorted((each.name for each in folder.iterdir()), key=str.lower))
    print_result(f"Wrote sample files to {folder}: {names}")


@with_options
def install(
    options: ServerOptions,
    host: Annotated[HostName, typer.Argument(metavar="HOST", help="The program to add it to.")],
    folders: Folders = None,
    write: Annotated[
        bool, typer.Option("--write", help="Merge it into the host's file, after a backup.")
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Drop the folders and options that it had.")
    ] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Take it out of that file.")] = False,
    file: Annotated[
        Path | None,
        typer.Option("--file", metavar="FILE", help="Another file, such as a project's."),
    ] = None,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="Use a team's server, with WORKBENCH_TOKEN."),
    ] = None,
    oauth: Annotated[
        bool, typer.Option("--oauth", help="With --url: sign in through the host, with no token.")
    ] = False,
) -> None:
    """Add Workbench to claude-desktop, claude-code, cursor, vscode, codex or gemini."""
    options = options.with_folders(folders)
    if oauth and url is None:
        raise SettingsError("--oauth is for a team's server. Name that with --url.")
    if not remove:
        _add(find_host(host, file), options, url, oauth=oauth, write=write, replace=replace)
    elif options.root or options.db:
        raise SettingsError(
            "--remove takes out the whole entry. To drop one folder or database, install again "
            "with the others and --replace."
        )
    else:
        _remove(find_host(host, file))


def relay(
    url: Annotated[str, typer.Argument(metavar="URL", help="A team's server.")],
    config: Config = None,
) -> None:
    """Join stdio to a team's server, for a host that can only start programs."""
    import anyio

    from workbench_mcp.hosts.config_file import team_url
    from workbench_mcp.hosts.relay import relay

    settings = ServerOptions(config=config).settings()
    token = settings.token.get_secret_value() if settings.token else ""
    place = f"{settings.folders.config / '.env'}, as {TOKEN_VARIABLE}"
    anyio.run(relay, team_url(url), token, place)


def _add(
    host: Host, options: ServerOptions, url: str | None, *, oauth: bool, write: bool, replace: bool
) -> None:
    from workbench_mcp.hosts.access import Access
    from workbench_mcp.hosts.config_file import (
        FOLDER_VARIABLES,
        ConfigFile,
        HostEntry,
        build_entry,
        build_team_entry,
        printed,
    )

    def build(earlier: Access | None) -> HostEntry:
        if url is None:
            return build_entry(host, options, earlier)
        return build_team_entry(host, options, url, signs_in=oauth)

    if not write:
        entry = build(None)
        print_result(printed(host, entry.fields))
        _tell(f"Add --write to merge this into {host.file}. {entry.first_step}", entry.warnings)
        return
    config = ConfigFile(host)
    earlier = Access.of(config.entry)
    entry = build(None if replace else earlier)
    verb = "Updated" if config.entry else "Added"
    config.put(entry.fields, own_variables=FOLDER_VARIABLES)
    if config.is_changed:
        print_result(_saved(f"{verb} the workbench entry in {host.file}.", config.save()))
    else:
        print_result(f"{host.file} already has this entry. Nothing was changed.")
    warnings = [*entry.warnings, *config.objections()]
    if access := Access.of(config.entry):
        print_result("\n  ".join([f"{host.title} now has access to:", *access.lines()]))
        warnings += (
            f"{folder} is no longer there, so the server will not start. To drop it, install "
            "again with --replace."
            for folder in access.missing_folders()
        )
    elif url and earlier:
        lost = f"{host.title} now uses the team's server, in place of your own, which had:"
        print_result("\n  ".join([lost, *earlier.lines()]))
    if config.is_switched_off:
        warnings.append(f"The entry is switched off, and was left so. Enable it in {host.file}.")
    _tell(f"{entry.first_step} {host.next_step}" if config.is_changed else "", warnings)


def _remove(host: Host) -> None:
    from workbench_mcp.hosts.config_file import ConfigFile

    config = ConfigFile(host)
    config.remove()
    if config.is_changed:
        print_result(_saved(f"Removed the workbench entry from {host.file}.", config.save()))
    else:
        print_result(f"{host.file} has no workbench entry. Nothing was changed.")


def _saved(done: str, backup: Path | None) -> str:
    return f"{done}\nBackup: {backup}" if backup else done


def _tell(next_step: str, warnings: list[str]) -> None:
    for warning in warnings:
        print_note(warning, "yellow", label="Warning")
    if next_step:
        print_note(next_step.strip())


def bundle(
    file: Annotated[Path, typer.Argument(metavar="FILE.mcpb", help="The file to write.")],
) -> None:
    """Write a bundle that Claude Desktop installs with a double click."""
    from workbench_mcp.hosts.bundle import write_bundle

    write_bundle(file)
    print_result(f"Wrote {file}. Double-click it to install Workbench in Claude Desktop.")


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

    from workbench_mcp.doctor.checks import Report

    report = Report(options, hosts)
    show = _show_json_report if as_json else _show_report
    raise typer.Exit(0 if show(report.values, report.findings(timeout)) else 1)


def _named_host(given: str) -> Host:
    name, _, file = given.partition("=")
    if name not in known_hosts() or not file:
        raise SettingsError(f"--file takes HOST=FILE. The hosts are {', '.join(known_hosts())}.")
    return find_host(name, Path(file))


# The doctor's report, for a person or a program.


def _show_report(
    values: Sequence["GivenSetting"], findings: Iterable[tuple[str, "Finding"]]
) -> bool:
    """Prints each finding as it comes. Returns whether nothing failed."""
    from rich.text import Text

    out = console()
    for given in values:
        setting = _indented(f"{given.key} = {given.value}")
        out.print(Text.assemble(setting, (_indented(f"  [{given.origin}]"), "dim")), soft_wrap=True)
    if values:
        out.print()
    counts: Counter[str] = Counter()
    for subject, found in findings:
        counts[found.status] += 1
        line = Text.assemble(
            (found.status.ljust(len(_MARGIN)), _STYLES[found.status]),
            (f"{_indented(subject)}: ", "bold"),
            _indented(found.detail),
        )
        if found.fix:
            is_fault = found.status != "off"
            line.append(
                _indented(f"\n{'Fix: ' * is_fault}{found.fix}"), "cyan" if is_fault else "dim"
            )
        out.print(line, soft_wrap=True)
    failures = f"{counted(counts['fail'], 'check')} failed" if counts["fail"] else "Nothing failed"
    warnings = f"; {counted(counts['warn'], 'warning')}" if counts["warn"] else ""
    out.print(f"\n{failures}{warnings}.", style="bold")
    return not counts["fail"]


def _show_json_report(
    values: Sequence["GivenSetting"], findings: Iterable[tuple[str, "Finding"]]
) -> bool:
    checks = [{"subject": subject, **asdict(found)} for subject, found in findings]
    ok = all(check["status"] != "fail" for check in checks)
    settings = [asdict(value) for value in values]
    print_result(json.dumps({"ok": ok, "settings": settings, "checks": checks}, indent=2))
    return ok


def _indented(text: str) -> str:
    """So that no line of another program's text can pass for a finding."""
    return inert(text).replace("\n", f"\n{_MARGIN}")
