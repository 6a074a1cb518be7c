"""Keeps a reply's `notes` within their share of it."""

from collections.abc import Sequence

from workbench_mcp.calls import compact_json

NOTES_ROOM = 5_000
_NOTE_LIMIT = 700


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
