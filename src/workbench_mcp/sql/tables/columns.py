"""Gives columns of text their types, judged on every value.

A sample proposes a verdict. DuckDB then looks through the whole column for values that do not
fit, which join the sample, until there are none. A clean file is thus read in a single pass.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import duckdb

from workbench_mcp.sql.engine import literal, quoted
from workbench_mcp.sql.tables import cells, currencies
from workbench_mcp.sql.tables.cells import CELL, NEARLY, NO_TYPE, Verdict
from workbench_mcp.sql.tables.loading import UNCALCULATED, Doubt, Loading, Note, Part, excerpt

SAMPLE_ROWS = 200
_ROUNDS = 40
_CODE_NAME = re.compile(r"(?i:version|release|code|sku|(\b|_)id)$|[a-z]I[dD]$")
_DOTTED = re.compile(r"[0-9]+\.[0-9]*[1-9][0-9]*")
_SORTS_AS_TEXT = re.compile("[0-9]+|[0-9]{4}[-/][0-9]{2}(-[0-9]{2}([ T][0-9:.]+)?)?")
_PAIR = re.compile("[1-9][0-9]?(?:,[1-9][0-9]?)?")
_PLAIN = re.compile(r"-?[0-9]+(\.([0-9]{1,2}|[0-9]{4,}))?")
MISSING = (
    r"(?i)n/?a|n\.a\.|nan|null|none|nil|\((?:null|blank)\)|<na>|\\n|k\.a\.|-{1,3}|[–—?]|\.\.?"  # noqa: RUF001
    rf"|0000-00-00(?: 00:00:00)?|#(?:n/a|nv|name\?|(?:div/0|value|ref|num|null)!)|{UNCALCULATED}"
)
is_missing = re.compile(MISSING).fullmatch


@dataclass
class TextColumn:
    name: str
    cell: str
    """SQL for its text."""
    values: dict[str, None] = field(default_factory=dict)
    """Those seen so far, in order."""
    is_quoted: bool = False
    """The file calls its values strings, so digits among them are no numbers."""
    is_unnamed: bool = False
    untidy: str = "false"
    """SQL that is true of text that must fail to load, with DuckDB's InvalidInputException."""
    fixed: Verdict | None = None
    is_omitted: bool = False

    @property
    def filled(self) -> list[str]:
        return [value for value in self.values if not is_missing(value)]


@dataclass
class TextTable:
    loading: Loading
    rows: str
    """SQL for what follows FROM."""
    columns: list[TextColumn]
    marks: str | None = ""
    """If values leave it open: "." where a point is a decimal mark, and "," too where a comma
    is none. None if not even the other columns can tell."""
    quick_rows: str = ""
    """Tried before `rows`. It gives the same, or fails as a misfit does."""
    is_exact: bool = False
    """It is an export, whose values are spelt in one way only."""
    quotes_dates: bool = False

    def see(self, sample: Sequence[Sequence[str | None]] | None = None) -> None:
        """Starts the judging anew, with these rows or the first."""
        if sample is None:
            listed = ", ".join("NULL" if column.fixed else column.cell for column in self.columns)
            sample = self.loading.fetch(f"SELECT {listed} FROM {self.rows} LIMIT {SAMPLE_ROWS}")
        nulls = self.loading.options.nulls or ()
        for index, column in enumerate(self.columns):
            seen = (row[index] for row in sample if index < len(row))
            column.values = dict.fromkeys(value for value in seen if value and value not in nulls)

    def settle(self) -> list[Verdict]:
        """Reads `rows` many times, so that should be a table."""
        fitting: dict[str, Verdict] = {}
        for attempt in range(_ROUNDS + len(self.columns)):
            verdicts = self._judge_all()
            pairs = zip(self.columns, verdicts, strict=True)
            if not (
                unsure := [
                    (c, v) for c, v in pairs if v.forms is not None and fitting.get(c.name) != v
                ]
            ):
                break
            for column, verdict in unsure:
                cell = column.cell
                found = self.loading.fetch(
                    f"""SELECT DISTINCT {cell} FROM {self.rows} WHERE {verdict.is_filled(cell)}
                    AND ({verdict.value(cell)}) IS NULL LIMIT {SAMPLE_ROWS}"""
                )
                misfits = [value for (value,) in found]
                if not misfits:
                    fitting[column.name] = verdict
                elif (known := [m for m in misfits if m in column.values]) or attempt >= _ROUNDS:
                    doubt = verdict.doubt or _strays(known or misfits, f"valid {verdict.type}")
                    column.fixed = Verdict(doubt=doubt, is_final=True)
                column.values |= dict.fromkeys(misfits)
        return verdicts

    def create(self) -> Part:
        try:
            return replace(self, rows=self.quick_rows or self.rows)._create(self._judge_all())
        except duckdb.InvalidInputException:  # A misfit. Any other cause will come again.
            self.rows = self.loading.create_table(f"FROM {self.rows}")
        self.columns = [replace(column, is_omitted=False) for column in self.columns]
        return self._create(self.settle())

    def _create(self, verdicts: list[Verdict]) -> Part:
        part, selected, extra, alarms = Part(""), [], [], []
        names = [column.name for column in self.columns]
        part.omitted = {column.name.lower() for column in self.columns if column.is_omitted}
        pairs = [
            pair for pair in zip(self.columns, verdicts, strict=True) if not pair[0].is_omitted
        ]
        for column, verdict in pairs:
            name, cell, value = column.name, column.cell, verdict.value(column.cell)
            if column.is_unnamed and not column.values:  # Left by a separator at the edge.
                alarms.append(f"{cell} IS NOT NULL")
                continue
            if verdict.forms is not None:
                value = f"coalesce({value}, if({verdict.is_filled(cell)}, error('misfit'), NULL))"
            elif column.untidy != "false":  # In a number or date, it is a misfit that leads here.
                value = f"if({column.untidy}, error('untidy'), {value})"
            selected.append(f"{value} AS {quoted(name)}")
            part.notes += (Note(f"Column {name} {note}.", columns=[name]) for note in verdict.notes)
            if marks := [excerpt(mark) for mark in sorted(verdict.marks - {UNCALCULATED})]:
                part.notes.append(Note(f"In column {name}, these are read as NULL", marks, [name]))
            part.settled |= {verdict.settled} if verdict.settled else set()
            if currencies.are_several(verdict.units):
                part.doubts.append(currencies.mixed(name, verdict.units, names))
                extra.append(f"{cells.currency_of(cell)} AS {quoted(part.doubts[-1].currency)}")
            elif verdict.units:
                part.currencies[name] = min(verdict.units)
        where = f"if({' OR '.join(alarms)}, error('misfit'), true)" if alarms else "true"
        select = f"SELECT {', '.join(selected + extra) or f'NULL::{NO_TYPE} AS column_1'}"
        part.table = self.loading.create_table(f"{select} FROM {self.rows} WHERE {where}")
        for column, verdict in pairs:
            if doubt := verdict.doubt or self._nearly(part.table, column, verdict):
                cause = f"Column {column.name} {doubt.cause}"
                part.doubts.append(replace(doubt, cause=cause, column=column.name))
        return part

    def _judge_all(self) -> list[Verdict]:
        """Where a column's own values leave the decimal mark or the order of day and month open,
        the others' may show it."""
        sure = (c for c in self.columns if not c.fixed and not self._may_be_lists(c.filled, set()))
        shown = {cells.settled_mark(column.filled) for column in sure} - {None}
        verdicts = [column.fixed or self._judge(column, shown) for column in self.columns]
        orders = {v.settled[1] for v in verdicts if v.settled and v.settled[0] == "date_order"}
        for n, (column, own) in enumerate(zip(self.columns, verdicts, strict=True)):
            if len(orders) == 1 and own.doubt and own.doubt.option == "date_order":
                ordered = cells.judge_dates(column.filled, min(orders))
                verdicts[n] = replace(ordered, marks=own.marks) if ordered else own
        return verdicts

    def _may_be_lists(self, values: Sequence[str], shown: set[str | None]) -> bool:
        """As a survey gives several choices: "1,2". Decimals would not all ascend."""
        pairs = [value.split(",") for value in values if "," in value]
        if self.marks != ".," or not pairs or not all(map(_PAIR.fullmatch, values)):
            return False
        return "." in shown or (not shown and all(int(a) < int(b) < 20 for a, b in pairs))

    def _judge(self, column: TextColumn, shown: set[str | None]) -> Verdict:
        options, values = self.loading.options, column.filled
        if column.name.lower() in map(str.lower, options.as_text or ()):
            return Verdict(is_final=True)
        if self.is_exact and column.is_quoted:
            return (
                cells.judge_exact(column.values, are_strings=True)
                if self.quotes_dates
                else Verdict()
            )
        if not column.values:
            return Verdict(NO_TYPE, {})
        if self.is_exact:
            return cells.judge_exact(column.values, are_strings=False)
        if not values:  # Nothing tells yet whether "NA" is a gap or a country.
            verdict = Verdict(forms={MISSING: CELL})
        elif column.is_quoted and not options.decimal:
            is_whole = len(values) == len(column.values)
            verdict = (is_whole and cells.judge_dates(values, options.date_order)) or Verdict()
        elif all(value.lower() in {"true", "false"} for value in values):
            verdict = Verdict("BOOLEAN", {"(?i)true|false": f"lower({CELL}) = 'true'"})
        elif _CODE_NAME.search(column.name) and any(map(_DOTTED.fullmatch, values)):
            verdict = Verdict(is_final=True)  # Version 3.10 is not 3.1.
            padded = [re.sub("[0-9]+", lambda m: m[0].zfill(20), v) for v in sorted(values)]
            if padded != sorted(padded) and all(value[0].isdigit() for value in values):
                verdict.doubt = Doubt("is text, in which 9.1 sorts after 10.1", is_plain=True)
        elif not options.decimal and self._may_be_lists(values, shown):
            cause = f"has {excerpt(values[0])}, which may be a list or have a decimal comma"
            doubt = Doubt(cause, 'Set "decimal" to ",", or name it in "as_text".')
            verdict = Verdict(forms={_PAIR.pattern: CELL}, doubt=doubt)
        else:
            is_usual = self.marks and ("," in self.marks or "," not in "".join(values))
            marks = shown | {"."} if is_usual else shown
            usual = next(iter(marks)) if len(marks) == 1 and self.marks is not None else None
            verdict = (
                cells.judge_numbers(values, options.decimal, usual)
                or cells.judge_dates(values, options.date_order)
                or cells.judge_times(values)
                or Verdict()
            )
        if values and verdict.forms is not None:
            verdict.marks = column.values.keys() - values
        if UNCALCULATED in column.values:
            remedy = (
                f'Have the workbook recalculated and saved, or set "nulls": ["{UNCALCULATED}"].'
            )
            verdict.doubt = Doubt("has formulas with no saved result", remedy, hides_values=True)
        return verdict

    def _nearly(self, table: str, column: TextColumn, verdict: Verdict) -> Doubt | None:
        """If half of a text column, or of its distinct values, looks like numbers or times."""
        if verdict.forms is not None or verdict.is_final:
            return None
        values, cell = column.filled, quoted(column.name)
        if any(
            re.fullmatch(
                r"0[0-9]+( [0-9]+)*|\+[0-9 ]{9,}|[0-9]+(\.[0-9]{1,2}){2}|[0-9]+(\.[0-9]+){3}", v
            )
            and not cells.is_date(v)
            for v in values
        ) and not any(cells.is_date(v) for v in values if "." in v):
            return None  # Codes, phone numbers, versions and addresses.
        for kind, pattern in NEARLY.items():
            if not (near := list(filter(re.compile(pattern).fullmatch, values))):
                continue
            is_near = f"regexp_full_match({cell}, {literal(pattern)})"
            ((share, widths, others),) = self.loading.fetch(
                f"""SELECT avg({is_near}::INT), count(DISTINCT strlen({cell})),
                    (SELECT list(v) FROM (SELECT DISTINCT {cell} AS v FROM {table}
                        WHERE NOT {is_near} LIMIT {SAMPLE_ROWS}))
                FROM {table} WHERE NOT regexp_full_match({cell}, {literal(MISSING)})"""
            )
            if max(share, len(near) / len(values)) < 0.5 or (
                widths == 1 and all(map(_SORTS_AS_TEXT.fullmatch, values))
            ):
                continue
            marks = self.loading.options.decimal or ".,"
            good = [
                v
                for v in near
                if (cells.is_number(v, marks) if kind == "number" else cells.is_date(v))
            ]
            strays = [
                v
                for v in sorted({*values, *(others or ())} - {*good})
                if not is_missing(v) and not (v not in values and cells.is_date(v))
            ]
            if good and column.is_quoted:
                doubt = Doubt(
                    f"holds {kind}s as strings",
                    f'Set "{"date_order" if kind == "date" else "decimal"}" to read them, and '
                    '"nulls" for what is no value, or name it in "as_text".',
                )
            elif good and strays and not set(strays) & set(near):
                doubt = _strays(strays, kind)
            else:
                odd = excerpt(next((value for value in near if value not in good), near[0]))
                doubt = Doubt(
                    f"looks like {kind}s, but has spellings such as {odd} that are not read"
                )
            return replace(doubt, is_plain=all(map(_PLAIN.fullmatch, near)))
        return None


def _strays(values: Sequence[str], kind: str) -> Doubt:
    return Doubt(f"is text, because {excerpt(values[0])} is not a {kind}", strays=values)
