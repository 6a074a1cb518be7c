"""Which scope a tool, resource or prompt needs."""

from collections.abc import Sequence
from dataclasses import dataclass

from workbench_mcp.auth.callers import current_caller
from workbench_mcp.errors import ToolFailure


@dataclass(frozen=True)
class Guard:
    toolsets: Sequence[str]
    """A right to any one of them is enough."""
    writes: bool = False

    def admits(self) -> bool:
        rights = current_caller().rights
        return any(map(rights.may_write if self.writes else rights.may_read, self.toolsets))

    def refusal(self, name: str) -> ToolFailure:
        scopes = " or ".join(
            f"{each}:{'write' if self.writes else 'read'}" for each in self.toolsets
        )
        return ToolFailure(
            f"{name} needs the scope {scopes}, which this token does not have.",
            hint="Only the server's operator can grant it.",
        )
