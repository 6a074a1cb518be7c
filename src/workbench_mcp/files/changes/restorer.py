"""What `control` asks of the changes made to files: above all, the plan that takes one back."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import takewhile
from pathlib import PurePath

from workbench_mcp import system
from workbench_mcp.calls import Call, Fields
from workbench_mcp.control.entries import Entry, Record
from workbench_mcp.control.history import damaged
from workbench_mcp.control.plans import Plan, Step
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.changes import splice, summary
from workbench_mcp.files.changes.builder import Builder, Wish
from workbench_mcp.files.changes.disk import Disk
from workbench_mcp.files.changes.execution import Execution
from workbench_mcp.files.changes.forecast import Forecast, Item, from_tree
from workbench_mcp.files.changes.streams import Content
from workbench_mcp.files.changes.trash import Trash
from workbench_mcp.files.changes.tree import unpack
from workbench_mcp.files.changes.writer import is_respelling
from workbench_mcp.files.deny import DenyRules, as_judged
from workbench_mcp.files.origins import Origins
from workbench_mcp.files.paths import Root, explained, is_within, shown
from workbench_mcp.files.sandbox import Sandbox
from workbench_mcp.settings import Settings
from workbench_mcp.text import counted


class FileRestorer:
    """A server reaches only its own roots. The user at a terminal reaches each entry's."""

    def __init__(
        self, settings: Settings, origins: Origins, server_sandbox: Callable[[], Sandbox] | None
    ) -> None:
        self._origins = origins
        self._settings = settings
        self._server_sandbox = server_sandbox
        self._trash = Trash(settings)
        self._sandboxes: dict[tuple[str, ...], Sandbox] = {}

    def plan_undos(self, call: Call, records: Iterable[Record]) -> Iterator[Plan]:
        forecast = Forecast(Disk([self._trash.path], call.check))
        owed: dict[str, bool] = {}
        for record in records:
            sandbox = self._sandbox(record.entry)
            forecast.disk.add_tops(root.path for root in sandbox.roots)
            builder = Builder(call, sandbox, self._settings, self._origins, forecast, record)
            with explained(record.entry.target):
                edited = _edited_since_moved(forecast, record)
                for path in _replaced(record, edited):
                    builder.object_to(builder.changed(path), "")
                for index, step in enumerate(record.steps):
                    with builder.checking(path=step["path"]):
                        self._reverse(builder, record, index, step)
                builder.prune(_folders_made(record, owed))
                plan = builder.build(_note_on(edited))
            if not plan.apply:
                raise builder.changed(record.steps[0]["path"])
            owed |= plan.tags
            yield plan

    def recover(self, record: Record, crashed: bool) -> bool:
        disk = Disk([*record.entry.details["roots"], self._trash.path])
        with explained(record.entry.target):
            return Execution(disk, record, self._trash.path).recover(crashed)

    def is_visible(self, entry: Entry) -> bool:
        return all(self._may_show(entry, path) for path in entry.details["paths"])

    def concerns(self, record: Record, path: str) -> bool:
        def touches(changed: Iterable[str]) -> bool:
            return any(is_within(each, path) or is_within(path, each) for each in changed)

        # A folder that was made on the way to another file does not concern those in it.
        steps = (
            step
            for step in (record.steps if touches(record.entry.details["paths"]) else ())
            if step["step"] not in summary.INCIDENTAL or is_within(step["path"], path)
        )
        return any(touches(summary.touched(step)) for step in steps)

    def show(self, call: Call, record: Record) -> tuple[list[Fields], str]:
        """Today's deny list may hide more than the one under which it was made."""
        steps = [
            summary.fields(step)
            for step in record.steps
            if all(
                self._may_show(record.entry, step[key]) for key in step.keys() & {"path", "source"}
            )
        ]
        call.untrusted = call.untrusted or any(
            self._origins.is_foreign(step[key])
            for step in record.steps
            if step["step"] in {"splice", "create", "remove"}
            for key in step.keys() & {"path", "source", "ends_at"}
        )
        is_whole = len(steps) == len(record.steps)
        return steps, record.diff if is_whole else "[Some of its files are out of reach here.]"

    def is_intact(self, record: Record) -> bool:
        forecast = Forecast(Disk([self._trash.path]))
        try:
            for index, step in enumerate(record.steps):
                if step["step"] == "remove":
                    self._removed(forecast, record, index, step)
        except (ToolFailure, OSError):
            return False
        return True

    def discard(self, entry: Entry) -> None:
        self._trash.empty(entry)

    def _reverse(self, builder: Builder, record: Record, index: int, step: Step) -> None:
        kind, path, forecast = step["step"], step.get("ends_at") or step["path"], builder.forecast
        if kind == "prune":
            builder.make_folder(path)
        elif kind == "remove":
            kept = self._removed(forecast, record, index, step)
            builder.guards.check_carried(kept, path, None)
            back_from = (record.entry.id, str(index)) if step.get("aside") else None
            builder.wish(Wish(kept, None, path, back_from=back_from))
        elif kind == "mkdir":
            pass
        elif not (item := forecast.get(path)):
            failure = builder.changed(path)
            raise failure.reworded(f"{failure} It is no longer there: it was moved or deleted.")
        elif kind == "create":
            builder.wish(Wish(item, path, None, expected=step))
        elif kind == "move":
            if item.kind != step.get("kind", item.kind):
                raise builder.changed(path)
            home = step["source"]
            builder.wish(Wish(item, path, home, is_respelling=is_respelling(builder, path, home)))
        elif item.kind == "file":
            now = forecast.content(item)
            now = Content.of(bytes(now)) if builder.may_hold(item) else now
            builder.splice(path, item, splice.reversal(record, step, path, now))
        else:
            raise builder.changed(path)

    def _removed(self, forecast: Forecast, record: Record, index: int, step: Step) -> Item:
        """What the step deleted, once it has been compared with its digest."""
        if not step.get("aside"):
            try:
                item = from_tree(
                    unpack(Content((record.read, step["at"], step.get("length", 2**62))))
                )
            except (ValueError, TypeError, LookupError):
                raise damaged(record.entry) from None
            if forecast.seal(item).digest != step["digest"]:
                raise damaged(record.entry)
            return item
        path = self._trash.path_of(record.entry, index)
        if not (found := forecast.on_disk(path)):
            raise damaged(record.entry)
        # A program that had it open may have gone on writing, as to a log.
        has_grown = found.kind == "file" and found.size > step["size"]
        seal = forecast.seal(
            replace(found, size=step["size"]) if has_grown else found, step["budget"]
        )
        is_intact = seal.digest == step["digest"] and (has_grown or seal.stamp == step["stamp"])
        if not (is_intact or step["linked"]):
            raise damaged(record.entry, path)
        return found

    def _may_show(self, entry: Entry, path: str) -> bool:
        if not self._server_sandbox:
            return True
        sandbox = self._server_sandbox()
        judged = as_judged(path, lambda _: bool(entry.details.get("has_decks")))
        return sandbox.holds(path) and not sandbox.deny.hides(judged)

    def _sandbox(self, entry: Entry) -> Sandbox:
        """An entry names its roots, so that a terminal without the host's flags can undo it."""
        if self._server_sandbox:
            return self._server_sandbox()
        if (recorded := tuple(entry.details["roots"])) not in self._sandboxes:
            read_only = map(system.real_path, self._settings.files.read_only_roots)
            roots = [*map(Root, recorded), *(Root(path, False) for path in read_only)]
            self._sandboxes[recorded] = Sandbox(
                roots, DenyRules.from_settings(self._settings, roots)
            )
        return self._sandboxes[recorded]


def _edited_since_moved(forecast: Forecast, record: Record) -> dict[str, Item]:
    """They go back all the same, since that destroys nothing."""
    edited = {}
    for step in (step for step in record.steps if step["step"] == "move"):
        item = forecast.get(step["path"])
        if not item or item.kind == "folder":
            continue
        if "digest" in step:
            is_same = forecast.seal(item, step.get("budget")).digest == step["digest"]
        else:
            is_same = item.size == step["size"]
        if not is_same:
            edited[step["path"]] = item
    return edited


def _replaced(record: Record, edited: dict[str, Item]) -> list[str]:
    """Those that are other files, which a later change has put under the same names."""
    # One that the forecast has brought there is what undoing the later changes leaves.
    in_place = [path for path, item in edited.items() if item.origin == path]
    steps = (step for later in (record.later() if in_place else ()) for step in later.steps)
    arrived = {step["path"] for step in steps if step["step"] in {"create", "move"}}
    return [path for path in in_place if arrived & {path, *map(str, PurePath(path).parents)}]


def _note_on(edited: dict[str, Item]) -> Fields:
    if not edited:
        return {}
    first, more = shown(next(iter(edited))), len(edited) - 1
    names = f"{first} and {counted(more, 'more file')}" if more else first
    return {"note": f"The changes made to {names} since the move are kept."}


def _folders_made(record: Record, foreseen: dict[str, bool]) -> set[str]:
    """Those that were made for it, or for changes since undone.

    Of several files put in a new folder only the first made it, but the last to leave removes it.
    """
    made = {step["path"] for step in record.steps if step["step"] == "mkdir"}
    arrived = (step for step in record.steps if step["step"] in {"create", "move", "mkdir"})
    ways = [
        [folder, *map(str, PurePath(folder).parents)]
        for folder in {os.path.dirname(step["path"]) for step in arrived} - made
    ]
    stored = record.tagged_later({folder for way in ways for folder in way})
    return made.union(*(takewhile(lambda at: foreseen.get(at, at in stored), way) for way in ways))
