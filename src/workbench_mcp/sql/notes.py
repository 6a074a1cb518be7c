"""Keeps a reply's `notes` within their share of it."""

from collections.abc import Iterable, Sequence

from workbench_mcp.calls import compact_json

NOTES_ROOM = 5_000
_NOTE_LIMIT = 700
_NAMES_LIMIT = 300


def by_table(tables: Iterable[tuple[str, Sequence[str]]]) -> list[str]:
    """Each note after the tables that it is about. A workbook's sheets often have the same."""
    owners: dict[str, list[str]] = {}
    for name, notes in tables:
        for note in notes:
            groups = owners.setdefault(note, [])
            if groups and len(groups[-1]) + len(name) < _NAMES_LIMIT:
                groups[-1] += f", {name}"
            else:
                groups.append(name)
    return [f"{names}: {note}" for note, groups in owners.items() for names in groups]


def within_room(notes: Sequence[str]) -> list[str]:
    kept: list[str] = []
    room = NOTES_ROOM
    unique = list(dict.fromkeys(notes))
    for note in unique:
        text = note if len(note) <= _NOTE_LIMIT else f"{note[:_NOTE_LIMIT]}…"
        room -= len(compact_json(text)) + 1
        if room < 0:
            left = len(unique) - len(kept)
            return [*kept, f"{left} more notes are left out. describe_schema gives each table's."]
        kept.append(text)
    return kept
