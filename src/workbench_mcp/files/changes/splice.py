"""Replaces one run of bytes in a file. Writing, appending, editing and their undos all do.

The journal keeps the old bytes, then the new ones if they are needed, then the text around them.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from workbench_mcp import diff, system
from workbench_mcp.control.entries import Record
from workbench_mcp.control.history import changed_since, damaged
from workbench_mcp.control.plans import Step
from workbench_mcp.decoding import SAMPLE_BYTES, detect
from workbench_mcp.diff import shared_ends
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.blocks import explicit_codec
from workbench_mcp.files.changes.disk import Disk
from workbench_mcp.files.changes.merge import merge
from workbench_mcp.files.changes.streams import Content, digest_of
from workbench_mcp.files.paths import shown, size_text

EDIT_BYTES = 64 * 2**20

_DIFFED_BYTES = 8 * 2**20
_COPIED_BYTES = 8 * 2**20
"""A larger file is not copied in order to be appended to."""
_SMALL_APPEND = 64 * 1024
"""Added with one write, so that a program that has the file open as its log keeps its hold."""
_COMPARED_TAIL = 64 * 1024
_CONTEXT_BYTES = 4096


@dataclass(frozen=True, slots=True)
class Splice:
    """From `old` to `new`, which share their first `prefix` and last `suffix` bytes."""

    old: Content
    new: Content
    prefix: int = 0
    suffix: int = 0
    is_local: bool = True
    """Whether it is an edit of text, which leaves the rest of the file free to change."""

    @classmethod
    def between(cls, old: Content, old_data: bytes, new_data: bytes) -> "Splice":
        prefix, suffix = shared_ends(old_data, new_data)
        middle = Content.of(new_data[prefix : len(new_data) - suffix])
        return cls(old, old.spliced(prefix, old.size - prefix - suffix, middle), prefix, suffix)

    def then(self, later: "Splice") -> "Splice":
        prefix, suffix = min(self.prefix, later.prefix), min(self.suffix, later.suffix)
        return Splice(self.old, later.new, prefix, suffix, self.is_local and later.is_local)

    def reversed(self) -> "Splice":
        return replace(self, old=self.new, new=self.old)

    def middle(self, whole: Content) -> Content:
        return whole.part(self.prefix, whole.size - self.prefix - self.suffix)


def require_writable(disk: Disk, path: str, status: os.stat_result) -> None:
    # The mode is checked as well, because a rename, or the superuser, would get past it.
    if not status.st_mode & 0o222 or not disk.allows(path, os.W_OK):
        raise ToolFailure(
            f"No permission to write {shown(path)}: it is read-only.",
            hint="Ask the user to make it writable, or write to another path.",
            user_hint="Make it writable first.",
        )


def as_step(
    change: Splice, status: os.stat_result | None, may_rename: bool
) -> tuple[Step, list[Content], int]:
    """The step, what to keep for it, and the room that it or its undo takes."""
    old, new, start = change.old, change.new, change.prefix
    is_append, is_truncation = start == old.size, start == new.size
    is_small_append = is_append and new.size - start <= _SMALL_APPEND
    in_place = (
        is_small_append
        or is_truncation
        or (is_append and start > _COPIED_BYTES)
        or not (may_rename and (not status or system.can_replace(status)))
    )
    suffix = 0 if in_place else change.suffix  # In place, all that follows is written again.
    removed, added = (whole.part(start, whole.size - start - suffix) for whole in (old, new))
    # What only touches the end of a file need not read the rest.
    first = max(0, start - _COMPARED_TAIL) if is_append or is_truncation else 0
    step = {
        "step": "splice",
        "size": new.size,
        "start": start,
        "old_length": removed.size,
        "new_length": added.size,
        "in_place": in_place,
        "repairable": in_place and not is_small_append,
        "compared_from": first,
        "before": digest_of(old.part(first)),
        "after": digest_of(new.part(first)),
    }
    keep = [removed, added] if in_place else [removed]
    if change.is_local and max(removed.size, added.size) <= _DIFFED_BYTES:
        lead = old.part(max(0, start - _CONTEXT_BYTES), min(start, _CONTEXT_BYTES))
        trail = old.part(old.size - suffix, _CONTEXT_BYTES)
        keep, step["context"] = [removed, added, lead, trail], [lead.size, trail.size]
    return step, keep, max(added.size, sum(each.size for each in keep))


def kept_parts(record: Record, step: Step) -> list[Content]:
    """The old bytes, the new ones, and those before and after them."""
    at, parts = step["at"], []
    for length in (step["old_length"], step["new_length"], *step.get("context", (0, 0))):
        parts.append(Content((record.read, at, length)))
        at += length
    return parts


def reversal(record: Record, step: Step, path: str, now: Content) -> Splice:
    start, first = step["start"], step.get("compared_from", 0)
    removed, added, lead, trail = kept_parts(record, step)
    is_local = "context" in step
    if (not first or now.size == step["size"]) and digest_of(now.part(first)) == step["after"]:
        earlier = now.spliced(start, added.size, removed)
        if digest_of(earlier.part(first)) != step["before"]:
            raise damaged(record.entry)
        return Splice(now, earlier, start, now.size - start - added.size, is_local)
    if is_local and now.size <= EDIT_BYTES:
        data, before, after = bytes(now), bytes(lead), bytes(trail)
        base, wanted = (before + bytes(middle) + after for middle in (added, removed))
        if (merged := merge(base, wanted, data)) is not None:
            return Splice.between(now, data, merged)
    raise changed_since(shown(path), record.entry)


def diff_of(change: Splice, path: str, encodings: Sequence[str], *, whole: bool = False) -> str:
    """Of a large file, only the part where the change begins."""
    old, start = change.old, change.prefix
    is_large = max(old.size, change.new.size) > _DIFFED_BYTES
    first = max(0, start - 1024) // 4 * 4 if is_large else 0
    middles = [change.middle(side) for side in (old, change.new)]
    is_cut = any(middle.size > _DIFFED_BYTES for middle in middles)
    lead = bytes(old.part(first, start - first))
    trail = b"" if is_cut else bytes(old.part(old.size - change.suffix, 1024 if is_large else None))
    head = bytes(old.part(0, SAMPLE_BYTES)) if first else None
    texts = (
        as_text(lead + bytes(middle.part(0, _DIFFED_BYTES)) + trail, encodings, head)
        for middle in middles
    )
    name = shown(path) + (f" (lines count from byte {first:,})" if first else "")
    rest = f"[Only the first {size_text(_DIFFED_BYTES)} of the change were compared.]\n"
    return diff.unified(name, name, next(texts), next(texts), whole=whole) + (
        rest if is_cut else ""
    )


def as_text(data: bytes, encodings: Sequence[str], head: bytes | None = None) -> str:
    """For a diff. `head` is the start of the file, if `data` is not."""
    head = data[:SAMPLE_BYTES] if head is None else head
    found = detect(data if data.startswith(head) else head + data, encodings)
    if not found.encoding:
        return f"[binary data, {size_text(len(data))}, SHA-256 {digest_of([data])[:12]}]\n"
    return data.decode(explicit_codec(found.encoding, head), "replace").removeprefix("\ufeff")
