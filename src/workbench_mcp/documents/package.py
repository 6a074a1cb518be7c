"""The ZIP of XML parts that Office, OpenDocument and EPUB files are."""

import io
import posixpath
import shutil
import zipfile
from collections.abc import Iterator
from copy import copy
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote

from lxml import etree

from workbench_mcp.documents.kinds import Locked, TooLarge

MARKUP_MEGABYTES = 64
TOTAL_MEGABYTES = 512

Element = Any
"""lxml ships no types."""

_MARKUP = (".xml", ".rels", ".xhtml", ".html", ".htm", ".opf", ".css")
_PARSER = etree.XMLParser(resolve_entities=False, no_network=True)


class Relation(NamedTuple):
    id: str
    kind: str
    """The last word of its type, which Strict and Transitional files share."""
    target: str
    """A part's name, or an outside address."""


class Package:
    def __init__(self, file: BinaryIO) -> None:
        self.archive = zipfile.ZipFile(file)
        # Part names ignore case, and some writers separate them as Windows does.
        self._members = {_key(each.filename): each for each in self.archive.infolist()}
        self._parsed: dict[str, Element] = {}
        self.replaced: dict[str, bytes] = {}

    def __contains__(self, name: str) -> bool:
        return _key(name) in self._members

    @property
    def names(self) -> list[str]:
        return [member.filename for member in self._members.values()]

    def check_size(self, markup_megabytes: int = MARKUP_MEGABYTES) -> None:
        # zipfile never inflates a member beyond its declared size, so these sums can be trusted.
        members = self.archive.infolist()
        total = sum(each.file_size for each in members) / 2**20
        markup = sum(each.file_size for each in members if each.filename.endswith(_MARKUP)) / 2**20
        if markup > markup_megabytes or total > TOTAL_MEGABYTES:
            raise TooLarge(
                f"it inflates to {total:,.0f} MB; the limits are {markup_megabytes} MB of markup "
                f"and {TOTAL_MEGABYTES} MB in all"
            )
        if any(each.flag_bits & 1 for each in members):
            raise Locked

    def read(self, name: str) -> bytes:
        if name not in self:
            raise ValueError(f"its part {name} is missing")
        return self.archive.read(self._members[_key(name)])

    def xml(self, name: str) -> Element:
        """Parsed once, so changes to it add up until `save`."""
        if _key(name) not in self._parsed:
            self._parsed[_key(name)] = etree.fromstring(self.read(name), _PARSER)
        return self._parsed[_key(name)]

    def save(self, name: str) -> None:
        tree = self.xml(name).getroottree()
        self.put(name, etree.tostring(tree, encoding="UTF-8", standalone=tree.docinfo.standalone))

    def put(self, name: str, data: bytes) -> None:
        self.replaced[_key(name)] = data

    def relations(self, part: str) -> Iterator[Relation]:
        if relations_part(part) not in self:
            return
        for link in self.xml(relations_part(part)).iterchildren("{*}Relationship"):
            target = link.get("Target", "")
            if link.get("TargetMode") != "External":
                target = posixpath.join("/", posixpath.dirname(part), unquote(target))
                target = posixpath.normpath(target).lstrip("/")
            yield Relation(link.get("Id"), link.get("Type", "").rpartition("/")[2], target)

    def related(self, part: str, kind: str) -> list[str]:
        targets = (link.target for link in self.relations(part) if link.kind == kind)
        return [target for target in dict.fromkeys(targets) if target in self]

    @property
    def main_part(self) -> str | None:
        usual = ("word/document.xml", "ppt/presentation.xml", "xl/workbook.xml")
        named = self.related("", "officeDocument")
        return next((name for name in (*named, *usual) if name in self), None)

    def for_converter(self) -> bytes:
        """With the saved changes, not compressed, and with pictures and other media left empty."""
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for key, member in self._members.items():
                is_wanted = key.endswith(_MARKUP) or key == "mimetype" or key in self._parsed
                data = self.replaced.get(key) or (self.archive.read(member) if is_wanted else b"")
                archive.writestr(member.filename.replace("\\", "/"), data)
        return packed.getvalue()

    def rewritten(self) -> bytes:
        """With the saved changes. Every other member keeps its content, place and time."""
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            archive.comment = self.archive.comment
            for member in self.archive.infolist():
                with archive.open(copy(member), "w") as target:
                    if (data := self.replaced.get(_key(member.filename))) is not None:
                        target.write(data)
                    else:
                        with self.archive.open(member) as source:
                            shutil.copyfileobj(source, target)
        return packed.getvalue()


def relations_part(part: str) -> str:
    folder, name = posixpath.split(part)
    return posixpath.join(folder, "_rels", f"{name}.rels")


def local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def prefix_of(element: Element) -> str:
    """Its namespace as lxml writes it in a tag: `{uri}`."""
    return str(element.tag).removesuffix(local_name(element))


def attribute(element: Element, name: str) -> str | None:
    """By local name, whatever its namespace. None also if there is no element."""
    for key, value in () if element is None else element.items():
        if key == name or key.endswith("}" + name):
            return str(value)
    return None


def relation_id(element: Element) -> str | None:
    return next((value for key, value in element.items() if key.endswith("ships}id")), None)


def replace_with_text(element: Element, text: str = "") -> None:
    """For markup that mixes text and elements, where what follows an element is its `tail`."""
    parent, before = element.getparent(), element.getprevious()
    if parent is None:
        return
    text += element.tail or ""
    if before is None:
        parent.text = (parent.text or "") + text
    else:
        before.tail = (before.tail or "") + text
    parent.remove(element)


def _key(name: str) -> str:
    return name.replace("\\", "/").lower()
