"""The parts that toolsets share. Each is made when first used, so that start-up stays quick."""

from functools import cached_property
from typing import TYPE_CHECKING

from workbench_mcp.files.roots import configured_roots
from workbench_mcp.settings import Settings

if TYPE_CHECKING:
    from workbench_mcp.files.sandbox import Sandbox


class Workspace:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.roots = configured_roots(settings)

    @cached_property
    def sandbox(self) -> "Sandbox":
        from workbench_mcp.files.sandbox import Sandbox

        return Sandbox.create(self.roots, self.settings)
