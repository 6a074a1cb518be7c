"""What an engine is asked for an export, and the dump that it answers with.

A dump is CSV with no header. NULL is nothing, and all text is in quotes. A blob is `\\x` and hex
digits, a nested value is JSON, and a timestamp has a space before its time.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from types import NoneType
from typing import Any, BinaryIO, Literal, TypeVar

from workbench_mcp.sql.engine import Query, Rows, distinct_names

T = TypeVar("T")

Format = Literal["csv", "tsv", "xlsx", "parquet", "jsonl"]
Kind = Literal[
    "text", "integer", "decimal", "float", "boolean", "date", "time", "timestamp", "zoned", "blob",
    "nested", "mixed",
]  # fmt: skip

PATIENCE = 10
"""An export that keeps giving rows may take this many times a query's deadline."""
SHEET_ROWS = 2**20 - 1
FORMULA = r"'*[\t\n\r ]*[-+=@]"
"""In a CSV, text that starts so gets a ' before it. Counting its own makes that reversible."""
HARMLESS = r"-([0-9]+(\.[0-9]+)?(e[+-][0-9]+)?)?"
"""Except this, which a spreadsheet takes for a number or a dash."""
_MAY_BE_FORMULA = rb"""(?:^|[,\n])(?:["' \t][\s']*[-+=@]|[+=@]|-[0-9.]*[^0-9.,\n])"""

# Some of the types that a dump can name. They are DuckDB's, and these two.
DECIMAL = "DECIMAL"
"""Its values tell the scale."""
MIXED = "MIXED"
"""SQLite lets one column hold numbers and text."""

_KINDS: dict[Kind, str] = {
    "nested": r".*\]|(STRUCT|MAP)\(.*",
    "integer": "U?((TINY|SMALL|BIG|HUGE)INT|INTEGER)|BIGNUM",
    "decimal": "DECIMAL.*",
    "float": "FLOAT|DOUBLE",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "time": "TIME",
    "zoned": "TIMESTAMPTZ.*|TIMESTAMP.* WITH TIME ZONE",
    "timestamp": "TIMESTAMP.*",
    "blob": "BLOB",
    "mixed": MIXED,
}
_BY_CLASS = {int: "BIGINT", float: "DOUBLE", bytes: "BLOB", str: "VARCHAR"}
_ISO_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_IS_MOMENT = re.compile(rf"{_ISO_DAY}([ T][0-9]{{2}}(:[0-9]{{2}}){{1,2}}(\.[0-9]+)?)?").fullmatch
_BATCH_BYTES, _BATCH_ROWS = 2**20, 500


@dataclass
class Dump(Rows):
    """About the file that was written. Its `rows` are not here."""

    types: list[str] = field(default_factory=list)
    count: int = 0
    longest: int = 0
    """No row has more bytes."""
    is_final: bool = False
    """The file is already in the format that was asked for."""
    may_hold_formulas: bool = True
    head: bytes = b""
    """What is to go before the file's bytes."""

    @property
    def kinds(self) -> list[Kind]:
        return list(map(kind_of, self.types))


@dataclass(frozen=True, kw_only=True)
class Export(Query):
    path: str
    """Where the engine is to write."""
    format: Format
    max_rows: int = 0

    @property
    def limit(self) -> int | None:
        return SHEET_ROWS + 1 if self.format == "xlsx" else None  # One more shows that it is full.

    @property
    def patience(self) -> int:
        return PATIENCE

    def take(
        self, names: Sequence[str], rows: Iterable[Sequence[Any]], spell: Callable[[Any], Any]
    ) -> Dump:
        """For SQLite, where only the values tell a column's type."""
        classes: list[set[type]] = [set() for _ in names]
        are_moments = [self.format == "xlsx"] * len(names)  # It has no type for dates.
        # This spares a survey of a column of prices, in which 2.00 is stored as 2.
        fit_doubles = [self.format in {"csv", "tsv", "parquet"}] * len(names)

        def spelt(index: int, values: list[Any]) -> Iterable[Any]:
            found = set(map(type, values))
            classes[index] |= found
            if are_moments[index]:
                is_text = found <= {str, NoneType}
                are_moments[index] = is_text and all(map(_IS_MOMENT, filter(None, values)))
            if fit_doubles[index]:
                is_number = found <= {int, float, NoneType}
                fit_doubles[index] = is_number and math.hypot(*filter(None, values)) < 2**53
            if found <= {int, float}:
                return values
            if found <= {int, float, NoneType}:
                return ["" if value is None else value for value in values]
            return texts(values) if found <= {str, NoneType} else map(_cell, values)

        def joined(batch: list[Sequence[Any]]) -> bytes:
            cells, width = list(chain.from_iterable(batch)), len(names)
            for index in range(width):  # A column at a time, which spares a call for each value.
                cells[index::width] = spelt(index, cells[index::width])
            return (line_pattern(width) * len(batch) % tuple(cells)).encode()

        with open(self.path, "wb") as file:
            dump = write_blocks(file, names, batches(islice(rows, self.limit), joined))
        for found, is_moment, fits in zip(classes, are_moments, fit_doubles, strict=True):
            only, *others = (found - {NoneType}) or {str}
            if others:
                dump.types.append("DOUBLE" if fits else MIXED)
            else:
                dump.types.append("TIMESTAMP" if is_moment else _BY_CLASS[only])
        return dump


def kind_of(type_name: str) -> Kind:
    found = (kind for kind, names in _KINDS.items() if re.fullmatch(names, type_name, re.DOTALL))
    return next(found, "text")


def headings(names: Sequence[str]) -> list[str]:
    """Readers of these formats ignore case, and need each column to have a name."""
    named = [name or f"column_{number}" for number, name in enumerate(names, 1)]
    return distinct_names(named, fold=True)


def could_run(text: str) -> bool:
    return bool(re.match(FORMULA, text)) and not re.fullmatch(HARMLESS, text)


def line_pattern(width: int) -> str:
    return ",".join(["%s"] * width) + "\n"


def batches(rows: Iterator[T], joined: Callable[[list[T]], bytes]) -> Iterator[tuple[int, bytes]]:
    """They start small, and stay so while the rows are large."""
    size = 1
    while batch := list(islice(rows, size)):
        yield len(batch), (data := joined(batch))
        size = max(1, min(size * 2, _BATCH_ROWS, size * _BATCH_BYTES // len(data)))


def write_blocks(file: BinaryIO, names: Sequence[str], blocks: Iterable[tuple[int, bytes]]) -> Dump:
    """Each block is a number of rows, and their lines."""
    import re2  # Python's own would take as long as all the rest.

    dump = Dump(headings(names), [])
    dump.may_hold_formulas = any(map(could_run, dump.columns))
    suspect = re2.compile(_MAY_BE_FORMULA).search
    for count, data in blocks:
        file.write(data)
        file.flush()  # Its growth shows that the query is alive.
        dump.may_hold_formulas = dump.may_hold_formulas or bool(suspect(data))
        dump.count += count
        dump.longest = max(dump.longest, len(data))
    return dump


def texts(values: list[Any]) -> list[str]:
    return ["" if value is None else '"' + value.replace('"', '""') + '"' for value in values]


def _cell(value: str | bytes | float | None) -> str:
    if isinstance(value, str):
        return "".join(texts([value]))
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    return "" if value is None else repr(value)
