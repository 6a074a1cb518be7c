"""An entry of the `tables` argument: which table it is, and what its file leaves open."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from functools import cache
from typing import ClassVar, Literal, NamedTuple, Self

from workbench_mcp.decoding import named_encoding
from workbench_mcp.errors import ToolFailure
from workbench_mcp.toolset import Offset

_RANGE = re.compile(r"([A-Z]{1,3})([1-9][0-9]{0,8})?(?::([A-Z]{1,3})([1-9][0-9]{0,8})?)?")
_DELIMITERS = {"tab": "\t", "\\t": "\t"}


@dataclass(frozen=True)
class TableSpec:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    name: str
    source: str
    table: str | None = None
    range: str | None = None
    header_row: Offset | None = None
    delimiter: str | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    nulls: tuple[str, ...] | None = None
    as_text: tuple[str, ...] | None = None
    keep_totals: bool | None = None

    @property
    def separator(self) -> str | None:
        return _DELIMITERS.get(self.delimiter or "", self.delimiter)

    @property
    def is_plain(self) -> bool:
        """No option asks for an export to be read in another way than it was written."""
        given = self.range, self.delimiter, self.decimal, self.date_order, self.nulls
        return not any(given) and self.header_row in {None, 1}

    def check(self) -> None:
        if not (self.name.strip() and self.source) or "\0" in self.name:
            raise ToolFailure("Each entry of tables needs a name and a source.", "Give both.")
        if self.separator and (len(self.separator) > 1 or self.separator in '"\r\n\0'):
            raise ToolFailure(f"{self.delimiter!r} cannot be a delimiter.", "Give one character.")
        if self.encoding:
            named_encoding(self.encoding)
        if self.range:
            Area.of(self.range)

    def allow_only(self, *usable: str) -> None:
        """An option that was passed over would look as though it had worked."""
        for option in (field.name for field in fields(self)[3:] if field.name not in usable):
            if getattr(self, option) not in {None, "", ()} and getattr(self, option) is not False:
                raise ToolFailure(
                    f"{option} does not apply to {self.source}, whose format settles that.",
                    hint="Leave it out, and do the rest in SQL.",
                )

    def within(self, lines: Iterable[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
        """The part of some numbered rows that lies in `range`."""
        if not self.range:
            return iter(lines)
        top, left, bottom, right = Area.of(self.range)
        cut = ((number, row[left : right + 1]) for number, row in lines if top <= number <= bottom)
        return (line for line in cut if any(line[1]))


class Area(NamedTuple):
    """Rows count from 1 and columns from 0. Both ends are included."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of(cls, cells: str) -> Self:
        if found := _RANGE.fullmatch(cells.upper().replace("$", "").strip()):
            left, top, right, bottom = found.groups() if found[3] else found.groups()[:2] * 2
            first, last = sorted([int(top or 1), int(bottom or 2**62)])
            start, end = sorted([column_index(left), column_index(right)])
            return cls(first, start, last, end)
        raise ToolFailure(
            f"{cells!r} is not a range of cells.", "Write A3:F40, or A3:F for all rows from 3."
        )


@cache
def column_index(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(letters[::-1])) - 1


def column_letters(index: int) -> str:
    return (column_letters(index // 26 - 1) if index > 25 else "") + chr(65 + index % 26)
