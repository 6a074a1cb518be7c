"""The requests of CalDAV (RFC 4791) that Workbench needs."""

from collections.abc import Iterator, Sequence
from urllib.parse import unquote, urljoin, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from workbench_mcp.calendar.sources.web import SETTINGS_HINT, Answer, Web
from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure

_NAMES = {"d": "DAV:", "c": "urn:ietf:params:xml:ns:caldav"}
_DECLARED = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in _NAMES.items())
_COLLECTION = "<d:resourcetype/><d:displayname/><c:supported-calendar-component-set/>"
_WAY_ON = "<d:current-user-principal/><c:calendar-home-set/>"
_REDIRECTS = 5

Found = tuple[str, ElementTree.Element]


class Dav:
    def __init__(self, url: str, web: Web) -> None:
        self._url = url
        self._web = web
        self._listing: tuple[str, int] | None = None

    def calendars(self, call: Call) -> dict[str, str]:
        """Names by address, as they are now."""
        self._listing = self._listing or self._locate(call)
        if not self._listing:
            return {}
        url, depth = self._listing
        listed = self._propfind(call, url, _COLLECTION, depth)
        return {at: _name(at, each) for at, each in listed if _holds_events(each)}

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

    def store(self, call: Call, url: str, text: str | None, etag: str | None) -> Answer:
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
        url = self._url
        for _ in ("server", "principal", "home"):
            here, found = next(self._propfind(call, url, _COLLECTION + _WAY_ON, 0), (url, None))
            if found is None:
                break
            if _holds_events(found):
                return here, 0
            if home := found.findtext(".//c:calendar-home-set/d:href", None, _NAMES):
                return urljoin(here, home.strip()), 1
            principal = found.findtext(".//d:current-user-principal/d:href", None, _NAMES)
            url = urljoin(here, (principal or "/.well-known/caldav").strip())
        return None

    def _propfind(self, call: Call, url: str, properties: str, depth: int) -> Iterator[Found]:
        body = f"<d:propfind {_DECLARED}><d:prop>{properties}</d:prop></d:propfind>"
        return self._multistatus(call, "PROPFIND", url, body, depth)

    def _multistatus(
        self, call: Call, method: str, url: str, body: str, depth: int
    ) -> Iterator[Found]:
        headers = {"Depth": str(depth), "Content-Type": "application/xml; charset=utf-8"}
        # Followed by hand: the client would turn the request into a GET.
        for _ in range(_REDIRECTS):
            answer = self._web.request(
                call, method, self._trusted(url), headers=headers, content=body.encode()
            )
            if answer.status not in {301, 302, 307, 308} or "Location" not in answer.headers:
                break
            url = urljoin(url, answer.headers["Location"])
        if answer.status != 207:
            raise answer.refusal()
        try:
            responses = ElementTree.fromstring(answer.body).findall("d:response", _NAMES)
        except ElementTree.ParseError:
            raise ToolFailure("The server's answer is not CalDAV.", SETTINGS_HINT) from None
        for response in responses:
            yield urljoin(url, response.findtext("d:href", "", _NAMES).strip()), response

    def _trusted(self, url: str) -> str:
        """The password goes to the configured origin, and for iCloud to its numbered hosts."""
        ours, theirs = urlsplit(self._url), urlsplit(url)
        is_icloud = theirs.scheme == "https" and all(
            str(each.hostname).endswith(".icloud.com") for each in (ours, theirs)
        )
        default = {"http": ":80", "https": ":443"}
        origins = {
            (
                each.scheme,
                each.netloc.rpartition("@")[2].lower().removesuffix(default.get(each.scheme, "")),
            )
            for each in (ours, theirs)
        }
        if len(origins) > 1 and not is_icloud:
            raise ToolFailure(
                f"The server points to {theirs.hostname}, which is not given the password.",
                hint="If that one is right, the user should put its address in [calendar.sources].",
            )
        return url


def _holds_events(found: ElementTree.Element) -> bool:
    kinds = {each.get("name") for each in found.iterfind(".//c:comp", _NAMES)}
    is_calendar = found.find(".//d:resourcetype/c:calendar", _NAMES) is not None
    return is_calendar and (not kinds or "VEVENT" in kinds)


def _name(url: str, found: ElementTree.Element) -> str:
    last = unquote(url.rstrip("/").rpartition("/")[2])
    return found.findtext(".//d:displayname", "", _NAMES).strip() or last
