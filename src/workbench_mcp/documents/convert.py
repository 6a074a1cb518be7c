"""Lines of text from anydoc's model of a document.

Its own Markdown is not used, since the escapes in it would defeat a literal search or edit.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from workbench_mcp.documents import marks
from workbench_mcp.documents.kinds import Locked, TooLarge
from workbench_mcp.documents.marks import HEADING, Part
from workbench_mcp.documents.numbering import spelt

if TYPE_CHECKING:
    from anydoc import Block, Format, Inline, List, Table


def convert(data: bytes, kind: "Format") -> list[Part]:
    """A paragraph that begins with `HEADING` starts a new part."""
    import anydoc  # Only here, as Windows on ARM has to read the other formats without it.

    try:
        document = anydoc.to_document(data, kind)
    except anydoc.EncryptedError:
        raise Locked from None
    except anydoc.ResourceLimitError as error:
        raise TooLarge(str(error)) from None
    notes = document.notes
    writer = _Writer({note.id: number for number, note in enumerate(notes, 1)}, kind)
    lines = list(writer.blocks(document.blocks))
    for note_kind, group in groupby(enumerate(notes, 1), key=lambda pair: pair[1].kind):
        lines.append(f"{HEADING}{note_kind}s")
        lines += (f"[^{at}] {' '.join(writer.blocks(note.blocks)).strip()}" for at, note in group)
    parts: list[tuple[str, list[str]]] = [("", [])]
    for line in lines:
        if HEADING in line:
            parts.append((line.partition(HEADING)[2], []))
        else:
            parts[-1][1].append(line)
    return [Part(heading, "\n".join(body)) for heading, body in parts if heading or body]


def text_of(parts: Iterable[Part]) -> str:
    return "\n".join(part.text for part in parts)


class _Writer:
    def __init__(self, note_numbers: dict[str, int], kind: "Format") -> None:
        self._note_numbers = note_numbers
        self._quotes_are_notes = kind in {"pptx", "odp"}

    def blocks(self, blocks: "list[Block] | None") -> Iterator[str]:
        for block in blocks or ():
            match block.kind:
                case "paragraph":
                    yield from self._lines(block.content)
                case "heading":
                    for line in self._lines(block.content):
                        yield f"{'#' * (block.level or 1)} {line}"
                case "list" if items := block.list:
                    yield from self._list(items)
                case "table" if table := block.table:
                    yield from self._table(table)
                case "block_quote" if self._quotes_are_notes:
                    yield "[speaker notes]"
                    yield from self.blocks(block.blocks)
                case "block_quote":
                    yield from (f"> {line}" for line in self.blocks(block.blocks))
                case "code_block":
                    yield from marks.merged(marks.resolve(block.text or "")).splitlines()
                case "math":
                    yield f"${block.text}$"

    def _lines(self, content: "list[Inline] | None") -> list[str]:
        lines = marks.merged(marks.resolve(self._inline(content))).split("\n")
        return [kept for line in lines if (kept := line.strip())]

    def _inline(self, content: "list[Inline] | None") -> str:
        pieces = []
        for is_struck, group in groupby(content or (), key=_is_struck):
            text = "".join(map(self._piece, group))
            pieces.append(marks.struck(marks.resolve(text)) if is_struck else text)
        return "".join(pieces)

    def _piece(self, inline: "Inline") -> str:
        match inline.kind:
            case "text":
                return inline.text or ""
            case "link":
                text, target = self._inline(inline.content), inline.target
                is_outside = target and target.kind != "anchor" and marks.resolve(text).strip()
                return marks.linked(text, target.value) if target and is_outside else text
            case "image":
                return marks.figure("image", inline.alt)
            case "note_ref":
                return f"[^{self._note_numbers.get(inline.note_id or '', '?')}]"
            case "line_break":
                return "\n"
            case "math":
                return f"${inline.text}$"
            case "checkbox":
                return marks.TICKED if inline.checked else marks.UNTICKED
        return ""

    def _list(self, items: "List") -> Iterator[str]:
        for number, item in enumerate(items.items, items.start):
            label = item.marker_label or f"{spelt(number, items.marker)}."
            label = "-" if items.marker == "bullet" else label
            blocks = item.blocks
            # A list that begins at an inner level comes within an item that the page lacks.
            has_text = bool(blocks) and blocks[0].kind != "list"
            for index, line in enumerate(self.blocks(blocks)):
                yield f"{label} {line}" if has_text and not index else f"  {line}"

    def _table(self, table: "Table") -> Iterator[str]:
        grid = table.grid
        is_frame = table.kind == "layout" or all(len(row) == 1 for row in grid)
        for row in grid:
            cells = [slot.cell for slot in row]
            texts = [list(self.blocks(cell.blocks)) if cell else [] for cell in cells]
            if is_frame:
                yield from (line for lines in texts for line in lines)
            elif any(texts):
                # A bar within a cell, as of a table inside it, must not pass for a border.
                joined = (" ".join(map(str.strip, lines)).replace("|", "¦") for lines in texts)
                yield f"| {' | '.join(joined)} |"


def _is_struck(inline: "Inline") -> bool:
    style = inline.style
    return bool(style and style.strike)
