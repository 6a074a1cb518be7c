"""`workbench install`."""

from pathlib import Path
from typing import Annotated

import typer

from workbench_mcp.cli.hosts.catalog import Host, HostName, find_host
from workbench_mcp.cli.options import Folders, ServerOptions, with_options
from workbench_mcp.cli.terminal import print_note, print_result
from workbench_mcp.errors import SettingsError


@with_options
def install(
    options: ServerOptions,
    host: Annotated[HostName, typer.Argument(metavar="HOST", help="The program to add it to.")],
    folders: Folders = None,
    write: Annotated[
        bool, typer.Option("--write", help="Merge it into the host's file, after a backup.")
    ] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Take it out of that file.")] = False,
    file: Annotated[
        Path | None,
        typer.Option("--file", metavar="FILE", help="Another file, such as a project's."),
    ] = None,
) -> None:
    """Add Workbench to claude-desktop, claude-code, cursor, vscode, codex or gemini."""
    options = options.with_folders(folders)
    if not remove:
        _add(find_host(host, file), options, write)
    elif options.root or options.db:
        raise SettingsError(
            "--remove takes out the whole entry. To drop one folder or database, install again "
            "with the others."
        )
    else:
        _remove(find_host(host, file))


def _add(host: Host, options: ServerOptions, write: bool) -> None:
    from workbench_mcp.cli.hosts.config_file import ConfigFile, printed
    from workbench_mcp.cli.hosts.entry import FOLDER_VARIABLES, build_entry

    entry = build_entry(host, options)
    if not write:
        print_result(printed(host, entry.fields))
        _tell(f"Add --write to merge this into {host.file}.", entry.warnings)
        return
    config = ConfigFile(host)
    verb = "Updated" if config.entry else "Added"
    config.put(entry.fields, own_variables=FOLDER_VARIABLES)
    if config.is_changed:
        print_result(_saved(f"{verb} the workbench entry in {host.file}.", config.save()))
    else:
        print_result(f"{host.file} already has this entry. Nothing was changed.")
    warnings = [*entry.warnings, *config.objections()]
    if config.is_switched_off:
        warnings.append(f"The entry is switched off, and was left so. Enable it in {host.file}.")
    _tell(host.next_step if config.is_changed else "", warnings)


def _remove(host: Host) -> None:
    from workbench_mcp.cli.hosts.config_file import ConfigFile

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
        print_note(next_step)
