"""How an export tells Workbench's reader that nothing in it is to be guessed.

No other program sees any of it, and saving the file anew in one removes it. That is as it should
be, for the file may then have titles, totals and numbers as people type them.
"""

import re
from collections.abc import Sequence

from workbench_mcp.sql.export.dump import Kind, could_run

QUOTED: frozenset[Kind] = frozenset({"text", "blob", "nested", "mixed"})
"""In CSV and TSV, all values of these kinds are in quotes, and no others."""
JSON_START = "{ "
"""Of the first line, which has no other space outside its strings."""
PROPERTY = "Workbench export"
"""A workbook's: the CRC-32 of its sheet, its rows, and the columns whose strings are values."""
SHEET = "xl/worksheets/sheet1.xml"

LIKE_A_VALUE = re.compile("true$|false$|[-+$.0-9]")
_NEEDS_NO_QUOTES = re.compile(r'[^\s",;|](?:[^\t\r\n",;|]*[^\s",;|])?')


def header(names: Sequence[str], separator: str, is_all_text: bool) -> bytes:
    """All names but one are in quotes, where other programs quote all or only what they must.

    A lone name, or one such as 2026, is spelt unlike its values, so that it cannot be a record.
    Without the byte order mark, Excel would read the file in the machine's own code page.
    """
    bare = bare_name(names, is_all_text)
    cells = (n if n == bare else '"' + n.replace('"', '""') + '"' for n in map(_guarded, names))
    return f"{separator.join(cells)}\n".encode("utf-8-sig")


def bare_name(names: Sequence[str], is_all_text: bool) -> str | None:
    plain = list(filter(_NEEDS_NO_QUOTES.fullmatch, map(_guarded, names)))
    words = [name for name in plain if names[1:] and not LIKE_A_VALUE.match(name)]
    return next(iter(words + plain * is_all_text), None)


def _guarded(name: str) -> str:
    return "'" * could_run(name) + name
