"""Finds amounts that are in several currencies, and the column that tells them apart."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from duckdb import DuckDBPyRelation

from workbench_mcp.sql.engine import distinct_names, listed, quoted
from workbench_mcp.sql.tables.loading import Doubt, is_used

_CURRENCY = re.compile("currency(?:code)?|ccy|w(?:ä|ae)hrung|devise|moneda|valuta")
_AMOUNT = re.compile(
    "amount|price|total|value|gross|net|fee|cost|revenue|sales|salary|balance|debit|credit"
    "|betrag|umsatz|preis|montant|importe|bedrag"
)
_CONVERTED = re.compile(r"(?i)usd|eur|gbp|chf|[$€£]|base|home|converted|reporting|count|rate")


def mixed(name: str, units: Iterable[str], taken: Sequence[str], currency: str = "") -> Doubt:
    """Without a `currency` column, it names a new one that is not `taken`."""
    currency = currency or distinct_names([*taken, f"{name}_currency"], fold=True)[-1]
    return Doubt(
        f"Column {name} is in several currencies ({listed(sorted(units))})",
        f"Put {quoted(currency)} first in GROUP BY and ORDER BY, choose one with WHERE, or join "
        "on it and multiply by a rate.",
        name,
        currency,
    )


def is_named(column: str) -> bool:
    return bool(_CURRENCY.search(column.lower()))


def is_wanted(column: str, sql: str | None) -> bool:
    """Whether to load it for a query. A currency bears on amounts without being named."""
    return is_used(column, sql) or is_named(column)


def by_column(table: DuckDBPyRelation, as_text: Sequence[str]) -> Iterator[Doubt]:
    types = {name: kind.id for name, kind in zip(table.columns, table.types, strict=True)}
    for currency, own in amounts_by_currency(types):
        if own and currency.lower() not in map(str.lower, as_text):
            found = table.project(f"upper({quoted(currency)})").distinct().fetchall()
            if len(units := [unit for (unit,) in found if unit]) > 1:
                yield from (mixed(name, units, (), currency) for name in own)


def amounts_by_currency(types: Mapping[str, str]) -> Iterator[tuple[str, list[str]]]:
    """Where a column names the currency: Currency for Amount, Local currency for Local amount."""
    bare = {name: re.sub(r"[\W_]|unit", "", name.lower()) for name in types}
    numbers = [n for n in types if types[n] in {"bigint", "hugeint", "decimal", "double"}]
    for currency in (n for n in types if types[n] == "varchar" and _CURRENCY.search(bare[n])):
        rest, amounts = (
            _CURRENCY.sub("", bare[currency]),
            [n for n in numbers if _AMOUNT.search(bare[n])],
        )
        own = [
            n
            for n in numbers
            if rest == bare[n] or (n in amounts and rest == _AMOUNT.sub("", bare[n]))
        ]
        if not own and sum(map(is_named, types)) == 1:  # As beside "Invoice amount" or "sum(n)".
            own = [
                n
                for n in numbers
                if (n in amounts or n.lower().startswith("sum(")) and not _CONVERTED.search(n)
            ]
        yield currency, own
