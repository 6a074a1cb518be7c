"""Edits to a Word file, and their diffs. Like reading, both happen in a worker."""

from functools import cache

from workbench_mcp import diff
from workbench_mcp.calls import Call
from workbench_mcp.documents import kinds
from workbench_mcp.documents.extraction import text_of
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.changes.edit import Replacement
from workbench_mcp.files.changes.splice import Splice
from workbench_mcp.files.paths import shown
from workbench_mcp.files.texts import Parsers

# Not the workspace's, because an undo at a terminal has none.
_parsers = cache(Parsers)


def edited(
    call: Call, path: str, data: bytes, edits: list[Replacement], seconds: float
) -> tuple[bytes, int, str]:
    """The new bytes, the number of places changed, and a note for the user or none."""
    if not data.startswith((*kinds.ZIP_MARKS, kinds.OLE_MARK)):
        raise kinds.not_editable(shown(path), has_source=kinds.has_source(path, data))
    return _parsers(seconds).run(call, path, _edited, data, edits, shown(path))


def diff_of(
    call: Call, change: Splice, path: str, seconds: float, *, whole: bool = False
) -> str | None:
    """Of the text, if the change is to a Word file."""
    if change.is_local or not bytes(change.old.part(0, 4)).startswith(kinds.ZIP_MARKS):
        return None
    try:
        old, new = (
            _parsers(seconds).run(call, path, text_of, bytes(each))
            for each in (change.old, change.new)
        )
    except ToolFailure:
        return None  # It is then told as binary data.
    return diff.unified(shown(path), shown(path), old, new, whole=whole)


def _edited(data: bytes, edits: list[Replacement], name: str) -> tuple[bytes, int, str]:
    from workbench_mcp.documents import word_edit  # The server itself never loads the parsers.

    wanted = [(edit.old_text, edit.new_text, edit.replace_all) for edit in edits]
    return word_edit.edit(data, wanted, name)
