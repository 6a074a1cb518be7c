"""All the user's calendars as one: their names, their events in order, and event ids."""

import heapq
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING

from workbench_mcp.calendar.ical import BrokenEvent
from workbench_mcp.calendar.ics_file import FILE_BYTES, read_items
from workbench_mcp.calendar.origins import OwnEvents
from workbench_mcp.calendar.rule import TooDense
from workbench_mcp.calendar.salvage import REACH, salvage
from workbench_mcp.calendar.series import Occurrence, Series, User, Wanted
from workbench_mcp.calendar.sources import (
    LOCAL,
    Authorship,
    Indexed,
    LocalSource,
    Picked,
    Skipped,
    Source,
    WritableSource,
    pick_from,
    skip_note,
)
from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure, suggestion
from workbench_mcp.files.paths import version_of
from workbench_mcp.settings import Settings
from workbench_mcp.state.database import StateDatabase

if TYPE_CHECKING:
    from workbench_mcp.calendar.remote import CalendarClient

OCCURRENCE_LIMIT = 100_000
HOW_TO_ADD = (
    "The user can bring in an ICS file with `workbench calendar import FILE`, or add a feed or "
    "account under [calendar.sources]."
)

_ID = re.compile(r"(.+):([0-9a-f]{16})(?::(\d{8}(?:T\d{6}Z?)?))?", re.DOTALL)

Account = Callable[[Call], Sequence[Source]]


class IcsSource:
    """A read-only ICS file or address."""

    def __init__(self, name: str, location: str, settings: Settings, user: User) -> None:
        self.name = name
        self._location = re.sub("(?i)^webcals?://", "https://", location.strip())
        self._settings = settings
        self._user = user
        self._lock = threading.Lock()
        self._index: list[Indexed] = []
        self._version: str | None = None
        self._fresh_until = float("-inf")

    def pick(self, call: Call, low: datetime, high: datetime) -> Picked:
        return pick_from(self._current(call), low, high)

    def _current(self, call: Call) -> list[Indexed]:
        with self._lock:
            if "://" not in self._location:
                self._read_path(call)
            elif time.monotonic() >= self._fresh_until:
                self._fetch(call)
                self._fresh_until = time.monotonic() + self._settings.calendar.cache_seconds
            return self._index

    def _read_path(self, call: Call) -> None:
        path = self._settings.config_file.parent / os.path.expanduser(self._location)
        try:
            if (version := version_of(path.stat())) != self._version:
                if not path.is_file():
                    raise OSError(0, "It is not a file")
                with path.open("rb") as file:
                    self._load(call, file.read(FILE_BYTES + 1), version)
        except OSError as error:
            # The path is not named: it may be a secret address that lacks its scheme.
            raise ToolFailure(
                f"Its file cannot be opened: {error.strerror}.",
                user_hint="Check the path under [calendar.sources]. An address begins with https://.",
            ) from None

    def _fetch(self, call: Call) -> None:
        from workbench_mcp.calendar.remote import refusal

        headers = {"If-None-Match": self._version} if self._version else {}
        answer = self._web.request(
            call, "GET", self._location, headers=headers, follow_redirects=True
        )
        if answer.status == 200:
            self._load(call, answer.body, answer.headers.get("ETag"))
        elif answer.status != 304 or not self._version:
            raise refusal(answer)

    def _load(self, call: Call, data: bytes, version: str | None) -> None:
        index = []
        for item in read_items(data, self._settings.files.encodings):
            index.append(Indexed.of(item, self._user, self.name))
            call.progress(len(index), "events read")
        self._index, self._version = index, version

    @cached_property
    def _web(self) -> "CalendarClient":
        from workbench_mcp.calendar.remote import CalendarClient

        return CalendarClient(self._settings.calendar.timeout_seconds)


@dataclass
class Reading:
    """What the calendars hold for one window, and what could not be learnt."""

    call: Call
    authorship: Authorship
    low: datetime
    high: datetime
    series: list[Series] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    unreadable: list[ToolFailure] = field(default_factory=list)
    calendar_names: list[str] = field(default_factory=list)

    def occurrences(self, wanted: Wanted, *, may_skip: bool = True) -> Iterator[Occurrence]:
        """By start, and worked out only as far as they are read."""
        runs = (self._of(series, wanted, may_skip) for series in self.series)
        merged = heapq.merge(*runs, key=lambda found: found.start)
        for count, found in enumerate(merged):
            self.call.check()
            if count >= OCCURRENCE_LIMIT:
                name, item = found.series.calendar_name, found.series.calendar
                title = self.authorship.title(self.call, name, item)
                raise ToolFailure(
                    f"This period has over {OCCURRENCE_LIMIT:,} occurrences, {title!r} among them.",
                    hint="Ask for a shorter period.",
                )
            yield found

    def busy(self, at_least: timedelta = timedelta.resolution) -> Iterator[Occurrence]:
        return self.occurrences(lambda x: x.length >= at_least and x.is_busy, may_skip=False)

    def perhaps_busy(self, user: User) -> Iterator[tuple[datetime, datetime]]:
        """By start, the time that skipped events could take, as far as they can be read."""
        low, high = self.low - REACH, self.high + REACH
        runs = []
        for each in self.skipped:
            for part in salvage(each.item, user, each.calendar_name) if each.item else ():
                alone = Reading(self.call, self.authorship, low, high, [part.series])
                runs.append(map(part.span, alone.occurrences(part.takes_time, may_skip=False)))
        return heapq.merge(*runs, key=min)

    def require_all(self, consequence: str, hint: str = "") -> None:
        if self.unreadable:
            problems = " ".join(map(str, self.unreadable))
            failure = self.unreadable[0].reworded(f"{problems} {consequence}")
            failure.hint = f"{failure.hint} {hint}".strip()
            raise failure

    def _of(self, series: Series, wanted: Wanted, may_skip: bool) -> Iterator[Occurrence]:
        try:
            yield from series.between(self.low, self.high, wanted)
        except BrokenEvent as error:
            if isinstance(error, TooDense) and not may_skip:
                title = self.authorship.title(self.call, series.calendar_name, series.calendar)
                raise ToolFailure(
                    f"The event {title!r} in {series.calendar_name} repeats too often to follow, "
                    "so no time can be called free.",
                    hint="Ask about a shorter period, or have it deleted or marked as free.",
                ) from None
            self.skipped.append(skip_note(series.calendar_name, series.calendar, error))


class Calendars:
    def __init__(self, settings: Settings, database: StateDatabase) -> None:
        self.settings = settings
        self.user = User(settings.zone, settings.calendar.email)
        feeds = (name for name, given in settings.calendar.sources.items() if given.ics)
        self.authorship = Authorship(self.user, frozenset(feeds), OwnEvents(database))
        self.local = LocalSource(database, self.user)
        self._accounts: dict[str, Account] = {LOCAL: lambda _: [self.local]}

    def read(self, call: Call, low: datetime, high: datetime, only: str | None = None) -> Reading:
        reading = Reading(call, self.authorship, low, high)
        for name in [self._account_of(only)] if only else [LOCAL, *self.settings.calendar.sources]:
            try:
                sources = self._open(call, name)
                for source in self._among(sources, only) if only else sources:
                    picked = source.pick(call, low, high)
                    reading.series += sorted(picked.series, key=lambda series: series.key)
                    reading.skipped += picked.skipped
                    reading.calendar_names.append(source.name)
            except ToolFailure as failure:
                reading.unreadable.append(_unreadable(only or name, failure))
        if only:
            reading.require_all("")
        return reading

    def is_set_up(self) -> bool:
        return bool(self.settings.calendar.sources) or not self.local.is_empty()

    def on_servers(self, call: Call) -> Iterator[str]:
        """The names of the CalDAV calendars, or of an account that does not answer."""
        for name, given in self.settings.calendar.sources.items():
            try:
                yield from [each.name for each in self._open(call, name)] if given.caldav else ()
            except ToolFailure:
                yield name

    def writable(self, call: Call, name: str | None, place: str | None = None) -> WritableSource:
        """`place` finds a calendar that has been renamed since it was called `name`."""
        name = name or self.settings.calendar.default
        account = self._account_of(name)
        try:
            sources = self._open(call, account)
            placed = [s for s in sources if isinstance(s, WritableSource) and s.place == place]
            sources = placed or self._among(sources, name)
        except ToolFailure as failure:
            raise _unreadable(name, failure) from None
        if len(sources) > 1:
            names = ", ".join(source.name for source in sources)
            raise ToolFailure(f"{name!r} has several calendars.", f"Name one of: {names}.")
        if not isinstance(sources[0], WritableSource):
            raise ToolFailure(
                f"The calendar {name!r} is a read-only ICS feed.",
                hint=f"Change it in its own program. New events can go in {LOCAL!r}.",
            )
        return sources[0]

    def find(self, call: Call, event_id: str) -> tuple[WritableSource, Occurrence]:
        if parts := _ID.fullmatch(event_id.strip()):
            name, key, stamp = parts.groups()
            source = self.writable(call, name)
            if item := source.get(call, [key]).get(key):
                try:
                    if found := Series(item, source.user, source.name).find(stamp):
                        return source, found
                except BrokenEvent as error:
                    cause = self.authorship.quote(call, source.name, item, str(error))
                    raise ToolFailure(
                        f"That event cannot be used: {cause}.", "List the events again."
                    ) from None
        raise ToolFailure(
            f"There is no event {event_id!r}. It may have been deleted, or moved with its series.",
            hint="Use an id exactly as list_events gives it now.",
        )

    def _account_of(self, name: str) -> str:
        names = [LOCAL, *self.settings.calendar.sources]
        for account in names:
            if name == account or name.startswith(f"{account}/"):
                return account
        guess = suggestion(name, names)
        raise ToolFailure(
            f"There is no calendar {name!r}.{guess}",
            hint=f"The calendars are: {', '.join(names)}.{'' if guess else f' {HOW_TO_ADD}'}",
            user_hint=f"The calendars are: {', '.join(names)}.",
        )

    def _among(self, sources: Sequence[Source], name: str) -> list[Source]:
        exact = [source for source in sources if source.name == name]
        if found := exact or [each for each in sources if each.name.startswith(f"{name}/")]:
            return found
        names = ", ".join(source.name for source in sources)
        raise ToolFailure("The account has no calendar of that name.", f"It has: {names}.")

    def _open(self, call: Call, name: str) -> Sequence[Source]:
        if name not in self._accounts:
            self._accounts.setdefault(name, self._new_account(name))
        return self._accounts[name](call)

    def _new_account(self, name: str) -> Account:
        given = self.settings.calendar.sources[name]
        if given.ics:
            feed = IcsSource(name, given.ics.get_secret_value(), self.settings, self.user)
            return lambda _: [feed]
        from workbench_mcp.calendar.remote import CalDavAccount

        return CalDavAccount(name, given, self.settings.calendar.timeout_seconds, self.user).sources


def id_of(found: Occurrence) -> str:
    series = found.series
    slot = f":{series.stamp_of(found.slot)}" if found.slot else ""
    return f"{series.calendar_name}:{series.key}{slot}"


def _unreadable(name: str, failure: ToolFailure) -> ToolFailure:
    return failure.reworded(f"The calendar {name!r} cannot be read. {failure}")
