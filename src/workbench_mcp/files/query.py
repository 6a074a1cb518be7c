"""What a content search looks for, and its translation for RE2."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import re2

from workbench_mcp.errors import ToolFailure

QUERY_LIMIT = 2_000


_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")
_REGEX_PIECE = re.compile(r"\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\\.|\[:\^?\w+:\]|[^\]])*\]|[^\0-\x7f]")
"""Quoted text, an escape, a class, or outside those a character that may have an accent."""


@dataclass(frozen=True)
class Query:
    text: str
    is_regex: bool
    case_sensitive: bool
    encodings: tuple[str, ...]
    only_counts: bool = False
    """Each file gives one hit, whose `line` is the number of lines that match."""
    opens_gzip: bool = False


@lru_cache(maxsize=1)
def compile_query(query: Query) -> Any:
    if len(query.text) > QUERY_LIMIT or "\n" in query.text:
        raise ToolFailure(
            f"content_query must be one line of at most {QUERY_LIMIT:,} characters.",
            hint="Search for one distinctive line, and set context to see its neighbours.",
        )
    options = re2.Options()
    options.case_sensitive = query.case_sensitive
    options.never_nl = options.never_capture = True
    options.log_errors = False
    if query.is_regex:
        pattern = "(?m)" + _REGEX_PIECE.sub(lambda piece: _adapted(piece[0]), query.text)
    else:
        spellings = {query.text, *(unicodedata.normalize(form, query.text) for form in _FORMS)}
        pattern = "|".join(map(re2.escape, sorted(spellings)))
    try:
        return re2.compile(pattern.encode(), options)
    except UnicodeEncodeError:
        raise ToolFailure(
            "content_query holds bytes that are not text.", "Send it as UTF-8."
        ) from None
    except re2.error as error:
        reason = error.args[0].decode(errors="replace").replace("(?m)", "", 1)
        raise ToolFailure(
            f"content_query is not a valid regular expression: {reason}.",
            hint="The syntax is RE2's, which has no look-around or back-references. "
            "For plain text, set regex=false.",
        ) from None


def _adapted(piece: str) -> str:
    if len(piece) == 1 and (apart := unicodedata.normalize("NFD", piece)) != piece:
        return f"(?:{piece}|{apart})"
    # The text that RE2 sees is a block of lines, whose own edges mean nothing to the user.
    return {r"\A": "^", r"\z": "$"}.get(piece, piece)
