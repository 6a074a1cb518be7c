"""GitHub's objects, trimmed to what is of use, with other people's text made safe to read."""

from collections.abc import Mapping
from typing import Any

from workbench_mcp.invisible import stripped

LISTED_BODY = 500

Raw = Mapping[str, Any]
Fields = dict[str, Any]


def issue(raw: Raw, body_limit: int = LISTED_BODY, start: int = 0) -> Fields:
    return {
        "number": raw["number"],
        "title": stripped(raw["title"]),
        "state": raw["state"],
        "author": _login(raw),
        "labels": labels_of(raw.get("labels")),
        "assignees": [person["login"] for person in raw.get("assignees") or () if person],
        "comment_count": raw.get("comments", 0),
        "updated_at": raw.get("updated_at"),
        "url": raw.get("html_url"),
        **_body(raw, body_limit, start),
    }


def comment(raw: Raw, body_limit: int, start: int = 0) -> Fields:
    return {
        "id": raw["id"],
        "author": _login(raw),
        "created_at": raw.get("created_at"),
        "url": raw.get("html_url"),
        **_body(raw, body_limit, start),
    }


def labels_of(labels: Any) -> list[str]:
    return [
        stripped(each if isinstance(each, str) else each.get("name") or "") for each in labels or ()
    ]


def _login(raw: Raw) -> str | None:
    """None for a deleted account."""
    return (raw.get("user") or {}).get("login")


def _body(raw: Raw, limit: int, start: int) -> Fields:
    text = stripped(raw.get("body") or "")
    cut = {"body_truncated": True} if len(text) > start + limit else {}
    return {
        "body": text[start : start + limit],
        **cut,
        **({"body_continued": True} if start else {}),
    }
