"""The entry that starts Workbench, and the host's config file that holds it."""

import codecs
import os
import re
import stat
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import httpx2

from workbench_mcp import system
from workbench_mcp.errors import SettingsError, ToolFailure
from workbench_mcp.files.paths import configured_roots
from workbench_mcp.flags import ServerFlags
from workbench_mcp.hosts.access import Access
from workbench_mcp.hosts.catalog import ENTRY, TOKEN_VARIABLE, Host
from workbench_mcp.hosts.formats import (
    Document,
    JsonDocument,
    Keys,
    Malformed,
    TomlDocument,
    value_at,
)
from workbench_mcp.http import is_loopback, parse_url
from workbench_mcp.settings import Settings
from workbench_mcp.settings.model import VARIABLES
from workbench_mcp.text import holds_secret

# The last is for the deny list, which cannot tell Codex's config.toml by its name.
FOLDER_VARIABLES = ("WORKBENCH_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "CODEX_HOME")
_PLAIN_VARIABLES = ("WORKBENCH_TIMEZONE", "GITHUB_DEFAULT_REPO", "GITHUB_API_URL")
_SECRET_VARIABLES = ("GITHUB_TOKEN", "WORKBENCH_STATE_URL")

_MEGABYTES = 256

_BOM = "\ufeff"


# The entry that starts this installation with these settings, from any folder and with no PATH.


@dataclass(frozen=True)
class HostEntry:
    fields: dict[str, Any]
    warnings: list[str]
    first_step: str = ""
    """What the user must do before it works."""


def build_entry(host: Host, flags: ServerFlags, earlier: Access | None = None) -> HostEntry:
    """With all that the `earlier` entry gave."""
    settings = flags.settings()
    roots = configured_roots(settings)
    portable = replace(
        flags,
        root=list(map(str, settings.files.roots)) if _has_own_roots(flags, settings) else None,
        db=list(_databases(flags, settings)),
        config=flags.config and settings.config_file,
    )
    portable = earlier.with_more(portable) if earlier else portable
    command, *arguments = portable.serve_command()
    environment = _environment(settings)
    words = [command, *arguments, *environment.values()]
    if any(word.encode(errors="replace").decode() != word for word in words):
        raise SettingsError("A path is not valid Unicode, so no config file can hold it.")

    warnings = [*_throwaway_warning(), *_placeholder_warning(host, words)]
    if roots[0].is_sample and not portable.root and "files" in (settings.toolsets or ["files"]):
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
    return HostEntry(fields | ({"env": environment} if environment else {}), warnings)


def team_url(text: str) -> httpx2.URL:
    url = parse_url(text)
    if not url.host:
        raise SettingsError("The URL must be like https://workbench.example.com/mcp.")
    if url.userinfo or url.query or url.fragment:
        raise SettingsError(
            "The URL may have no login, query or fragment: a host's file is no place for a "
            f"secret. The token goes in {TOKEN_VARIABLE}."
        )
    if url.path.rstrip("/").endswith("/sse"):
        raise SettingsError("That is the address for older clients. Use the one that ends in /mcp.")
    return url.copy_with(path="/mcp") if url.path == "/" else url


def build_team_entry(host: Host, flags: ServerFlags, text: str, *, signs_in: bool) -> HostEntry:
    """For a server that runs elsewhere. It names the token's variable, and never the token."""
    if flags.root or flags.db or flags.toolsets is not None or flags.read_only:
        raise SettingsError(
            "With --url, the server and your token decide what the tools reach. Leave out "
            "folders, --db, --toolsets and --read-only."
        )
    url, warnings = team_url(text), []
    if url.scheme == "http" and not is_loopback(url.host):
        warnings.append("That URL is not https, so the token and all data travel unencrypted.")
    if host.remote:
        fields = {**host.remote.fields, host.remote.url_key: str(url)}
        warnings += _placeholder_warning(host, [str(url)])
        if signs_in:
            return HostEntry(fields, warnings)
        step = f"Set {TOKEN_VARIABLE} to your token wherever {host.title} is started."
        return HostEntry(fields | {**host.remote.token}, warnings, step)
    if signs_in:
        raise SettingsError(
            f"{host.title} signs in only to servers that are added in its settings, as connectors."
        )
    settings = flags.settings()
    command, *arguments = system.python_command("workbench_mcp")
    arguments += ["relay", str(url), *([f"--config={settings.config_file}"] * bool(flags.config))]
    folders = {k: v for k, v in _environment(settings).items() if k in FOLDER_VARIABLES}
    fields = {"command": command, "args": arguments} | ({"env": folders} if folders else {})
    step = f"Put {TOKEN_VARIABLE}=YOUR_TOKEN in {settings.folders.config / '.env'}."
    return HostEntry(fields, [*warnings, *_throwaway_warning()], step)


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


def _has_own_roots(flags: ServerFlags, settings: Settings) -> bool:
    """Those in a file are left there, so that editing it takes effect."""
    return bool(flags.root) or _is_from_shell(settings, "MCP_ALLOWED_DIRS")


def _databases(flags: ServerFlags, settings: Settings) -> Iterator[str]:
    for given, (name, location) in zip(flags.db or (), settings.databases.items(), strict=False):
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


# Reads and replaces a file that belongs to another program, and may hold its secrets.


def read_config(file: Path) -> bytes | None:
    """None if there is no such file yet."""
    with _explained(file, "read"):
        try:
            status = file.stat()
        except FileNotFoundError:
            return None
        if not stat.S_ISREG(status.st_mode):
            raise ToolFailure(f"{file} is not a file.", "Name the config file itself with --file.")
        if status.st_size > _MEGABYTES * 2**20:
            raise ToolFailure(f"{file} is over {_MEGABYTES} MB.", "Edit it by hand.")
        return file.read_bytes()


def replace_config(file: Path, before: bytes | None, after: bytes) -> Path | None:
    """Returns the backup's path. It lies beside `file`, and so outside a linked dotfiles folder."""
    target = Path(system.real_path(file))
    with _explained(file, "written"):
        status = None if before is None else target.stat()
        if status and not (status.st_mode & stat.S_IWUSR and os.access(target, os.W_OK)):
            raise ToolFailure(
                f"{target} is read-only, and was left as it is.",
                hint="Make it writable, or add the entry where the file is generated.",
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        staged = _new_file(target, after, ".tmp")
        try:
            if status:
                _copy_metadata(target, staged, status)
            backup = _new_file(file, before, ".bak") if before else None
            if read_config(file) != before:
                if backup:
                    backup.unlink()
                raise ToolFailure(
                    f"{file} was changed by another program just now, and was left as that has it.",
                    hint="Quit the host, and run this again.",
                )
            if status and not system.can_replace(status):
                target.write_bytes(after)  # A new file would lose its other names, or its owner.
            else:
                staged.replace(target)
        finally:
            staged.unlink(missing_ok=True)
    return backup


def _new_file(beside: Path, data: bytes, suffix: str) -> Path:
    """Under a name that nothing has yet, and readable by its owner alone."""
    prefix = f"{beside.name}.workbench-{datetime.now().astimezone():%Y%m%d-%H%M%S}-"
    descriptor, name = tempfile.mkstemp(suffix, prefix, beside.parent)
    try:
        with open(descriptor, "wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(descriptor)
    except BaseException:
        os.unlink(name)
        raise
    return Path(name)


def _copy_metadata(source: Path, target: Path, status: os.stat_result) -> None:
    with source.open("rb") as stream:
        attributes = system.read_attributes(stream.fileno())
    mode, owner = stat.S_IMODE(status.st_mode), (status.st_uid, status.st_gid)
    system.set_metadata(None, str(target), mode=mode, owner=owner, attributes=attributes)


@contextmanager
def _explained(file: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolFailure(
            f"{file} cannot be {verb}: {error.strerror}.",
            hint="Check the rights to the file and its folder, and that the disk has room.",
        ) from None


class ConfigFile:
    """Edits stay in memory until `save`."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._keys = (host.table, ENTRY)
        self._stored = read_config(host.file)
        try:
            text = _decoded(self._stored or b"")
            self._bom = _BOM if text.startswith(_BOM) else ""
            self._document = _parsed(host, text.removeprefix(_BOM))
        except (Malformed, RecursionError, ValueError) as error:
            cause = error if isinstance(error, Malformed) else "a value is too deep or too long"
            raise self._unusable(str(cause)) from None
        if not isinstance(self._document.data.get(host.table), dict | None):
            raise self._unusable(f"{host.table} should hold servers by name")
        self._before = self._document

    @property
    def entry(self) -> Any:
        return value_at(self._document.data, self._keys)

    @property
    def is_changed(self) -> bool:
        return self._document is not self._before

    @property
    def is_switched_off(self) -> bool:
        enabled, disabled = (value_at(self.entry, (key,)) for key in ("enabled", "disabled"))
        return enabled is False or disabled is True

    def objections(self) -> list[str]:
        """What we can read, but the host cannot."""
        found = self._document.liberties.copy()
        if self._bom:
            found["byte order mark"] = 1
        return [
            f"{self._host.file} has a {liberty} on line {found[liberty]}, which "
            f"{self._host.title} does not accept."
            for liberty in self._host.rejects
            if liberty in found
        ]

    def put(self, entry: Mapping[str, Any], *, own_variables: Collection[str]) -> None:
        """Keeps what the user has added to an earlier entry. `own_variables` are not theirs."""
        if not ("command" in entry and value_at(self.entry, ("command",))):
            self._replace(entry)
            return
        for key, value in entry.items():
            if key == "env":
                for name, text in value.items():
                    self._set((*self._keys, key, name), text)
            elif key not in self._host.defaults or key not in self.entry:
                self._set((*self._keys, key), value)
        for name in {*own_variables} - {*entry.get("env", ())}:
            self._unset((*self._keys, "env", name))

    def remove(self) -> None:
        self._unset(self._keys)

    def save(self) -> Path | None:
        """Returns the backup's path, if there was a file to back up."""
        if self._others(self._document) != self._others(self._before):
            raise self._beyond_us()
        data = (self._bom + self._document.text).encode()
        return replace_config(self._host.file, self._stored, data)

    def _replace(self, entry: Mapping[str, Any]) -> None:
        """What was added for one server, such as a header, is not sent to another."""
        remote = self._host.remote
        url = remote and entry.get(remote.url_key)
        if not (remote and url and value_at(self.entry, (remote.url_key,)) == url):
            self.remove()
            self._set(self._keys, entry)
            return
        for key, value in remote.token.items():
            for path in [(key, name) for name in value] if isinstance(value, dict) else [(key,)]:
                if wanted := value_at(entry, path):
                    self._set((*self._keys, *path), wanted)
                else:
                    self._unset((*self._keys, *path))
        for key, value in remote.fields.items():
            self._set((*self._keys, key), value)

    def _set(self, keys: Keys, value: Any) -> None:
        if value_at(self._document.data, keys) != value:
            self._take(self._document.with_value(keys, value))
            if value_at(self._document.data, keys) != value:
                raise self._beyond_us()

    def _unset(self, keys: Keys) -> None:
        # In a loop, for a key that is there twice or a table that is spread over sections.
        while isinstance(table := value_at(self._document.data, keys[:-1]), dict):
            if keys[-1] not in table:
                return
            self._take(self._document.without(keys))

    def _take(self, text: str) -> None:
        if text == self._document.text:
            raise self._beyond_us()
        try:
            self._document = _parsed(self._host, text)
        except Malformed:
            raise self._beyond_us() from None

    def _others(self, document: Document) -> dict[str, Any]:
        servers = document.data.get(self._host.table) or {}
        return document.data | {self._host.table: servers | {ENTRY: None}}

    def _unusable(self, cause: str) -> ToolFailure:
        return ToolFailure(
            f"{self._host.file} is not a valid config for {self._host.title}: {cause}.",
            hint="Mend the file, which was left as it is, and run this again.",
        )

    def _beyond_us(self) -> ToolFailure:
        return ToolFailure(
            f"{self._host.file} is laid out in a way that cannot be edited safely.",
            hint="It was left as it is. Edit it by hand: without --write, the entry is printed.",
        )


def printed(host: Host, entry: Mapping[str, Any]) -> str:
    """A whole config file that holds only this entry."""
    return _parsed(host, "").with_value((host.table, ENTRY), entry)


def _parsed(host: Host, text: str) -> Document:
    return TomlDocument(text) if host.is_toml else JsonDocument(text)


def _decoded(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        reason = f"it is {'UTF-16' if is_wide else 'in a legacy encoding'}; save it as UTF-8"
        raise Malformed(data.count(b"\n", 0, error.start) + 1, reason) from None
