"""An event's organiser and attendees: reading them, and changing who is invited."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from workbench_mcp.calendar.ical import Component, Property, fingerprint, property_of
from workbench_mcp.errors import ToolFailure
from workbench_mcp.text import shorten, stripped

ATTENDEE_LIMIT = 500

_ADDRESS = r"[\w.!#$&'*+/=^`{|}~-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}"
_TYPED = re.compile(rf'(?:"?([^"<>@\x00-\x1f]{{0,100}}?)"? ?<)?(?i:mailto:)?({_ADDRESS})>?')


@dataclass(frozen=True)
class Person:
    address: str
    name: str = ""
    status: str = ""

    @classmethod
    def of(cls, given: Property) -> "Person":
        scheme, _, rest = given.value.strip().partition(":")
        # iCloud and Apple's server name a person by an id, with the address beside it.
        other = given.parameters.get("EMAIL") or given.value.strip()
        address = unquote(rest) if scheme.lower() == "mailto" else other
        name = given.parameters.get("CN", "").replace("\\,", ",").strip()
        status = given.parameters.get("PARTSTAT", "").lower()
        return cls(address, "" if name == address else name, status)

    @classmethod
    def typed(cls, text: str) -> "Person":
        if stripped(text) != text or not (found := _TYPED.fullmatch(text.strip())):
            raise ToolFailure(
                f"The attendee {shorten(text, 100)!r} is not one mail address.",
                hint="Never guess one. list_events with the name as query shows the addresses of "
                "people met before; or ask the user.",
                user_hint="Give each as name@example.com.",
            )
        return cls(found[2], (found[1] or "").strip())

    @property
    def key(self) -> str:
        return self.address.casefold()


def is_address(text: str) -> bool:
    return bool(re.fullmatch(_ADDRESS, text))


def organizer_of(event: Component) -> Person | None:
    given = event.first("ORGANIZER")
    return Person.of(given) if given else None


def attendees_of(event: Component) -> list[Person]:
    return list(map(Person.of, event.all("ATTENDEE")))


def everyone_in(event: Component) -> list[Person]:
    return [*filter(None, [organizer_of(event)]), *attendees_of(event)]


def in_meetings(item: Component) -> Iterator[Person]:
    """An organiser with no attendees makes no meeting, and is sent nothing."""
    for event in item.named("VEVENT"):
        yield from everyone_in(event) if event.first("ATTENDEE") else ()


def read_attendees(texts: Sequence[str]) -> list[Person]:
    if len(texts) > ATTENDEE_LIMIT:
        raise ToolFailure(f"An event may have {ATTENDEE_LIMIT} attendees.", "Invite a group.")
    return list({person.key: person for person in map(Person.typed, texts)}.values())


def set_attendees(event: Component, people: Sequence[Person]) -> None:
    """Those who stay keep their lines, and so their answers. The organiser always stays."""
    lines = _attendee_lines(event)
    organizer = organizer_of(event)
    staying = [organizer] if organizer and organizer.key in lines else []
    event.remove("ATTENDEE")
    for person in {each.key: each for each in [*staying, *people]}.values():
        name = f';CN="{person.name}"' if person.name else ""
        new = f"ATTENDEE{name};PARTSTAT=NEEDS-ACTION;RSVP=TRUE:mailto:{person.address}"
        event.lines.append(lines.get(person.key, new))


def name_organizer(item: Component, address: str | None) -> None:
    """RFC 6638 wants the same one on every event of a series. One that is there is kept."""
    events = item.named("VEVENT")
    named = [line for event in events for line in event.lines_named("ORGANIZER")]
    named += [f"ORGANIZER:mailto:{address}"] if address and is_address(address) else []
    if any(event.first("ATTENDEE") for event in events):
        for event in events:
            event.lines += [] if event.first("ORGANIZER") else named[:1]


def fingerprint_without_answers(item: Component | None) -> str | None:
    """A server writes into a meeting whether its mail was delivered, and each reply."""
    if item is None:
        return None
    bare = item.copy()
    for event in bare.named("VEVENT"):
        people = everyone_in(event)
        event.remove("ORGANIZER", "ATTENDEE", "REQUEST-STATUS")
        event.lines += (f"ATTENDEE:{person.key}" for person in people)
    return fingerprint(bare)


def carry_answers(source: Component, target: Component) -> None:
    """To the same people in the same occurrences of another version of a meeting."""

    def occurrence(event: Component) -> str:
        return event.text("RECURRENCE-ID")

    answers = {occurrence(event): _attendee_lines(event) for event in source.named("VEVENT")}
    for event in target.named("VEVENT"):
        given = answers.get(occurrence(event), {})
        newer = {line: given.get(key, line) for key, line in _attendee_lines(event).items()}
        event.lines = [newer.get(line, line) for line in event.lines]


def _attendee_lines(event: Component) -> dict[str, str]:
    return {Person.of(property_of(line)).key: line for line in event.lines_named("ATTENDEE")}
