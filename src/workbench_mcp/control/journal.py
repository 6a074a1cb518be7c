"""The journal: every change is written down before it is made, and can be taken back.

It knows nothing of files. A domain describes a change in a `Draft`, and registers a `Restorer`
that can tell afterwards whether the change happened, and can reverse it.
"""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from workbench_mcp.calls import Call, Previewed
from workbench_mcp.control.entries import NOT_MADE, Entries, Entry, Status
from workbench_mcp.control.marker import unsettled_marker
from workbench_mcp.control.replies import Replies
from workbench_mcp.errors import ToolFailure
from workbench_mcp.settings.sections import JournalSettings
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.state.store import StateUnusable

_SECONDS_A_DAY = 86_400


class NotBegun(ToolFailure):
    """Raised in applying a change before anything was written, so there is nothing to settle."""


class Restorer(Protocol):
    def settle(self, entry: Entry, crashed: bool) -> bool:
        """Finish or clear away an interrupted change. Returns whether it now stands.

        If that cannot be told, answer `crashed`: after a crash it is safer to keep the entry.
        """

    def undo(self, call: Call, entry: Entry) -> Entry:
        """Record and make the opposite change. Refuse if the target has changed since."""

    def is_visible(self, entry: Entry) -> bool:
        """Whether the target is one that this caller may know of."""


@dataclass(frozen=True)
class Draft:
    domain: str
    target: str
    size: int
    diff: str
    version: str
    """Of the target before the change."""
    plan: dict[str, Any]
    keep: Iterable[bytes] = ()
    undoes: str | None = None
    reply: Mapping[str, Any] = field(default_factory=dict)
    """As far as it is known beforehand. A repeat gets this if a crash kept the whole from it."""


class _Turn(threading.local):
    is_taken = False
    unconfirmed: Entry | None = None


class Journal:
    def __init__(
        self,
        database: StateDatabase,
        limits: JournalSettings,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.entries = Entries(database)
        self.replies = Replies(database)
        self.restorers: dict[str, Restorer] = {}
        self.hidden_domains: set[str] = set()
        """Their changes are settled like any other, but neither listed nor undone."""
        self._database = database
        self._limits = limits
        self._byte_limit = int(limits.max_megabytes * 2**20)
        self._clock = clock
        self._turn = _Turn()
        # Another machine would not see the marker, so replicas ask the database.
        self._marker = None if database.is_shared else unsettled_marker(database.folder)

    @contextmanager
    def exclusive(self, call: Call) -> Iterator[None]:
        """Look, decide and `record` inside this: no other change runs, in any process."""
        turn = self._turn
        if turn.is_taken:
            yield
            return
        try:
            turn.is_taken = True
            with self._database.lock("journal", call.check), self._settled():
                yield
        finally:
            turn.is_taken, late, turn.unconfirmed = False, turn.unconfirmed, None
            if late:  # Outside the lock there is a new connection. Failing that, it is settled.
                with suppress(StateUnusable):
                    self.entries.confirm(late)

    def once(self, call: Call, change: Callable[[], Any]) -> Any:
        """Makes the change, unless it has been made under the call's idempotency key."""
        assert call.idempotency_key
        with self.exclusive(call):
            kept = self.replies.find(call.idempotency_key)
            entry = self.entries.get(kept.change_id) if kept else None
            if not kept or not entry or entry.status == Status.ABANDONED:
                reply = change()
                with suppress(ToolFailure):  # The change stands, and so does its foreseen reply.
                    self.replies.store(call, call.keys, reply)
                return reply
            if entry.status == Status.PENDING:
                raise ToolFailure(
                    f"This change to {entry.target} was interrupted, and it cannot yet be told "
                    "whether it was made. It was not made again.",
                    hint="Try again once its disk or calendar can be reached.",
                )
            call.untrusted |= bool(kept.untrusted)
            return kept.reply

    def recover(self, call: Call) -> None:
        """Does not wait for a change that is under way: its process has settled the rest."""
        is_unsettled = self._marker.exists() if self._marker else self.entries.pending()
        if is_unsettled and not self._database.is_held("journal"):
            with self.exclusive(call):
                pass

    def require_room(self, size: int, target: str) -> None:
        if size > self._byte_limit:
            raise ToolFailure(
                f"This change to {target} is too large to undo, so it was not made: it needs "
                f"{size / 2**20:,.1f} MB, and the journal keeps {self._limits.max_megabytes:g} MB.",
                hint="The user can do it by hand, or raise max_megabytes under [journal].",
            )

    def record(self, call: Call, draft: Draft, apply: Callable[[Entry], None]) -> Entry:
        if stale := call.expected_versions - {draft.version}:
            raise ToolFailure(
                f"{draft.target} has changed since version {min(stale)}, so nothing was done.",
                hint="Read it again, and redo the change on what is there now.",
            )
        if call.preview:
            raise Previewed(draft.diff, draft.version)
        call.check()
        entry = self._entry(call, draft, Status.PENDING)
        if self._marker:
            self._marker.touch(0o600)
        foreseen = {"undid": draft.undoes, "target": draft.target} if draft.undoes else draft.reply
        reply = {**foreseen, "change_id": entry.id}
        self.entries.add(
            entry, draft.diff, draft.keep, call.keys, reply=reply, untrusted=call.untrusted
        )
        try:
            apply(entry)
        except NotBegun:
            self.entries.drop(entry)
            raise
        except Exception:
            if not self._settle(entry, crashed=False):
                raise
        try:
            self.entries.confirm(entry)
            self.entries.prune(entry, self._oldest_time(), self._byte_limit)
        except StateUnusable:
            self._turn.unconfirmed = entry  # It is made. A failure would invite a second one.
        return entry

    def record_post(self, call: Call, draft: Draft, keys: Sequence[str]) -> Entry:
        entry = self._entry(call, draft, Status.PUBLISHED)
        self.entries.prune(entry, self._oldest_time(), self._byte_limit)
        self.entries.add(entry, draft.diff, (), keys)
        return entry

    def history(self, call: Call) -> Iterator[Entry]:
        """Newest first."""
        self.recover(call)
        return (entry for entry in self.entries.newest_first() if self._is_visible(call, entry))

    def find(self, call: Call, change_id: str) -> Entry:
        entry = self.entries.get(change_id) if change_id.isascii() else None
        if not entry or entry.status in NOT_MADE or not self._is_visible(call, entry):
            raise ToolFailure(
                f"There is no change {change_id!r} within reach: the id is wrong, its target is "
                f"outside the roots or toolsets, or it is over "
                f"{self._limits.max_age_days:g} days old.",
                hint="list_changes, or `workbench changes`, shows the ids.",
            )
        return entry

    def undo(self, call: Call, change_id: str) -> Entry:
        with self.exclusive(call):
            entry = self.find(call, change_id)
            require_undoable(call, entry)
            return self.restorers[entry.domain].undo(call, entry)

    @contextmanager
    def _settled(self) -> Iterator[None]:
        # The lock is ours, so whoever left these has died.
        for entry in self.entries.pending():
            with suppress(ToolFailure, OSError):  # Its disk may be away. It stays pending.
                self._settle(entry, crashed=True)
        try:
            yield
        finally:
            with suppress(StateUnusable):
                if self._marker and not self.entries.pending():
                    self._marker.unlink(missing_ok=True)

    def _entry(self, call: Call, draft: Draft, status: Status) -> Entry:
        return Entry(
            id=secrets.token_hex(5),
            time=self._clock(),
            caller=call.caller,
            tool=call.tool,
            domain=draft.domain,
            target=draft.target,
            size=draft.size,
            plan=draft.plan,
            undoes=draft.undoes,
            status=status,
        )

    def _settle(self, entry: Entry, *, crashed: bool) -> bool:
        stands = self.restorers[entry.domain].settle(entry, crashed)
        if stands:
            self.entries.confirm(entry)
        elif crashed and self._database.is_shared:
            # Its maker may only have lost its connection, and may yet finish and confirm it.
            self.entries.abandon(entry)
        else:
            self.entries.drop(entry)
        return stands

    def _is_visible(self, call: Call, entry: Entry) -> bool:
        is_hidden = entry.domain in self.hidden_domains or not call.rights.may_read(entry.domain)
        if is_hidden or entry.time < self._oldest_time():
            return False
        return entry.status == Status.PUBLISHED or self.restorers[entry.domain].is_visible(entry)

    def _oldest_time(self) -> float:
        return self._clock() - self._limits.max_age_days * _SECONDS_A_DAY


def require_undoable(call: Call, entry: Entry) -> None:
    if not call.rights.may_write(entry.domain):
        raise ToolFailure(
            f"Undoing change {entry.id} needs the scope {entry.domain}:write.",
            hint="Only the server's operator can grant it.",
        )
    if entry.undone:
        raise ToolFailure(
            f"Change {entry.id} has already been undone.",
            hint="To make it again, undo the undo; list_changes shows its id.",
        )
    if entry.status == Status.PUBLISHED:
        raise ToolFailure(
            f"Change {entry.id} was published, so it cannot be undone.",
            hint=f"The user can edit or delete it where it is: {entry.target}.",
        )
    if entry.status != Status.UNDOABLE:
        raise ToolFailure(
            f"Change {entry.id} can no longer be undone: later changes needed its room.",
            hint="The user can raise max_megabytes under [journal] to keep more.",
        )
