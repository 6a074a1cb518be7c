"""Gives columns of text their types, judged on every value.

A sample proposes a verdict. DuckDB then looks through the whole column for values that do not
fit, which join the sample, until there are none. A clean file is thus read in a single pass.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import duckdb

from workbench_mcp.sql.engine import quoted
from workbench_mcp.sql.tables.cells import (
    CELL,
    NO_TYPE,
    Verdict,
    is_date,
    is_number,
    judge_dates,
    judge_numbers,
    settled_mark,
    text,
)
from workbench_mcp.sql.tables.loading import Loading, Part, excerpt

SAMPLE_ROWS = 200
_MISFITS_A_ROUND = 200
_ROUNDS = 40
_MISFIT = "workbench: a value does not fit"
_DATE_NAME = re.compile(r"(?i)dat(e|um)|\bday\b|time|_(at|on)$")
_CODE_NAME = re.compile(r"(?i:version|release|code|sku|(\b|_)id)$|[a-z]I[dD]$")
_DOTTED = re.compile(r"[0-9]+\.[0-9]*[1-9][0-9]*")
_PAIR = re.compile(r"[1-9][0-9]*(,[1-9][0-9]*)?")
_SERIAL_DAY = re.compile(r"[345][0-9]{4}([.,][0-9]+)?")
_CLOCK = re.compile(r"-?[0-9]+:[0-5][0-9](:[0-5][0-9]([.][0-9]+)?)?")
_TIME_OF_DAY = re.compile(r"([01][0-9]|2[0-3]):.*")  # These sort rightly as text.
_MISSING = frozenset(
    {
        "",
        "n/a",
        "na",
        "n.a.",
        "nan",
        "null",
        "none",
        "nil",
        "(null)",
        "(blank)",
        "<na>",
        "\\n",
        "k.a.",
    }
    | {"-", "--", "---", "\u2013", "\u2014", ".", "..", "?", "0000-00-00", "0000-00-00 00:00:00"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv"}
)


@dataclass
class TextColumn:
    name: str
    cell: str
    """SQL for its text."""
    values: dict[str, None] = field(default_factory=dict)
    """Those seen so far, in order."""
    only_dates: bool = False
    is_unnamed: bool = False
    untidy_edges: Sequence[str] = ()
    """A value that starts or ends with one fails to load, with DuckDB's InvalidInputException."""
    fixed: Verdict | None = None

    def see(self, values: Iterable[str | None]) -> None:
        self.values |= dict.fromkeys(value for value in values if value is not None)


@dataclass(frozen=True)
class DecimalMark:
    """The decimal mark to expect where a column's own values leave it open."""

    mark: str | None
    is_certain: bool = False
    is_likely: bool = False


def is_missing(value: str) -> bool:
    return value.lower() in _MISSING


def create_typed(
    loading: Loading, rows: str, columns: list[TextColumn], decimal_mark: DecimalMark
) -> Part:
    """Makes a table from `rows`, which is SQL for what follows FROM."""
    verdicts = _judge_all(columns, decimal_mark)
    try:
        return _create(loading, rows, columns, verdicts)
    except duckdb.InvalidInputException as error:
        if _MISFIT not in str(error):
            raise
    raw = loading.create_table(f"FROM {rows}")
    fitting: dict[str, Verdict] = {}
    for attempt in range(_ROUNDS + len(columns)):
        unsure = [
            (c, v) for c, v in zip(columns, verdicts, strict=True) if fitting.get(c.name) != v
        ]
        if not unsure:
            break
        for column, verdict in unsure:
            if not (misfits := _misfits(loading, raw, column, verdict)):
                fitting[column.name] = verdict
            elif (known := [m for m in misfits if m in column.values]) or attempt >= _ROUNDS:
                value = excerpt((known or misfits)[0])
                column.fixed = text(f"stays text, because {value} is not a valid {verdict.type}.")
            column.see(misfits)
        verdicts = _judge_all(columns, decimal_mark)
    part = _create(loading, raw, columns, verdicts)
    loading.drop(raw)
    return part


def _create(
    loading: Loading, rows: str, columns: Sequence[TextColumn], verdicts: Sequence[Verdict]
) -> Part:
    values, proofs = [], []
    spaces: list[str] = []
    notes: list[str] = []
    for column, verdict in zip(columns, verdicts, strict=True):
        if column.is_unnamed and not column.values:  # Left by a separator at the edge.
            proofs.append(f"{column.cell} IS NOT NULL")
            continue
        value = verdict.value(column.cell)
        if verdict.forms is not None:
            misfit = f"CASE WHEN {verdict.is_filled(column.cell)} THEN error('{_MISFIT}') END"
            value = f"coalesce({value}, {misfit})"
        else:  # In a number or date, a space is a misfit that leads here.
            for edge in column.untidy_edges:
                spaces += (f"{end}({column.cell}, '{edge}')" for end in ("prefix", "suffix"))
        values.append(f"{value} AS {quoted(column.name)}")
        notes += (f"Column {column.name} {note}" for note in verdict.notes)
    where = f"{alarm(' OR '.join(proofs), _MISFIT)} AND {alarm(' OR '.join(spaces), 'untidy')}"
    table = loading.create_table(f"SELECT {', '.join(values)} FROM {rows} WHERE {where}")
    # Doubts come first, since notes may be cut.
    return Part(table, sorted(notes, key=lambda note: "stays text" not in note))


def alarm(condition: str, message: str) -> str:
    """SQL that is true, or fails if `condition` holds."""
    return f"CASE WHEN {condition} THEN error('{message}') ELSE true END" if condition else "true"


def _misfits(loading: Loading, table: str, column: TextColumn, verdict: Verdict) -> list[str]:
    if verdict.forms is None:
        return []
    cell = column.cell
    found = loading.connection.execute(
        f"""SELECT DISTINCT {cell} FROM {table} WHERE {verdict.is_filled(cell)}
        AND ({verdict.value(cell)}) IS NULL LIMIT {_MISFITS_A_ROUND}"""
    )
    return [value for (value,) in found.fetchall()]


def _judge_all(columns: Sequence[TextColumn], decimal_mark: DecimalMark) -> list[Verdict]:
    filled: Mapping[str, list[str]] = {
        column.name: [value for value in column.values if not is_missing(value)]
        for column in columns
        if not column.fixed
    }
    lists: dict[str, Verdict] = {}
    if not decimal_mark.is_certain:
        marks = {name: settled_mark(values) for name, values in filled.items()}
        lists = _possible_lists(filled, marks) if decimal_mark.is_likely else {}
        if shown := set(marks.values()) - {None}:
            shown |= {decimal_mark.mark} if decimal_mark.is_likely else set()
            decimal_mark = (
                DecimalMark(shown.pop(), is_likely=True) if len(shown) == 1 else DecimalMark(None)
            )
    return [
        c.fixed or lists.get(c.name) or _judge(c, filled[c.name], decimal_mark) for c in columns
    ]


def _possible_lists(
    filled: Mapping[str, list[str]], marks: Mapping[str, str | None]
) -> dict[str, Verdict]:
    """Where commas separate the cells, "1,2" is as likely two numbers as one."""
    with_commas = [name for name, mark in marks.items() if mark == ","]
    has_points = "." in marks.values()
    lists = {}
    for name in with_commas:
        if all(map(_PAIR.fullmatch, filled[name])):
            pairs = [value.split(",") for value in filled[name] if "," in value]
            if has_points or all(int(first) < int(second) for first, second in pairs):
                lists[name] = text(
                    f"stays text: {excerpt(','.join(pairs[0]))} may be a list, or have a decimal "
                    "comma. Ask the user which, then use string_split(), or replace() and CAST."
                )
    return lists if has_points or len(lists) == len(with_commas) else {}


def _judge(column: TextColumn, values: list[str], decimal_mark: DecimalMark) -> Verdict:
    marks = column.values.keys() - values
    if not column.values:
        return Verdict(NO_TYPE, {})
    if not values:  # Nothing tells yet whether "NA" is a gap or a country.
        return Verdict("VARCHAR", {f"(?i){_any_mark()}": CELL})
    if column.only_dates:
        verdict = (None if marks else judge_dates(values)) or text()
    elif all(value.lower() in {"true", "false"} for value in values):
        verdict = Verdict("BOOLEAN", {"(?i)true|false": f"lower({CELL}) = 'true'"})
    elif _CODE_NAME.search(column.name) and (code := next(filter(_DOTTED.fullmatch, values), None)):
        verdict = text(f"stays text, to keep codes such as {excerpt(code)} as they are.")
    else:
        is_sure = decimal_mark.is_certain or decimal_mark.is_likely
        verdict = (
            judge_numbers(values, decimal_mark.mark, is_sure)
            or judge_dates(values)
            or _mixed(values)
        )
    if _DATE_NAME.search(column.name) and all(map(_SERIAL_DAY.fullmatch, values)):
        verdict.notes.append(
            "may hold a spreadsheet's day numbers. If so, add them to DATE '1899-12-30'."
        )
    if marks and verdict.forms is not None:
        verdict.marks = marks
        verdict.notes.append(f"has {', '.join(map(excerpt, sorted(marks)))} read as NULL.")
    return verdict


def _any_mark() -> str:
    return "|".join(map(re.escape, sorted(_MISSING)))


def _mixed(values: list[str]) -> Verdict:
    """Text. If it looks as though numbers or dates were meant, the note says what is in the way."""
    if all(map(_CLOCK.fullmatch, values)) and not all(map(_TIME_OF_DAY.fullmatch, values)):
        return text(
            f"stays text, so {excerpt(values[0])} sorts and compares as text. Cast it with "
            "::INTERVAL, which reads hours first; epoch() of that gives seconds."
        )
    for kind, test in (("number", is_number), ("date", is_date)):
        others = [value for value in values if not test(value)]
        if others and len(others) * 2 <= len(values):
            return text(
                f"stays text, because {excerpt(others[0])} is not a {kind}. "
                "It sorts and compares as text; TRY_CAST gives NULL for such values."
            )
    return text()
