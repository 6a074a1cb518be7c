"""Workbench's Python API. Whatever `__all__` does not name is internal."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench_mcp.server.app import create_server
    from workbench_mcp.settings import Settings

    __version__: str

__all__ = ["Settings", "__version__", "create_server"]


def __getattr__(name: str) -> Any:
    # Lazy, so that `--help` and worker processes do not pay for the MCP SDK.
    from importlib import import_module

    if name == "__version__":
        return import_module("importlib.metadata").version("workbench-mcp")
    if name == "Settings":
        return import_module("workbench_mcp.settings").Settings
    if name == "create_server":
        return import_module("workbench_mcp.server.app").create_server
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
