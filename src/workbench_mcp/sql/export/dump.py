"""What an engine is asked for an export, and the dump that it answers with.

A dump is CSV with no header. NULL is nothing and an empty string is `""`. A blob is `\\x` and hex
digits, a nested value is JSON, and a timestamp has a space before its time.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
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

        def spelt(index: int, values: Sequence[Any]) -> Iterable[str]:
            found = set(map(type, values))
            classes[index] |= found
            if are_moments[index]:
                is_text = found <= {str, NoneType}
                are_moments[index] = is_text and all(map(_IS_MOMENT, filter(None, values)))
            if found <= {int, float}:
                return map(repr, values)
            return texts(values) if found <= {str, NoneType} else map(_cell, values)

        with open(self.path, "wb") as file:
            dump = write_rows(file, names, islice(rows, self.limit), spelt)
        for found, is_moment in zip(classes, are_moments, strict=True):
            only, *others = (found - {NoneType}) or {str}
            dump.types.append(MIXED if others else "TIMESTAMP" if is_moment else _BY_CLASS[only])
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


def header(names: Sequence[str], separator: str) -> bytes:
    """Without the mark at its start, Excel reads a file in the machine's own code page."""
    line = io.StringIO()
    csv.writer(line, delimiter=separator).writerow("'" * could_run(name) + name for name in names)
    return (line.getvalue().removesuffix("\r\n") + "\n").encode("utf-8-sig")


def write_rows(
    file: BinaryIO,
    names: Sequence[str],
    rows: Iterable[Sequence[Any]],
    spelt: Callable[[int, Sequence[Any]], Iterable[str]],
) -> Dump:
    """`spelt` gives the cells for some values of one column, which spares a call for each value."""

    def joined(batch: list[Sequence[Any]]) -> bytes:
        columns = (spelt(index, values) for index, values in enumerate(zip(*batch, strict=True)))
        return ("\n".join(map(",".join, zip(*columns, strict=True))) + "\n").encode()

    return write_batches(file, names, iter(rows), joined)


def write_batches(
    file: BinaryIO, names: Sequence[str], rows: Iterator[T], joined: Callable[[list[T]], bytes]
) -> Dump:
    """Batches start small, and stay so while the rows are large."""
    import re2  # Python's own would take as long as all the rest.

    dump, size = Dump(headings(names), []), 1
    dump.may_hold_formulas = any(map(could_run, dump.columns))
    suspect = re2.compile(_MAY_BE_FORMULA).search
    while batch := list(islice(rows, size)):
        file.write(data := joined(batch))
        file.flush()  # Its growth shows that the query is alive.
        dump.may_hold_formulas = dump.may_hold_formulas or bool(suspect(data))
        dump.count += len(batch)
        dump.longest = max(dump.longest, len(data))
        size = max(1, min(size * 2, _BATCH_ROWS, size * _BATCH_BYTES // len(data)))
    return dump


def texts(values: Sequence[str | None]) -> Iterable[str]:
    if all(values):
        together = "".join(values)  # type: ignore[arg-type]
        if not any(mark in together for mark in ',"\r\n'):
            return values  # type: ignore[return-value]
    return ["" if value is None else '"' + value.replace('"', '""') + '"' for value in values]


def blobs(values: Sequence[bytes | None]) -> Iterable[str]:
    return ["" if value is None else f"\\x{value.hex()}" for value in values]


def _cell(value: str | bytes | float | None) -> str:
    if isinstance(value, str):
        return "".join(texts([value]))
    if isinstance(value, bytes):
        return "".join(blobs([value]))
    return "" if value is None else repr(value)
