"""Finds the rows that are labelled as a total or a balance, and equal what they sum."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from itertools import pairwise, permutations
from math import isclose

from workbench_mcp.sql.engine import literal, quoted
from workbench_mcp.sql.tables.cells import MONTH, amounts, format_of
from workbench_mcp.sql.tables.columns import TextTable
from workbench_mcp.sql.tables.loading import Doubt, Loading, excerpt

_WORD = (
    "(?:(?:grand[ -]?|sub-? ?|sous-|sub|eind)?total[esit]?|(?:sub|eind)?totaal|sum|summa|suma|soma"
    "|(?:gesamt|zwischen|end)?summe|gesamt(?:betrag|ergebnis)?|ergebnis|insgesamt|razem|celkem"
    "|spolu|skupaj|ukupno|összesen|yhteensä|kokku|i alt|toplam|jumlah|tổng cộng|σύνολο|итого?|всего"
    "|всього|разом|المجموع|الإجمالي|סה.כ|รวม|कुल|[合総總总小][計计]|[합총소]계)"
)
# By kind of label, the surest first.
_LABELS = {
    "total": rf"(?:(?:month|week|year|quarter)(?:ly)? |daily |page |net |{MONTH} )?{_WORD}"
    rf"(?: amount| due| g[eé]n[eé]ral| (?:for|of|für) .*| {MONTH}(?: [0-9]+)?| ?[:(].*)?",
    "balance": "(?:(?:opening|closing|beginning|starting|ending|previous|final) balance"
    "|(?:balance )?(?:(?:brought|carried) forward|[bc]/[fd]wd)|balance (?:forward|[bc]/[fd])"
    "|(?:anfangs|eröffnungs|end|schluss|begin|eind|start|slut|alku|loppu)(?:saldo|bestand)"
    "|(?:alter|neuer|(?:inn?|ut)gående) (?:kontostand|saldo)|(?:ancien|nouveau) solde"
    "|(?:saldo|solde) (?:ini[tcz]iale?|finale?|anterior|précédent|początkowe|końcowe)"
    "|(?:počáteční|konečný) zůstatek|(?:в|ис)ходящий остаток|期[初末](?:余额|残高))(?:[ :].*)?",
    "loose balance": "balance|saldo|solde|kontostand",
    "new balance": "new balance",  # Also a shop.
    "name": f"{_WORD} .*|.* {_WORD}",  # Total North, but also Total Fuels.
    "summary": r"average|mean|median|overall|all(?: \S+s)?|durchschnitt|mittelwert|moyenne"
    "|(?:net|gross|operating) (?:income|profit|loss|result|margin)",
}
_EDGE = "[-*=_ :.]*"
LABEL = f"{_EDGE}(?i:{'|'.join(_LABELS.values())}){_EDGE}"
"""RE2 reads it too."""
_NUMERIC = ("BIGINT", "HUGEINT", "DECIMAL", "DOUBLE")
_LABEL_COLUMNS = 20


@dataclass
class _Row:
    id: int
    cells: Sequence[str]
    label: str
    values: dict[int, set[Decimal]]
    """By column of numbers."""
    is_sparse: bool
    """It lacks a name or a date that records have."""
    since: Sequence[Decimal]
    """The sums of the ordinary rows since the last row of this kind, and their count."""
    above: Sequence[Decimal] = ()
    """The same, of all records above it."""

    @cached_property
    def kind(self) -> str:
        bare = self.label.strip("-*=_ :.")
        return next((k for k, words in _LABELS.items() if re.fullmatch(words, bare, re.I)), "")

    @property
    def numbers(self) -> set[Decimal]:
        return set().union(*self.values.values())


def leave_out(table: TextTable) -> tuple[dict[int, str], list[Doubt]]:
    """Takes them out of `table`. Returns their labels by row id."""
    raw = table.loading.create_table(f"FROM {table.rows}")
    rows, end = _candidates(table, raw)
    if any(row.label.lower().startswith("previous") for row in rows):
        for row in rows:
            row.kind = "balance" if row.kind == "new balance" else row.kind
    found, unsure = _totals(rows, end)
    # A label that mostly does not add up names a group of records, as ALL does a leukaemia.
    uses, hits = (Counter(row.label for row in some) for some in (rows, found))
    suspects = {
        *hits,
        *(a.label for a, b in pairwise(rows) if (a.id + 1, a.label) == (b.id, b.label)),
    }
    groups = [
        r
        for r in rows
        if r.kind in {"name", "summary"}
        and r.label in suspects
        and uses[r.label] > 2 * hits[r.label] + 1
    ]
    for row in groups:
        row.kind = "record"
    found, unsure = _totals(rows, end) if groups else (found, unsure)
    balances = [row for row in rows if row.kind in {"balance", "loose balance"}]
    for pair in pairwise(balances):
        found += pair if _are_balanced(*pair) else ()
    labels = {row.id: row.label for row in found}
    for row in (row for row in balances if row.id not in labels and row.kind == "balance"):
        beside = table.loading.fetch(f"FROM {raw} WHERE rowid IN ({row.id - 1}, {row.id + 1})")
        if any(_continues(row, other) for other in beside):
            labels[row.id] = row.label
        elif row.values:
            unsure.append(row)
            break
    table.rows = f"(FROM {raw} WHERE NOT {_among(labels)})"
    table.see()
    doubts = [doubt_about(", ".join(filter(None, row.cells))) for row in unsure[:1]]
    return dict(sorted(labels.items())), doubts


def unknown_label(loading: Loading, table: str, last: Sequence[str]) -> list[Doubt]:
    """A `last` row may be a total in any language, if chance hardly explains its sum."""
    precise = (cell for cell in last if len(re.sub(r"\D", "", cell).strip("0")) > 2)
    doubled = [2 * float(amount) for cell in precise for amount in amounts(cell)]
    described = loading.connection.table(table)
    sums = [
        f"if(count({name}) > 3, fsum({name}::DOUBLE), 0)"
        for name, kind in zip(map(quoted, described.columns), described.types, strict=True)
        if doubled and str(kind).startswith(_NUMERIC)
    ]
    (found,) = loading.fetch(f"SELECT {', '.join(sums)} FROM {table}") if sums else [()]
    is_sum = any(isclose(a, b, rel_tol=1e-12) for a in found for b in doubled)
    return [doubt_about(", ".join(filter(None, last)))] if is_sum else []


def _totals(rows: list[_Row], end: Sequence[Decimal]) -> tuple[list[_Row], list[_Row]]:
    """Those that are totals, and those that may be."""
    found: list[_Row] = []
    unsure: list[_Row] = []
    sums = [Decimal(0)] * len(end)
    # For each column, the sums at which a group of rows may start, with the least count there.
    starts = [{Decimal(0): Decimal(0)} for _ in end]
    for row, following in zip(rows, [*(row.since for row in rows[1:]), end], strict=False):
        row.above = sums = [a + b for a, b in zip(sums, row.since, strict=True)]
        # Of how many rows each of its numbers is the sum. Zero is the sum of too many things.
        spans = [
            max(sums[-1] - starts[n].get(sums[n] - value, sums[-1]) for value in values)
            for n, values in row.values.items()
            if any(values) or (values and row.kind == "total" and not any(row.numbers))
        ]
        span, is_dated = max(spans, default=0), any(map(format_of, row.cells))
        is_record, is_last = is_dated and not row.is_sparse, row is rows[-1] and not end[-1]
        if not row.label:
            is_total = is_unsure = min(spans, default=0) > 1
        elif row.kind == "total":
            heads = any(v and following[n] == v for n, vs in row.values.items() for v in vs)
            counts = is_last and str(sums[-1]) in re.findall("[0-9.,]+", " ".join(row.cells))
            is_total = span > is_dated or (not is_dated and (heads or (counts and not spans)))
            is_unsure = not is_total and not is_record and bool(spans or is_last)
        elif row.kind in {"name", "summary"}:
            # One number of several may well equal a sum, as in a column of ones and zeros.
            is_sum = min(spans, default=0) > 1 if row.kind == "summary" else span > is_dated
            is_total = is_sum and not is_record
            is_odd = row.is_sparse or (row.kind == "summary" and bool(found or is_last or span > 1))
            is_unsure = not is_total and not is_dated and bool(spans) and is_odd
        else:
            is_total, is_unsure = row.kind not in {"new balance", "record"} and span > 0, False
        if is_total and row.label:
            found.append(row)
            while unsure and unsure[-1].label and unsure[-1].above[-1] >= sums[-1] - span:
                unsure.pop()  # This total counts it as a record.
        unsure += [row] if is_unsure else []
        if is_total:
            for n, start in enumerate(starts):
                start.setdefault(sums[n], sums[-1])
        elif row.kind not in {"balance", "loose balance"}:
            own = [max(row.values.get(n) or [Decimal(0)], key=abs) for n in range(len(end) - 1)]
            sums = [a + b for a, b in zip(sums, [*own, Decimal(1)], strict=True)]
    # A subtotal seldom comes alone, so this may be a name with a sum by chance.
    is_lone = len(found) == 1 and found[0].kind == "name" and not found[0].is_sparse
    if is_lone and found[0].above[-1] < sums[-1] + end[-1]:
        words = [cell for cell in found[0].cells if cell and not amounts(cell)]
        is_record = found[0].above[-1] < 2 or any(word not in found[0].label for word in words)
        return [], unsure if is_record else unsure + found
    return found, unsure


def _candidates(table: TextTable, raw: str) -> tuple[list[_Row], list[Decimal]]:
    """The rows with a label or with nothing but numbers, and the sums after the last of them."""
    fetch, cells = table.loading.fetch, [column.cell for column in table.columns]
    has_header = not all(column.is_unnamed for column in table.columns)
    # A label outside the header, beside a record, belongs to a box at the table's side.
    tests = (
        f"WHEN regexp_full_match({c.cell}, {literal(LABEL)})"
        f"{' AND c0 IS NULL' * bool(n and has_header and c.is_unnamed)} THEN {c.cell}"
        for n, c in enumerate(table.columns[:_LABEL_COLUMNS])
    )
    labels = dict(fetch(f"SELECT rowid, CASE {' '.join(tests)} END AS l FROM {raw} WHERE l <> ''"))
    records = f"(FROM {raw} WHERE NOT {_among(labels)})"
    others = replace(table, rows=records, columns=[replace(c) for c in table.columns])
    others.see()
    pairs = enumerate(zip(cells, others.settle(), strict=True))
    numbers = {
        n: v.value(cell) if v.type.startswith(_NUMERIC) else f"epoch({v.value(cell)})"
        for n, (cell, v) in pairs
        if v.type.startswith(_NUMERIC) or v.type in {"TIME", "INTERVAL"}  # As in a timesheet.
    }
    words = {n: cell for n, cell in enumerate(cells) if not n or n not in numbers}
    is_bare = f"coalesce({', '.join(words.values())}) IS NULL"
    tests = (f"count({cell}) >= 0.9 * greatest(count(*), 1)" for cell in words.values())
    (are_usual,) = fetch(f"SELECT {', '.join(tests)} FROM {records} WHERE NOT {is_bare}")
    # Where it is common to have no label, that is no sign of a total.
    is_bare += f" AND (SELECT count_if({is_bare}) < 10 + count(*) / 3 FROM {raw})"
    usual = [n for n, is_usual in zip(words, are_usual, strict=True) if is_usual]
    found = table.loading.create_table(
        f"SELECT rowid AS id, * FROM {raw} WHERE {_among(labels)} OR {is_bare}"
    )
    totals = "".join(f"coalesce(round(sum({value}), 6), 0), " for value in numbers.values())
    sums: dict[int | None, list[Decimal]] = defaultdict(lambda: [Decimal(0)] * (len(numbers) + 1))
    for id, *values in fetch(
        f"""SELECT id, {totals} count(*) FROM (SELECT rowid AS n, * FROM {raw})
        ASOF LEFT JOIN (SELECT id FROM {found}) ON n <= id
        WHERE n IS DISTINCT FROM id GROUP BY id"""
    ):
        sums[id] = [Decimal(str(value)) for value in values]
    rows = []
    for id, *row in fetch(f"FROM {found} ORDER BY id"):
        worth = {n: own for n, i in enumerate(numbers) if (own := amounts(row[i] or ""))}
        # The label may stand where records have their date or number.
        is_sparse = any(not row[n] for n in usual) or any(
            row[i] == labels.get(id, 0) for i in numbers
        )
        rows.append(
            _Row(id, [c or "" for c in row], labels.get(id, ""), worth, is_sparse, sums[id])
        )
    return rows, sums[None]


def _are_balanced(first: _Row, second: _Row) -> bool:
    """Whether they differ by the movements between them, in one column or as debit and credit."""
    moved = [b - a for a, b in zip(first.above[:-1], second.above, strict=False)]
    moved += [a + sign * b for a, b in permutations(moved, 2) for sign in (1, -1)]
    return any(abs(b - a) in map(abs, moved) for a in first.numbers for b in second.numbers)


def _continues(balance: _Row, record: Sequence[str | None]) -> bool:
    """Whether a record's running balance is this one, before or after its own amount."""
    return any(
        abs(running - own) in {0, abs(amount)}
        for one, other in permutations((amounts(cell or "") for cell in record[:_LABEL_COLUMNS]), 2)
        for running in one
        for amount in other
        for own in balance.numbers
    )


def _among(ids: Iterable[int]) -> str:
    listed = " ".join(map(str, [-1, *ids]))
    return f"(rowid IN (SELECT unnest(string_split('{listed}', ' '))::BIGINT))"


def doubt_about(row: str) -> Doubt:
    return Doubt(
        f"The row {excerpt(row)} may be a total or a record",
        'Set "keep_totals": true, and leave out with WHERE the rows that are no records.',
    )
