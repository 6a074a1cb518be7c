"""Tells documents from other files, quickly enough to ask of every file in a search."""

import os
import re

from workbench_mcp.errors import ToolFailure

PDF_MARK = b"%PDF-"
ZIP_MARKS = (b"PK\x03\x04", b"PK\x05\x06")
OLE_MARK = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
"""Outlook's messages, the Office formats before 2007, and any Office file with a password."""
RTF_MARK = b"{\\rtf"

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xltx", ".xls", ".ods")

_MARKS = (PDF_MARK, *ZIP_MARKS, OLE_MARK, RTF_MARK)
_SUFFIXES = (".pdf", ".docx", ".docm", ".pptx", ".odt", ".odp", ".epub", ".msg", ".eml")
_OFFICE_MEMBERS = (b"[Content_Types].xml", b"mimetype", b"_rels/", b"docProps/", b"word/", b"xl/")
_MAIL_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:From .*\n)?[A-Za-z][\w.-]*:")


def is_document(name: str, head: bytes) -> bool:
    """Content decides. The name helps with mail, which has no mark, and with damaged files."""
    if head.startswith(_MARKS):
        if not head.startswith((*ZIP_MARKS, OLE_MARK)):
            return True
        # Programs keep their own data in these containers too: .jar, .whl, .msi, .numbers.
        suffix = os.path.splitext(name)[1].lower()
        known = ("", ".zip", ".doc", ".ppt", *_SUFFIXES, *WORKBOOK_SUFFIXES)
        return suffix in known or head.startswith(_OFFICE_MEMBERS, 30)
    if not name[-5:].lower().endswith(_SUFFIXES):
        return False
    if name.lower().endswith(".eml"):
        return is_mail(name, head)
    # A .msg that is no container is some other program's, such as a catalogue of messages.
    return not name.lower().endswith(".msg") and (b"\0" in head[:1024] or is_pdf(head))


def is_read_as_document(path: str, head: bytes, encoding: str | None) -> bool:
    """RTF and mail are text underneath, which naming an encoding asks for."""
    return is_document(os.path.basename(path), head) and not (encoding and has_source(path, head))


def has_source(name: str, head: bytes) -> bool:
    """Whether the document is itself text, though not the text that it shows."""
    return head.startswith(RTF_MARK) or is_mail(name, head)


def is_mail(name: str, head: bytes) -> bool:
    return name.lower().endswith(".eml") and bool(_MAIL_START.match(head))


def is_pdf(head: bytes) -> bool:
    """Viewers allow a kilobyte of anything before the mark."""
    return PDF_MARK in head[:1024]


def not_editable(name: str, *, has_source: bool = False) -> ToolFailure:
    source = " With `encoding`, read_file and edit_file work on its source." * has_source
    return ToolFailure(
        f"{name} cannot be edited. Workbench edits only text files and Word documents (DOCX).",
        hint="Tell the user what to change, ask for a DOCX, or write the text to a new file."
        + source,
        user_hint="Change it in the program that made it, or edit a DOCX of it." + source,
    )


class Unreadable(Exception):
    """Its text completes "Cannot read FILE: ...". `reason` is what a search counts it under."""

    reason = "damaged"
    hint = "It may be damaged, or not what its name says. Ask the user for another copy."


class Locked(Unreadable):
    reason = "locked"
    hint = "Ask the user to save a copy without the protection."

    def __init__(self, how: str = "it is locked with a password") -> None:
        super().__init__(how)


class TooLarge(Unreadable):
    reason = "too large to read"
    hint = "Ask the user for a smaller part or a text export."


class Unsupported(Unreadable):
    reason = "in a format that cannot be read, such as .doc"
    hint = "Ask the user to save it as DOCX, PPTX or PDF."
