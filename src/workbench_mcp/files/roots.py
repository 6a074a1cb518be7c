"""The folders that the user has opened to the tools."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from workbench_mcp.errors import SettingsError

if TYPE_CHECKING:
    from workbench_mcp.settings import Settings


@dataclass(frozen=True)
class Root:
    path: str
    """Absolute, with links resolved."""
    writable: bool = True
    is_sample: bool = False

    @property
    def label(self) -> str:
        marks = ["sample data, not the user's"] if self.is_sample else []
        marks += [] if self.writable else ["read-only"]
        return f"{self.path} ({'; '.join(marks)})" if marks else self.path


def configured_roots(settings: "Settings") -> list[Root]:
    """The user's roots, or else the sample folder, which is made when first used."""
    files = settings.files
    given = {os.path.realpath(path): not settings.read_only for path in files.roots}
    given |= {os.path.realpath(path): False for path in files.read_only_roots}
    for path in given:
        if not os.path.isdir(path):
            problem = "is not a folder" if os.path.exists(path) else "does not exist"
            raise SettingsError(
                f"The root {path} {problem}. Roots come from the command line, "
                f"MCP_ALLOWED_DIRS, or [files] in {settings.config_file}."
            )
    sample = Root(
        os.path.realpath(settings.folders.samples / "files"), not settings.read_only, True
    )
    return [Root(path, writable) for path, writable in given.items()] or [sample]


def is_within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it. Both must be normalised."""
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)
