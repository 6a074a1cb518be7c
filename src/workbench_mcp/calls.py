"""What a domain knows of the call it serves, and what it may answer. Free of MCP."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from workbench_mcp.rights import EVERY_RIGHT, Rights

if TYPE_CHECKING:
    from workbench_mcp.workspace import Workspace

REPLY_LIMIT = 40_000
"""No reply's text has more bytes of UTF-8 than this."""

PAGE_LIMIT = REPLY_LIMIT - 3_000
"""What a tool may fill with content, leaving room for its header and notes."""

IMAGE_TYPES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
"""Those that every provider takes."""
IMAGE_LIMIT = 5_000_000
"""Characters of base64. It is Anthropic's limit, which is the lowest."""

ASKS_KEY = "workbench/asks"
EFFECT_KEY = "workbench/effect"
PREVIEW_KEY = "workbench/preview"
FOR_PERSON_KEY = "workbench/for_person"
IF_VERSION_KEY = "workbench/if_version"
IDEMPOTENCY_KEY = "workbench/idempotency_key"
QUESTION_KEY = "workbench/question"
STEPS_KEY = "workbench/steps"
UNTRUSTED_KEY = "workbench/untrusted"

APPROVE_FIELD = "approve"
"""The one field of the form in which a client asks its user about a publish."""

LOCAL_OWNER = "local"

_SECONDS_BETWEEN_REPORTS = 0.25


class Effect(StrEnum):
    READ = "read"
    CHANGE = "change"
    PUBLISH = "publish"


class Cancelled(Exception):
    """The caller no longer waits for an answer."""


@dataclass
class Call:
    """One request. Tools run in a thread, so long work has to `check` for cancellation."""

    tool: str
    caller: str
    rights: Rights = EVERY_RIGHT
    owner: str = LOCAL_OWNER
    """The caller's id. Its name, `caller`, is for people."""
    preview: bool = False
    idempotency_key: str | None = None
    """The same for a repeat of this very call by the same caller, which must not run again."""
    expected_versions: set[str] = field(default_factory=set)
    """A change is made only if its target's version equals each of these."""
    untrusted: bool = False
    """Set by a domain once its reply is going to hold other people's text."""
    closed_ways: set[str] = field(default_factory=set)
    """Ways of making the change that the system has refused. The next plan takes another."""
    resources: ExitStack = field(default_factory=ExitStack)
    """What its plan reads from, such as a temporary file. Closed when the plan is done with."""
    on_progress: Callable[[int, str], None] | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)
    _workspace: "Workspace | None" = field(default=None, init=False)
    _reported_at: float = field(default_factory=time.monotonic, init=False)
    _reported_count: int = field(default=0, init=False)

    @property
    def workspace(self) -> "Workspace":
        """The settings, and the parts that tools share."""
        assert self._workspace
        return self._workspace

    def within(self, workspace: "Workspace") -> "Call":
        self._workspace = workspace
        return self

    @property
    def keys(self) -> list[str]:
        return [self.idempotency_key] if self.idempotency_key else []

    def expect_version(self, version: object) -> None:
        if version:
            self.expected_versions.add(str(version))

    def check(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled

    def progress(self, count: int, unit: str) -> None:
        """Report `count` things done, at most a few times a second. Also checks."""
        self.check()
        now = time.monotonic()
        if self.on_progress and now - self._reported_at >= _SECONDS_BETWEEN_REPORTS:
            # The protocol requires the figure to rise, even while one slow item is worked on.
            self._reported_at, self._reported_count = now, max(count, self._reported_count + 1)
            self.on_progress(self._reported_count, f"{count:,} {unit}")


@dataclass(frozen=True)
class Picture:
    """An image, with a line of text or result fields to go with it."""

    data: bytes
    mime_type: str
    caption: str | Mapping[str, Any]


Fields = dict[str, Any]
Reply = str | Mapping[str, Any] | Picture


def continuation(more: bool, next_offset: int) -> Fields:
    return {"truncated": True, "next_offset": next_offset} if more else {"truncated": False}
