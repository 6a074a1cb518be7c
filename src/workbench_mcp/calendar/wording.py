"""An event as a person reads it, in the user's zone."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from workbench_mcp.calendar.ical import BrokenEvent, Component
from workbench_mcp.calendar.people import Person, attendees_of, organizer_of
from workbench_mcp.calendar.reminders import reminders_of
from workbench_mcp.calendar.series import Event, User
from workbench_mcp.calendar.times import Moment, read_moment
from workbench_mcp.text import counted

OF_A_SERIES = frozenset({"Instead of the one on", "Repeats", "Also on", "Not on"})
"""The labels that say nothing of one occurrence."""

_UNITS = {"DAILY": "day", "WEEKLY": "week", "MONTHLY": "month", "YEARLY": "year", "HOURLY": "hour"}
_DAYS = dict(MO="Mon", TU="Tue", WE="Wed", TH="Thu", FR="Fri", SA="Sat", SU="Sun")  # noqa: C408


def event_text(item: Component, user: User) -> str:
    """A line for each fact, so that two versions can be compared line by line."""
    lines: list[str] = []
    for component in item.named("VEVENT"):
        try:
            facts = list(facts_of(Event(component, item, user), item, user))
        except BrokenEvent as error:  # Such an event can still be deleted or brought back.
            facts = [("Title", component.text("SUMMARY")), ("Cannot be read", str(error))]
        lines += (f"{label}: {text}".replace("\n", "\n  ") for label, text in facts if text)
    return "".join(f"{line}\n" for line in lines)


def span_text(start: Moment, end: datetime, user: User) -> str:
    first, last = (each.astimezone(user.zone) for each in (start.instant(user.zone), end))
    if start.is_date:
        days = dict.fromkeys(map(day_text, (first, last - timedelta(days=1))))
        return f"{' to '.join(days)}, all day"
    until = "" if last.date() == first.date() else f"{day_text(last)}, "
    return f"{day_text(first)}, {first:%H:%M} to {until}{last:%H:%M}"


def day_text(moment: datetime) -> str:
    return f"{moment:%a} {moment.day} {moment:%b %Y}"


def rule_text(rule: str, start: Moment, user: User) -> str:
    """The usual parts in words, and any other as it is written."""
    parts = dict(part.partition("=")[::2] for part in rule.upper().split(";") if part)
    if not (unit := _UNITS.get(parts.pop("FREQ", ""))):
        return rule
    interval = parts.pop("INTERVAL", "1")
    words = [f"every {unit}" if interval == "1" else f"every {interval} {unit}s"]
    if _DAYS.keys() >= set(days := parts.get("BYDAY", "").split(",")):
        words[0] += f" on {', '.join(map(_DAYS.__getitem__, days))}"
        del parts["BYDAY"]
    words += [f"{parts.pop('COUNT')} times"] if "COUNT" in parts else []
    words += [f"until {_last_day(end, start, user)}"] if (end := parts.pop("UNTIL", "")) else []
    # Its days and its clock changes are those of its own zone.
    is_elsewhere = start.zone and str(start.zone) != str(user.zone)
    words += [f"by the clock in {start.tzid or 'UTC'}"] if is_elsewhere else []
    return ", ".join([*words, *(f"{name}={value}" for name, value in parts.items())])


def _last_day(until: str, start: Moment, user: User) -> str:
    """A series is often ended a second before an occurrence, whose day it then does not reach."""
    try:
        wall = datetime.fromisoformat(until)
        wall = start.wall_at(wall, user.zone) if wall.tzinfo else wall
        is_too_early = "T" in until and wall.time() < start.wall.time()
        return f"{wall - timedelta(days=is_too_early):%Y-%m-%d}"
    except (ValueError, OverflowError):
        return until


def facts_of(event: Event, item: Component, user: User) -> Iterator[tuple[str, str]]:
    component, start, end = event.component, event.start, event.end_if_at(event.start)

    def day_of(moment: Moment) -> str:
        return day_text(moment.instant(user.zone).astimezone(user.zone))

    yield "Instead of the one on", day_of(event.replaces) if event.replaces else ""
    yield "Title", event.title or "(no title)"
    yield "When", span_text(start, end, user) + ("" if start.is_date else f" ({user.zone})")
    yield from (("Repeats", rule_text(rule.value, start, user)) for rule in component.all("RRULE"))
    for label, name in (("Also on", "RDATE"), ("Not on", "EXDATE")):
        for line in component.all(name):
            values = (value.partition("/")[0] for value in line.value.split(",") if value.strip())
            yield from ((label, day_of(read_moment(line, item, value))) for value in values)
    yield "Where", component.text("LOCATION")
    yield "Organiser", _named(organizer) if (organizer := organizer_of(component)) else ""
    yield from (("Guest", _named(guest)) for guest in attendees_of(component))
    for minutes in reminders_of(component, start.instant(user.zone), end):
        yield (
            "Reminder",
            f"{counted(abs(minutes), 'minute')} {'after' if minutes < 0 else 'before'}",
        )
    yield "Status", "cancelled" if event.is_cancelled else "" if event.is_busy else "not busy"
    yield "Notes", component.text("DESCRIPTION")


def _named(person: Person) -> str:
    return f"{person.name} <{person.address}>" if person.name else person.address
