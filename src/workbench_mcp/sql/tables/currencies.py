"""Finds amounts that are in several currencies, and the column that tells them apart."""

import re
from collections.abc import Iterable, Iterator, Sequence

from duckdb import DuckDBPyRelation

from workbench_mcp.sql.engine import distinct_names, listed, quoted
from workbench_mcp.sql.tables.loading import Doubt

_CURRENCY = re.compile("currency(?:code)?|ccy|w(?:ä|ae)hrung|devise|moneda|valuta")
_AMOUNT = re.compile(
    "amount|price|total|value|gross|net|fee|cost|revenue|sales|salary|balance|debit|credit"
    "|betrag|umsatz|preis|montant|importe|bedrag"
)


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


def by_column(table: DuckDBPyRelation, as_text: Sequence[str]) -> Iterator[Doubt]:
    """Where a column names the currency: Currency for Amount, Local currency for Local amount."""
    types = {name: kind.id for name, kind in zip(table.columns, table.types, strict=True)}

    def rests(words: re.Pattern[str], *ids: str) -> dict[str, str]:
        bare = {n: re.sub(r"[\W_]|unit", "", n.lower()) for n in types if types[n] in ids}
        return {n: words.sub("", text) for n, text in bare.items() if words.search(text)}

    amounts = rests(_AMOUNT, "bigint", "hugeint", "decimal", "double")
    for currency, rest in rests(_CURRENCY, "varchar").items():
        own = [name for name in amounts if rest in {amounts[name], name.lower()}]
        if own and currency.lower() not in map(str.lower, as_text):
            found = table.project(f"upper({quoted(currency)})").distinct().fetchall()
            if len(units := [unit for (unit,) in found if unit]) > 1:
                yield from (mixed(name, units, (), currency) for name in own)
