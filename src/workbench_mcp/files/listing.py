"""`list_directory` and `list_files`."""

import hashlib
import os
import time
from collections.abc import Generator
from datetime import datetime, tzinfo

from workbench_mcp.files.failures import kind_of
from workbench_mcp.files.globs import Globs
from workbench_mcp.files.names import shown
from workbench_mcp.files.report import collect
from workbench_mcp.files.sandbox import Sandbox
from workbench_mcp.files.text import BLOCK_BYTES
from workbench_mcp.files.walk import UNREADABLE, Entry, Visit, Walker

PAGE_ENTRIES = 500

_CHECKSUM_DIGITS = 16


def list_roots(sandbox: Sandbox) -> str:
    labels = (shown(root.label) for root in sandbox.roots)
    return "\n".join(["Roots (a relative path starts at the first):", *labels])


def list_tree(walker: Walker, path: str, depth: int, offset: int) -> str:
    def lines(visit: Visit) -> Generator[str, None, None]:
        indent = "  " * len(visit.parts)
        for entry in visit.folders:
            yield f"{indent}{shown(entry.name)}/"
            if len(visit.parts) + 1 < depth:
                for inner in walker.enter(visit, entry.name):
                    yield from lines(inner)
        for entry in visit.others:
            if walker.admits(visit, entry.name):
                yield f"{indent}{shown(entry.name)}{link_note(walker.sandbox, visit, entry)}"

    def from_top() -> Generator[str, None, None]:
        yield from lines(walker.begin(folder))

    with walker.sandbox.open_folder(path) as folder:
        results = collect(from_top(), offset, PAGE_ENTRIES, len)
    return results.report(walker, title(walker.sandbox, folder.path), results.items, "Empty.")


def list_details(
    walker: Walker,
    path: str,
    zone: tzinfo,
    *,
    recursive: bool,
    pattern: str | None,
    offset: int,
    checksums: bool,
) -> str:
    globs = Globs([pattern]) if pattern else None

    def entries() -> Generator[str, None, None]:
        top = walker.begin(folder)
        position = 0
        for visit in walker.descend(top) if recursive else [top]:
            for index, entry in enumerate([*visit.folders, *visit.others]):
                if globs and not globs.match((*visit.parts, entry.name)):
                    continue
                if index < len(visit.folders) or walker.admits(visit, entry.name):
                    position += 1
                    is_shown = position > offset  # Earlier pages are only counted.
                    yield _details(walker, visit, entry, zone, checksums) if is_shown else ""

    with walker.sandbox.open_folder(path) as folder:
        results = collect(entries(), offset, PAGE_ENTRIES, len)
    columns = f"type, bytes, modified, {'checksum, ' * checksums}path"
    heading = f"{title(walker.sandbox, folder.path)}: {columns}"
    deeper = "" if recursive else " Set recursive=true to look in subfolders."
    if_none = f"No name matches.{deeper}" if pattern else "Empty."
    return results.report(walker, heading, results.items, if_none)


def title(sandbox: Sandbox, path: str) -> str:
    return shown(path) + (" (sample data)" if sandbox.root_of(path).is_sample else "")


def link_note(sandbox: Sandbox, visit: Visit, entry: Entry) -> str:
    if not entry.is_symlink():
        return ""
    target = os.path.realpath(visit.folder.path_of(entry.name))
    if not sandbox.holds(target) or sandbox.deny.hides(target):
        return " (link, not followed)"
    return f" -> {sandbox.short(target)}"


def _details(walker: Walker, visit: Visit, entry: Entry, zone: tzinfo, checksums: bool) -> str:
    path = visit.folder.path_of(entry.name)
    try:
        status = entry.stat(follow_symlinks=False)
        modified = datetime.fromtimestamp(status.st_mtime, zone).isoformat(timespec="seconds")
    except (OSError, ValueError, OverflowError):
        walker.skipped.add(UNREADABLE, path)
        return "?\t" * (3 + checksums) + walker.sandbox.short(path)
    kind = kind_of(status)
    mark = "/" if kind == "folder" else link_note(walker.sandbox, visit, entry)
    size = status.st_size if kind == "file" else "-"
    cells = [kind, str(size), modified]
    if checksums:
        cells.append(_checksum(walker, visit, entry.name) if kind == "file" else "-")
    return "\t".join([*cells, walker.sandbox.short(path) + mark])


def _checksum(walker: Walker, visit: Visit, name: str) -> str:
    digest = hashlib.sha256()
    given_up_at = (time.monotonic() + walker.deadline) / 2  # The other files need time too.
    try:
        with visit.folder.open_file(name) as file:
            while block := file.read(BLOCK_BYTES):
                walker.call.check()
                if time.monotonic() > given_up_at:
                    walker.skipped.add("checksum(s), for want of time", visit.folder.path_of(name))
                    return "?"
                digest.update(block)
    except OSError:
        return "?"
    return digest.hexdigest()[:_CHECKSUM_DIGITS]
