"""What a caller may do, as the scopes TOOLSET:read, TOOLSET:write and approve."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self, get_args

ToolsetName = Literal["files", "sql", "calendar", "github"]
TOOLSETS: tuple[ToolsetName, ...] = get_args(ToolsetName)

APPROVE = "approve"


@dataclass(frozen=True)
class Rights:
    scopes: frozenset[str]

    @classmethod
    def to(
        cls, toolsets: Iterable[str] = TOOLSETS, *, write: bool = True, approve: bool = False
    ) -> Self:
        verbs = ("read", "write") if write else ("read",)
        scopes = {f"{toolset}:{verb}" for toolset in toolsets for verb in verbs}
        return cls(frozenset(scopes | {APPROVE} if approve else scopes))

    def may_read(self, toolset: str) -> bool:
        """Writing includes reading, as a change shows what it replaced."""
        return f"{toolset}:read" in self.scopes or self.may_write(toolset)

    def may_write(self, toolset: str) -> bool:
        return f"{toolset}:write" in self.scopes

    @property
    def may_approve(self) -> bool:
        return APPROVE in self.scopes


EVERY_RIGHT = Rights.to(approve=True)
"""The user's own, over stdio or on a loopback server that asks for no token."""
