"""`change_files`: many moves, copies, deletes, new folders and replacements as one plan."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from workbench_mcp.calls import Call
from workbench_mcp.control.plans import Plan
from workbench_mcp.decoding import detect
from workbench_mcp.documents import kinds
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.changes import writer
from workbench_mcp.files.changes.builder import Wish
from workbench_mcp.files.changes.content import editable_codec
from workbench_mcp.files.changes.edit import Replacement, apply_edit, compiled
from workbench_mcp.files.changes.forecast import Item
from workbench_mcp.files.changes.splice import EDIT_BYTES, Splice
from workbench_mcp.files.changes.streams import Content
from workbench_mcp.files.deny import Globs
from workbench_mcp.files.paths import shown, size_text
from workbench_mcp.files.walk import IGNORED, Walker
from workbench_mcp.text import counted

FILES_LIMIT = 200_000

_SNIFFED_BYTES = 8192
_FOLDERS_NAMED = 20
_IGNORED = "ignored by git (a step whose path names one takes it in)"
_ONLY_FILES = "a pattern takes only files, so give each a step of its own"
_FIELD = re.compile(r"\{(\w*)\}")
_DATE_FIELDS = frozenset({"year", "month", "day"})
_FIELDS = frozenset({"name", "stem", "ext", "folder", *_DATE_FIELDS})
_TAKES = {
    "move": ({"to"}, {"pattern"}),
    "copy": ({"to"}, {"pattern"}),
    "delete": (set(), {"pattern"}),
    "mkdir": (set(), set()),
    "replace": ({"old_text", "new_text"}, {"pattern", "regex"}),
}
"""What each action needs, and what else it may have."""


@dataclass(frozen=True)
class JobStep:
    action: str
    path: str
    pattern: str | None = None
    to: str | None = None
    old_text: str | None = None
    new_text: str | None = None
    regex: bool | None = None


def plan_job(call: Call, steps: Sequence[JobStep]) -> Plan:
    job = _Job(call)
    for number, step in enumerate(steps, 1):
        call.progress(job.count, "files found")
        job.add(step, f"Step {number}")
    return job.plan()


class _Job:
    """A path means what is there before the job, or else what an earlier step puts there."""

    def __init__(self, call: Call) -> None:
        self._builder = writer.builder_for(call)
        self._walker = Walker(self._builder.sandbox, call, float("inf"), include_ignored=False)
        self._named: set[str] = set()
        self._replacements = 0
        self._passed_over: Counter[str] = Counter()
        self._new_folders: dict[str, str] = {}
        """Each with the label of its step."""
        self._folders_matched: list[str] = []
        """By the pattern in hand."""
        self._folders_left: set[str] = set()

    @property
    def count(self) -> int:
        return len(self._named)

    def add(self, step: JobStep, label: str) -> None:
        with self._builder.checking(label, step.path):
            _require_fitting(step)
            self._folders_matched = []
            if step.action == "mkdir":
                self._named.add(path := self._builder.guards.resolve(step.path))
                self._new_folders[path] = label
            elif step.action == "replace":
                self._replace(step, label)
            elif step.pattern:
                self._each_match(step, label)
            else:
                self._one(step)
        if self.count > FILES_LIMIT:
            raise _too_many()

    def plan(self) -> Plan:
        for path, label in self._new_folders.items():
            with self._builder.checking(label, path):
                self._make_folder(path)
        reply: dict[str, object] = {"count": self.count}
        if self._replacements:
            reply["replacements"] = self._replacements
        passed = [
            f"Passed over {counted(n, 'file')}: {why}" for why, n in self._passed_over.items()
        ]
        if left := len(self._folders_left - self._builder.leaving.keys()):
            passed.append(f"Passed over {counted(left, 'folder')}: {_ONLY_FILES}")
        if notes := [*passed, *self._skipped()]:
            reply["notes"] = notes
        return self._builder.build(reply)

    def _skipped(self) -> list[str]:
        return [note.replace(IGNORED, _IGNORED) for note in self._walker.notes()]

    def _make_folder(self, path: str) -> None:
        if wish := self._builder.arriving.get(path):
            name = os.path.basename(wish.source or wish.copy_of or "")
            raise ToolFailure(
                f"{shown(path)} is to be a new folder, but is also the whole new path of "
                f"{shown(name)}.",
                hint="To put it in that folder, give "
                f"{self._builder.sandbox.short(os.path.join(path, name))} as `to`.",
            )
        self._builder.make_folder(path)

    def _one(self, step: JobStep) -> None:
        builder = self._builder
        earlier = self._brought_to(step.path)
        if earlier and step.action == "move":  # On from where an earlier step puts it.
            target = self._redirect(earlier, step.to or "")
            if earlier.item.kind == "folder":
                self._take_along(earlier.path or "", target)
        elif earlier and step.action == "copy":
            source = earlier.source or earlier.copy_of or ""
            self._named.add(writer.wish_copy(builder, source, earlier.item, step.to or ""))
        else:
            path, item = writer.existing(builder, step.path, to_read=step.action == "copy")
            self._wish(step.action, path, item, step.to or "")

    def _redirect(self, earlier: Wish, to: str) -> str:
        builder = self._builder
        del builder.arriving[earlier.path or ""]
        builder.leaving.pop(earlier.source or "", None)
        wish = writer.wish_move if earlier.source else writer.wish_copy
        return wish(builder, earlier.source or earlier.copy_of or "", earlier.item, to)

    def _take_along(self, folder: str, target: str) -> None:
        """What earlier steps put in a folder goes where the folder goes."""
        arriving, inside = self._builder.arriving, folder + os.sep
        if folder in arriving:  # They meant the folder that takes its place.
            return
        for path in [path for path in arriving if path.startswith(inside)]:
            self._redirect(arriving[path], target + path.removeprefix(folder))
        for path in [path for path in self._new_folders if path.startswith(inside)]:
            self._new_folders[target + path.removeprefix(folder)] = self._new_folders.pop(path)

    def _brought_to(self, typed: str) -> Wish | None:
        """The earlier step that brings something to a path where nothing is yet."""
        builder = self._builder
        path = os.path.normpath(builder.sandbox.absolute(typed))
        wish = builder.arriving.get(path)
        return wish if wish and not builder.forecast.get(path) else None

    def _wish(self, action: str, path: str, item: Item, to: str) -> None:
        if action == "copy":
            self._named.add(writer.wish_copy(self._builder, path, item, to))
            return
        self._named.add(path)
        if action == "move":
            target = writer.wish_move(self._builder, path, item, to)
            if item.kind == "folder":
                self._take_along(path, target)
        else:
            self._builder.wish(Wish(item, path, None))

    def _each_match(self, step: JobStep, label: str) -> None:
        """A file that an earlier step moves or deletes is passed over, so `*` takes the rest."""
        builder, found = self._builder, False
        fill = self._filler(step.to) if step.to else None
        for path, parts, item in self._matches(step, step.path, is_copied=step.action == "copy"):
            found = True
            if step.action != "copy" and path in builder.leaving:
                continue
            try:
                to = fill(parts, item) if fill else ""
                if step.action == "move" and to == path:
                    self._passed_over["already in place"] += 1
                else:
                    self._wish(step.action, path, item, to)
            except (ToolFailure, OSError) as failure:
                builder.object_to(failure, label, path)
        if not found:
            raise self._no_match(step)

    def _replace(self, step: JobStep, label: str) -> None:
        """It sees files where the earlier steps have put them."""
        builder, before = self._builder, self._replacements
        edit = Replacement(step.old_text or "", step.new_text or "", True, bool(step.regex))
        if edit.regex:
            compiled(edit)
        if not step.pattern:
            path = os.path.normpath(builder.sandbox.absolute(step.path))
            if wish := builder.arriving.get(path):
                self._edit_arrival(wish, edit, required=True)
            else:
                with builder.sandbox.locate(step.path, write=True) as place:
                    self._edit(place.path, writer.existing_file(builder, place.path), edit, True)
        else:
            seen = failed = 0
            for target in self._replaced(step):
                seen += 1
                try:
                    if isinstance(target, Wish):
                        self._edit_arrival(target, edit, required=False)
                    else:
                        self._edit(*target, edit, False)
                except (ToolFailure, OSError) as failure:
                    failed += 1
                    builder.object_to(failure, label, "" if isinstance(target, Wish) else target[0])
            if not seen:
                raise self._no_match(step)
            if failed:
                return
        if self._replacements == before:
            raise ToolFailure(
                f"old_text is in no text file that {step.pattern or step.path} names.",
                hint="Case matters. Look for it with search_files.",
            )

    def _replaced(self, step: JobStep) -> Iterator[Wish | tuple[str, Item]]:
        builder, globs = self._builder, Globs([step.pattern or ""])
        with builder.sandbox.locate(step.path) as place:
            top, is_there = place.path.rstrip(os.sep) + os.sep, bool(place.status)
        arrivals = [
            wish
            for path, wish in builder.arriving.items()
            if path.startswith(top) and wish.item.kind == "file"
            if globs.match(path[len(top) :].split(os.sep))
        ]
        yield from arrivals
        folders: list[tuple[str, list[str], Wish | None]] = []
        for path, wish in builder.arriving.items():
            if wish.item.kind == "folder" and (origin := wish.source or wish.copy_of):
                copy = None if wish.source else wish
                if path.startswith(top):
                    folders.append((origin, path[len(top) :].split(os.sep), copy))
                elif top.startswith(path + os.sep) and not is_there:
                    folders.append((origin + top[len(path) : -1], [], copy))
        if is_there or not (arrivals or folders):
            folders.append((step.path, [], None))
        for folder, lead, copy in folders:
            for path, _, item in self._matches(step, folder, lead, is_copied=bool(copy)):
                if copy:
                    way = path.removeprefix(copy.copy_of or "")
                    if twin := builder.forecast.below(copy.item, way.split(os.sep)[1:]):
                        yield Wish(twin, None, f"{copy.path}{way}", copy_of=path)
                elif path not in builder.leaving:
                    yield path, item

    def _edit_arrival(self, wish: Wish, edit: Replacement, *, required: bool) -> None:
        if wish.item.kind != "file":
            raise ToolFailure(f"{shown(wish.path or '')} is not a file.", "Give a pattern too.")
        if wish.source:
            self._edit(wish.source, wish.item, edit, required)
        elif change := self._edited(wish.path or "", wish.item, edit, required):
            wish.item.content, wish.item.size = change.new, change.new.size

    def _edit(self, path: str, item: Item, edit: Replacement, required: bool) -> None:
        if change := self._edited(path, item, edit, required):
            self._builder.splice(path, item, change)
            self._named.add(path)

    def _edited(self, path: str, item: Item, edit: Replacement, required: bool) -> Splice | None:
        """A file that is `required` is refused where any other is passed over."""
        content, name = self._builder.forecast.content(item), shown(path)
        encodings = self._builder.settings.files.encodings
        is_large = item.size > EDIT_BYTES
        old = bytes(content.part(0, _SNIFFED_BYTES) if item.size > 2**20 else content)
        found = detect(old, encodings)
        is_document = kinds.is_read_as_document(path, old, None)
        if (is_document or not found.encoding) and not required:
            self._passed_over["not text"] += 1
            return None
        if is_document:
            raise ToolFailure(
                f"{name} is a document, and replace works only on plain text.",
                hint="edit_file replaces a phrase in a DOCX.",
            )
        if is_large:
            raise ToolFailure(
                f"{name} is {size_text(item.size)}; a replacement takes {size_text(EDIT_BYTES)}.",
                hint="Leave it out of the pattern.",
            )
        if len(old) < item.size:
            found = detect(old := bytes(content), encodings)
        if not required and not edit.regex and found.encoding:
            first_line = edit.old_text.partition("\n")[0].rstrip("\r")
            if first_line not in old.decode(found.encoding, "replace"):
                return None
        codec = editable_codec(path, found, old, edit.new_text)
        new, count = apply_edit(old, codec, edit, name, required=required)
        self._replacements += count
        if new == old:
            return None
        return Splice.between(
            Content.of(old) if self._builder.may_hold(item) else content, old, new
        )

    def _matches(
        self, step: JobStep, path: str, lead: Sequence[str] = (), *, is_copied: bool
    ) -> Iterator[tuple[str, tuple[str, ...], Item]]:
        """In the folder at `path`, which earlier steps may put at `lead` below the step's own."""
        leaving = {} if is_copied else self._builder.leaving
        pattern, walker, forecast = step.pattern or "", self._walker, self._builder.forecast
        globs = Globs([pattern])
        is_flat = pattern.startswith(("./", "/")) and "/" not in pattern.partition("/")[2]
        with walker.sandbox.open_folder(path) as folder:
            top = walker.begin(folder)
            is_flat = is_flat and "**" not in pattern
            for visit in [top] if is_flat else walker.descend(top):
                parts, path_of = (*lead, *visit.parts), visit.folder.path_of
                visit.folders = [x for x in visit.folders if path_of(x.name) not in leaving]
                matched = [path_of(each.name) for each in globs.select(parts, visit.folders)]
                self._folders_matched += matched
                self._folders_left.update(matched if is_flat and step.action != "replace" else ())
                for entry in globs.select(parts, visit.others):
                    if not walker.admits(visit, entry.name):
                        continue
                    item = forecast.get(found := path_of(entry.name))
                    if item and item.kind == "file":
                        yield found, (*parts, entry.name), item
                    else:
                        self._passed_over["a link, or no regular file"] += 1
                    if not self.count % 256:
                        walker.call.progress(self.count, "files found")
                    if self.count > FILES_LIMIT:
                        return

    def _filler(self, template: str) -> Callable[[tuple[str, ...], Item], str]:
        """What gives each file's new path."""
        # Made absolute first, so that no file's name can pass for `~` or a root.
        fixed = "".join(_FIELD.split(template, maxsplit=1)[0].rpartition("/")[:2])
        start, rest = self._builder.sandbox.absolute(fixed).rstrip("/"), template[len(fixed) :]
        end, zone = "/" * template.endswith("/"), self._builder.settings.zone
        has_date = not _DATE_FIELDS.isdisjoint(_FIELD.findall(template))

        def fill(parts: tuple[str, ...], item: Item) -> str:
            stem, suffix = os.path.splitext(name := parts[-1])
            values = {"name": name, "stem": stem, "ext": suffix[1:], "folder": "/".join(parts[:-1])}
            if has_date and item.status:
                moment = datetime.fromtimestamp(item.status.st_mtime, zone)
                values |= {"year": f"{moment:%Y}", "month": f"{moment:%m}", "day": f"{moment:%d}"}
            # `a.JPG` and `b.jpg` belong in one folder, and many disks cannot hold both spellings.
            lowered = values | {"ext": values["ext"].lower()}
            folders, slash, own = (rest if suffix else rest.replace(".{ext}", "")).rpartition("/")
            filled = _FIELD.sub(lambda m: lowered[m[1]], folders) + slash
            filled += _FIELD.sub(lambda m: values[m[1]], own)
            names = (each for each in filled.split("/") if each not in {"", "."})
            return os.sep.join([start.rstrip(os.sep), *names]) + end

        return fill

    def _no_match(self, step: JobStep) -> ToolFailure:
        if folders := self._folders_matched:
            names = ", ".join(map(self._builder.sandbox.short, folders[:_FOLDERS_NAMED]))
            return ToolFailure(
                f"No file in {shown(step.path)} matches {step.pattern!r}, only "
                f"{counted(len(folders), 'folder')}: {names}"
                f"{', …' if folders[_FOLDERS_NAMED:] else '.'}",
                hint=f"{_ONLY_FILES.capitalize()}.",
            )
        notes = " ".join(f"{note}." for note in self._skipped())
        return ToolFailure(
            f"No file in {shown(step.path)} matches {step.pattern!r}. {notes}".strip(),
            hint="Drop that step, or try its pattern with search_files.",
        )


def _require_fitting(step: JobStep) -> None:
    needed, optional = _TAKES[step.action]
    given = {name for name, value in vars(step).items() if value is not None} - {"action", "path"}
    if missing := needed - given:
        raise ToolFailure(f"{step.action} needs {' and '.join(sorted(missing))}.", "Add it.")
    if extra := {name for name in given - needed - optional if getattr(step, name)}:
        raise ToolFailure(f"{step.action} takes no {' or '.join(sorted(extra))}.", "Leave it out.")
    for name in ("path", "to", "pattern", "old_text"):
        if getattr(step, name) == "" and name in {"path", *needed, *optional}:
            raise ToolFailure(f"{name} is empty.", 'Give it a value. The first root is ".".')
    fields = set(_FIELD.findall(step.to or ""))
    if unknown := fields - _FIELDS if step.pattern else fields & _FIELDS:
        raise ToolFailure(
            f"{{{min(unknown)}}} in `to` means nothing{' without a pattern' * (not step.pattern)}.",
            hint="With a pattern, `to` may hold {name}, {stem}, {ext}, {folder}, {year}, {month} "
            "and {day}.",
        )
    if step.pattern and step.to and not fields & {"name", "stem"}:
        raise ToolFailure(
            "With a pattern, `to` is each file's whole new path, so it needs {name} or {stem}.",
            hint=f"For example: {step.to.rstrip('/')}/{{name}}",
        )


def _too_many() -> ToolFailure:
    return ToolFailure(
        f"The steps name over {FILES_LIMIT:,} files, so nothing was done.",
        hint="Do it in parts, a folder at a time.",
    )
