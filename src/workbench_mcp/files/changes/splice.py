"""Replaces one run of bytes in a file. Writing, appending, editing and their undos all do."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import BinaryIO

from workbench_mcp import diff, system
from workbench_mcp.control.entries import Entry
from workbench_mcp.control.journal import NotBegun
from workbench_mcp.decoding import SAMPLE_BYTES, detect
from workbench_mcp.diff import shared_prefix
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.blocks import explicit_codec
from workbench_mcp.files.changes.step import Step, staging_name
from workbench_mcp.files.changes.streams import BlockReader, blocks_of, digest_of
from workbench_mcp.files.changes.tree import Node, remove_tree, write_tree
from workbench_mcp.files.paths import shown, size_text, version_of
from workbench_mcp.files.sandbox import Place

_DIFFED_BYTES = 8 * 2**20
_SMALL_APPEND = 64 * 1024
"""Added with one write, so that a program that has the file open as its log keeps its hold."""


@dataclass(frozen=True)
class Splice:
    start: int
    old_length: int
    new_length: int
    new: Callable[[], Iterable[bytes]]


def splice(step: Step, place: Place, file: BinaryIO, change: Splice) -> tuple[Entry, str]:
    """Returns the entry and the diff. `file` is `place`, open for reading."""
    status = _writable_status(place)
    end = change.start + change.old_length
    is_small_append = change.start == status.st_size and change.new_length <= _SMALL_APPEND
    is_truncation = end == status.st_size and not change.new_length
    in_place = (
        is_small_append
        or is_truncation
        or not system.can_replace(status)
        or not place.folder.allows(os.curdir, os.W_OK)
    )
    changes = _diff(step, place, file, change, status.st_size)
    if in_place:
        change, end = _to_the_end(file, change, status.st_size), status.st_size
    # Its undo must fit too. A repair in place needs both the old and the new bytes.
    lengths = change.old_length, change.new_length
    step.journal.require_room(sum(lengths) if in_place else max(lengths), shown(place.path))

    def result() -> Iterator[bytes]:
        rest = blocks_of(file, end, status.st_size - end)
        return chain(blocks_of(file, 0, change.start), change.new(), rest)

    def require_untouched(entry: Entry) -> None:
        if version_of(place.folder.status(place.name)) != version_of(status):
            remove_tree(place.folder, staging_name(entry))
            failure = step.changed(place.path)
            raise NotBegun(str(failure), failure.hint)

    def apply(entry: Entry) -> None:
        # An append overwrites nothing, so it need not mind a log that has grown meanwhile.
        if step.call.expected_versions or step.undoes or not is_small_append:
            require_untouched(entry)
        if is_small_append:
            _append(place, b"".join(change.new()))
            return
        if in_place:
            # From the journal, because the source of the new bytes is about to be overwritten.
            kept = BlockReader(step.journal.entries.kept(entry.id))
            kept.skip(change.old_length)
            _overwrite(place, change.start, kept.take(change.new_length))
            return
        metadata = stat.S_IMODE(status.st_mode), (status.st_uid, status.st_gid), None
        node = Node((), "file", 0, "", *metadata, system.read_attributes(file.fileno()))
        write_tree(place.folder, staging_name(entry), [(node, result())])
        require_untouched(entry)
        file.close()  # Windows will not replace an open file.
        place.folder.replace(staging_name(entry), place.name)
        place.folder.sync()

    size = status.st_size - change.old_length + change.new_length
    plan = {
        "step": "splice",
        "start": change.start,
        "old_length": change.old_length,
        "new_length": change.new_length,
        "repairable": in_place and not is_small_append,
        "before": digest_of(blocks_of(file, 0, status.st_size)),
        "after": digest_of(result()),
    }
    keep = chain(blocks_of(file, change.start, change.old_length), change.new() if in_place else ())
    return step.record(place, plan, apply, size=size, diff=changes, keep=keep), changes


def undo(step: Step, entry: Entry) -> Entry:
    plan = entry.plan

    def old_bytes() -> Iterator[bytes]:
        return BlockReader(step.journal.entries.kept(entry.id)).take(plan["old_length"])

    with step.locate_exactly(plan["path"]) as place:
        if not place.status or not stat.S_ISREG(place.status.st_mode):
            raise step.changed(place.path)
        with place.folder.open_file(place.name) as file:
            if digest_of(blocks_of(file)) != plan["after"]:
                raise step.changed(place.path)
            change = Splice(plan["start"], plan["new_length"], plan["old_length"], old_bytes)
            return splice(step, place, file, change)[0]


def settle(step: Step, entry: Entry, crashed: bool) -> bool:
    plan = entry.plan
    with step.locate_exactly(plan["path"]) as place:
        if not place.missing and place.folder.status(staging_name(entry)):
            remove_tree(place.folder, staging_name(entry))
            return False
        if not place.status or not stat.S_ISREG(place.status.st_mode):
            return crashed
        with place.folder.open_file(place.name) as file:
            digest = digest_of(blocks_of(file))
            if digest in {plan["before"], plan["after"]}:
                return bool(digest == plan["after"])
            if not plan["repairable"]:
                return crashed
            kept = BlockReader(step.journal.entries.kept(entry.id))
            old, new = kept.read(plan["old_length"]), kept.read(plan["new_length"])
            found = b"".join(blocks_of(file, plan["start"], max(len(old), len(new)) + 1))
            written = shared_prefix(found, new)
            restored = digest_of(chain(blocks_of(file, 0, plan["start"]), [old]))
        # Repair only what is exactly a half-done write. Anything else is someone's later work.
        if found[written:] != old[written:] or restored != plan["before"]:
            return crashed
        _overwrite(place, plan["start"], [old])
        return False


def _writable_status(place: Place) -> os.stat_result:
    assert place.status
    # The mode is checked as well, because a rename, or the superuser, would get past it.
    if not place.status.st_mode & 0o222 or not place.folder.allows(place.name, os.W_OK):
        raise ToolFailure(
            f"No permission to write {shown(place.path)}: it is read-only.",
            hint="Ask the user to make it writable, or write to another path.",
        )
    return place.status


def _to_the_end(file: BinaryIO, change: Splice, size: int) -> Splice:
    """In place, all that follows the change is written again."""
    end = change.start + change.old_length
    return Splice(
        change.start,
        size - change.start,
        change.new_length + size - end,
        lambda: chain(change.new(), blocks_of(file, end, size - end)),
    )


def _append(place: Place, data: bytes) -> None:
    descriptor = place.folder.open_descriptor(place.name, os.O_WRONLY | os.O_APPEND)
    with open(descriptor, "wb", buffering=0) as file:
        if (written := file.write(data)) < len(data):
            file.truncate(file.tell() - written)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        os.fsync(descriptor)


def _overwrite(place: Place, start: int, blocks: Iterable[bytes]) -> None:
    with place.folder.open_file(place.name, write=True) as file:
        file.seek(start)
        file.writelines(blocks)
        file.truncate()
        os.fsync(file.fileno())


def _diff(step: Step, place: Place, file: BinaryIO, change: Splice, size: int) -> str:
    """Of a large file, only the part where the change begins."""
    end = change.start + change.old_length
    is_large = max(size, size - change.old_length + change.new_length) > _DIFFED_BYTES
    first = max(0, change.start - 1024) // 4 * 4 if is_large else 0
    lead = b"".join(blocks_of(file, first, change.start - first))
    old, new = (
        BlockReader(middle).read(_DIFFED_BYTES)
        for middle in (blocks_of(file, change.start, change.old_length), change.new())
    )
    is_cut = max(change.old_length, change.new_length) > _DIFFED_BYTES
    trail = b"" if is_cut else b"".join(blocks_of(file, end, 1024 if is_large else None))
    head = b"".join(blocks_of(file, 0, SAMPLE_BYTES))
    old_text, new_text = (
        as_text(step, lead + middle + trail, head if first else None) for middle in (old, new)
    )
    name = shown(place.path) + (f" (lines count from byte {first:,})" if first else "")
    rest = f"[Only the first {size_text(_DIFFED_BYTES)} of the change were compared.]\n"
    return diff.unified(name, name, old_text, new_text) + (rest if is_cut else "")


def as_text(step: Step, data: bytes, head: bytes | None = None) -> str:
    """For a diff. `head` is the start of the file, if `data` is not."""
    head = data[:SAMPLE_BYTES] if head is None else head
    found = detect(data if data.startswith(head) else head + data, step.encodings)
    if not found.encoding:
        return f"[binary data, {size_text(len(data))}, SHA-256 {digest_of([data])[:12]}]\n"
    return data.decode(explicit_codec(found.encoding, head), "replace").removeprefix("\ufeff")
