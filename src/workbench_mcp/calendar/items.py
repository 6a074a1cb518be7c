"""An item is a small calendar that holds one UID: an event, or a series with its exceptions."""

import hashlib
from collections.abc import Iterable

from workbench_mcp.calendar.ical import Component

PRODUCT = "PRODID:-//Workbench//Calendar//EN"

_BOOKKEEPING = ("DTSTAMP", "LAST-MODIFIED", "SEQUENCE")


def new_item(events: Iterable[Component], zones: Iterable[Component] = ()) -> Component:
    return Component("VCALENDAR", ["VERSION:2.0", PRODUCT], [*zones, *events])


def fingerprint(item: Component | None) -> str | None:
    """Equal for two versions that differ only in bookkeeping, or in the order of their lines."""
    if item is None:
        return None
    events = (
        "\n".join(
            sorted(line for line in event.unfolded() if not line.upper().startswith(_BOOKKEEPING))
        )
        for event in item.named("VEVENT")
    )
    return digest(sorted(events))


def digest(lines: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:32]
