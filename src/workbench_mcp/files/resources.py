"""The text files in the roots, as a paged list, and completion of their paths."""

import json
import os
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator, Sequence
from contextlib import suppress

from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.encoding import detect
from workbench_mcp.files.names import folded
from workbench_mcp.files.walk import Visit, Walker
from workbench_mcp.workers.pool import TimedOut

PAGE_FILES = 200

_SNIFFED_BYTES = 2_048

_Position = tuple[int, tuple[str, ...], str]
"""Root, folder and name. The walk meets files in the order that these sort in."""


def text_files(
    walker: Walker, encodings: Sequence[str], cursor: str | None
) -> tuple[list[str], str | None]:
    """One page of paths, and the cursor for the next if there may be more."""
    last = _decode(cursor) if cursor else (0, (), "")
    paths: list[str] = []
    with suppress(TimedOut):
        for position, visit in _files_after(walker, last):
            if len(paths) == PAGE_FILES:
                break
            last = position
            with suppress(OSError), visit.folder.open_file(position[2]) as file:
                if detect(encodings, file.read(_SNIFFED_BYTES)).encoding:
                    paths.append(visit.folder.path_of(position[2]))
        else:
            return paths, None
    return paths, urlsafe_b64encode(json.dumps(last).encode()).decode()


def complete_path(walker: Walker, typed: str) -> list[str]:
    above, slash, start = typed.rpartition("/")
    roots = [root.path + "/" for root in walker.sandbox.roots if root.path.startswith(typed)]
    if roots:
        return roots
    with walker.sandbox.open_folder(above + slash) as folder:
        visit = walker.begin(folder)
        names = [entry.name + "/" for entry in visit.folders]
        names += (entry.name for entry in visit.others if walker.admits(visit, entry.name))
    return [above + slash + name for name in names if folded(name).startswith(folded(start))]


def _files_after(walker: Walker, last: _Position) -> Iterator[tuple[_Position, Visit]]:
    for index, root in enumerate(walker.sandbox.outermost_roots()):
        if index < last[0] or not os.access(root, os.R_OK):
            continue
        done = last[1] if index == last[0] else ()
        with walker.sandbox.open_folder(root) as folder:
            for visit in walker.descend(walker.begin(folder)):
                reached = done[: len(visit.parts) + 1]
                visit.folders = [
                    entry for entry in visit.folders if (*visit.parts, entry.name) >= reached
                ]
                for entry in visit.others:
                    position = (index, visit.parts, entry.name)
                    is_new_file = position > last and entry.is_file(follow_symlinks=False)
                    if is_new_file and walker.admits(visit, entry.name):
                        yield position, visit


def _decode(cursor: str) -> _Position:
    try:
        index, parts, name = json.loads(urlsafe_b64decode(cursor))
        return int(index), tuple(map(str, parts)), str(name)
    except (ValueError, TypeError):
        raise ToolFailure("That is not a cursor of this list.", "List again without one.") from None
