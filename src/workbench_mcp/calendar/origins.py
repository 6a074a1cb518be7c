"""Which events Workbench wrote. Any other is other people's text, whoever it names."""

import re
from collections.abc import Iterable

import sqlalchemy as sa

from workbench_mcp.calendar.ical import Component
from workbench_mcp.calendar.people import fingerprint_without_answers
from workbench_mcp.state.database import StateDatabase

ORIGIN = "X-WORKBENCH-ORIGIN"
"""On an imported item, and never exported: tells which calendar it came from."""

_OWN_UID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")
_own_events = sa.table("own_events", sa.column("fingerprint"))
_keep = sa.text("INSERT INTO own_events (fingerprint) VALUES (:fingerprint) ON CONFLICT DO NOTHING")


def is_imported(item: Component) -> bool:
    """Of one in the local calendar. Earlier versions left no mark, but our UIDs are of one form."""
    return bool(item.first(ORIGIN)) or not _has_own_uid(item)


class OwnEvents:
    """Of those on servers. They are known by their content, as whoever shares a calendar can copy
    any mark, and can edit an event of ours."""

    def __init__(self, database: StateDatabase) -> None:
        self._database = database
        self._known: set[str | None] = set()

    def __contains__(self, item: Component) -> bool:
        if not _has_own_uid(item):
            return False
        if (key := fingerprint_without_answers(item)) not in self._known:
            with self._database.reading() as connection:
                column = _own_events.c.fingerprint
                self._known.update(connection.scalars(sa.select(column).where(column == key)))
        return key in self._known

    def expect(self, items: Iterable[Component | None]) -> None:
        """These have just been composed here, and may be about to be written."""
        self._known.update(fingerprint_without_answers(item) for item in items if item)

    def keep(self, items: Iterable[Component | None]) -> None:
        if rows := [{"fingerprint": fingerprint_without_answers(item)} for item in items if item]:
            with self._database.writing() as connection:
                connection.execute(_keep, rows)


def _has_own_uid(item: Component) -> bool:
    return any(_OWN_UID.fullmatch(event.text("UID")) for event in item.named("VEVENT")[:1])
