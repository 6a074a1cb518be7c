"""A host's config file: our entry in it, and what stands in the host's way."""

import codecs
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from workbench_mcp.cli.hosts import storage
from workbench_mcp.cli.hosts.catalog import ENTRY, Host
from workbench_mcp.cli.hosts.document import Document, Keys, Malformed, value_at
from workbench_mcp.cli.hosts.json_document import JsonDocument
from workbench_mcp.cli.hosts.toml_document import TomlDocument
from workbench_mcp.errors import ToolFailure

_BOM = "\ufeff"


class ConfigFile:
    """Edits stay in memory until `save`."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._keys = (host.table, ENTRY)
        self._stored = storage.read(host.file)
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
        if not value_at(self.entry, ("command",)):
            self.remove()  # One that points at a URL has nothing to keep.
            self._set(self._keys, entry)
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
        return storage.replace(self._host.file, self._stored, data)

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
