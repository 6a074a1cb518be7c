"""Which events are other people's text, and how a reply may quote them."""

from dataclasses import dataclass

from workbench_mcp.calendar.event import User
from workbench_mcp.calendar.ical import Component
from workbench_mcp.calendar.series import title_of
from workbench_mcp.calls import Call
from workbench_mcp.invisible import stripped


@dataclass(frozen=True)
class Authorship:
    user: User
    feeds: frozenset[str]

    def is_foreign(self, calendar_name: str, item: Component) -> bool:
        """Guests count too: some servers let them edit, and any sender can claim an organiser."""
        addresses = (
            address
            for event in item.named("VEVENT")
            for person in event.all("ORGANIZER") + event.all("ATTENDEE")
            for address in (person.value, person.parameters.get("SENT-BY", person.value))
        )
        return calendar_name in self.feeds or not all(map(self.user.has_address, addresses))

    def quote(self, call: Call, calendar_name: str, item: Component, text: str) -> str:
        """For text from `item` that is going into the reply to `call`."""
        if not self.is_foreign(calendar_name, item):
            return text
        call.untrusted = True
        return stripped(text)

    def title(self, call: Call, calendar_name: str, item: Component) -> str:
        return self.quote(call, calendar_name, item, title_of(item))
