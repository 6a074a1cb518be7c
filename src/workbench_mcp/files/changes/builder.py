"""Turns wishes into one plan. All is checked on a forecast of the disk, and nothing is written.

The wishes are simultaneous. Whatever leaves is named by its path before the plan, and whatever
arrives by its path after it, so swaps and chains need no order.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain

from workbench_mcp import system
from workbench_mcp.calls import Call, Fields
from workbench_mcp.control.entries import Record
from workbench_mcp.control.history import changed_since
from workbench_mcp.control.journal import no_room
from workbench_mcp.control.plans import Caution, Plan, Shown, Step
from workbench_mcp.diff import WHOLE_LIMIT, capped
from workbench_mcp.documents.cache import clear_paths
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.changes import cautions, splice, summary, word
from workbench_mcp.files.changes.disk import Disk, split
from workbench_mcp.files.changes.execution import (
    RENAMING,
    SETTING_ASIDE,
    Execution,
    Work,
    changed_meanwhile,
    rewritten,
)
from workbench_mcp.files.changes.forecast import Forecast, Item
from workbench_mcp.files.changes.guards import Guards
from workbench_mcp.files.changes.splice import Splice
from workbench_mcp.files.changes.streams import Content
from workbench_mcp.files.changes.survey import Survey, survey
from workbench_mcp.files.changes.trash import Trash
from workbench_mcp.files.changes.tree import pack
from workbench_mcp.files.origins import Carried, Origins
from workbench_mcp.files.paths import DEPTH_LIMIT, explain, explained, folded, shown, size_text
from workbench_mcp.files.sandbox import Sandbox
from workbench_mcp.settings import Settings
from workbench_mcp.text import shorten

DOMAIN = "files"

_HASHED_BYTES = 32 * 2**20
"""Of what a plan renames. A rename loses nothing, so it is not worth reading gigabytes."""
_UNLINKED_BYTES = 64 * 2**20
"""What has other hard links could change in the trash, so up to this size it is copied."""
_HELD_BYTES, _HELD_FILE_BYTES = 64 * 2**20, 2**20
_LARGE_DELETE = 20 * 2**20
_PROBLEMS_TOLD = 30
_PATHS_NAMED = 8


@dataclass(slots=True, eq=False)
class Wish:
    """Something is to leave `source`, to arrive at `path`, or both."""

    item: Item
    source: str | None
    path: str | None
    label: str = ""
    """Names it among other problems."""
    copy_of: str | None = None
    back_from: tuple[str, str] | None = None
    expected: Step | None = None
    """The step that made it, whose digest it must still have."""
    is_respelling: bool = False


class Builder:
    def __init__(
        self,
        call: Call,
        sandbox: Sandbox,
        settings: Settings,
        origins: Origins,
        forecast: Forecast | None = None,
        undoes: Record | None = None,
    ) -> None:
        self.call, self.sandbox, self.settings = call, sandbox, settings
        self.trash = Trash(settings)
        tops = [*(root.path for root in sandbox.roots), self.trash.path]
        self.forecast = forecast or Forecast(Disk(tops, call.check))
        self.guards = Guards(sandbox, self.forecast)
        self.leaving: dict[str, Wish] = {}
        self.arriving: dict[str, Wish] = {}
        self.splices: dict[str, Splice] = {}
        self.may_grow: set[str] = set()
        """An append overwrites nothing, so it need not mind a log that has grown meanwhile."""
        self.given_diff = ""
        """For a single step, where comparing the bytes would tell a person nothing."""
        self._origins = origins
        self._undoes = undoes
        self._folders: dict[str, str] = {}
        self._prunes: list[str] = []
        self._problems: list[ToolFailure] = []
        self._label = ""
        self._spliced_bytes = self._held_bytes = 0
        # What `build` gathers.
        self._steps: list[Step] = []
        self._works: dict[int, Work] = {}
        self._keep: list[Iterable[bytes]] = []
        self._kept_bytes = self._room = 0
        self._budget: float = _HASHED_BYTES
        self._pruned_last: dict[str, None] = {}
        self._made: set[str] = set()
        self._stable: dict[str, tuple[str, os.stat_result | None, bool]] = {}
        self._mounts: dict[str, int] = {}
        self._devices: set[int] = set()
        self._only: tuple[Item, Survey] | None = None

    # Wishes.

    @contextmanager
    def checking(self, label: str = "", path: str = "") -> Iterator[None]:
        """A failure in the block joins the problems, which are all reported at once."""
        self._label = label
        try:
            yield
        except (ToolFailure, OSError) as failure:
            self.object_to(failure, label, path)

    def object_to(self, failure: ToolFailure | OSError, label: str, path: str = "") -> None:
        if isinstance(failure, OSError):
            failure = explain(failure, shown(path or str(failure.filename)))
        if label:
            failure = failure.reworded(f"{label}: {failure}")
        self._problems.append(failure)

    def splice(self, path: str, item: Item, change: Splice) -> None:
        self.guards.require_writable(path, item)
        if item.origin and item.status:
            splice.require_writable(self.forecast.disk, item.origin, item.status)
        earlier = self.splices.get(path)
        self.splices[path] = earlier.then(change) if earlier else change
        item.content, item.size = change.new, change.new.size
        self._spliced_bytes += change.middle(change.old).size
        self._require_within_limit(path, self._spliced_bytes)

    def may_hold(self, item: Item) -> bool:
        """Whether to keep an edited file in memory, so as not to open it again and again."""
        if item.size > min(_HELD_FILE_BYTES, _HELD_BYTES - self._held_bytes):
            return False
        self._held_bytes += item.size
        return True

    def wish(self, wish: Wish) -> None:
        wish.label = self._label
        if wish.source:
            self.guards.require_free_to_leave(wish.source, wish.item)
            if other := self.leaving.get(wish.source):
                raise ToolFailure(
                    f"{shown(wish.source)} is already moved or deleted by {other.label.lower()}.",
                    hint="Name each file once. To have it in two places, copy it.",
                )
        if wish.path:
            self.guards.require_free_to_arrive(wish.path, wish.item)
            if other := self.arriving.get(wish.path):
                one, two = (shown(each.source or each.copy_of or "") for each in (other, wish))
                raise ToolFailure(
                    f"{one} and {two} would both become {shown(wish.path)}.",
                    hint="Give each its own name, with {name} or {folder} in `to`.",
                )
            self.arriving[wish.path] = wish
        if wish.source:
            self.leaving[wish.source] = wish

    def make_folder(self, path: str) -> None:
        self.guards.require_writable(path, None)
        self._folders[path] = self._label

    def prune(self, folders: Iterable[str]) -> None:
        """Removes those of them that the plan leaves empty."""
        self._prunes += folders

    def changed(self, path: str) -> ToolFailure:
        undone = self._undoes and self._undoes.entry
        return changed_since(shown(path), undone) if undone else changed_meanwhile(path)

    # The plan.

    def build(self, reply: Fields, then: Callable[[], Fields] = dict) -> Plan:
        """`then` gives what is known of the reply only afterwards."""
        for path, change in self.splices.items():
            with self.checking("", path):
                self._add_splice(path, change)
        steps = self._add_departures()
        self._stable.clear()  # Pruning may have made more leave.
        for wish, step in steps.items():
            if not wish.path:
                step["via"] = self._place(split(step["path"])[0])[0]
        self._add_arrivals(steps)
        self._require_no_problem()
        for path in self._pruned_last:
            self.forecast.take(path)
        if not self._steps:
            return Plan(DOMAIN, "", reply=reply | {"summary": "Nothing needs to change."})
        return self._plan(reply, then)

    def _add_splice(self, path: str, change: Splice) -> None:
        self.call.progress(len(self._steps), "checked")
        item, disk = self.forecast.get(path), self.forecast.disk
        assert item
        may_rename = not item.origin or disk.allows(split(item.origin)[0], os.W_OK)
        step, keep, room = splice.as_step(change, item.status, may_rename)
        step |= {"path": path, "at": self._kept(keep, sum(each.size for each in keep), room)}
        if carrier := self._nearest(self.leaving, path):
            if not carrier.path:
                raise ToolFailure(f"{shown(path)} is both changed and deleted.", "Do one of them.")
            step["ends_at"] = carrier.path + path.removeprefix(carrier.source or "")
        seen = None if path in self.may_grow and not step["repairable"] else item.status
        added = change.new.part(change.prefix)
        self._add(step, Work(seen, partial(rewritten, self.forecast, item.frozen()), added))
        self._place(split(path)[0], must_be_writable=False)

    def _add_departures(self) -> dict[Wish, Step]:
        """The deepest first, so that a folder is judged by what is left in it."""
        forecast, steps = self.forecast, {}
        needed = {above for path in self.arriving for above in _above(path)} if self._prunes else ()
        paths = sorted({*self.leaving, *self._prunes}, key=lambda path: (-path.count(os.sep), path))
        for count, path in enumerate(paths):
            if not count % 256:
                self.call.progress(count, "checked")
            wish = self.leaving.get(path)
            try:
                if not wish and not (wish := self._pruned(path, path in needed)):
                    continue
                forecast.take(path)
                steps[wish] = self._move(wish, path) if wish.path else self._remove(wish, path)
            except (ToolFailure, OSError) as failure:
                self.object_to(failure, wish.label if wish else "", path)
        return steps

    def _pruned(self, path: str, is_needed: bool) -> Wish | None:
        """Usually last of all. One that is in the way, or about to be carried off, leaves first."""
        item = self.forecast.get(path)
        if not item or item.kind != "folder" or any(path == r.path for r in self.sandbox.roots):
            return None
        is_in_the_way = self._nearest(self.leaving, path) or self._nearest(self.arriving, path)
        left = (os.path.join(path, name) for name in self.forecast.names(item))
        if not all(map(self._pruned_last.__contains__, left)) or (is_needed and not is_in_the_way):
            return None
        if is_in_the_way:
            return self.leaving.setdefault(path, Wish(item, path, None))
        self._pruned_last[path] = None
        self._add({"step": "prune", "path": path})
        return None

    def _move(self, wish: Wish, source: str) -> Step:
        item = wish.item
        step: Step = {"step": "move", "source": source, "path": wish.path}
        self.guards.check_carried(item, source, wish.path)
        step |= {"kind": item.kind, "size": item.size, "inode": item.status and item.status.st_ino}
        if item.kind != "folder" and self._budget:
            step |= self._sealed(item)
        self._place(split(source)[0])
        self._add(step)
        return step

    def _remove(self, wish: Wish, path: str) -> Step:
        item, forecast = wish.item, self.forecast
        self.guards.check_carried(item, path, None)
        made = wish.expected
        if made and forecast.seal(item, made.get("budget")).digest != made["digest"]:
            raise self.changed(path)
        folder = self._place(split(path)[0])[1]
        found = survey(self.call, forecast, self.guards, item, path, leaves=True)
        step = {"step": "remove", "path": path, "kind": item.kind, **found.facts}
        could_change = found.has_hard_links and found.size <= _UNLINKED_BYTES
        if self._may_set_aside(folder) and found.is_erasable and not could_change:
            step |= {"aside": True, "linked": found.has_hard_links, **self._sealed(item)}
        else:
            found.require_copyable()
            self._require_within_limit(path, found.bytes_to_keep)
            step["digest"] = forecast.seal(item).digest
            length = sum(map(len, pack((node, ()) for node, _ in forecast.tree(item)))) + found.size
            keep = self._packed(item.frozen(), step, length)
            step |= {"at": self._kept([keep], length, length), "length": length}
        self._only = item, found
        self._add(step, Work(item.status if item.kind != "folder" else None))
        return step

    def _add_arrivals(self, moves: dict[Wish, Step]) -> None:
        """The shallowest first, so that each finds the folders that come before it."""
        taken: dict[str, str] = {}
        paths = sorted(
            {*self.arriving, *self._folders}, key=lambda path: (path.count(os.sep), path)
        )
        for count, path in enumerate(paths):
            if not count % 256:
                self.call.progress(count, "checked")
            wish = self.arriving.get(path)
            try:
                if not wish:
                    self._provide_folder(path)
                elif system.IGNORES_CASE and taken.setdefault(folded(path), path) != path:
                    raise self._occupied(wish, taken[folded(path)], wish.item)
                elif wish in moves or not wish.source:
                    self._arrive(wish, path, moves.get(wish))
            except (ToolFailure, OSError) as failure:
                self.object_to(failure, wish.label if wish else self._folders[path], path)

    def _arrive(self, wish: Wish, path: str, step: Step | None) -> None:
        above, item = split(path)[0], wish.item
        self._provide_folder(above)
        if (there := self.forecast.get(path)) and not wish.is_respelling:
            raise self._occupied(wish, path, there)
        via, folder, is_late = self._place(above)
        is_late = is_late or path in self.leaving or wish.is_respelling
        if not step:
            step = self._create(wish, path, via, folder)
        else:
            park, origin, _ = self._place(split(step["source"])[0])
            is_across = origin and folder and origin.st_dev != folder.st_dev
            if is_across or (RENAMING in self.call.closed_ways and park != via):
                self._copy_across(wish, step, via)
            if is_late or "across" in step:
                step["park"] = park
        if is_late:
            step["late"] = True
        self.forecast.put(path, item)

    def _create(self, wish: Wish, path: str, via: str, folder: os.stat_result | None) -> Step:
        item, forecast = wish.item.frozen(), self.forecast
        found = survey(self.call, forecast, self.guards, item, path, copy_of=wish.copy_of)
        step = {"step": "create", "path": path, "via": via, "kind": item.kind, **found.facts}
        self._only = item, found
        if wish.back_from and self._may_set_aside(folder):
            self._add(step | {"back_from": wish.back_from, **self._sealed(item)})
            return self._steps[-1]
        found.require_copyable()
        if not self._may_set_aside(folder):  # Its undo will have to keep a copy.
            self._require_within_limit(path, found.bytes_to_keep)
            self._room += found.bytes_to_keep
        step["digest"] = forecast.seal(item).digest
        step |= {"source": wish.copy_of} if wish.copy_of else {}
        self._add(step, Work(tree=partial(forecast.copy if wish.copy_of else forecast.tree, item)))
        return step

    def _copy_across(self, wish: Wish, step: Step, via: str) -> None:
        item = wish.item.frozen()
        found = survey(self.call, self.forecast, self.guards, item, step["source"], leaves=True)
        found.require_copyable()
        step.pop("budget", None)
        step |= {"across": True, "via": via, "count": found.count}
        step["digest"] = self.forecast.seal(item).digest
        self._works[id(step)] = Work(tree=partial(self.forecast.tree, item))

    def _provide_folder(self, path: str) -> None:
        missing = []
        while not (item := self.forecast.get(path)):
            missing.append(path)
            if (path := split(path)[0]) == missing[-1]:
                raise self.changed(missing[0])
        if item.kind != "folder" and self._undoes:
            raise _name_taken(path, item, self._undoes)
        if item.kind != "folder":
            raise ToolFailure(
                f"{shown(path)} is not a folder: it is a {item.kind}, so nothing can be inside it.",
                hint="Choose another name.",
            )
        if missing and not self._undoes and len(self.sandbox.way_to(missing[0])[1]) > DEPTH_LIMIT:
            raise ToolFailure(
                f"{shorten(shown(missing[0]), 200)} would be over {DEPTH_LIMIT} folders deep.",
                hint="Choose a place nearer to the root.",
            )
        for folder in reversed(missing):
            is_late = self._place(split(folder)[0])[2] or folder in self.leaving
            self._made.add(folder)
            self._add({"step": "mkdir", "path": folder} | ({"late": True} if is_late else {}))
            self.forecast.put(folder, Item("folder"))

    def _place(
        self, folder: str, *, must_be_writable: bool = True
    ) -> tuple[str, os.stat_result | None, bool]:
        """The nearest folder from there up that the plan leaves alone, and so can hold hidden
        things; its status; and whether anything on the way leaves or arrives."""
        key = folder + "/" * must_be_writable
        if key not in self._stable:
            via, is_busy = folder, False
            for above in [folder, *_above(folder)]:
                moves = above in self.leaving or above in self.arriving
                if moves or above in self._made:
                    via, is_busy = split(above)[0], is_busy or moves
            item = self.forecast.get(via)
            if not item:
                raise self.changed(via)
            disk = self.forecast.disk
            if must_be_writable and item.origin and not disk.allows(item.origin, os.W_OK):
                raise explain(PermissionError(), shown(via))
            self._note_mount(via, item.status)
            self._stable[key] = via, item.status, is_busy
        return self._stable[key]

    def _note_mount(self, folder: str, status: os.stat_result | None) -> None:
        """The top of each disk that is touched, so that recovery can tell when it is away."""
        if status and status.st_dev not in self._devices:
            self._devices.add(status.st_dev)
            for above in _above(folder):
                item = self.forecast.get(above)
                if not item or not item.status or item.status.st_dev != status.st_dev:
                    break
                folder, status = above, item.status
            self._mounts[folder] = status.st_ino

    def _may_set_aside(self, folder: os.stat_result | None) -> bool:
        is_open = SETTING_ASIDE not in self.call.closed_ways
        return is_open and (not folder or self.trash.reaches(folder))

    def _sealed(self, item: Item) -> Step:
        budget = self._budget
        seal = self.forecast.seal(item, budget)
        self._budget = seal.budget_left
        return {"budget": budget, "digest": seal.digest, "stamp": seal.stamp}

    def _packed(self, item: Item, step: Step, length: int) -> Iterator[bytes]:
        """Later steps' bytes are found by this one's length."""
        try:
            for block in pack(self.forecast.tree(item)):
                length -= len(block)
                yield block
        except OSError as error:
            raise explain(error, shown(step["path"])) from None
        if length:
            raise changed_meanwhile(step["path"])

    def _kept(self, pieces: Iterable[Iterable[bytes]], length: int, room: int) -> int:
        self._keep += pieces
        self._room += room
        self._kept_bytes += length
        return self._kept_bytes - length

    def _add(self, step: Step, work: Work | None = None) -> None:
        self._steps.append(step)
        if work:
            self._works[id(step)] = work

    def _require_within_limit(self, path: str, size: int) -> None:
        """The journal would refuse it too, but only once it had all been read."""
        if size > (limit := self.settings.journal.max_bytes) and not self._undoes:
            raise no_room(shown(path), size, limit)

    def _nearest(self, wishes: dict[str, Wish], path: str) -> Wish | None:
        """The one for `path`, or else for the nearest folder above it."""
        return next(filter(None, map(wishes.get, [path, *_above(path)] if wishes else ())), None)

    def _occupied(self, wish: Wish, path: str, there: Item) -> ToolFailure:
        if self._undoes:
            return _name_taken(path, there, self._undoes)
        name = split(wish.source or wish.copy_of or path)[1]
        return ToolFailure(
            f"{shown(path)} already exists, and is never overwritten.",
            hint="To put it in that folder, give the whole new path: "
            f"{self.sandbox.short(os.path.join(path, name))}."
            if there.kind == "folder"
            else "Choose another name, or delete that file first.",
        )

    def _require_no_problem(self) -> None:
        problems = list({str(each): each for each in self._problems}.values())
        if len(problems) == 1:
            raise problems[0]
        if problems:
            told = problems[:_PROBLEMS_TOLD]
            raise ToolFailure(
                f"Nothing was done, because of {len(problems):,} problems. The first: {told[0]}",
                " ".join(list(dict.fromkeys(each.hint for each in told))[:4]),
                user_hint="\n".join([*map(str, told[1:]), told[0].user_hint]),
                problems=[str(each) for each in told],
            )

    def _plan(self, reply: Fields, then: Callable[[], Fields]) -> Plan:
        # The step that the plan is about comes first, and has the plainest hidden name.
        steps = sorted(self._steps, key=lambda step: step["step"] in summary.INCIDENTAL)
        works = {at: work for at, step in enumerate(steps) if (work := self._works.get(id(step)))}
        main = [step for step in steps if step["step"] not in summary.INCIDENTAL] or steps
        touched = [*dict.fromkeys(chain.from_iterable(map(summary.touched, main)))]
        by_root: dict[str, list[str]] = {}
        for folder in {split(path)[0] for path in touched}:
            by_root.setdefault(self.sandbox.root_of(folder).path, []).append(folder)
        tops = sorted(map(os.path.commonpath, by_root.values()))
        details: Fields = {
            "roots": sorted(by_root),
            "paths": touched if len(touched) <= _PATHS_NAMED else tops,
            "mounts": self._mounts,
        }
        details |= {"has_decks": True} if self.guards.has_decks else {}
        is_undo = bool(self._undoes and not self._undoes.entry.depth % 2)  # Or else a redo.
        sentence = summary.sentence(steps, is_undo=is_undo)
        if len(main) == 1:
            target = shown(main[0]["path"])
            details |= {"source": main[0]["source"]} if "source" in main[0] else {}
            # The name of a job's tool does not say what it did.
            details |= {"summary": sentence} if "count" in reply else {}
            diff = self.given_diff or self._diff_of(main[0])
        else:
            edits = (step for step in main if step["step"] == "splice")
            target, details["summary"] = ", ".join(map(shown, tops)), sentence
            diff = summary.diff(steps, self.sandbox.short, map(self._diff_of, edits))
        reply = reply | ({"summary": sentence} if self._undoes or "count" in reply else {})
        if "count" in reply:
            reply["folders"] = summary.by_folder(steps, self.sandbox.short)
        if (aside := sum(step["size"] for step in steps if step.get("aside"))) >= _LARGE_DELETE:
            reply["note"] = (
                f"The {size_text(aside)} are kept for an undo. That space comes back only after "
                f"{self.settings.journal.max_age_days:g} days, or when the user runs `workbench "
                "forget` with this change_id."
            )

        def apply(record: Record) -> Fields:
            run = Execution(self.forecast.disk, record, self.trash.path, works)
            with self._origins.following([*self._carried()], *self._written()):
                left = ", ".join(map(shown, run.apply(self.call)))
            with suppress(ToolFailure):  # The change stands, and `forget` would say why.
                clear_paths(self.settings.folders.state, touched)
            note = f"The system would not release some of it. That part is now in {left}."
            return then() | ({"note": note} if left else {})

        quoted = [*self.splices, *(step["path"] for step in main[:1] if step["step"] != "move")]
        quoted += filter(None, (wish.copy_of for wish in self.arriving.values() if len(main) == 1))
        linked = (work.seen for work in works.values() if work.seen and work.seen.st_nlink > 1)
        paths = chain(touched, (step["path"] for step in steps[len(main) :]))
        return Plan(
            DOMAIN,
            target,
            diff,
            version=hashlib.sha256(ascii(steps).encode()).hexdigest()[:12],
            reply=reply,
            steps=steps,
            targets=[
                *("files/" + folded(path).replace(os.sep, "/").lstrip("/") for path in paths),
                *(f"inodes/{status.st_dev}/{status.st_ino}" for status in linked),
            ],
            apply=apply,
            paths=partial(self._paths, steps),
            cautions=partial(self._cautions, steps),
            quotes_others=lambda: any(map(self._origins.is_foreign, quoted)),
            in_full=partial(summary.every_line, steps, self.sandbox.short),
            shown=partial(self._shown, steps, main),
            size=sum(step.get("size", 0) for step in steps),
            details=details,
            tags=self._folders_owed(),
            keep=self._checked_keep(target),
            room=self._room,
            undoes=self._undoes.entry if self._undoes else None,
        )

    def _paths(self, steps: list[Step]) -> Iterator[str]:
        """A folder that only comes or goes on the way to another path is left out."""
        named = [*dict.fromkeys(chain.from_iterable(map(summary.touched, steps)))]
        on_the_way = {above for path in named for above in _above(path)}
        incidental = {step["path"] for step in steps if step["step"] in summary.INCIDENTAL}
        yield from (path for path in named if path not in incidental or path not in on_the_way)
        for path, wish in chain(self.leaving.items(), self.arriving.items()):
            if wish.item.kind == "folder":
                with explained(path):
                    for parts, _ in self.forecast.walk(wish.item):
                        self.call.check()
                        yield os.path.join(path, *parts)

    def _carried(self) -> Iterator[Carried]:
        """From the disk, as a folder can be moved though parts of it cannot be read."""
        for path, wish in self.arriving.items():
            if not (top := wish.source or wish.copy_of):
                continue
            leaves = bool(wish.source)
            if wish.item.kind != "folder":
                yield Carried(top, path, leaves)
                continue
            for folder, _, names in os.walk(top):
                self.call.check()
                for source in (os.path.join(folder, name) for name in names):
                    if not leaves or self._nearest(self.leaving, source) is wish:
                        yield Carried(source, path + source.removeprefix(top), leaves)

    def _written(self) -> tuple[list[str], list[str]]:
        """The files that it makes from other people's text, as an export may; and its own."""
        if self._undoes:
            return [], []
        new = [path for path, wish in self.arriving.items() if not (wish.source or wish.copy_of)]
        return ([*new, *self.splices], []) if self.call.untrusted else ([], new)

    def _cautions(self, steps: list[Step]) -> Iterator[Caution]:
        spell = self.sandbox.short
        yield from cautions.of_places(self._paths(steps))
        for step in (step for step in steps if step["step"] == "splice"):
            self.call.check()
            path = step.get("ends_at") or step["path"]
            with explained(path):
                yield from cautions.of_file(path, self.forecast.get(path) or Item("file"), spell)
                yield from cautions.of_text(path, self.splices[step["path"]], spell)
        for path, wish in self.arriving.items():
            with explained(path):
                for parts, item in self.forecast.walk(wish.item):
                    self.call.check()
                    yield from cautions.of_file(inner := os.path.join(path, *parts), item, spell)
                    if item.content and (wish.copy_of or not (parts or wish.source)):
                        yield from cautions.of_text(inner, Splice(Content(), item.content), spell)

    def _folders_owed(self) -> dict[str, bool]:
        """Which folders outlast the change that made them, and so go when the last file does."""
        gone = self._pruned_last.keys() | self.leaving.keys() if self._prunes else ()
        on_the_way = self._made - self._folders.keys() if self._undoes else ()
        return {path: path not in gone for path in self._prunes} | dict.fromkeys(on_the_way, True)

    def _checked_keep(self, target: str) -> Iterator[bytes]:
        length = 0
        try:
            for block in chain.from_iterable(self._keep):
                length += len(block)
                yield block
        except OSError as error:
            raise explain(error, target) from None
        if length != self._kept_bytes:
            raise changed_meanwhile(target)

    def _shown(self, steps: list[Step], main: list[Step], backwards: bool) -> Shown:
        kinds = {"splice", "create", "remove"} if len(main) == 1 else {"splice"}
        texts = (
            self._diff_of(step, whole=True, backwards=backwards)
            for step in main
            if step["step"] in kinds
        )
        lines = chain.from_iterable(text.removesuffix("\n").split("\n") for text in texts)
        return list(map(summary.fields, steps)), capped(lines, WHOLE_LIMIT).lstrip("\n")

    def _diff_of(self, step: Step, *, whole: bool = False, backwards: bool = False) -> str:
        encodings, path = self.settings.files.encodings, step["path"]
        if step["step"] == "splice":
            change, seconds = self.splices[path], self.settings.files.timeout_seconds
            change = change.reversed() if backwards else change
            of_text = word.diff_of(self.call, change, path, seconds, whole=whole)
            return of_text or splice.diff_of(change, path, encodings, whole=whole)
        if step["step"] not in {"create", "remove"} or not self._only:
            return summary.line(step) + "\n"
        item, found = self._only
        content = self.forecast.content(item) if item.kind == "file" else None
        if backwards:
            step = {"step": "remove" if step["step"] == "create" else "create", "path": path}
        return summary.of_tree(step, found, content, encodings, whole=whole)


def _above(path: str) -> Iterator[str]:
    while (above := split(path)[0]) != path:
        yield (path := above)


def _name_taken(path: str, there: Item, undone: Record) -> ToolFailure:
    return ToolFailure(
        f"Another {there.kind} is now at {shown(path)}, and undoing change {undone.entry.id} needs "
        "that name. Nothing was undone.",
        hint=f"Move or rename that {there.kind}, then undo again.",
    )
