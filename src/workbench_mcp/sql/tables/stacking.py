"""Stacks the tables of a glob's files by column name."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from duckdb import DuckDBPyRelation

from workbench_mcp.sql.engine import distinct_names, listed, literal, quoted
from workbench_mcp.sql.listing import DataFile
from workbench_mcp.sql.options import TableSpec
from workbench_mcp.sql.tables import currencies
from workbench_mcp.sql.tables.cells import NO_TYPE
from workbench_mcp.sql.tables.loading import Doubt, Loading, Note, Part

_FAMILIES = {"hugeint": "bigint", "decimal": "bigint", "double": "bigint", "timestamp": "date"}


def stack(
    loading: Loading,
    files: Sequence[DataFile],
    load: Callable[[DataFile, TableSpec], Part],
) -> Part:
    options = loading.options
    # JSON Lines with no records has no header either.
    files = [
        f for f in files if f.source.size or not f.name.endswith((".jsonl", ".ndjson"))
    ] or files
    parts = {file: load(file, options) for file in files}
    # What one export leaves open, such as the order of day and month, the others may settle.
    settled = {pair for part in parts.values() for pair in part.settled}
    agreed = {
        key: value for key, value in settled if sum(key == other for other, _ in settled) == 1
    }
    for file, part in parts.items():
        if wanted := {
            d.option: agreed[d.option]
            for d in part.doubts
            if d.option in agreed and not getattr(options, d.option)
        }:
            parts[file] = load(file, replace(options, **wanted))  # type: ignore[arg-type]
    whole = Part("", is_typed=all(part.is_typed for part in parts.values()))
    names: dict[str, str] = {}
    types: dict[str, dict[str, str]] = {}
    extra: dict[DataFile, str] = dict.fromkeys(files, "")
    doubts: dict[tuple[str, str], list[tuple[str, Doubt]]] = {}
    count = 0
    for file, part in parts.items():
        table = loading.connection.table(part.table)
        for name in _empty_text(table) if part.is_typed else ():  # SQLite gives it no other type.
            loading.fetch(
                f"ALTER TABLE {part.table} ALTER {quoted(name)} TYPE {NO_TYPE} USING NULL"
            )
        table = loading.connection.table(part.table)
        for name, kind in zip(table.columns, table.types, strict=True):
            types.setdefault(names.setdefault(name.lower(), name), {})[file.name] = kind.id
        whole.notes += part.notes
        for own in part.doubts:
            doubts.setdefault((own.column.lower(), own.remedy), []).append((file.name, own))
        for name, ids in part.repeats.items():
            whole.repeats.setdefault(name, []).extend(count + id for id in ids)
        count += len(table)
    whole.doubts += map(_merged, doubts.values())
    shared = {file for by_file in types.values() if len(by_file) > 1 for file in by_file}
    if files[1:] and (odd := [file.name for file in files if file.name not in shared]):
        cause = f"No other file has any column of {listed(odd)}"
        whole.doubts.append(Doubt(cause, 'Narrow the glob, or set "header_row".'))
    for name, by_file in types.items():
        families = {
            _FAMILIES.get(kind, kind): file
            for file, kind in by_file.items()
            if (kind != "null" and not kind.endswith("int")) or kind == "bigint"
        }
        if len(families) > 1 and all(d.column != name for d in whole.doubts):
            cause = f"Column {name} is of different types in {' and '.join(families.values())}"
            whole.doubts.append(
                Doubt(
                    cause,
                    'Name it in "as_text", or set "nulls".',
                    name,
                    is_plain=set(by_file.values()) <= {"bigint", "varchar"},
                )
            )
        if lacking := [file.name for file in files if file.name not in by_file]:
            whole.notes.append(
                Note(f"Column {name} is NULL for the files that lack it", lacking, [name])
            )
        units = {
            file: unit
            for file, part in parts.items()
            for own, unit in part.currencies.items()
            if own.lower() == name.lower()
        }
        doubt = next((d for d in whole.doubts if d.currency and d.column == name), None)
        if not doubt and currencies.are_several(units.values()):
            whole.doubts.append(doubt := currencies.mixed(name, set(units.values()), list(types)))
        for file, unit in units.items() if doubt else ():
            extra[file] += f", {literal(unit)} AS {quoted(doubt.currency if doubt else '')}"
    label = quoted(distinct_names([*types, "source_file"], fold=True)[-1])
    selects = (
        f"SELECT *{extra[f]}, {literal(f.name)} AS {label} FROM {p.table}" for f, p in parts.items()
    )
    whole.table = loading.create_table(
        f"SELECT * EXCLUDE ({label}), {label} FROM ({' UNION ALL BY NAME '.join(selects)})"
    )
    return whole


def _empty_text(table: DuckDBPyRelation) -> list[str]:
    texts = [n for n, kind in zip(table.columns, table.types, strict=True) if kind.id == "varchar"]
    return [n for n in texts if not table.filter(f"{quoted(n)} IS NOT NULL").limit(1).fetchall()]


def _merged(alike: list[tuple[str, Doubt]]) -> Doubt:
    (file, first), *others = alike
    return replace(
        first,
        cause=f"In {file}{f' and {len(others)} more' * bool(others)}: {first.cause}",
        is_plain=all(doubt.is_plain for _, doubt in alike),
        is_only_for_sums=all(doubt.is_only_for_sums for _, doubt in alike),
        blank={name for name in first.blank if all(name in d.blank for _, d in others)},
        strays=list(dict.fromkeys(value for _, doubt in alike for value in doubt.strays)),
    )
