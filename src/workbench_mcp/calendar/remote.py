"""Calendars on other servers: HTTP for feeds, and CalDAV."""

import hashlib
import re
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from workbench_mcp import http
from workbench_mcp.calendar.ical import Component, fingerprint, parse
from workbench_mcp.calendar.ics_file import FILE_BYTES, write_file
from workbench_mcp.calendar.people import is_address
from workbench_mcp.calendar.series import User
from workbench_mcp.calendar.sources import Indexed, Picked, Skipped, Write, pick_from
from workbench_mcp.calls import Call
from workbench_mcp.control.plans import NotMade, Stale
from workbench_mcp.errors import ToolFailure
from workbench_mcp.settings.sections import CalendarSource

SETTINGS_HINT = "Check it under [calendar.sources] in Workbench's config."

_NAMES = {"d": "DAV:", "c": "urn:ietf:params:xml:ns:caldav"}
_DECLARED = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in _NAMES.items())
_COLLECTION = (
    "<d:resourcetype/><d:displayname/><c:supported-calendar-component-set/>"
    "<c:schedule-calendar-transp/>"
)
_WELL_KNOWN = "/.well-known/caldav"
_WAY_ON = "<d:current-user-principal/><c:calendar-home-set/>"

Found = tuple[str, ElementTree.Element]

_DOWNLOADS_AT_ONCE = 200


class Refused(ToolFailure):
    """The server answered, but not with what was asked for."""

    def __init__(self, message: str, status: int = 0, user_hint: str = SETTINGS_HINT) -> None:
        super().__init__(message, user_hint=user_hint)
        self.status = status


class CalendarClient:
    def __init__(self, seconds: float, login: tuple[str, str] | None = None) -> None:
        self._client = http.Client(seconds, FILE_BYTES // 2**20, login=login)

    def request(self, call: Call, method: str, url: str, **options: Any) -> http.Response:
        try:
            return self._client.request(method, url, call.check, **options)
        except http.HttpFailure as failure:
            raise ToolFailure(
                str(failure), user_hint=f"{SETTINGS_HINT} Or try again later."
            ) from None


def refusal(response: http.Response) -> Refused:
    meaning = {
        401: "the user name or password is wrong",
        403: "access is not allowed",
        404: "nothing is at that address",
    }.get(response.status, "the server refused")
    challenges = response.headers.get("WWW-Authenticate", "Basic")
    if response.status == 401 and not re.search(r"(?i)(^|,)\s*(basic|digest)\b", challenges):
        meaning = "the server takes no password, but only a kind of sign-in that Workbench lacks"
    return Refused(f"HTTP {response.status}: {meaning}.", response.status)


@dataclass(frozen=True)
class Collection:
    name: str
    is_transparent: bool
    """Its events are not the user's own time (RFC 6638)."""


class Dav:
    """The requests of CalDAV (RFC 4791) that Workbench needs."""

    def __init__(self, url: str, web: CalendarClient) -> None:
        self._url = url
        self._web = web
        self._listing: tuple[str, int] | None = None

    def calendars(self, call: Call) -> dict[str, Collection]:
        """By address, as they are now."""
        self._listing = self._listing or self._locate(call)
        if not self._listing:
            return {}
        url, depth = self._listing
        listed = self._propfind(call, url, _COLLECTION, depth)
        return {at: _collection(at, each) for at, each in listed if _holds_events(each)}

    def own_address(self, call: Call) -> str | None:
        """The one that the server knows the user by, if it does scheduling."""
        with suppress(Refused):
            home = self._listing[0] if self._listing else self._url
            for here, found in self._propfind(call, home, _WAY_ON, 0):
                principal = found.findtext(".//d:current-user-principal/d:href", "", _NAMES)
                asked = "<c:calendar-user-address-set/>"
                for _, own in self._propfind(call, urljoin(here, principal.strip()), asked, 0):
                    for href in own.iterfind(".//c:calendar-user-address-set/d:href", _NAMES):
                        if is_address(address := (href.text or "").strip().removeprefix("mailto:")):
                            return address
        return None

    def etags(self, call: Call, calendar: str) -> dict[str, str]:
        listed = self._propfind(call, calendar, "<d:getetag/><d:resourcetype/>", 1)
        return {
            url: found.findtext(".//d:getetag", "", _NAMES)
            for url, found in listed
            if found.find(".//d:collection", _NAMES) is None
        }

    def download(
        self, call: Call, calendar: str, urls: Sequence[str]
    ) -> Iterator[tuple[str, str, str]]:
        """The address, ETag and text of each."""
        hrefs = "".join(f"<d:href>{escape(urlsplit(url).path)}</d:href>" for url in urls)
        body = (
            f"<c:calendar-multiget {_DECLARED}><d:prop><d:getetag/><c:calendar-data/></d:prop>"
            f"{hrefs}</c:calendar-multiget>"
        )
        for url, found in self._multistatus(call, "REPORT", calendar, body, 1):
            if text := found.findtext(".//c:calendar-data", "", _NAMES):
                yield url, found.findtext(".//d:getetag", "", _NAMES), text

    def store(self, call: Call, url: str, text: str | None, etag: str | None) -> http.Response:
        """Puts, or with no text deletes, only the version `etag`, or only where nothing is."""
        headers = {"If-None-Match": "*"} if etag is None else {"If-Match": etag}
        if text is None:
            return self._web.request(call, "DELETE", self._trusted(url), headers=headers)
        headers["Content-Type"] = "text/calendar; charset=utf-8"
        return self._web.request(
            call, "PUT", self._trusted(url), headers=headers, content=text.encode()
        )

    def _locate(self, call: Call) -> tuple[str, int] | None:
        """Where, and how deep, to list. The URL may be a calendar's, an account's or a server's."""
        try:
            return self._follow(call, self._url)
        except Refused as refused:
            # A front page need not speak WebDAV. But a mistyped calendar must not become them all.
            is_bare = not urlsplit(self._url).path.strip("/")
            if refused.status == 401 or (refused.status in {403, 404} and not is_bare):
                raise
            try:
                return self._follow(call, urljoin(self._url, _WELL_KNOWN))
            except Refused as again:
                raise (refused if again.status in {404, 405} else again) from None

    def _follow(self, call: Call, url: str) -> tuple[str, int] | None:
        for _ in ("server", "context", "principal", "home"):
            here, found = next(self._propfind(call, url, _COLLECTION + _WAY_ON, 0), (url, None))
            if found is None:
                break
            if _holds_events(found):
                return here, 0
            if home := found.findtext(".//c:calendar-home-set/d:href", None, _NAMES):
                return urljoin(here, home.strip()), 1
            principal = found.findtext(".//d:current-user-principal/d:href", None, _NAMES)
            url = urljoin(here, (principal or _WELL_KNOWN).strip())
        return None

    def _propfind(self, call: Call, url: str, properties: str, depth: int) -> Iterator[Found]:
        body = f"<d:propfind {_DECLARED}><d:prop>{properties}</d:prop></d:propfind>"
        return self._multistatus(call, "PROPFIND", url, body, depth)

    def _multistatus(
        self, call: Call, method: str, url: str, body: str, depth: int
    ) -> Iterator[Found]:
        headers = {"Depth": str(depth), "Content-Type": "application/xml; charset=utf-8"}
        # Followed by hand: the client would turn the request into a GET.
        for _ in range(http.REDIRECTS):
            answer = self._web.request(
                call, method, self._trusted(url), headers=headers, content=body.encode()
            )
            # RFC 6764 lets discovery be answered with a 303. These requests only read.
            onward = answer.headers.get("Location") if answer.status == 303 else answer.redirect
            if not onward:
                break
            url = urljoin(url, onward)
        if answer.status != 207:
            raise refusal(answer)
        try:
            responses = ElementTree.fromstring(answer.body).findall("d:response", _NAMES)
        except ElementTree.ParseError:
            raise Refused("The server's answer is not CalDAV.") from None
        for response in responses:
            yield urljoin(url, response.findtext("d:href", "", _NAMES).strip()), response

    def _trusted(self, url: str) -> str:
        """The password goes to the configured origin, and for iCloud to its numbered hosts."""
        ours, theirs = http.parse_url(self._url), http.parse_url(url)
        is_icloud = theirs.scheme == "https" and all(
            each.host.endswith(".icloud.com") for each in (ours, theirs)
        )
        if http.origin_of(ours) != http.origin_of(theirs) and not is_icloud:
            raise Refused(
                f"The server points to {theirs.host}, which is not given the password.",
                user_hint="If that one is right, put its address in [calendar.sources].",
            )
        return url


def _holds_events(found: ElementTree.Element) -> bool:
    kinds = {each.get("name") for each in found.iterfind(".//c:comp", _NAMES)}
    is_calendar = found.find(".//d:resourcetype/c:calendar", _NAMES) is not None
    return is_calendar and (not kinds or "VEVENT" in kinds)


def _collection(url: str, found: ElementTree.Element) -> Collection:
    last = unquote(url.rstrip("/").rpartition("/")[2])
    return Collection(
        found.findtext(".//d:displayname", "", _NAMES).strip() or last,
        found.find(".//c:schedule-calendar-transp/c:transparent", _NAMES) is not None,
    )


# A calendar on a CalDAV server, mirrored in memory and brought up to date by ETag at each use.


@dataclass(frozen=True)
class _Resource:
    etag: str
    entry: Indexed | None
    """None for what is not an event, such as a task."""


class CalDavAccount:
    def __init__(self, name: str, given: CalendarSource, seconds: float, user: User) -> None:
        password = given.password.get_secret_value() if given.password else ""
        login = (given.username, password) if given.username else None
        self._name = name
        self._dav = Dav(str(given.caldav), CalendarClient(seconds, login))
        self._user = user
        self._known: dict[tuple[str, str, bool], CalDavSource] = {}

    def sources(self, call: Call) -> list["CalDavSource"]:
        """As they are now. An only calendar is called `name`, and several `name/Their name`."""
        if not (calendars := self._dav.calendars(call)):
            raise ToolFailure(
                "The server has no calendar for this account.", user_hint=SETTINGS_HINT
            )
        urls: dict[str, str] = {}
        for url in sorted(calendars):
            name = self._name if len(calendars) == 1 else f"{self._name}/{calendars[url].name}"
            urls[f"{name} ({len(urls) + 1})" if name in urls else name] = url
        known = {}
        for name, url in urls.items():
            user = replace(self._user, is_onlooker=calendars[url].is_transparent)
            key = name, url, user.is_onlooker
            known[key] = self._known.get(key) or CalDavSource(name, self._dav, url, user)
        self._known = known
        return list(known.values())


class CalDavSource:
    sends_mail = True

    def __init__(self, name: str, dav: Dav, url: str, user: User) -> None:
        self.name = name
        self.place = hashlib.sha256(urlsplit(url).path.rstrip("/").encode()).hexdigest()[:16]
        self._dav = dav
        self._url = url
        self.user = user
        self._lock = threading.Lock()
        self._mirror: dict[str, _Resource] = {}
        self._withheld = 0

    def pick(self, call: Call, low: datetime, high: datetime) -> Picked:
        entries = (resource.entry for resource in self._current(call).values())
        picked = pick_from(filter(None, entries), low, high)
        if self._withheld:
            note = f"the server listed {self._withheld} items that it then did not send"
            picked.skipped.append(Skipped(self.name, None, note))
        return picked

    def own_address(self, call: Call) -> str | None:
        return self.user.email or self._dav.own_address(call)

    def get(self, call: Call, keys: Sequence[str]) -> Mapping[str, Component]:
        entries = (resource.entry for resource in self._current(call).values())
        return {entry.key: entry.item for entry in entries if entry and entry.key in keys}

    def write(self, call: Call, writes: Sequence[Write]) -> None:
        """What is new goes first, so that a failure in between can lose no event."""
        made: list[tuple[Write, str, str | None]] = []
        places = {
            write.key: self._place_of(write.key, write.before) for write in writes if write.before
        }
        for write in sorted(writes, key=lambda write: write.before is not None):
            url, etag = f"{self._url.rstrip('/')}/{uuid.uuid4()}.ics", None
            if write.before:
                url, etag = places[write.key]
            answer = self._dav.store(call, url, _text(write.after), etag)
            if answer.status >= 500:
                raise refusal(answer)
            if answer.status >= 300:
                for each in made:
                    self._take_back(call, *each)
                is_conflict = answer.status == 412 or (answer.status == 404 and etag)
                cause = "Someone else has just changed it." if is_conflict else refusal(answer)
                raise NotMade(
                    f"The calendar {self.name!r} was not changed. {cause}",
                    hint="List the events again, then retry." if is_conflict else "",
                    user_hint="Try again." if is_conflict else SETTINGS_HINT,
                )
            made.append((write, url, answer.headers.get("ETag")))

    def _place_of(self, key: str, item: Component) -> tuple[str, str]:
        """The address and ETag of that very version. Another call may have moved the mirror on."""
        with self._lock:
            for url, resource in self._mirror.items():
                entry = resource.entry
                if entry and entry.key == key and fingerprint(entry.item) == fingerprint(item):
                    return url, resource.etag
        raise Stale(
            f"The calendar {self.name!r} was not changed. Someone else has just changed it.",
            hint="List the events again, then retry.",
        )

    def _take_back(self, call: Call, write: Write, url: str, etag: str | None) -> None:
        # A server that rewords what it is sent gives no ETag with its answer.
        if write.after and not etag and (stored := self.get(call, [write.key])):
            url, etag = self._place_of(write.key, stored[write.key])
        answer = self._dav.store(call, url, _text(write.before), etag if write.after else None)
        if answer.status >= 300:
            raise refusal(answer)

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
                return Indexed.of(item, self.user, self.name)
        return None


def _text(item: Component | None) -> str | None:
    return replace(write_file([item]), lines=item.lines).written() if item else None
