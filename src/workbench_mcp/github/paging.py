"""Walks GitHub's lists, and keeps a place in them between calls."""

import json
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from typing import Protocol
from urllib.parse import parse_qs, urlsplit

from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.github.client import ApiPage, Raw, not_from_github

PAGES_AT_ONCE = 10

_LONGEST_LIST = 30
"""Pages. GitHub itself stops at 3,000 files of a pull request."""
_LISTS = re.compile(
    r"/(search/issues|(repos/[\w-]+/(?!\.\.?/)[\w.-]+|repositories/\d+)"
    r"/(issues|pulls)(/\d+/(comments|reviews|files))?)(\?[!-~]*)?"
)


class ForeignCursor(ToolFailure):
    """It is from another list, or from this one before it changed."""


class Api(Protocol):
    api_url: str

    def url(self, path: str, **query: str | int | None) -> str: ...
    def get(self, call: Call, url: str) -> ApiPage: ...


@dataclass(frozen=True)
class PagePosition:
    subject: str
    """What is being listed, so that a cursor cannot be taken for another list's."""
    url: str
    """The page, as GitHub gave its address."""
    index: int = 0
    """On that page. A thread starts at -1, which is the issue's own body."""
    item_id: int = 0
    """Finds the item again even if newer ones have pushed it down the page."""
    characters: int = 0
    """How much of a long text has been shown."""
    rank: int = 0
    """Finds where the item was, if it has been closed or deleted. A search has none."""

    def cursor(self) -> str:
        return urlsafe_b64encode(json.dumps(astuple(self), separators=(",", ":")).encode()).decode()

    def resumed(self, cursor: str | None, api: Api) -> "PagePosition":
        """A model could forge a cursor, so it may lead only to the kind of list that this is."""
        if not cursor:
            return self
        try:
            subject, url, *numbers = json.loads(urlsafe_b64decode(cursor))
            place = PagePosition(subject, url, *map(int, numbers))
            if (
                url.startswith(api.api_url)
                and _LISTS.fullmatch(url.removeprefix(api.api_url))
                and (subject, _kind(url)) == (self.subject, _kind(self.url))
                and min(place.index + 1, place.characters) >= 0
            ):
                return place
        except (ValueError, TypeError, AttributeError, OverflowError):
            pass
        raise ForeignCursor(
            "That cursor does not belong to this request, or what it led to has changed.",
            hint="Pass next_cursor unchanged, with the same other arguments, or leave it out.",
        )


class Paginator:
    """Walks GitHub's pages, and marks a place in them with a cursor."""

    def __init__(self, call: Call, api: Api, start: PagePosition) -> None:
        self._call, self._api, self._start = call, api, start
        self.unread: PagePosition | None = None
        """Where to go on, if it stopped at its limit of pages."""
        self.incomplete = False
        self.total: int | None = None

    def __iter__(self) -> Iterator[tuple[PagePosition, Raw]]:
        """Each item once, with the place from which it would come first."""
        start = self._start
        url, page, items = self._first_page()
        is_found = not start.item_id
        seen: set[int] = set()
        for pages_read in range(PAGES_AT_ONCE + 1):
            first = 0 if is_found else self._position(items)
            for index, item in enumerate(items[first:], first):
                is_found = True
                characters = start.characters if item["id"] == start.item_id else 0
                place = PagePosition(
                    start.subject, url, index, item["id"], characters, _rank(url, item)
                )
                if pages_read == PAGES_AT_ONCE:
                    self.unread = place
                    return
                if item["id"] not in seen:
                    seen.add(item["id"])
                    yield place, item
            if not page.next_url:
                return
            is_found = is_found or not start.rank
            url, page, items = self._read(page.next_url)
        self.unread = PagePosition(start.subject, url) if is_found else replace(start, url=url)

    def _first_page(self) -> tuple[str, ApiPage, list[Raw]]:
        """Where pages go by number, closing issues moves the later ones to earlier pages."""
        url, page, items = self._read(self._start.url)
        for _ in range(PAGES_AT_ONCE if self._start.rank else 0):
            is_here = any(item["id"] == self._start.item_id for item in items)
            if is_here or self._position(items) or not page.previous_url:
                break
            url, page, items = self._read(page.previous_url)
        return url, page, items

    def _position(self, items: list[Raw]) -> int:
        start, ids = self._start, [item["id"] for item in items]
        if start.item_id in ids:
            return ids.index(start.item_id)
        if not start.rank:
            return max(0, start.index)
        return sum(_rank(start.url, item) < start.rank for item in items)

    def _read(self, url: str) -> tuple[str, ApiPage, list[Raw]]:
        page = self._api.get(self._call, url)
        items = page.data
        if isinstance(items, dict):
            self.incomplete |= bool(items.get("incomplete_results"))
            self.total, items = items.get("total_count"), items.get("items")
        items = _objects(items)
        if not all(isinstance(item.get("id"), int) for item in items):
            raise not_from_github()
        return url, page, items


def whole_list(call: Call, api: Api, url: str, key: str | None = None) -> Iterator[Raw]:
    """Fetched only as far as it is read. `key` names the list in an answer that is an object."""
    for _ in range(_LONGEST_LIST):
        page = api.get(call, url)
        yield from _objects(page.data.get(key) if isinstance(page.data, dict) else page.data)
        if not page.next_url:
            return
        url = page.next_url
    raise ToolFailure(f"The list has over {_LONGEST_LIST} pages.", "Look at it on GitHub.")


def _objects(items: object) -> list[Raw]:
    if not isinstance(items, list) or not all(isinstance(each, dict | None) for each in items):
        raise not_from_github()
    return [each for each in items if each is not None]


def _kind(url: str) -> tuple[str, list[str] | None]:
    """What it lists of one issue, if anything, and what it searches for."""
    address = urlsplit(url)
    below = re.search(r"/\d+/(comments|reviews|files)$", address.path)
    part = "files" if below and below[1] == "files" else "thread"
    return part if below else "", parse_qs(address.query).get("q")


def _rank(url: str, item: Raw) -> int:
    """Rises along a list: comments come oldest first, and issues newest first."""
    part, search = _kind(url)
    if search:
        return 0
    created = int(re.sub(r"\D", "", str(item.get("created_at")))[:14] or 0)
    age_order: int = created * 10**15 + item.get("number", item["id"])
    return age_order if part else -age_order
