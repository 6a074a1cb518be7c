"""Whatever would change something is a value first. A tool makes it, and `control` runs it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from workbench_mcp.calls import Call, Fields
from workbench_mcp.errors import ToolFailure

if TYPE_CHECKING:
    from workbench_mcp.control.entries import Entry, Record

Step = dict[str, Any]
"""One thing that a plan does, as JSON that only its domain reads."""

Shown = tuple[list[Fields], str]
"""Steps as a reader sees them, and a diff."""

CHANGE, CALL, QUESTION = "change", "call", "question"
"""The domains of what is no post, but waits like one: a change; a call with no plan, such as a
read; and the question at which a conversation has stopped."""


class NotMade(ToolFailure):
    """Raised in applying a plan, when nothing of it was made or all has been taken back."""


class Stale(NotMade):
    """What the plan was based on no longer holds, so it is worth planning again."""


@dataclass(frozen=True)
class Post:
    """What others would see. It is stored while it waits, and only a `Publisher` can send it."""

    domain: str
    target: str
    text: str
    """The question for the user, with everything that would be published."""
    payload: dict[str, Any]

    @property
    def is_post(self) -> bool:
        return self.domain not in {CHANGE, CALL, QUESTION}

    @property
    def nothing_happened(self) -> str:
        return "Nothing was posted" if self.is_post else "Nothing was done"


@dataclass(frozen=True)
class Caution:
    """Why undo may come too late for a change, so that the agent asks even after "always"."""

    reason: str
    is_about_place: bool = False
    """Then it is answered by a rule that allows the place: a folder, or a calendar's tool."""


@dataclass(frozen=True)
class Plan:
    domain: str
    target: str
    """What it is about, for a person."""
    diff: str = ""
    version: str = ""
    """Of what it would change, as that is now."""
    reply: Fields = field(default_factory=dict)
    """As far as it is known beforehand. A repeat gets this if a crash kept the whole from it."""
    dry_run: bool = False

    steps: Sequence[Step] = ()
    targets: Sequence[str] = ()
    """What it touches, as paths with `/`. Plans take turns only where these overlap."""
    apply: Callable[["Record"], Fields] | None = None
    """Takes all the steps or none, and returns the rest of the reply. None if there are none."""
    shown: Callable[[bool], Shown] | None = None
    """For a person: every step, and the whole diff of each text. Given true, the diffs run from
    new to old, so that an undo shows the change that it would take back."""

    paths: Callable[[], Iterable[str]] = tuple
    """Each file and folder that it changes, resolved, and all that they hold. Rules judge these."""
    in_full: Callable[[], Iterable[str]] = tuple
    """Every step in words, where `diff` has only some."""
    outline: str = ""
    """Stands for `diff` where that may differ each time, as a query's rows do. A yes that had to
    hold for the very rows might never be usable."""
    cautions: Callable[[], Iterable[Caution]] = tuple
    quotes_others: Callable[[], bool] = bool
    """Whether `diff` holds other people's text."""
    seen_by_others: str = ""
    """Says who will learn of it. Then it asks like a post, despite any rule or "always"."""

    size: int = 0
    details: Fields = field(default_factory=dict)
    """The little that its domain needs to know of it in a list of changes."""
    tags: Mapping[str, bool] = field(default_factory=dict)
    """Marks that it takes over (true) or clears (false), for the undo of earlier changes."""
    keep: Iterable[bytes] = ()
    """What an undo needs."""
    room: int = 0
    """The bytes of `keep`, or those that its undo will keep if they are more."""
    undoes: "Entry | None" = None

    post: Post | None = None
    parts: Sequence[Callable[[Call], "Plan"]] = ()
    """Changes of their own, checked together. Each is planned once the one before is made."""

    @classmethod
    def publishing(cls, post: Post) -> "Plan":
        return cls(post.domain, post.target, post.text, post=post)


class Restorer(Protocol):
    """What a domain can do with the changes that it has made."""

    def plan_undos(self, call: Call, records: Iterable["Record"]) -> Iterator[Plan]:
        """The opposite of each, as if those before it had been undone. Refuses where it cannot."""

    def recover(self, record: "Record", crashed: bool) -> bool:
        """Finish or take back an interrupted change. Returns whether it now stands.

        If that cannot be told, answer `crashed`: after a crash it is safer to keep the entry.
        """

    def is_visible(self, entry: "Entry") -> bool:
        """Whether the target is one that this caller may know of."""

    def concerns(self, record: "Record", path: str) -> bool:
        """Whether it changed `path`, something in it, or a folder that holds it."""

    def show(self, call: Call, record: "Record") -> tuple[list[Fields], str]:
        """Its steps and its diff, as far as this caller may see them."""

    def is_intact(self, record: "Record") -> bool:
        """Whether what it has set aside outside the database is as it was."""

    def discard(self, entry: "Entry") -> None:
        """Erases that."""
