"""The bytes that text becomes in a file, given its name and what it holds. Nothing is written."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

from workbench_mcp.decoding import SAMPLE_BYTES, Detected, detect, is_utf8
from workbench_mcp.documents.kinds import has_source, not_editable
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.blocks import STATEFUL_ENCODINGS, explicit_codec
from workbench_mcp.files.changes.edit import encode
from workbench_mcp.files.changes.streams import blocks_of
from workbench_mcp.files.paths import shown
from workbench_mcp.files.read import is_read_as_text

_BOM = "\ufeff"
_LINE_ENDS = ("\r\n", "\n", "\r")
_WINDOW_BYTES = 4 * SAMPLE_BYTES

# By kind: its suffixes, and a text format to use in its place. Suffixes that text formats share,
# such as .dot, .key, .obj, .pot and .pub, are left out.
_BINARY_FORMATS = {
    "a workbook": ("xlsx xlsm xlsb xls xltx xltm xlt ods ots numbers", ".csv"),
    "a document": ("docx docm doc dotx dotm odt ott odg pages pdf xps epub mobi", ".md or .html"),
    "a presentation": ("pptx pptm ppt ppsx pps potx odp otp vsdx", ".md or .html"),
    "an image": ("png jpg jpeg gif webp bmp tif tiff ico icns heic heif avif psd svgz", ".svg"),
    "an archive": ("zip tar gz tgz bz2 xz zst lz4 7z rar jar whl apk deb rpm dmg iso", ".txt"),
    "a database": ("sqlite sqlite3 db db3 duckdb mdb accdb dbf", ".sql or .csv"),
    "a data file": ("parquet feather arrow avro orc npy npz h5 hdf5", ".csv"),
    "a recording": ("mp3 wav flac ogg opus m4a aac mp4 m4v mov mkv avi webm", ".txt"),
    "a font or program": ("ttf otf woff woff2 exe dll msi dylib wasm pyc", ".txt"),
}
_BY_SUFFIX = {
    f".{suffix}": (kind, instead)
    for kind, (suffixes, instead) in _BINARY_FORMATS.items()
    for suffix in suffixes.split()
}
_SOMETIMES_TEXT = (".db", ".doc")  # DNS zones, and old manuals.


@dataclass(frozen=True)
class Encoded:
    data: bytes
    encoding: str
    starts_new_line: bool = False
    """Whether a line end was put in front, as the file's last line had none."""


def for_new_file(path: str, text: str, given: str | None) -> Encoded:
    _refuse_binary_name(path)
    encoding = given or "utf-8"
    return Encoded(encode(text, encoding, shown(path)), encoding)


def for_overwrite(
    path: str, file: BinaryIO, size: int, text: str, given: str | None, encodings: Sequence[str]
) -> Encoded:
    """In the file's own encoding and with its byte order mark, unless an encoding is `given`."""
    if not size:
        return for_new_file(path, text, given)
    head = _part(file, 0, SAMPLE_BYTES)
    found = detect(head if given else file, encodings)
    _refuse_binary_file(path, found)
    if has_source(path, head) and not has_source(path, text[:1024].encode(errors="replace")):
        raise not_editable(shown(path), has_source=True)
    if given or not found.encoding:
        encoding = given or "utf-8"
        return Encoded(encode(text, encoding, shown(path)), encoding)
    _refuse_doubt(path, found.encoding, found.sample, text)
    codec = explicit_codec(found.encoding, head)
    if head[:4].decode(codec, "replace").startswith(_BOM):
        text = _BOM + text.removeprefix(_BOM)
    return Encoded(encode(text, codec, shown(path)), found.encoding)


def for_append(
    path: str, file: BinaryIO, size: int, text: str, given: str | None, encodings: Sequence[str]
) -> Encoded:
    """In the file's own encoding and line ends. Whole lines begin on a line of their own."""
    if not size:
        return for_new_file(path, text, given)
    head = _part(file, 0, SAMPLE_BYTES)
    _refuse_binary_file(path, detect(head, encodings))
    start = max(0, size - _WINDOW_BYTES)
    tail = _part(file, start, size - start)
    # A long log is read through only if the bytes to add depend on it.
    found = detect(head if given or text.isascii() else file, encodings, given)
    codec = editable_codec(path, found, tail, text)
    if size % len("\n".encode(codec)):
        raise ToolFailure(
            f"{shown(path)} ends in the middle of a {codec} character, so what is added could "
            "not be read.",
            hint="Name its real `encoding`, or write the file anew with write_file.",
        )
    ending = tail.decode(codec, "replace").removeprefix(_BOM)
    # The tail's first character may be half of a pair.
    line_end = _line_end_of(f"{head.decode(codec, 'replace')} {ending[1:]}")
    if line_end == "\r" or (line_end == "\r\n" and "\r" not in text):
        text = text.replace("\r\n", "\n").replace("\n", line_end)
    is_whole_lines = text.endswith(_LINE_ENDS) and not text.startswith(_LINE_ENDS)
    if starts_new_line := is_whole_lines and bool(ending) and not ending.endswith(_LINE_ENDS):
        text = (line_end or next(filter(text.endswith, _LINE_ENDS))) + text
    return Encoded(encode(text, codec, shown(path)), codec, starts_new_line)


def codec_for_edit(
    path: str, data: bytes, adding: str, given: str | None, encodings: Sequence[str]
) -> str:
    """The codec in which a part of the file, which holds `data`, can be changed."""
    return editable_codec(path, detect(data, encodings, given), data, adding)


def editable_codec(path: str, found: Detected, near: bytes, adding: str) -> str:
    if not found.encoding or found.encoding.startswith(STATEFUL_ENCODINGS):
        raise ToolFailure(
            f"{shown(path)} is binary, or in an encoding that cannot be changed in "
            f"part ({found.encoding or found.mime_type}).",
            hint="Only plain text files can be edited or appended to.",
        )
    if found.is_assumed:
        _refuse_doubt(path, found.encoding, found.sample + b"\n" + near, adding)
    return explicit_codec(found.encoding, found.sample)


def _refuse_binary_name(path: str) -> None:
    if known := _BY_SUFFIX.get(suffix := os.path.splitext(path)[1].lower()):
        kind, instead = known
        raise ToolFailure(
            f"{shown(path)} names {kind} in a binary format ({suffix}), which writing plain text "
            "would ruin. Nothing was written.",
            hint=f"Write a text format, such as {instead}, and tell the user. Renaming a file "
            "does not convert it. export_query, if offered, saves a query as .xlsx or .parquet.",
            user_hint=f"Write a text format, such as {instead}. export_query saves a query as "
            ".xlsx or .parquet.",
        )


def _refuse_binary_file(path: str, found: Detected) -> None:
    if is_read_as_text(found.mime_type):
        raise ToolFailure(
            f"{shown(path)} is {found.mime_type}, which writing plain text would ruin.",
            hint="Write the text to a new file.",
        )
    if not (found.encoding and path.lower().endswith(_SOMETIMES_TEXT)):
        _refuse_binary_name(path)


def _refuse_doubt(path: str, encoding: str, sample: bytes, adding: str) -> None:
    if not (encoding.startswith("utf") or adding.isascii()) and any(
        not line.isascii() and is_utf8(line) for line in sample.split(b"\n")
    ):
        raise ToolFailure(
            f"{shown(path)} looks like {encoding}, but some of its lines are UTF-8, so "
            "it is not clear how to write the new accents.",
            hint='Give `encoding`: "utf-8" if it is UTF-8 with a few bad bytes.',
        )


def _line_end_of(sample: str) -> str | None:
    """None if it has no line end, or more than one kind."""
    if "\n" not in sample:
        return "\r" if "\r" in sample else None
    return {0: "\n", sample.count("\n"): "\r\n"}.get(sample.count("\r\n"))


def _part(file: BinaryIO, start: int, length: int) -> bytes:
    return b"".join(blocks_of(file, start, length))
