"""Takes a plan's steps, all or none. It is the only code that writes to the user's files.

New content is first built under hidden names. Then come the early operations: splices, and renames
whose target is free. A target that another step has to clear or provide is reached by a late one,
from a hidden name. Within either phase the disk alone tells which operations were made, so after
a crash the journal only has to know the phase.
"""

import errno
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Protocol

from workbench_mcp import system
from workbench_mcp.calls import Call
from workbench_mcp.control.entries import Record
from workbench_mcp.control.plans import NotMade, Stale, Step
from workbench_mcp.diff import shared_prefix
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.changes.disk import SYNCED_SINGLY, Disk, split
from workbench_mcp.files.changes.forecast import Forecast, Item
from workbench_mcp.files.changes.splice import kept_parts
from workbench_mcp.files.changes.streams import Content, digest_of
from workbench_mcp.files.changes.tree import Node, Tree, remove_tree, write_tree
from workbench_mcp.files.paths import explain, explained, shown

SETTING_ASIDE, RENAMING = "setting aside", "renaming"
"""Ways that the system may turn out to refuse. Copying is left."""

_EARLY, _LATE, _MADE = 0, 1, 2
_BETWEEN_REPORTS = 64
_RACES = {errno.ENOENT, errno.EEXIST, errno.ENOTDIR, errno.ELOOP, errno.ENOTEMPTY}


@dataclass(frozen=True, slots=True)
class Work:
    """What a step needs from its planning."""

    seen: os.stat_result | None = None
    """What must still be at its path."""
    tree: Callable[[], Tree] | None = None
    """What to build under a hidden name."""
    added: Content = field(default_factory=Content)
    """What an append adds."""


class _Operation(Protocol):
    def make(self) -> None: ...
    def is_made(self) -> bool | None:
        """None if someone's later work hides the answer."""

    def revert(self) -> None:
        """If it was made. It never destroys what is not its own."""


class Execution:
    def __init__(
        self, disk: Disk, record: Record, trash: str, works: Mapping[int, Work] | None = None
    ) -> None:
        self.disk, self.record, self.works = disk, record, works or {}
        self.forecast = Forecast(disk)
        self._trash = trash
        self._aside = os.path.join(trash, record.entry.id)
        self._early: list[_Operation] = []
        self._late: list[_Operation] = []
        self._staged: dict[int, str] = {}
        self._hidden: list[str] = []
        self._arrange(record.steps)

    def apply(self, call: Call) -> list[str]:
        """Returns what the system would not let it clear away."""
        self.disk.reopen()
        begun = 0
        try:
            self._stage(call)
            for operation in chain(self._early, self._late):
                if begun == len(self._early):
                    self._enter(_LATE)
                if begun % _BETWEEN_REPORTS == _BETWEEN_REPORTS - 1:
                    call.progress(begun, "steps taken")
                    self.record.require_turn()
                begun += 1
                operation.make()
            if begun > 1:
                self.record.require_turn()
            self._enter(_MADE) if self._hidden else self.disk.sync()
        except BaseException as error:
            self.disk.check, target = lambda: None, self.record.entry.target
            with explained(target):
                self._revert(begun)
            if isinstance(error, _Closed):
                call.closed_ways.add(error.way)
                raise changed_meanwhile(target) from None
            if isinstance(error, OSError):
                raise _failure(error, target) from None
            if type(error) is ToolFailure:
                raise NotMade(str(error), error.hint, user_hint=error.user_hint) from None
            raise
        return self._finish()

    def recover(self, crashed: bool) -> bool:
        self._require_disks()
        phase = self.record.entry.details.get("phase", _EARLY)
        if phase != _MADE:
            found = (each.is_made() for each in (self._late or self._early))
            if (self._late and phase != _LATE) or not all(
                crashed if is_made is None else is_made for is_made in found
            ):
                self._revert(len(self._early) + len(self._late) * (phase == _LATE))
                return False
            if self._hidden:
                self._enter(_MADE)
        self._finish()
        return True

    def hidden_name(self, folder: str, index: int, kind: str = "") -> str:
        """Derived from the entry, so that a later start can find it."""
        number = f"-{index}" if index else ""
        return os.path.join(folder, f".workbench-{self.record.entry.id}{number}{kind}.tmp")

    def discard(self, path: str) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            remove_tree(*self.disk.changing(path))

    def _arrange(self, steps: Sequence[Step]) -> None:
        folders: list[_Operation] = []
        splices: list[_Operation] = []
        arrivals: list[_Operation] = []
        departures: list[_Operation] = []
        late: list[tuple[str, _Operation]] = []
        for index, step in enumerate(steps):
            kind, path, is_late = step["step"], step["path"], step.get("late")
            arrival: _Operation | None = None
            if kind == "splice":
                if not step.get("in_place"):
                    self._staged[index] = self.hidden_name(split(path)[0], index)
                splices.append(_Splice(self, step, index))
            elif kind == "mkdir":
                arrival = _MakeFolder(self.disk, path)
            elif kind == "remove":
                if step.get("aside"):
                    away = os.path.join(self._aside, str(index))
                else:
                    self._hidden.append(away := self.hidden_name(step["via"], index))
                departures.append(_Departure(self, step, index, path, away))
            elif kind == "create" and "back_from" in step:
                away = os.path.join(self._trash, *step["back_from"])
                arrival = _Arrival(self, step, index, away, path)
            elif kind == "create" or step.get("across"):
                self._staged[index] = self.hidden_name(step["via"], index)
                arrival = _Arrival(self, step, index, self._staged[index], path)
                if kind == "move":
                    self._hidden.append(away := self.hidden_name(step["park"], index, "-old"))
                    departures.append(_Departure(self, step, index, step["source"], away))
            elif kind == "move" and is_late:
                away = self.hidden_name(step["park"], index)
                departures.append(_Departure(self, step, index, step["source"], away))
                arrival = _Arrival(self, step, index, away, path)
            elif kind == "move":
                departures.append(_Rename(self, step, index, step["source"], path))
            if arrival and is_late:
                late.append((path, arrival))
            elif arrival:
                (folders if kind == "mkdir" else arrivals).append(arrival)
        self._early = [*folders, *splices, *arrivals, *departures]
        self._late = [operation for _, operation in sorted(late, key=lambda each: len(each[0]))]

    def _stage(self, call: Call) -> None:
        steps = self.record.steps
        if any(step.get("aside") for step in steps):
            for folder in (self._trash, self._aside):
                with suppress(FileExistsError):
                    os.mkdir(folder, 0o700)
            self.disk.changing(self._aside)
        count = sum(steps[index].get("count", 1) for index in self._staged)
        singly = count <= SYNCED_SINGLY or not system.CAN_SYNC_DISK
        for done, (index, staging) in enumerate(self._staged.items()):
            call.progress(done, "prepared")
            step, tree = steps[index], self.works[index].tree
            assert tree
            try:
                write_tree(*self.disk.changing(staging), tree(), sync=singly)
            except OSError as error:
                raise _failure(error, step["path"]) from None
            if step["step"] != "splice" and not self.holds(staging, step):
                raise changed_meanwhile(step.get("source") or step["path"])
        if not singly:
            self.disk.sync(files_too=True)

    def holds(self, path: str, step: Step) -> bool:
        """Whether what is there is what the step's digest was made of."""
        item = self.forecast.on_disk(path)
        return bool(item and self.forecast.seal(item, step.get("budget")).digest == step["digest"])

    def _enter(self, phase: int) -> None:
        self.disk.sync()
        self.record.amend(phase=phase)

    def _revert(self, begun: int) -> None:
        self.disk.reopen()
        for operation in reversed(self._late[: max(0, begun - len(self._early))]):
            operation.revert()
        if self.record.entry.details.get("phase"):
            self._enter(_EARLY)
        for operation in reversed(self._early[:begun]):
            operation.revert()
        for staging in self._staged.values():
            self.discard(staging)
        with suppress(OSError):
            os.rmdir(self._aside)
        self.disk.sync()

    def _finish(self) -> list[str]:
        self.disk.check = lambda: None
        for hidden in self._hidden:
            self.discard(hidden)
        for step in self.record.steps:
            if step["step"] == "prune":
                _MakeFolder(self.disk, step["path"]).revert()
        return [hidden for hidden in self._hidden if self.disk.status(hidden)]

    def _require_disks(self) -> None:
        """Where a disk was mounted there is an empty folder, in which nothing seems to be made."""
        details = self.record.entry.details
        for path, inode in {**dict.fromkeys(details["roots"]), **details.get("mounts", {})}.items():
            status, names = self.disk.status(path), self.disk.folder(path).names()
            if status and inode not in {None, status.st_ino} and not names:
                raise FileNotFoundError(errno.ENOENT, path)


class _Closed(Exception):
    def __init__(self, way: str) -> None:
        super().__init__()
        self.way = way


@dataclass(frozen=True, slots=True)
class _MakeFolder:
    disk: Disk
    path: str

    def make(self) -> None:
        try:
            folder, name = self.disk.changing(self.path)
            folder.make_folder(name)
        except OSError as error:
            raise _failure(error, self.path) from None

    def is_made(self) -> bool:
        return bool(self.disk.status(self.path))

    def revert(self) -> None:
        with suppress(OSError):
            folder, name = self.disk.changing(self.path)
            folder.remove_empty_folder(name)


@dataclass(slots=True)
class _Rename:
    run: Execution
    step: Step
    index: int
    source: str
    target: str

    def make(self) -> None:
        try:
            self._move(self.source, self.target)
        except OSError as error:
            if error.errno not in _RACES and (self.step.get("aside") or "back_from" in self.step):
                raise _Closed(SETTING_ASIDE) from None
            if error.errno == errno.EXDEV:
                raise _Closed(RENAMING) from None
            raise _failure(error, self.step.get("source") or self.step["path"]) from None

    def is_made(self) -> bool:
        source, target = map(self.run.disk.status, (self.source, self.target))
        return bool(target and (not source or target.st_ino == self.step.get("inode")))

    def revert(self) -> None:
        if self.run.disk.status(self.target) and not self.run.disk.status(self.source):
            with suppress(FileNotFoundError):  # Its folder is gone, so it is better left.
                self._move(self.target, self.source)

    def _move(self, source: str, target: str) -> None:
        self.run.disk.move(source, target, is_file=self.step.get("kind") == "file")


class _Departure(_Rename):
    """Out of sight in one step. It comes back if it is not what the journal knows of."""

    __slots__ = ()

    def make(self) -> None:
        _require_unchanged(self.run, self.index, self.source)
        _Rename.make(self)
        is_copied = self.step.get("across") or "at" in self.step
        is_sealed_folder = self.step.get("aside") and self.step["kind"] == "folder"
        if (is_copied or is_sealed_folder) and not self.run.holds(self.target, self.step):
            raise changed_meanwhile(self.source)

    def is_made(self) -> bool:
        is_copied = "at" in self.step and not self.run.disk.status(self.source)
        return is_copied or bool(self.run.disk.status(self.target))

    def revert(self) -> None:
        disk = self.run.disk
        if not disk.status(self.target):
            return
        # Someone may have taken its name since, or removed its folder.
        folder, name = split(self.source)
        while not disk.status(folder):
            folder = split(folder)[0]
        home = os.path.join(folder, name)
        spare = os.path.join(
            folder, f"recovered-{self.run.record.entry.id}-{self.index} {name[-50:]}"
        )
        self._move(self.target, spare if disk.status(home) else home)


class _Arrival(_Rename):
    __slots__ = ()

    def is_made(self) -> bool:
        was_there = "back_from" in self.step or self.step.get("late")
        disk = self.run.disk
        return not disk.status(self.source) and bool(was_there or disk.status(self.target))

    def revert(self) -> None:
        # What was built for it is about to be discarded, so it has to be ours and no more.
        is_built = self.step.get("across") or (
            self.step["step"] == "create" and "back_from" not in self.step
        )
        is_out = not self.run.disk.status(self.source)
        if is_out and (not is_built or self.run.holds(self.target, self.step)):
            _Rename.revert(self)


@dataclass(frozen=True, slots=True)
class _Splice:
    run: Execution
    step: Step
    index: int

    def make(self) -> None:
        step, path = self.step, self.step["path"]
        _require_unchanged(self.run, self.index, path)
        try:
            if not step["in_place"]:
                folder, name = self.run.disk.changing(path)
                folder.replace(split(self._staging)[1], name)
            elif step["repairable"]:
                # From the journal, because the source of the new bytes is about to be overwritten.
                self._overwrite(kept_parts(self.run.record, step)[1])
            else:
                self._append(bytes(self.run.works[self.index].added))
        except OSError as error:
            raise _failure(error, path) from None

    def is_made(self) -> bool | None:
        if self.run.disk.status(self._staging):
            return False
        if not (item := self._file()):
            return None
        now = self.run.forecast.content(item)
        digest = digest_of(now.part(self.step.get("compared_from", 0)))
        if digest in {self.step["before"], self.step["after"]}:
            return bool(digest == self.step["after"])
        return False if self._is_torn(now) else None

    def revert(self) -> None:
        step, run = self.step, self.run
        if not (item := self._file()):
            return
        now, first = run.forecast.content(item), step.get("compared_from", 0)
        digest = digest_of(now.part(first))
        if digest == step["before"] or not (digest == step["after"] or self._is_torn(now)):
            return
        removed, added, *_ = kept_parts(run.record, step)
        if step.get("in_place") or step["repairable"]:
            self._overwrite(removed)
            return
        item.content = now.spliced(step["start"], added.size, removed)
        if digest_of(item.content.part(first)) == step["before"]:
            run.discard(self._staging)
            write_tree(*run.disk.changing(self._staging), rewritten(run.forecast, item))
            folder, name = run.disk.changing(step["path"])
            folder.replace(split(self._staging)[1], name)

    @property
    def _staging(self) -> str:
        return self.run.hidden_name(split(self.step["path"])[0], self.index)

    def _file(self) -> Item | None:
        item = self.run.forecast.on_disk(self.step["path"])
        return item if item and item.kind == "file" else None

    def _is_torn(self, now: Content) -> bool:
        """Exactly a half-done write, or its half-done repair. Anything else is later work."""
        step, start = self.step, self.step["start"]
        if not step["repairable"]:
            return False
        removed, added, *_ = kept_parts(self.run.record, step)
        old, new = bytes(removed), bytes(added)
        found = bytes(now.part(start, max(len(old), len(new)) + 1))
        repaired = shared_prefix(found, old)
        written = repaired + shared_prefix(found[repaired:], new[repaired:])
        restored = now.spliced(start, now.size, removed).part(step.get("compared_from", 0))
        is_mixed = found[written:] == old[written:] or written == len(found) == len(new)
        return is_mixed and digest_of(restored) == step["before"]

    def _append(self, data: bytes) -> None:
        above, name = split(self.step["path"])
        descriptor = self.run.disk.folder(above).open_descriptor(name, os.O_WRONLY | os.O_APPEND)
        with open(descriptor, "wb", buffering=0) as file:
            if (written := file.write(data)) < len(data):
                file.truncate(file.tell() - written)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            os.fsync(descriptor)

    def _overwrite(self, content: Content) -> None:
        above, name = split(self.step["path"])
        with self.run.disk.folder(above).open_file(name, write=True) as file:
            file.seek(self.step["start"])
            file.writelines(content)
            file.truncate()
            os.fsync(file.fileno())


def rewritten(forecast: Forecast, item: Item) -> Iterator[tuple[Node, Content]]:
    """A file's new content with its old mode, owner and attributes."""
    for node, _ in forecast.tree(item):
        yield replace(node, modified_ns=None), forecast.content(item)


def _require_unchanged(run: Execution, index: int, path: str) -> None:
    work = run.works.get(index)
    if work and work.seen and _identity(run.disk.status(path)) != _identity(work.seen):
        raise changed_meanwhile(path)


def _identity(status: os.stat_result | None) -> tuple[int, ...] | None:
    # Our own change to another of its names moves a file's change time.
    changed = system.change_time(status) if status and status.st_nlink == 1 else 0
    return status and (status.st_ino, status.st_size, status.st_mtime_ns, changed)


def changed_meanwhile(path: str) -> Stale:
    return Stale(
        f"{shown(path)} was changed by another program meanwhile, so nothing was done.",
        hint="Look at it again, then retry.",
    )


def _failure(error: OSError, path: str) -> ToolFailure:
    if error.errno in _RACES:
        return changed_meanwhile(path)
    failure = explain(error, shown(path))
    return NotMade(str(failure), failure.hint, user_hint=failure.user_hint)
