"""The entry that starts this installation with these settings, from any folder and with no PATH."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workbench_mcp.cli.hosts.addresses import holds_secret
from workbench_mcp.cli.hosts.catalog import Host
from workbench_mcp.cli.options import ServerOptions
from workbench_mcp.errors import SettingsError
from workbench_mcp.files.roots import configured_roots
from workbench_mcp.settings import Settings
from workbench_mcp.settings.layers import VARIABLES

# The last is for the deny list, which cannot tell Codex's config.toml by its name.
FOLDER_VARIABLES = ("WORKBENCH_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "CODEX_HOME")
_PLAIN_VARIABLES = ("WORKBENCH_TIMEZONE", "GITHUB_DEFAULT_REPO", "GITHUB_API_URL")
_SECRET_VARIABLES = ("GITHUB_TOKEN", "WORKBENCH_STATE_URL")


@dataclass(frozen=True)
class Entry:
    fields: dict[str, Any]
    warnings: list[str]


def build_entry(host: Host, options: ServerOptions) -> Entry:
    settings = options.settings()
    roots = configured_roots(settings)
    portable = replace(
        options,
        root=list(map(str, settings.files.roots)) if _has_own_roots(options, settings) else None,
        db=list(_databases(options, settings)),
        config=options.config and settings.config_file,
    )
    command, *arguments = portable.serve_command()
    environment = _environment(settings)
    words = [command, *arguments, *environment.values()]
    if any(word.encode(errors="replace").decode() != word for word in words):
        raise SettingsError("A path is not valid Unicode, so no config file can hold it.")

    warnings = [*_throwaway_warning(), *_placeholder_warning(host, words)]
    if roots[0].is_sample and "files" in (settings.toolsets or ["files"]):
        warnings.append(
            f"No folder is named, so {host.title} gets sample files. Add yours after the host's "
            f"name, or under [files] in {settings.config_file}."
        )
    try:
        Settings(config_file=portable.config, environ=environment)
    except SettingsError as error:
        warnings.append(
            f"Without this shell's variables the server will not start. {error} "
            f"Set it in {settings.folders.config / '.env'}."
        )
    warnings += filter(None, [unseen_secrets(settings, environment)])
    fields = {**host.defaults, "command": command, "args": arguments}
    return Entry(fields | ({"env": environment} if environment else {}), warnings)


def unseen_secrets(settings: Settings, environment: Mapping[str, Any]) -> str | None:
    """A warning if this shell has secrets that a server with only `environment` may lack."""
    shell_only = [
        name
        for name in _SECRET_VARIABLES
        if _is_from_shell(settings, name) and name not in environment
    ]
    return (
        f"This shell sets {' and '.join(shell_only)}. Entries hold no secrets, and a host may not "
        f"pass them on: keep them in {settings.folders.config / '.env'}."
        if shell_only
        else None
    )


def _is_from_shell(settings: Settings, variable: str) -> bool:
    return settings.origins.get(VARIABLES[variable]) == f"environment: {variable}"


def _has_own_roots(options: ServerOptions, settings: Settings) -> bool:
    """Those in a file are left there, so that editing it takes effect."""
    return bool(options.root) or _is_from_shell(settings, "MCP_ALLOWED_DIRS")


def _databases(options: ServerOptions, settings: Settings) -> Iterator[str]:
    for given, (name, location) in zip(options.db or (), settings.databases.items(), strict=False):
        if holds_secret(given):
            raise SettingsError(
                "A --db address has a password in it, and a host's file is no place for one. "
                f"Leave --db out, and add the database to {settings.config_file}:\n\n"
                '    [databases]\n    NAME = "postgresql://USER:${DB_PASSWORD}@HOST/DATABASE"\n\n'
                f"Then put DB_PASSWORD=... in {settings.folders.config / '.env'}."
            )
        if "://" not in location and not os.path.exists(location):
            raise SettingsError(f"The database {location} does not exist.")
        yield f"{name}={location}" if given.startswith(f"{name}=") else location


def _environment(settings: Settings) -> dict[str, str]:
    folders = {
        name: os.path.abspath(os.path.expanduser(text))
        for name in FOLDER_VARIABLES
        if (text := os.environ.get(name))
    }
    plain = (name for name in _PLAIN_VARIABLES if _is_from_shell(settings, name))
    return folders | {name: os.environ[name] for name in plain}


def _throwaway_warning() -> Iterator[str]:
    installation = Path(sys.prefix).resolve()
    temporary = Path(tempfile.gettempdir()).resolve()
    # Only the folders above it count: uv tags every environment as a cache, even a lasting one.
    if any(
        folder == temporary
        or folder.name in {".cache", "Caches"}
        or os.path.exists(folder / "CACHEDIR.TAG")
        for folder in installation.parents
    ):
        yield (
            f"This Workbench is in a cache or temporary folder ({installation}), and the entry "
            "stops working when that is cleaned. Install it with `uv tool install` or "
            "`pipx install`, and run this again."
        )


def _placeholder_warning(host: Host, words: list[str]) -> Iterator[str]:
    if host.placeholder and (found := re.search(host.placeholder, "\n".join(words))):
        yield (
            f"{host.title} takes {found[0]} for a variable. If it is part of a name, give that "
            "path in Workbench's config.toml instead."
        )
