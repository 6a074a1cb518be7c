"""A server's command-line flags as they were typed, and the settings and command they stand for."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench_mcp import system
from workbench_mcp.errors import SettingsError

if TYPE_CHECKING:
    from workbench_mcp.settings import Settings


@dataclass(frozen=True)
class ServerFlags:
    root: list[str] | None = None
    db: list[str] | None = None
    toolsets: str | None = None
    read_only: bool = False
    config: Path | None = None

    def settings(self, **more_flags: Any) -> "Settings":
        from workbench_mcp.settings import Settings

        flags: dict[str, Any] = {}
        if self.root:
            flags["files"] = {"roots": self.root}
        if self.db:
            flags["databases"] = named_databases(self.db)
        if self.toolsets is not None:
            flags["toolsets"] = [name.strip() for name in self.toolsets.split(",") if name.strip()]
        if self.read_only:
            flags["read_only"] = True
        return Settings(config_file=self.config, **flags, **more_flags)

    def serve_command(self) -> list[str]:
        """Starts a stdio server with these options, given this environment and folder."""
        flags = [f"--root={root}" for root in self.root or ()]
        flags += (f"--db={database}" for database in self.db or ())
        flags += [f"--toolsets={self.toolsets}"] if self.toolsets is not None else []
        flags += ["--read-only"] if self.read_only else []
        flags += [f"--config={self.config}"] if self.config else []
        return [*system.python_command("workbench_mcp"), "serve", *flags]


def named_databases(given: list[str]) -> dict[str, str]:
    databases: dict[str, str] = {}
    for text in given:
        name, location = named_database(text)
        if name in databases:
            raise SettingsError(f"Two databases are called {name!r}. Name them: --db NAME=PATH.")
        databases[name] = location
    return databases


def named_database(text: str) -> tuple[str, str]:
    """The name and the place that `--db` gives."""
    name, equals, location = text.partition("=")
    # An equals sign further on belongs to a path or a URL's query.
    if not equals or not name or any(mark in name for mark in "/\\:"):
        return _default_name(text), text
    return name, location


def _default_name(location: str) -> str:
    scheme, is_url, rest = location.partition("://")
    if not is_url:
        return Path(location).resolve().stem
    # From after the last "@", so that no part of a password can become the name.
    path = rest.rpartition("@")[2].partition("?")[0].partition("/")[2]
    return path if path.replace("-", "_").isidentifier() else scheme
