"""Addresses that are fetched as soon as a text is displayed. What they spell leaves the machine.

Renderers differ, so this matches patterns instead of parsing, and errs towards finding one.
"""

import html
import re
from collections.abc import Iterator
from itertools import groupby

_DESTINATION = r"\s*+(<[^<>\n]*>|\S+)"
_VALUE = r"""\s*=\s*("[^"]*"|'[^']*'|[^\s>]+)"""

_INLINE = re.compile(rf"\]\({_DESTINATION}")
_DEFINITION = re.compile(rf"\]:[\s>]*+{_DESTINATION}")
_BY_REFERENCE = re.compile(r"!\[(?![^\[\]`]*\]\([^\s()]+\)|\[[^\[\]]*\]\](?![\[(]))")
_PARAGRAPH_END = re.compile(r"\n[ \t\r]*\n")
_TAG = re.compile("<(?=[a-zA-Z])")
_SOURCE = re.compile(rf"""(?i)[\s/"'](?:src|srcset|poster|background|data){_VALUE}""")
_LOADS_HREF = re.compile(r"(?i)<(?:link|base|use|image|feimage)\b")
_HREF = re.compile(rf"(?i)(?<!<a )href{_VALUE}")
_STYLE_OR_FORMULA = re.compile(
    r"(?i)(?:\burl\(|@import|=[ _a-z.]{0,9}(?:image|webservice|import(?:xml|data|html|feed))\()"
    r"\s*+([^\n]+)"
)
_REMOTE = re.compile(r"(?i)^\W*https?:|[/\\]{2}")
_EMBEDDED = re.compile(r"(?i)\W*data:[\w/+;=.-]*,[\w/+=]*+\W*")

_PLAIN_IMAGE = re.compile(r"!\[([^\[\]]*)\]\(([^()\[\]]*)\)")
_MARKUP = re.compile(r"!\[|<[a-zA-Z]")


def remote_images(text: str) -> set[str]:
    """In Markdown, HTML, SVG, CSS or a spreadsheet's formula. Frames and scripts count too."""
    return set(filter(_is_remote, _addresses(text)))


def _addresses(text: str) -> Iterator[str]:
    if "![" in text:
        for paragraph in _PARAGRAPH_END.split(text):
            yield from _INLINE.findall(paragraph.partition("![")[2])
        if _BY_REFERENCE.search(text):
            yield from _DEFINITION.findall(text)
    if tag := _TAG.search(text):
        yield from _SOURCE.findall(text, tag.start())
        if tag := _LOADS_HREF.search(text):
            yield from _HREF.findall(text, tag.start())
    yield from _STYLE_OR_FORMULA.findall(text)


def _is_remote(address: str) -> bool:
    plain = re.sub(r"\s|\\(?=[:./])", "", html.unescape(address))
    return bool(_REMOTE.search(plain) or "/\\" in address) and not _EMBEDDED.fullmatch(plain)


def without_remote_images(markdown: str) -> str:
    """They become plain text, with their addresses. Code stays as it is."""
    if not remote_images(markdown):
        return markdown
    plain = _outside_code(markdown)
    # Making a tag into text can change where code begins.
    return plain if _outside_code(plain) == plain else _as_text(markdown)


def _outside_code(markdown: str) -> str:
    from markdown_it import MarkdownIt

    lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", markdown)
    code: set[int] = set()
    live: set[int] = set()
    for token in MarkdownIt("commonmark").enable("table").parse(markdown):
        if token.map and token.type in {"fence", "code_block"}:
            code.update(range(*token.map))
        elif token.map and token.type == "inline":
            spans = (each.content for each in token.children or () if each.type == "code_inline")
            in_spans = sum(len(_MARKUP.findall(span)) for span in spans)
            is_all_code = in_spans == len(_MARKUP.findall(token.content))
            (code if is_all_code and in_spans else live).update(range(*token.map))
    code -= live
    runs = [
        (is_code, "".join(line for _, line in run))
        for is_code, run in groupby(enumerate(lines), key=lambda numbered: numbered[0] in code)
    ]
    runs = [(is_code, text if is_code else _spelt_out(text)) for is_code, text in runs]
    if remote_images("".join(text for is_code, text in runs if not is_code)):
        runs = [(is_code, text if is_code else _as_text(text)) for is_code, text in runs]
    return "".join(text for _, text in runs)


def _spelt_out(text: str) -> str:
    def plain(image: re.Match[str]) -> str:
        words = ", ".join(filter(None, [image[1], image[2].strip()]))
        return f"(image: {words})" if _is_remote(image[2]) else image[0]

    return _PLAIN_IMAGE.sub(plain, text)


def _as_text(text: str) -> str:
    return _TAG.sub("&lt;", text.replace("![", "! ["))
