"""A calendar on a CalDAV server, mirrored in memory and brought up to date by ETag at each use."""

import hashlib
import threading
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from urllib.parse import urlsplit

from workbench_mcp.calendar.event import User
from workbench_mcp.calendar.ical import Component, parse
from workbench_mcp.calendar.ics_file import write_file
from workbench_mcp.calendar.sources.dav import Dav
from workbench_mcp.calendar.sources.source import Indexed, Picked, Skipped, Write, pick_from
from workbench_mcp.calendar.sources.web import SETTINGS_HINT, Web
from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.settings.sections import CalendarSource
from workbench_mcp.state.journal import NotBegun

_DOWNLOADS_AT_ONCE = 200


@dataclass(frozen=True)
class _Resource:
    etag: str
    entry: Indexed | None
    """None for what is not an event, such as a task."""


class Account:
    def __init__(self, name: str, given: CalendarSource, seconds: float, user: User) -> None:
        password = given.password.get_secret_value() if given.password else ""
        login = (given.username, password) if given.username else None
        self._name = name
        self._dav = Dav(str(given.caldav), Web(seconds, login))
        self._user = user
        self._known: dict[tuple[str, str], CalDavSource] = {}

    def sources(self, call: Call) -> list["CalDavSource"]:
        """As they are now. An only calendar is called `name`, and several `name/Their name`."""
        if not (calendars := self._dav.calendars(call)):
            raise ToolFailure("The server has no calendar for this account.", SETTINGS_HINT)
        urls: dict[str, str] = {}
        for url, title in sorted(calendars.items()):
            name = self._name if len(calendars) == 1 else f"{self._name}/{title}"
            urls[f"{name} ({len(urls) + 1})" if name in urls else name] = url
        known = self._known = {
            (name, url): self._known.get((name, url))
            or CalDavSource(name, self._dav, url, self._user)
            for name, url in urls.items()
        }
        return list(known.values())


class CalDavSource:
    sends_mail = True

    def __init__(self, name: str, dav: Dav, url: str, user: User) -> None:
        self.name = name
        self.place = hashlib.sha256(urlsplit(url).path.rstrip("/").encode()).hexdigest()[:16]
        self._dav = dav
        self._url = url
        self._user = user
        self._lock = threading.Lock()
        self._mirror: dict[str, _Resource] = {}
        self._withheld = 0
        self._read_for_writing: dict[str, tuple[str, str]] = {}

    def pick(self, call: Call, low: datetime, high: datetime) -> Picked:
        entries = (resource.entry for resource in self._current(call).values())
        picked = pick_from(filter(None, entries), low, high)
        if self._withheld:
            note = f"the server listed {self._withheld} items that it then did not send"
            picked.skipped.append(Skipped(self.name, None, note))
        return picked

    def get(self, call: Call, keys: Sequence[str]) -> Mapping[str, Component]:
        found = {}
        for key in keys:
            self._read_for_writing.pop(key, None)
        for url, resource in self._current(call).items():
            if resource.entry and resource.entry.key in keys:
                found[resource.entry.key] = resource.entry.item
                # Kept apart from the mirror, which a later read may move on.
                self._read_for_writing[resource.entry.key] = url, resource.etag
        return found

    def write(self, call: Call, writes: Sequence[Write]) -> None:
        """What is new goes first, so that a failure in between can lose no event."""
        made: list[tuple[Write, str, str | None]] = []
        for write in sorted(writes, key=lambda write: write.before is not None):
            url, etag = f"{self._url.rstrip('/')}/{uuid.uuid4()}.ics", None
            if write.before:
                url, etag = self._read_for_writing[write.key]
            answer = self._dav.store(call, url, _text(write.after), etag)
            if answer.status >= 500:
                raise answer.refusal()
            if answer.status >= 300:
                for each in made:
                    self._take_back(call, *each)
                is_conflict = answer.status == 412 or (answer.status == 404 and etag)
                cause = "Someone else has just changed it." if is_conflict else answer.refusal()
                raise NotBegun(
                    f"The calendar {self.name!r} was not changed. {cause}",
                    hint="List the events again, then retry." if is_conflict else SETTINGS_HINT,
                )
            made.append((write, url, answer.headers.get("ETag")))

    def _take_back(self, call: Call, write: Write, url: str, etag: str | None) -> None:
        # A server that rewords what it is sent gives no ETag with its answer.
        if write.after and not etag and self.get(call, [write.key]):
            url, etag = self._read_for_writing[write.key]
        answer = self._dav.store(call, url, _text(write.before), etag if write.after else None)
        if answer.status >= 300:
            raise answer.refusal()

    def _current(self, call: Call) -> dict[str, _Resource]:
        with self._lock:
            etags = self._dav.etags(call, self._url)
            mirror = self._mirror = {
                url: resource
                for url, resource in self._mirror.items()
                if etags.get(url) == resource.etag
            }
            stale = [url for url in etags if url not in mirror]
            for start in range(0, len(stale), _DOWNLOADS_AT_ONCE):
                call.progress(start, "events fetched")
                batch = stale[start : start + _DOWNLOADS_AT_ONCE]
                for url, etag, text in self._dav.download(call, self._url, batch):
                    mirror[url] = _Resource(etag, self._entry(text))
            # Only counted, since a server may spell an address differently the second time.
            self._withheld = max(0, len(etags) - len(mirror))
            return mirror

    def _entry(self, text: str) -> Indexed | None:
        for top in parse(text):
            if events := top.named("VEVENT"):
                item = Component(top.name, top.lines, [*top.named("VTIMEZONE"), *events])
                return Indexed.of(item, self._user, self.name)
        return None


def _text(item: Component | None) -> str | None:
    return replace(write_file([item]), lines=item.lines).written() if item else None
