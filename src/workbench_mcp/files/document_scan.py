"""Finds matching lines in the text of a document. Runs in worker processes."""

from bisect import bisect_right
from collections.abc import Iterator
from heapq import merge
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

from workbench_mcp.documents import phrases
from workbench_mcp.documents.extraction import Document, Refusal
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.query import ContentQuery, Hit, Scanned, compile_query, excerpt
from workbench_mcp.files.texts import Source

_FURTHER_LINES = 3

_Match = tuple[int, int, int]
"""Its first line, how many bytes into that line, and how many more lines it takes."""


def parse_and_scan(source: Source, query: ContentQuery, path: str, limit: int) -> Scanned:
    scanned = Scanned()
    try:
        scan_document(source.parse(path), query, path, limit, scanned)
    except ToolFailure:  # It is gone, or has become something else.
        scanned.unreadable.append(path)
    return scanned


def scan_document(
    found: Document | Refusal, query: ContentQuery, path: str, limit: int, scanned: Scanned
) -> None:
    if isinstance(found, Refusal):
        scanned.refused[path] = found.reason
        return
    if found.scans:
        scanned.scans[path] = found.scans
    # Every page has a heading, which a search for "page" or a number is not after.
    headings = {line for line, place in found.places if not place.startswith("sheet ")}
    by_line = groupby(_matches(found, query), key=itemgetter(0))
    matches = (next(alike) for line, alike in by_line if line not in headings)
    if query.only_counts:
        if count := sum(1 for _ in matches):
            scanned.hits.append(Hit(path, count, ""))
        return
    lines: list[bytes] = []
    for line, at, more in islice(matches, limit):
        lines = lines or found.text.split(b"\n")
        before = bisect_right(found.places, line, key=itemgetter(0))
        place = found.places[before - 1][1] if before else ""
        further = tuple(map(excerpt, lines[line : line + min(more, _FURTHER_LINES)]))
        scanned.hits.append(Hit(path, line, excerpt(lines[line - 1], at), place, further))


def _matches(document: Document, query: ContentQuery) -> Iterator[_Match]:
    search = compile_query(query, in_documents=True).search
    matches = _matches_in(search, document.text, 1)
    if query.is_regex or document.kind != "PDF" or not _may_wrap(query, document.text):
        return matches
    in_cells = (
        (line, 0, more)
        for first, column in phrases.columns(document.text.decode())
        for line, _, more in _matches_in(search, column.encode(), first)
    )
    return merge(matches, sorted(in_cells), key=itemgetter(0))


def _may_wrap(query: ContentQuery, text: bytes) -> bool:
    """Taking a table apart is slow, so first see whether all the words are there."""
    words = query.text.replace("-", " ").split()
    parts = (ContentQuery(word, False, query.case_sensitive, ()) for word in words[:8])
    return (
        len(words) > 1
        and b"  " in text
        and all(compile_query(part, in_documents=True).search(text) for part in parts)
    )


def _matches_in(search: Any, text: bytes, line: int) -> Iterator[_Match]:
    position = counted = 0
    while position < len(text) and (match := search(text, position)):
        begin, end = match.span()
        if begin == len(text):
            return
        start = text.rfind(b"\n", 0, begin) + 1
        line, counted = line + text.count(b"\n", counted, start), start
        yield line, begin - start, text.count(b"\n", begin, end - 1)
        position = text.find(b"\n", begin) + 1 or len(text)
