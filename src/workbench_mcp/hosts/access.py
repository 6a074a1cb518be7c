"""What a host's entry gives access to, and adding to that."""

import argparse
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from workbench_mcp.errors import SettingsError
from workbench_mcp.flags import ServerFlags, named_database
from workbench_mcp.text import redacted_address


@dataclass(frozen=True)
class Access:
    flags: ServerFlags
    """As the entry has them, which may be with variables for the host to fill in."""
    environment: dict[str, str]

    @classmethod
    def of(cls, entry: Any) -> Self | None:
        """None unless it is an entry that starts Workbench with flags that can be read."""
        fields = entry if isinstance(entry, dict) else {}
        arguments, variables = fields.get("args") or [], fields.get("env") or {}
        if not (isinstance(arguments, list) and isinstance(variables, dict)):
            return None
        words = [str(word) for word in [fields.get("command"), *arguments]]
        starts = [at for at, word in enumerate(words) if _begins_flags(word)]
        if not starts or not (flags := _parsed(words[starts[0] + 1 :])):
            return None
        return cls(flags, {name: str(text) for name, text in variables.items() if text})

    def with_more(self, more: ServerFlags) -> ServerFlags:
        """Nothing that it gave is lost, and no restriction is lifted."""
        old = self.flags
        roots, _, databases = self._in_force()
        if more.db and databases and not old.db:
            raise SettingsError(
                f"The entry uses the databases in Workbench's config ({', '.join(databases)}), "
                "and --db would take their place. Add this one under [databases] there, or give "
                "--replace."
            )
        return ServerFlags(
            root=list(dict.fromkeys([*(old.root or roots), *more.root])) if more.root else old.root,
            db=_joined(old.db or (), more.db or ()) or None,
            toolsets=old.toolsets if more.toolsets is None else more.toolsets,
            read_only=old.read_only or more.read_only,
            config=more.config or old.config,
        )

    def lines(self) -> list[str]:
        roots, read_only_roots, databases = self._in_force()
        folders = [*roots, *(f"{root} (read-only)" for root in read_only_roots)]
        named = (f"{name} ({redacted_address(place)})" for name, place in databases.items())
        return [
            f"Folders: {', '.join(folders) or 'only samples'}",
            f"Databases: {', '.join(named) or 'only a sample'}",
            *([f"Toolsets: {self.flags.toolsets}"] if self.flags.toolsets else []),
            *(["Nothing can be changed (--read-only)"] if self.flags.read_only else []),
        ]

    def missing_folders(self) -> list[str]:
        roots = self.flags.root or ()
        return [root for root in roots if os.path.isabs(root) and not os.path.isdir(root)]

    def _in_force(self) -> tuple[list[str], list[str], dict[str, str]]:
        """Its folders, read-only folders and databases. Flags take the place of settings."""
        flags = self.flags
        databases = dict(map(named_database, flags.db or ()))
        try:
            rest = replace(flags, root=None, db=None).settings(environ=self.environment)
        except SettingsError:  # Starting the entry says why.
            return flags.root or [], [], databases
        roots, read_only = (
            [*map(str, paths)] for paths in (rest.files.roots, rest.files.read_only_roots)
        )
        return flags.root or roots, read_only, databases or rest.databases


def _begins_flags(word: str) -> bool:
    return word == "serve" or Path(word).stem == "mcp-server"


def _parsed(words: list[str]) -> ServerFlags | None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name in ("--root", "--db"):
        parser.add_argument(name, action="append")
    parser.add_argument("--toolsets")
    parser.add_argument("--read-only", action="store_true")
    parser.add_argument("--config", type=Path)
    parser.add_argument("--transport")
    try:
        given, folders = parser.parse_known_args(words)
    except argparse.ArgumentError:
        return None
    roots = [word for word in folders if not word.startswith("--")] + (given.root or [])
    return ServerFlags(roots or None, given.db, given.toolsets, given.read_only, given.config)


def _joined(old: Iterable[str], new: Iterable[str]) -> list[str]:
    """`NAME=...` points a name elsewhere. A name that merely comes out the same does not."""
    found = {named_database(text)[0]: text for text in old}
    for text in new:
        name, place = named_database(text)
        if name in found and text == place and named_database(found[name])[1] != place:
            raise SettingsError(
                f"The entry has another database called {name!r}. Name this one: --db NAME=PATH."
            )
        found[name] = text
    return list(found.values())
