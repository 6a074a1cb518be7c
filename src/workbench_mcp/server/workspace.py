"""The parts that toolsets share. Each is made when first used, so that start-up stays quick."""

from functools import cached_property
from typing import TYPE_CHECKING

from workbench_mcp.calls import Call
from workbench_mcp.files.roots import configured_roots
from workbench_mcp.settings import Settings
from workbench_mcp.state.marker import unsettled_marker

if TYPE_CHECKING:
    from workbench_mcp.files.sandbox import Sandbox
    from workbench_mcp.state.journal import Journal


class Workspace:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.roots = configured_roots(settings)

    @cached_property
    def sandbox(self) -> "Sandbox":
        from workbench_mcp.files.sandbox import Sandbox

        return Sandbox.create(self.roots, self.settings)

    @cached_property
    def journal(self) -> "Journal":
        from workbench_mcp.files.changes.restorer import open_journal

        return open_journal(self.settings, lambda: self.sandbox)

    def recover(self) -> None:
        """Settle a change that an earlier process was killed in the middle of."""
        if unsettled_marker(self.settings.folders.state).exists():
            self.journal.recover(Call("recover", caller="workbench"))
