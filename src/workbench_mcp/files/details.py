"""`list_files`: rows with type, size and time, in order or in groups, and their totals."""

import hashlib
import heapq
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime, tzinfo
from itertools import islice
from operator import attrgetter

from workbench_mcp.calls import PAGE_LIMIT
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.blocks import BLOCK_BYTES
from workbench_mcp.files.duplicates import Duplicates, Group, find_duplicates
from workbench_mcp.files.inventory import UNKNOWN, Inventory, Item
from workbench_mcp.files.listing import PAGE_ENTRIES, Results, target_note, title
from workbench_mcp.files.paths import size_text
from workbench_mcp.files.sandbox import FolderTrail
from workbench_mcp.files.walk import IN_THE_CLOUD, UNREADABLE, Walker
from workbench_mcp.text import byte_size, counted, fill_page

SORTED_OFFSET_LIMIT = 50_000
"""Sorting has to hold the pages before the one that is asked for."""

_CHECKSUM_DIGITS = 16
_FOLDERS_NOTE_BYTES = 800

_READING_SHARE = 0.25
"""Of the time, what the walk leaves for reading files."""

_ORDERS: dict[str, Callable[[Item], float]] = {
    "name": attrgetter("position"),
    "largest": lambda item: 1 if item.size is None else -item.size,
    "newest": lambda item: -item.modified,
    "oldest": attrgetter("modified"),
}


@dataclass(frozen=True)
class Listing:
    path: str
    recursive: bool
    pattern: str | None
    since: datetime | None
    sort: str | None
    duplicates: bool
    checksums: bool
    offset: int


def list_details(walker: Walker, listing: Listing, zone: tzinfo) -> str:
    inventory = Inventory(walker, listing.recursive, listing.pattern, listing.since)
    reads = listing.duplicates or listing.checksums
    deadline = walker.deadline - reads * _READING_SHARE * walker.seconds
    results = Results[str](listing.offset)
    with (
        walker.sandbox.open_folder(listing.path) as folder,
        closing(inventory.take(folder, deadline)) as items,
        FolderTrail(walker.sandbox) as trail,
    ):
        rows = _Rows(walker, zone, trail if listing.checksums else None)
        found = None
        if listing.duplicates:
            found = find_duplicates(walker, items)
            lines = rows.of_groups(found.groups, listing)
        else:
            lines = map(rows.of_item, _page(items, listing))
        results.timed_out = inventory.timed_out or bool(found and found.timed_out)
        # Before the rows are made: a checksum that is skipped takes nothing from a total.
        total = _total(walker, inventory, found, listing)
        results.items, results.more = fill_page(lines, PAGE_LIMIT, PAGE_ENTRIES, byte_size)

    summary = [total] if inventory.count else []
    if found and found.empty_files:
        summary.append(f"Not counted as duplicates: {counted(found.empty_files, 'empty file')}.")
    if results.more and not found and not listing.offset and inventory.largest_folders:
        summary.append(rows.folders_note(inventory.largest_folders))
    columns = f"type, bytes, modified, {'checksum, ' * listing.checksums}path"
    heading = f"{title(walker.sandbox, folder.path)}: {columns}"
    return results.report(walker, heading, results.items, _if_none(listing), summary)


def _page(items: Iterable[Item], listing: Listing) -> list[Item]:
    """With one more than fits, which tells that more follow."""
    offset, length = listing.offset, PAGE_ENTRIES + 1
    if listing.sort in {None, "name"}:
        kept = (item for item in items if 0 <= item.position - offset < length)
        return sorted(kept, key=_ORDERS["name"])
    if offset > SORTED_OFFSET_LIMIT:
        raise ToolFailure(
            f"With sort={listing.sort}, offset goes up to {SORTED_OFFSET_LIMIT:,}.",
            hint="Narrow the list with path, pattern or modified_after, or sort by name.",
        )
    order = _ORDERS[str(listing.sort)]

    def rank(item: Item) -> tuple[bool, float, int]:
        # A folder is as large as all its files, so it would crowd them off the page.
        is_last = item.kind == UNKNOWN or (listing.recursive and item.kind == "folder")
        return is_last, order(item), item.position

    return heapq.nsmallest(offset + length, items, key=rank)[offset:]


# What the reply says of all that matched.


def _total(walker: Walker, inventory: Inventory, found: Duplicates | None, listing: Listing) -> str:
    if inventory.timed_out:
        label = "Total of the part that was reached"
    else:
        label = "Total, without what was skipped" if walker.notes() else "Total"
    parts = [f"{counted(inventory.files, 'file')}, {_amount(inventory.size)}"]
    if found:
        spare = sum(len(group.copies) - 1 for group in found.groups)
        freed = sum(group.spare_bytes for group in found.groups)
        parts.append(
            f"{counted(len(found.groups), 'group')} of duplicates; keeping one file of each "
            f"removes {spare:,} and frees {_amount(freed)}"
        )
    else:
        parts += [counted(inventory.folders, "folder")] if inventory.folders else []
        parts += [f"{inventory.others:,} of other types"] if inventory.others else []
    total = f"{label}: {'; '.join(parts)}."
    if inventory.folders and not listing.recursive:
        total += " recursive=true counts what is in folders too."
    return total


def _amount(size: int) -> str:
    return counted(size, "byte") + (f" ({size_text(size)})" if size >= 2**10 else "")


def _if_none(listing: Listing) -> str:
    deeper = "" if listing.recursive else " Set recursive=true to look in subfolders."
    if listing.duplicates:
        return f"No duplicates were found.{deeper}"
    if listing.since:
        subject = "Nothing that matches" if listing.pattern else "Nothing"
        return f"{subject} was modified after {listing.since.isoformat()}.{deeper}"
    return f"No name matches.{deeper}" if listing.pattern else "Empty."


# The rows of one page.


@dataclass
class _Rows:
    walker: Walker
    zone: tzinfo
    trail: FolderTrail | None
    """Given if rows have checksums."""

    def of_item(self, item: Item) -> str:
        sandbox = self.walker.sandbox
        if item.kind == UNKNOWN:
            return "?\t" * (4 if self.trail else 3) + sandbox.short(item.path)
        modified = "?"
        with suppress(OSError, ValueError, OverflowError):
            modified = datetime.fromtimestamp(item.modified, self.zone).isoformat("T", "seconds")
        size = "-" if item.size is None else f"{item.size}{'+' * item.is_partial}"
        cells = [item.kind, size, modified]
        if self.trail:
            cells.append(self._checksum(self.trail, item) if item.kind == "file" else "-")
        mark = target_note(sandbox, item.path) if item.kind == "link" else ""
        mark += "/" * (item.kind == "folder")
        return "\t".join([*cells, sandbox.short(item.path) + mark])

    def of_groups(self, groups: list[Group], listing: Listing) -> Iterator[str]:
        """One string for each file, so that `offset` can lead into a group of any size."""
        order = _ORDERS[listing.sort or "oldest"]  # The oldest is most likely the original.

        def members(group: Group) -> list[tuple[Item, bool]]:
            named = ((item, copy.is_linked) for copy in group.copies for item in copy.names)
            # A copy often keeps its original's time, and adds to its name: `a (1).pdf`.
            return sorted(named, key=lambda x: (order(x[0]), len(x[0].name), x[0].position))

        def rank(group: Group) -> tuple[float, int]:
            first = members(group)[0][0]
            return order(first) if listing.sort else -group.spare_bytes, first.position

        files = (
            (number, group, index, *member)
            for number, group in enumerate(sorted(groups, key=rank), 1)
            for index, member in enumerate(members(group))
        )
        for row, (number, group, index, item, is_linked) in enumerate(
            islice(files, listing.offset, None)
        ):
            line = self.of_item(item) + " (hard link)" * is_linked
            if not index or not row:
                line = (
                    f"[Group {number}{', continued' * bool(index)}: {len(group.copies):,} copies; "
                    f"keeping one frees {_amount(group.spare_bytes)}]\n{line}"
                )
            yield line

    def folders_note(self, folders: list[Item]) -> str:
        short = self.walker.sandbox.short
        sizes = (
            f"{short(item.path)}/ {'at least ' * item.is_partial}{_amount(item.size or 0)}"
            for item in folders
        )
        fitting, _ = fill_page(sizes, _FOLDERS_NOTE_BYTES, size=byte_size)
        return f"Largest folders: {'; '.join(fitting)}"

    def _checksum(self, trail: FolderTrail, item: Item) -> str:
        walker = self.walker
        if item.in_the_cloud:
            walker.skipped.add(IN_THE_CLOUD, item.path)
            return "?"
        digest = hashlib.sha256()
        given_up_at = (time.monotonic() + walker.deadline) / 2  # The other files need time too.
        try:
            with trail.open(item.folder).open_file(item.name) as file:
                while block := file.read(BLOCK_BYTES):
                    walker.call.check()
                    if time.monotonic() > given_up_at:
                        walker.skipped.add("checksum(s), for want of time", item.path)
                        return "?"
                    digest.update(block)
        except OSError:
            walker.skipped.add(UNREADABLE, item.path)
            return "?"
        return digest.hexdigest()[:_CHECKSUM_DIGITS]
