"""Finds amounts that are in several currencies, and the column that tells them apart."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from duckdb import DuckDBPyRelation

from workbench_mcp.sql.engine import distinct_names, listed, quoted
from workbench_mcp.sql.tables.cells import CODES
from workbench_mcp.sql.tables.loading import Doubt, is_used

_CURRENCY = re.compile(
    "currency(?:code)?|ccy|^curr?$|w(?:ä|ae)hrung|devise|divisa|mon?eda|valuta|waluta|валюта|币种|通貨"
)
_AMOUNT = re.compile(
    "amount|price|total|value|gross|net|fee|cost|revenue|sales|salary|balance|debit|credit|paid"
    "|betrag|brutto|saldo|umsatz|preis|montant|import[eo]|valor|bedrag|kwota|сумма|金[额額]"
)
_NO_AMOUNT = re.compile(
    r"(?i)usd|eur|gbp|chf|[$€£]|base|home|converted|reporting|count|rate|kurs|qty|quantity|hours"
    r"|year|population|(\b|_)(id|no|nr)\b"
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


def are_several(units: Iterable[str]) -> bool:
    return len({{"€": "EUR", "£": "GBP", "US$": "USD"}.get(unit, unit) for unit in units}) > 1


def is_wanted(column: str, sql: str | None, first: str | None = None) -> bool:
    """Whether to load it for a query. A currency bears on amounts without being named."""
    return is_used(column, sql) or _is_currency(column, first)


def _is_currency(column: str, first: str | None = None) -> bool:
    return bool(_CURRENCY.search(_bare(column))) or first in CODES.split("|")


def _bare(name: str) -> str:
    return re.sub(r"[\W_]|unit", "", name.lower())


def by_column(table: DuckDBPyRelation, as_text: Sequence[str], is_typed: bool) -> Iterator[Doubt]:
    types = {name: kind.id for name, kind in zip(table.columns, table.types, strict=True)}
    texts = [n for n in types if types[n] == "varchar" and not is_typed]
    top = table.limit(1).project(", ".join(map(quoted, texts))).fetchall() if texts else []
    for currency, own in amounts_by_currency(
        types, dict(zip(texts, *top, strict=True)) if top else {}
    ):
        if own and currency.lower() not in map(str.lower, as_text):
            found = table.project(f"upper({quoted(currency)})").distinct().fetchall()
            units = {unit for (unit,) in found if unit}
            more = f' If that is not its currency, name {quoted(currency)} in "as_text".' * bool(
                top
            )
            if are_several(units if _is_currency(currency) else units & {*CODES.split("|")}):
                doubts = (mixed(name, units, (), currency) for name in own)
                yield from (replace(doubt, remedy=doubt.remedy + more) for doubt in doubts)


def amounts_by_currency(
    types: Mapping[str, str], first: Mapping[str, str | None] | None = None
) -> Iterator[tuple[str, list[str]]]:
    """Where a column names the currency: Currency for Amount, Local currency for Local amount.

    With the `first` record's text, it also goes by values, for names that it does not know.
    """
    numbers = [n for n in types if types[n] in {"bigint", "hugeint", "decimal", "double"}]
    amounts = [n for n in numbers if _AMOUNT.search(_bare(n)) or n.lower().startswith("sum(")]
    found = [n for n in types if types[n] == "varchar" and _is_currency(n, (first or {}).get(n))]
    for currency in found:
        rest = _CURRENCY.sub("", _bare(currency))
        own = [n for n in numbers if rest in {_bare(n), n in amounts and _AMOUNT.sub("", _bare(n))}]
        if not own and len(found) == 1:
            before = [a for a, b in pairwise(types) if b == currency and a in numbers]
            others = [n for n in numbers if types[n] == "decimal"] or before if first else []
            own = [n for n in amounts or others if not _NO_AMOUNT.search(n)]
        yield currency, own
