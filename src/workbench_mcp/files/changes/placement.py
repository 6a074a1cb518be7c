"""Makes something appear, disappear or change its place, each with one rename."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import PurePath

from workbench_mcp import diff
from workbench_mcp.control.entries import Entry
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.changes.splice import as_text
from workbench_mcp.files.changes.step import DOMAIN, Step, staging_name
from workbench_mcp.files.changes.streams import BlockReader
from workbench_mcp.files.changes.survey import Survey, check_arrival, signature_of, survey
from workbench_mcp.files.changes.tree import (
    Digest,
    Tree,
    pack,
    read_tree,
    remove_tree,
    unpack,
    write_tree,
)
from workbench_mcp.files.paths import shown, size_text
from workbench_mcp.files.sandbox import Folder, Place

_SHOWN_BYTES = 64 * 1024
_MOVE_DIGEST_BYTES = 128 * 2**20
"""Moving back destroys nothing, so it is not worth reading terabytes to detect an edit."""


def create(
    step: Step,
    target: Place,
    content: Callable[[], Tree],
    found: Survey,
    source: Place | None = None,
) -> Entry:
    step.journal.require_room(found.bytes_to_keep, shown(target.path))  # For its undo.
    digest = Digest().of(content())

    def apply(entry: Entry) -> None:
        with _parent_of(target) as folder:
            written = Digest()
            write_tree(folder, staging_name(entry), written.watching(content()))
            if written.value != digest:
                raise step.changed((source or target).path)
            folder.move(staging_name(entry), folder, target.name)
            folder.sync()

    action = f"copy {shown(source.path)} to" if source else "create"
    changes = _describe(step, f"{action} {shown(target.path)}", "+", content(), found, target)
    plan = {"step": "create", "digest": digest, "made": len(target.missing)}
    return step.record(target, plan, apply, size=found.size, diff=changes, source=source)


def remove(step: Step, target: Place, expected: str | None = None, prune: int = 0) -> Entry:
    """`prune` is how many folders above it to remove too, as far as they are empty."""
    found = survey(step.sandbox, step.call, target, leaves=True)
    found.require_no_obstacle()
    step.journal.require_room(found.bytes_to_keep, shown(target.path))
    digest = Digest().of(_content(step, target))
    if expected not in {None, digest}:
        raise step.changed(target.path)

    def keep() -> Iterator[bytes]:
        kept = Digest()
        yield from pack(kept.watching(_content(step, target)))
        if kept.value != digest:
            raise step.changed(target.path)

    def apply(entry: Entry) -> None:
        _discard(step, target, staging_name(entry), found.signature)
        _prune(step, target.path, prune)

    action = f"delete {shown(target.path)}"
    changes = _describe(step, action, "-", _content(step, target), found, target)
    plan = {"step": "remove", "digest": digest, "prune": prune}
    return step.record(target, plan, apply, size=found.size, diff=changes, keep=keep())


def move(
    step: Step, source: Place, target: Place, expected: str | None = None, prune: int = 0
) -> Entry:
    found = survey(step.sandbox, step.call, source, leaves=True, arrives_at=target.path)
    digest = Digest(_MOVE_DIGEST_BYTES).of(
        read_tree(source.folder, source.name, step.call.check, lenient=True)
    )
    if expected not in {None, digest}:
        raise step.changed(source.path)

    def copy_across(folder: Folder, staging: str) -> None:
        found.require_no_obstacle()
        if not source.folder.allows(os.curdir, os.W_OK):
            raise PermissionError
        write_tree(folder, staging, _content(step, source))
        if signature_of(source.folder, source.name) != found.signature:
            raise step.changed(source.path)
        folder.move(staging, folder, target.name)
        folder.sync()
        _discard(step, source, staging, found.signature)

    def apply(entry: Entry) -> None:
        with _parent_of(target) as folder:
            try:
                if is_respelling(source, target):
                    folder.replace(source.name, target.name)
                else:
                    source.folder.move(source.name, folder, target.name)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                copy_across(folder, staging_name(entry))
            folder.sync()
        _prune(step, source.path, prune)

    changes = diff.capped(found.describe(f"move {shown(source.path)} to {shown(target.path)}", " "))
    plan = {"step": "move", "digest": digest, "made": len(target.missing), "prune": prune}
    return step.record(target, plan, apply, size=found.size, diff=changes, source=source)


def is_respelling(source: Place, target: Place) -> bool:
    """Whether the target is the source itself, on a disk that ignores case or composition."""
    return bool(
        source.status
        and target.status
        and os.path.samestat(source.status, target.status)
        and source.folder.path == target.folder.path
        and target.name not in target.folder.names()
    )


def undo_create(step: Step, entry: Entry) -> Entry:
    with step.locate_exactly(entry.plan["path"]) as target:
        if not target.status:
            raise step.changed(target.path)
        return remove(step, target, entry.plan["digest"], _folders_made(step, entry))


def undo_remove(step: Step, entry: Entry) -> Entry:
    def content() -> Tree:
        return unpack(step.journal.entries.kept(entry.id))

    with step.locate_exactly(entry.plan["path"]) as target:
        if target.status:
            raise step.changed(target.path)
        found = Survey()
        for node, _ in content():
            check_arrival(step.sandbox, target.path, node.parts, node.kind)
            found.add(node.parts, node.kind, node.size)
        return create(step, target, content, found)


def undo_move(step: Step, entry: Entry) -> Entry:
    plan = entry.plan
    with step.locate_exactly(plan["path"]) as now, step.locate_exactly(plan["source"]) as home:
        if not now.status:
            raise step.changed(now.path)
        if home.status and not is_respelling(now, home):
            raise step.changed(home.path)
        return move(step, now, home, plan["digest"], _folders_made(step, entry))


def _folders_made(step: Step, entry: Entry) -> int:
    """How many folders above its path were made for it, or for changes since undone.

    Of several files put in a new folder only the first made it, but the last to leave removes it.
    """
    owed: set[PurePath] = set()
    for later in takewhile(lambda each: each.id != entry.id, step.journal.entries.newest_first()):
        if later.domain == DOMAIN and (count := later.plan.get("prune")):
            owed.update(PurePath(later.plan.get("source") or later.plan["path"]).parents[:count])
    made = int(entry.plan["made"])
    above = PurePath(entry.plan["path"]).parents[made:]
    return made + len(list(takewhile(owed.__contains__, above)))


def settle_create(step: Step, entry: Entry, crashed: bool) -> bool:
    with step.locate_exactly(entry.plan["path"]) as target:
        if not _clear_staging(target, entry) and target.status:
            return crashed or Digest().of(_content(step, target)) == entry.plan["digest"]
    _prune(step, target.path, entry.plan["made"])
    return False


def settle_remove(step: Step, entry: Entry, crashed: bool) -> bool:
    with step.locate_exactly(entry.plan["path"]) as target:
        if not _clear_staging(target, entry) and target.status:
            return crashed and Digest().of(_content(step, target)) != entry.plan["digest"]
    _prune(step, target.path, entry.plan["prune"])
    return True


def settle_move(step: Step, entry: Entry, crashed: bool) -> bool:
    plan = entry.plan
    with step.locate_exactly(plan["source"]) as source, step.locate_exactly(plan["path"]) as target:
        # In one folder both have the same staging name, but only a copy across disks uses it.
        if _clear_staging(target, entry) or not target.status:
            stands = False
        elif _clear_staging(source, entry) or not source.status:
            stands = True
        elif os.path.samestat(source.status, target.status):
            stands = source.name not in source.folder.names()
        else:
            # Both exist. If they are alike, the copy was whole and only the removal is owed.
            signature = signature_of(source.folder, source.name)
            stands = Digest().of(_content(step, source)) == Digest().of(_content(step, target))
            if stands:
                _discard(step, source, staging_name(entry), signature)
    _prune(step, *((source.path, plan["prune"]) if stands else (target.path, plan["made"])))
    return stands


def _content(step: Step, place: Place) -> Tree:
    return read_tree(place.folder, place.name, step.call.check)


@contextmanager
def _parent_of(place: Place) -> Iterator[Folder]:
    folder = place.folder.child(os.curdir)
    for name in place.missing:
        with folder:
            with suppress(FileExistsError):
                folder.make_folder(name)
            folder = folder.child(name)
    with folder:
        yield folder


def _discard(step: Step, place: Place, staging: str, signature: str) -> None:
    """Out of sight in one step. It comes back if anything was touched since it was copied."""
    place.folder.move(place.name, place.folder, staging)
    try:
        if signature_of(place.folder, staging) != signature:
            raise step.changed(place.path)
    except ToolFailure:
        place.folder.move(staging, place.folder, place.name)
        raise
    place.folder.sync()
    remove_tree(place.folder, staging)


def _clear_staging(place: Place, entry: Entry) -> bool:
    if place.missing or not place.folder.status(staging_name(entry)):
        return False
    remove_tree(place.folder, staging_name(entry))
    return True


def _prune(step: Step, path: str, count: int) -> None:
    for _ in range(count):
        path = os.path.dirname(path)
        with suppress(OSError, ToolFailure), step.locate_exactly(path) as place:
            if place.status:
                place.folder.remove_empty_folder(place.name)


def _describe(step: Step, action: str, mark: str, tree: Tree, found: Survey, place: Place) -> str:
    """A single file as a diff of its text, and anything else as a list of names."""
    for node, content in tree:
        if node.kind != "file":
            break
        text = as_text(step, BlockReader(content).read(_SHOWN_BYTES))
        names, texts = ("/dev/null", shown(place.path)), ("", text)
        if mark == "-":
            names, texts = names[::-1], texts[::-1]
        return f"{action} ({size_text(node.size)})\n{diff.unified(*names, *texts)}"
    return diff.capped(found.describe(action, mark))
