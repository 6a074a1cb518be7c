"""Plans for the tools that change one file or folder."""

import os
from dataclasses import replace

from workbench_mcp.calls import Call, Fields
from workbench_mcp.control.plans import Plan
from workbench_mcp.decoding import SAMPLE_BYTES, named_encoding
from workbench_mcp.documents.kinds import is_read_as_document
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.changes import word
from workbench_mcp.files.changes.builder import Builder, Wish
from workbench_mcp.files.changes.content import (
    Encoded,
    codec_for_edit,
    for_append,
    for_new_file,
    for_overwrite,
)
from workbench_mcp.files.changes.disk import split
from workbench_mcp.files.changes.edit import Replacement, apply_edit
from workbench_mcp.files.changes.forecast import Item
from workbench_mcp.files.changes.splice import EDIT_BYTES, Splice
from workbench_mcp.files.changes.streams import Content
from workbench_mcp.files.origins import note_read
from workbench_mcp.files.paths import explained, folded, shown, size_text, version_of

_COMPARED_BYTES = 2**20


def plan_write(
    call: Call, path: str, text: str, create_directories: bool, append: bool, encoding: str | None
) -> Plan:
    builder, given = builder_for(call), named_encoding(encoding) if encoding else None
    _refuse_folder_path(path)
    with explained(path), builder.sandbox.locate(path, write=True) as place:
        if place.status:
            item, encode = (
                existing_file(builder, place.path),
                for_append if append else for_overwrite,
            )
            with place.folder.open_file(place.name) as file:
                encodings = builder.settings.files.encodings
                encoded = encode(place.path, file, item.size, text, given, encodings)
            old, start = builder.forecast.content(item), item.size if append else 0
            new = old.spliced(start, item.size - start, Content.of(encoded.data))
            builder.splice(place.path, item, Splice(old, new, start, 0, is_local=append))
            if append and not call.expected_versions:
                builder.may_grow.add(place.path)
        else:
            encoded = for_new_file(place.path, text, given)
            if place.missing and not create_directories:
                raise ToolFailure(
                    f"The parent folder {shown(os.path.dirname(place.path))} does not exist.",
                    hint="Set create_directories=true to make it, or correct the path.",
                )
            item = Item("file", len(encoded.data), content=Content.of(encoded.data))
            builder.wish(Wish(item, None, place.path))
        facts = _written("updated" if place.status else "created", text, encoded)
        return _plan(builder, place.path, item, facts, tells_version=True)


def require_place_for_file(call: Call, path: str, overwrite: bool) -> None:
    """Refuses early what `plan_bytes` would, before the bytes are made."""
    _wish_file(builder_for(call), path, Content(), overwrite)


def plan_bytes(
    call: Call,
    path: str,
    content: Content,
    overwrite: bool,
    facts: Fields,
    about: str,
    source: str,
    *,
    is_text: bool,
) -> Plan:
    """For a file that another toolset has made. For a person, `about` says what is in it now, and
    `source` what it is made from."""
    builder = builder_for(call)
    path, item, old_size = _wish_file(builder, path, content, overwrite)
    is_new = old_size is None
    verb = "create" if is_new else f"replace the {size_text(old_size or 0)} of"
    if not is_text or (not is_new and max(old_size or 0, content.size) > _COMPARED_BYTES):
        builder.given_diff = f"{verb} {shown(path)} ({size_text(content.size)})\n"
    facts = {"action": "created" if is_new else "updated", "bytes": content.size} | facts
    with explained(path):
        plan = _plan(builder, path, item, facts, tells_version=True)
    return replace(
        plan, diff=f"{about}\n{plan.diff}", outline=f"{verb} {shown(path)} with {source}\n"
    )


def _wish_file(
    builder: Builder, typed: str, content: Content, overwrite: bool
) -> tuple[str, Item, int | None]:
    """Also gives the size of the file that it replaces."""
    _refuse_folder_path(typed)
    with explained(typed), builder.sandbox.locate(typed, write=True) as place:
        if not place.status:
            item = Item("file", content.size, content=content)
            builder.wish(Wish(item, None, place.path))
            return place.path, item, None
        item = existing_file(builder, place.path)
        if not overwrite:
            raise ToolFailure(
                f"{shown(place.path)} already exists.",
                hint="Choose another name. If the user wants it replaced, set overwrite=true.",
                user_hint="Choose another name, or set overwrite=true.",
            )
        old = builder.forecast.content(item)
        builder.splice(place.path, item, Splice(old, content, is_local=False))
        return place.path, item, old.size


def plan_edit(call: Call, path: str, edits: list[Replacement], encoding: str | None) -> Plan:
    builder, given = builder_for(call), named_encoding(encoding) if encoding else None
    with explained(path), builder.sandbox.locate(path, write=True) as place:
        item, name = existing_file(builder, place.path), shown(place.path)
        note_read(call, place.path)  # The reply quotes it, and so may a failure.
        if item.size > EDIT_BYTES:
            raise ToolFailure(
                f"{name} is {size_text(item.size)}; edit_file takes up to {size_text(EDIT_BYTES)}.",
                hint="It can still be read, searched and appended to.",
            )
        old, limits = bytes(builder.forecast.content(item)), builder.settings.files
        if is_document := is_read_as_document(place.path, old[:SAMPLE_BYTES], given):
            new, total, note = word.edited(call, place.path, old, edits, limits.timeout_seconds)
            facts: Fields = {"replacements": total} | ({"note": note} if note else {})
        else:
            adding = "".join(edit.new_text for edit in edits)
            codec = codec_for_edit(place.path, old, adding, given, limits.encodings)
            new, total = _edited(call, old, codec, edits, name)
            facts = {"replacements": total, "encoding": codec}
        if new == old:
            raise ToolFailure(
                f"The edits leave {name} as it is.", "Check new_text against old_text."
            )
        change = replace(Splice.between(Content.of(old), old, new), is_local=not is_document)
        builder.splice(place.path, item, change)
        plan = _plan(builder, place.path, item, facts, tells_version=True)
        return replace(plan, reply=plan.reply | {"diff": plan.diff})


def plan_move(call: Call, source: str, destination: str) -> Plan:
    builder = builder_for(call)
    with explained(source):
        origin, item = existing(builder, source)
        target = wish_move(builder, origin, item, destination)
        return _plan(builder, target, item, {})


def plan_copy(call: Call, source: str, destination: str) -> Plan:
    builder = builder_for(call)
    with explained(destination):
        origin, item = existing(builder, source, to_read=True)
        return _plan(builder, wish_copy(builder, origin, item, destination), item, {})


def plan_delete(call: Call, path: str, recursive: bool) -> Plan:
    builder = builder_for(call)
    with explained(path):
        path, item = existing(builder, path)
        if item.kind == "folder" and not recursive and (count := len(builder.forecast.names(item))):
            raise ToolFailure(
                f"{shown(path)} is a folder that is not empty ({count} items).",
                hint="Set recursive=true to delete it with all that it holds.",
            )
        builder.wish(Wish(item, path, None))
        return _plan(builder, path, item, {})


# What a job of many steps shares with them.


def builder_for(call: Call) -> Builder:
    workspace = call.workspace
    return Builder(call, workspace.sandbox, workspace.settings, workspace.origins)


def existing(builder: Builder, typed: str, *, to_read: bool = False) -> tuple[str, Item]:
    """What is to be read is reached through a link. A link itself is moved or deleted."""
    if to_read:
        with builder.sandbox.locate(typed) as place:
            path = place.path
    else:
        path = builder.guards.resolve(typed)
    return path, _item_at(builder, path)


def existing_file(builder: Builder, path: str) -> Item:
    return _item_at(builder, path, "file")


def wish_move(builder: Builder, source: str, item: Item, destination: str) -> str:
    target = _destination(builder, source, item, destination)
    builder.wish(Wish(item, source, target, is_respelling=is_respelling(builder, source, target)))
    return target


def wish_copy(builder: Builder, source: str, item: Item, destination: str) -> str:
    target = _destination(builder, source, item, destination)
    builder.wish(Wish(item.frozen(), None, target, copy_of=source))
    return target


def is_respelling(builder: Builder, source: str, target: str) -> bool:
    """Whether the target is the source itself, on a disk that ignores case or composition."""
    (folder, name), (other_folder, new_name) = split(source), split(target)
    if folder != other_folder or name == new_name or folded(name) != folded(new_name):
        return False
    one, other, disk = *map(builder.forecast.get, (source, target)), builder.forecast.disk
    is_same = one and other and one.status and other.status and one.status[1:3] == other.status[1:3]
    return bool(is_same) and new_name not in disk.folder(folder).names()


def _edited(
    call: Call, data: bytes, codec: str, edits: list[Replacement], name: str
) -> tuple[bytes, int]:
    total = 0
    for number, edit in enumerate(edits, 1):
        call.check()
        which = f" (edit {number} of {len(edits)}; none was applied)" if len(edits) > 1 else ""
        data, count = apply_edit(data, codec, edit, name + which)
        total += count
    return data, total


def _item_at(builder: Builder, path: str, kind: str | None = None) -> Item:
    item = builder.forecast.get(path)
    if not item or kind not in {None, item.kind}:
        with builder.sandbox.locate(path, follow=False) as place:
            builder.sandbox.require(place, kind)
        raise builder.changed(path)
    return item


def _destination(builder: Builder, source: str, item: Item, typed: str) -> str:
    if item.kind != "folder":
        _refuse_folder_path(typed)
    target = builder.guards.resolve(typed, arriving=item)
    if target == source:
        raise ToolFailure(
            f"{shown(target)} already exists, and is never overwritten.", "Choose another name."
        )
    if item.kind == "folder" and (depth := source.count(os.sep)) < target.count(os.sep):
        # The disk is asked, as it may or may not tell `a` from `A`.
        above = builder.forecast.disk.status(os.sep.join(target.split(os.sep)[: depth + 1]))
        if above and item.status and os.path.samestat(above, item.status):
            raise ToolFailure(
                f"{shown(source)} cannot go inside itself.", "Choose a place outside it."
            )
    return target


def _plan(
    builder: Builder, path: str, item: Item, facts: Fields, *, tells_version: bool = False
) -> Plan:
    """Its version is that of the one thing that it starts from, as `read_file` gives it."""

    def version() -> Fields:
        return {"version": version_of(builder.forecast.disk.status(path))} if tells_version else {}

    plan = builder.build({"path": shown(path), **facts}, version)
    return replace(plan, version=version_of(item.status))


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


def _refuse_folder_path(path: str) -> None:
    if path.endswith(("/", os.sep)):
        raise ToolFailure(
            f"{shown(path)} ends in a slash, so it names a folder and not a file.",
            hint="Add the file's name to the path.",
        )
