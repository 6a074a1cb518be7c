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
"""A workbook's: when it was written, its rows, and the columns whose strings stand for values."""

_BARE_NAME = re.compile(r'(?!true$|false$|[-+$.0-9])[^\s",;|](?:[^\t\r\n",;|]*[^\s",;|])?')


def header(names: Sequence[str], separator: str, has_text: bool) -> bytes:
    """All names but one are in quotes, where other programs quote all or only what they must.

    A lone name is spelt unlike its values. Without the byte order mark, Excel would read the file
    in the machine's own code page.
    """
    guarded = ["'" * could_run(name) + name for name in names]
    bare = next(filter(_BARE_NAME.fullmatch, guarded), None) if has_text or names[1:] else None
    cells = (name if name == bare else '"' + name.replace('"', '""') + '"' for name in guarded)
    return f"{separator.join(cells)}\n".encode("utf-8-sig")
