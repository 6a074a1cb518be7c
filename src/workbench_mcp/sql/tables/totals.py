"""Finds the rows that are labelled as a total or a balance, and equal what they sum."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import pairwise, permutations

from workbench_mcp.sql.engine import literal
from workbench_mcp.sql.tables.cells import amounts, is_date
from workbench_mcp.sql.tables.columns import TextTable
from workbench_mcp.sql.tables.loading import Doubt, excerpt

_WORDS = (
    "(?:grand |sub-? ?|sous-)?totals?|totale|totaal|totalt|sum|summa|suma|razem|celkem"
    "|(?:gesamt|zwischen|end)?summe|gesamt(?:betrag|ergebnis)?|ergebnis|insgesamt|итого|всего"
    "|合計|合计|総計|总计|小計|小计"
)
_BARE = rf"(?:{_WORDS})(?: général| general)?(?: ?\(.*\))? ?:?"
_BALANCE = (
    "(?:(?:opening|closing|beginning|starting|ending|previous|new|final) balance|balance (?:brought"
    " |carried )?forward|balance [bc]/[fd]|(?:anfangs|end|schluss)(?:saldo|bestand)|(?:alter|neuer)"
    " (?:kontostand|saldo)|(?:saldo|solde) (?:ini[tc]ial|final)|(?:ancien|nouveau) solde)"
    "(?:[ :].*)?"
)
LABEL = f"(?i)(?:{_WORDS})(?:[ :(].*)?|.* (?:{_WORDS}):?|{_BALANCE}|(?:balance|saldo|solde):?"
"""RE2 reads it too."""
_NUMERIC = ("BIGINT", "HUGEINT", "DECIMAL", "DOUBLE")
_LABEL_COLUMNS = 20


@dataclass
class _Row:
    id: int
    cells: Sequence[str]
    values: dict[int, set[Decimal]]
    """By column of numbers."""
    since: Sequence[Decimal]
    """The sums of the ordinary rows since the last row of this kind, and their count."""
    above: Sequence[Decimal] = ()
    """The same, of all records above it."""

    @property
    def label(self) -> str:
        return next((cell for cell in self.cells if re.fullmatch(LABEL, cell)), "")

    def is_named(self, pattern: str) -> bool:
        return bool(re.fullmatch(pattern, self.label, re.IGNORECASE))


def leave_out(table: TextTable) -> tuple[dict[int, str], list[Doubt]]:
    """Takes them out of `table`. Returns their labels by row id."""
    raw = table.loading.create_table(f"FROM {table.rows}")
    rows, end = _candidates(table, raw)
    labels: dict[int, str] = {}
    unsure = []
    sums = [Decimal(0)] * len(end)
    # For each column, the sums at which a group of rows may start, with the least count there.
    starts = [{Decimal(0): Decimal(0)} for _ in end]
    for row, following in zip(rows, [*(row.since for row in rows[1:]), end], strict=False):
        row.above = sums = [a + b for a, b in zip(sums, row.since, strict=True)]
        counts = [
            max(
                (sums[-1] - starts[n].get(sums[n] - value, sums[-1]) for value in values), default=0
            )
            for n, values in row.values.items()
            if any(values)
        ]
        is_dated, is_bare = any(map(is_date, row.cells)), row.is_named(_BARE)
        if not row.label:
            is_total = min(counts, default=0) > 1
            unsure += [row] if is_total else []
        elif is_bare or row.is_named(f"{_BALANCE}|balance|saldo"):
            heads = (
                is_bare
                and not is_dated
                and any(v and following[n] == v for n, vs in row.values.items() for v in vs)
            )
            is_total = max(counts, default=0) > (is_bare and is_dated) or heads
            unsure += [row] if is_bare and counts and not (is_total or is_dated) else []
        else:  # A record has a date, or all its cells, even if its name begins with "Total".
            is_total = not is_dated and max(counts, default=0) > all(row.cells)
        if is_total:
            labels |= {row.id: row.label} if row.label else {}
            for n, start in enumerate(starts):
                start.setdefault(sums[n], sums[-1])
        elif not row.is_named(_BALANCE):
            own = [max(row.values.get(n) or [Decimal(0)], key=abs) for n in range(len(end) - 1)]
            sums = [a + b for a, b in zip(sums, [*own, Decimal(1)], strict=True)]
    balances = [row for row in rows if row.is_named(f"{_BALANCE}|balance|saldo|solde")]
    for first, second in pairwise(balances):
        if _are_balanced(first, second):
            labels |= {first.id: first.label, second.id: second.label}
    unsure += [r for r in balances if r.id not in labels and r.is_named(_BALANCE) and r.values]
    table.rows = f"(FROM {raw} WHERE NOT {_among(labels)})"
    table.see()
    return labels, [_doubt(row) for row in unsure[:1]]


def _candidates(table: TextTable, raw: str) -> tuple[list[_Row], list[Decimal]]:
    """The rows with a label or with nothing but numbers, and the sums after the last of them."""
    fetch, cells = table.loading.fetch, [column.cell for column in table.columns]
    tests = (f"regexp_full_match({cell}, {literal(LABEL)})" for cell in cells[:_LABEL_COLUMNS])
    labelled = fetch(f"SELECT rowid FROM {raw} WHERE {' OR '.join(tests)}")
    is_labelled = _among(id for (id,) in labelled)
    others = replace(
        table,
        rows=f"(FROM {raw} WHERE NOT {is_labelled})",
        columns=[replace(c) for c in table.columns],
    )
    others.see()
    pairs = list(zip(cells, others.settle(), strict=True))
    numbers = {
        index: v.value(c) for index, (c, v) in enumerate(pairs) if v.type.startswith(_NUMERIC)
    }
    words = (cell for index, cell in enumerate(cells) if not index or index not in numbers)
    found = table.loading.create_table(
        f"""SELECT rowid AS id, * FROM {raw}
        WHERE {is_labelled} OR coalesce({", ".join(words)}) IS NULL"""
    )
    totals = ", ".join(
        [*(f"coalesce(round(sum({value}), 6), 0)" for value in numbers.values()), "count(*)"]
    )
    sums: dict[int | None, list[Decimal]] = defaultdict(lambda: [Decimal(0)] * (len(numbers) + 1))
    for id, *values in fetch(
        f"""SELECT id, {totals} FROM (SELECT rowid AS n, * FROM {raw})
        ASOF LEFT JOIN (SELECT id FROM {found}) ON n <= id
        WHERE n IS DISTINCT FROM id GROUP BY id"""
    ):
        sums[id] = [Decimal(str(value)) for value in values]
    rows = []
    for id, *row in fetch(f"FROM {found} ORDER BY id"):
        worth = {
            n: {round(a, 6) for a in amounts(row[i]) if abs(a) < 1e20}
            for n, i in enumerate(numbers)
            if row[i]
        }
        rows.append(_Row(id, [cell or "" for cell in row], worth, sums[id]))
    return rows, sums[None]


def _are_balanced(first: _Row, second: _Row) -> bool:
    """Whether they differ by the movements between them, in one column or as debit and credit."""
    moved = [b - a for a, b in zip(first.above[:-1], second.above, strict=False)]
    moved += [a + sign * b for a, b in permutations(moved, 2) for sign in (1, -1)]
    old, new = (set().union(*row.values.values()) for row in (first, second))
    return any(abs(b - a) in map(abs, moved) for a in old for b in new)


def _among(ids: Iterable[int]) -> str:
    return (
        f"(rowid IN (SELECT unnest(string_split('{' '.join(map(str, [-1, *ids]))}', ' '))::BIGINT))"
    )


def _doubt(row: _Row) -> Doubt:
    why = "is not the sum of the rows beside it" if row.label else "has no label"
    return Doubt(
        f"The row {excerpt(', '.join(filter(None, row.cells)))} may be a total, but {why}",
        'Set "keep_totals": true, and leave out with WHERE the rows that are no records.',
    )
