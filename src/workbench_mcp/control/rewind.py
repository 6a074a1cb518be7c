"""Takes back a change together with all that its caller has changed since."""

import hashlib
from dataclasses import replace
from itertools import takewhile

from workbench_mcp.calls import UNTRUSTED_KEY, Call, Previewed
from workbench_mcp.control.entries import Entry, Status
from workbench_mcp.control.journal import Journal, require_undoable
from workbench_mcp.errors import ToolFailure
from workbench_mcp.text import counted

CHANGES_LIMIT = 1_000


def rewind(journal: Journal, call: Call, change_id: str) -> list[Entry]:
    """The undos, in the order in which they were made. Each is a change of its own."""
    with journal.exclusive(call):
        entries = _newest_first(journal, call, journal.find(call, change_id))
        for entry in entries:
            require_undoable(call, entry)
        call.untrusted |= any(entry.plan.get(UNTRUSTED_KEY) for entry in entries)
        version = hashlib.sha256(" ".join(entry.id for entry in entries).encode()).hexdigest()[:16]
        if call.expected_versions - {version}:
            raise ToolFailure(
                "These are no longer the changes that were shown, so this call undid none.",
                hint="An interrupted call may have undone some. Look at list_changes.",
            )
        if call.preview:
            lines = "".join(f"\n{entry.id}  {entry.tool}  {entry.target}" for entry in entries)
            raise Previewed(f"Undo {counted(len(entries), 'change')}:{lines}", version)
        return _undo_each(journal, call, entries)


def _newest_first(journal: Journal, call: Call, first: Entry) -> list[Entry]:
    """A change and its own undo cancel out. The undo of an older change is a change like any."""
    later = takewhile(lambda entry: entry.id != first.id, journal.history(call))
    own = [*(entry for entry in later if entry.caller == first.caller), first]
    ids = {entry.id for entry in own}
    entries = [
        entry
        for entry in own
        if entry is first
        or not (entry.undone or entry.undoes in ids or entry.status == Status.PUBLISHED)
    ]
    if len(entries) > CHANGES_LIMIT:
        raise ToolFailure(
            f"That is over {CHANGES_LIMIT:,} changes, so none was undone.",
            hint="Begin with a later one.",
        )
    return entries


def _undo_each(journal: Journal, call: Call, entries: list[Entry]) -> list[Entry]:
    undos: list[Entry] = []
    for entry in entries:
        call.progress(len(undos), "undone")
        # Only the last has the key, or after a crash a repeat would take a part for the whole.
        key = call.idempotency_key if entry is entries[-1] else None
        step = replace(call, expected_versions=set(), idempotency_key=key)
        try:
            undos.append(journal.undo(step, entry.id))
        except ToolFailure as failure:
            raise ToolFailure(
                f"Stopped at change {entry.id}, with the {len(undos):,} newest of "
                f"{len(entries):,} undone. {failure}",
                f"{failure.hint} The earlier ones can also be undone one by one.",
                change_ids=[undo.id for undo in undos],
            ) from None
        finally:
            call.untrusted |= step.untrusted
    return undos
