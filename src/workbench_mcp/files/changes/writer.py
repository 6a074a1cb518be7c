"""The tools that change files: each checks its request, then takes one step."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import BinaryIO

from workbench_mcp.calls import Call, Fields, Previewed
from workbench_mcp.control.entries import Entry
from workbench_mcp.control.journal import Journal
from workbench_mcp.decoding import named_encoding
from workbench_mcp.diff import shared_ends
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.changes import placement
from workbench_mcp.files.changes.content import (
    Encoded,
    codec_for_edit,
    for_append,
    for_new_file,
    for_overwrite,
)
from workbench_mcp.files.changes.edit import Replacement, apply_edit
from workbench_mcp.files.changes.splice import Splice, splice
from workbench_mcp.files.changes.step import Step, staging_name
from workbench_mcp.files.changes.survey import Survey, survey
from workbench_mcp.files.changes.tree import Node, Tree, read_tree
from workbench_mcp.files.paths import explained, kind_of, shown, size_text, version_of
from workbench_mcp.files.sandbox import Place, Sandbox

EDIT_BYTES = 64 * 2**20


class Writer:
    def __init__(self, sandbox: Sandbox, journal: Journal, encodings: Sequence[str]) -> None:
        self._sandbox = sandbox
        self._journal = journal
        self._encodings = encodings

    def write(
        self,
        call: Call,
        path: str,
        content: str,
        create_directories: bool,
        append: bool,
        encoding: str | None,
    ) -> Fields:
        given = named_encoding(encoding) if encoding else None
        _refuse_folder_path(path)
        with self._step(call, path) as step, self._sandbox.locate(path, write=True) as place:
            if place.status:
                entry, facts = self._rewrite(step, place, content, append, given)
            else:
                encoded = for_new_file(place.path, content, given)
                if place.missing and not create_directories:
                    raise ToolFailure(
                        f"The parent folder {shown(os.path.dirname(place.path))} does not exist.",
                        hint="Set create_directories=true to make it, or correct the path.",
                    )
                data = encoded.data
                tree = [(Node((), "file", len(data)), [data])]
                facts = _written("created", content, encoded)
                foreseeing = replace(step, facts=lambda _: facts)
                entry = placement.create(foreseeing, place, lambda: tree, Survey(1, len(data)))
            return self._changed(entry) | facts | {"version": self._version(entry)}

    def edit(
        self, call: Call, path: str, edits: list[Replacement], dry_run: bool, encoding: str | None
    ) -> Fields:
        given = named_encoding(encoding) if encoding else None
        with (
            self._step(replace(call, preview=True) if dry_run else call, path) as step,
            self._sandbox.locate(path, write=True) as place,
            self._open(place) as file,
        ):
            codec, change, count = self._edited(call, place, file, edits, given)
            facts = {"replacements": count, "encoding": codec}
            try:
                foreseeing = replace(step, facts=lambda diff: facts | {"diff": diff})
                entry, diff = splice(foreseeing, place, file, change)
            except Previewed as preview:
                if not dry_run:
                    raise
                return {"dry_run": True, **facts, "diff": preview.diff, "version": preview.version}
            return self._changed(entry) | facts | {"diff": diff, "version": self._version(entry)}

    def move(self, call: Call, source: str, destination: str) -> Fields:
        with (
            self._step(call, source) as step,
            self._sandbox.locate(source, write=True, follow=False) as origin,
            self._destination(origin, destination, may_respell=True) as target,
        ):
            return self._changed(placement.move(step, origin, target))

    def copy(self, call: Call, source: str, destination: str) -> Fields:
        with (
            self._step(call, destination) as step,
            self._sandbox.locate(source) as origin,
            self._destination(origin, destination, may_respell=False) as target,
        ):
            found = survey(self._sandbox, call, origin, leaves=False, arrives_at=target.path)
            found.require_no_obstacle()

            def copies() -> Tree:
                # A copy belongs to whoever makes it, so it must not run as anyone else.
                for node, content in read_tree(origin.folder, origin.name, call.check):
                    yield replace(node, owner=None, mode=node.mode and node.mode & 0o777), content

            return self._changed(placement.create(step, target, copies, found, origin))

    def delete(self, call: Call, path: str, recursive: bool) -> Fields:
        with (
            self._step(call, path) as step,
            self._sandbox.locate(path, write=True, follow=False) as place,
        ):
            if kind_of(self._sandbox.require(place)) == "folder" and not recursive:
                with place.folder.child(place.name) as folder:
                    if count := len(folder.names()):
                        raise ToolFailure(
                            f"{shown(place.path)} is a folder that is not empty ({count} items).",
                            hint="Set recursive=true to delete it with all that it holds.",
                        )
            entry = placement.remove(step, place)
            if not place.folder.status(staging_name(entry)):
                return self._changed(entry)
            left = shown(place.folder.path_of(staging_name(entry)))
            note = f"The system would not release some of it. That part is now in {left}."
            return self._changed(entry) | {"note": note}

    @contextmanager
    def _step(self, call: Call, path: str) -> Iterator[Step]:
        with self._journal.exclusive(call), explained(path):
            yield Step(call, self._sandbox, self._journal, self._encodings)

    @contextmanager
    def _open(self, place: Place) -> Iterator[BinaryIO]:
        self._sandbox.require(place, "file")
        with place.folder.open_file(place.name) as file:
            yield file

    def _rewrite(
        self, step: Step, place: Place, content: str, append: bool, given: str | None
    ) -> tuple[Entry, Fields]:
        with self._open(place) as file:
            size = self._sandbox.require(place).st_size
            encode = for_append if append else for_overwrite
            encoded = encode(place.path, file, size, content, given, self._encodings)
            start = size if append else 0
            change = Splice(start, size - start, len(encoded.data), lambda: [encoded.data])
            facts = _written("updated", content, encoded)
            return splice(replace(step, facts=lambda _: facts), place, file, change)[0], facts

    def _edited(
        self, call: Call, place: Place, file: BinaryIO, edits: list[Replacement], given: str | None
    ) -> tuple[str, Splice, int]:
        name = shown(place.path)
        if (size := self._sandbox.require(place).st_size) > EDIT_BYTES:
            raise ToolFailure(
                f"{name} is {size_text(size)}; edit_file takes up to {size_text(EDIT_BYTES)}.",
                hint="It can still be read, searched and appended to.",
            )
        old = new = file.read(size)
        adding = "".join(edit.new_text for edit in edits)
        codec = codec_for_edit(place.path, old, adding, given, self._encodings)
        total = 0
        for number, edit in enumerate(edits, 1):
            call.check()
            which = f" (edit {number} of {len(edits)}; none was applied)" if len(edits) > 1 else ""
            new, count = apply_edit(new, codec, edit, name + which)
            total += count
        if new == old:
            raise ToolFailure(
                f"The edits leave {name} as it is.", "Check new_text against old_text."
            )
        prefix, suffix = shared_ends(old, new)
        middle = new[prefix : len(new) - suffix]
        return codec, Splice(prefix, size - prefix - suffix, len(middle), lambda: [middle]), total

    @contextmanager
    def _destination(self, source: Place, path: str, *, may_respell: bool) -> Iterator[Place]:
        if kind_of(self._sandbox.require(source)) != "folder":
            _refuse_folder_path(path)
        with self._sandbox.locate(path, write=True, follow=False, respell=False) as target:
            if target.status and not (may_respell and placement.is_respelling(source, target)):
                inside = self._sandbox.short(os.path.join(target.path, source.name))
                is_folder = kind_of(target.status) == "folder"
                raise ToolFailure(
                    f"{shown(target.path)} already exists, and is never overwritten.",
                    hint=f"To put it in that folder, give the whole new path: {inside}."
                    if is_folder
                    else "Choose another name, or delete that file first.",
                )
            if _is_inside(target, source):
                raise ToolFailure(
                    f"{shown(source.path)} cannot go inside itself.", "Choose a place outside it."
                )
            yield target

    def _changed(self, entry: Entry) -> Fields:
        return {"path": entry.target, "change_id": entry.id}

    def _version(self, entry: Entry) -> str:
        with self._sandbox.locate(entry.plan["path"]) as place:
            return version_of(place.status)


def _written(action: str, content: str, encoded: Encoded) -> Fields:
    lines = content.count("\n") + (content[-1:] not in {"", "\n"})
    facts = {
        "action": action,
        "bytes": len(encoded.data),
        "lines": lines,
        "encoding": encoded.encoding,
    }
    if encoded.starts_new_line:
        facts["note"] = "The file's last line had no line end, so the text starts on a new line."
    return facts


def _is_inside(target: Place, source: Place) -> bool:
    """Asks the disk, which may or may not tell `a` from `A`."""
    above = target.folder.path.split(os.sep)[: source.path.count(os.sep) + 1]
    return bool(
        source.status and os.path.samestat(os.lstat(os.sep.join(above) or os.sep), source.status)
    )


def _refuse_folder_path(path: str) -> None:
    if path.endswith(("/", os.sep)):
        raise ToolFailure(
            f"{shown(path)} ends in a slash, so it names a folder and not a file.",
            hint="Add the file's name to the path.",
        )
