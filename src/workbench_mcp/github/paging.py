"""Walks GitHub's pages, and marks a place in them with a cursor."""

import json
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from typing import Protocol

from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.github.client import Page
from workbench_mcp.github.shapes import Raw

PAGES_AT_ONCE = 10

_LISTS = re.compile(
    r"/(search/issues|(repos/[\w-]+/(?!\.\.?/)[\w.-]+|repositories/\d+)/issues(/\d+/comments)?)(\?[!-~]*)?"
)


class Api(Protocol):
    api_url: str

    def url(self, path: str, **query: str | int | None) -> str: ...

    def get(self, call: Call, url: str) -> Page: ...


@dataclass(frozen=True)
class Place:
    subject: str
    """What is being listed, so that a cursor cannot be taken for another list's."""
    url: str
    """The page, as GitHub gave its address."""
    index: int = 0
    item_id: int | None = None
    """Finds the item again even if newer ones have pushed it down the page."""
    characters: int = 0
    """How much of a long text has been shown."""

    def cursor(self) -> str:
        return urlsafe_b64encode(json.dumps(astuple(self), separators=(",", ":")).encode()).decode()

    @classmethod
    def of(cls, cursor: str, subject: str, api: Api) -> "Place":
        """A model could forge a cursor, so it may lead to lists of issues and comments only."""
        try:
            place = cls(*json.loads(urlsafe_b64decode(cursor)))
            is_list = place.url.startswith(api.api_url) and _LISTS.fullmatch(
                place.url[len(api.api_url) :]
            )
            if (
                is_list
                and place.subject == subject
                and min(int(place.index) + 1, int(place.characters)) >= 0
            ):
                return replace(place, index=int(place.index), characters=int(place.characters))
        except (ValueError, TypeError, AttributeError, OverflowError):
            pass
        raise ToolFailure(
            "That cursor does not belong to this request.",
            hint="Pass next_cursor unchanged, with the same other arguments, or leave it out.",
        )


class Walk:
    def __init__(self, call: Call, api: Api, start: Place) -> None:
        self._call, self._api, self._start = call, api, start
        self.unread: Place | None = None
        """Where to go on, if the walk stopped at its limit of pages."""
        self.incomplete = False
        self.total: int | None = None

    def __iter__(self) -> Iterator[tuple[Place, Raw]]:
        """Each item, with the place from which it would come first."""
        place = self._start
        for _ in range(PAGES_AT_ONCE):
            page = self._api.get(self._call, place.url)
            items = page.data
            if isinstance(items, dict):
                self.incomplete |= bool(items.get("incomplete_results"))
                self.total, items = items.get("total_count"), items.get("items", [])
            ids = [item.get("id") for item in items]
            first = (
                ids.index(place.item_id)
                if place.item_id and place.item_id in ids
                else max(0, place.index)
            )
            for index, item in enumerate(items[first:], first):
                characters = place.characters if ids[index] == place.item_id else 0
                yield Place(place.subject, place.url, index, ids[index], characters), item
            if not page.next_url:
                return
            place = Place(place.subject, page.next_url)
        self.unread = place
