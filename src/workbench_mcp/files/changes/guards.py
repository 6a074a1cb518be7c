"""Applies the sandbox's rules to thousands of paths, and to all that a folder would carry along."""

import os
from contextlib import suppress

from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.changes.disk import split
from workbench_mcp.files.changes.forecast import Forecast, Item
from workbench_mcp.files.changes.tree import Parts
from workbench_mcp.files.deny import DECK_INDEXES, DECK_MARK, as_judged
from workbench_mcp.files.paths import folded, is_within, kind_of, shown
from workbench_mcp.files.sandbox import Sandbox


class Guards:
    """A folder is judged once. A name that no rule could mean is as free as its folder."""

    def __init__(self, sandbox: Sandbox, forecast: Forecast) -> None:
        self.has_decks = False
        self._sandbox = sandbox
        self._deny = sandbox.deny
        self._forecast = forecast
        self._root_names = {folded(os.path.basename(root.path)) for root in sandbox.roots}
        self._resolved: dict[str, str | None] = {}
        self._writable: set[str] = set()

    def resolve(self, typed: str, *, arriving: Item | None = None) -> str:
        """The path to change, without following a link in the last position."""
        above, name = os.path.split(self._sandbox.absolute(typed))
        if name not in {"", os.curdir, os.pardir} and (folder := self._folder(above)):
            path = folder.rstrip(os.sep) + os.sep + name
            is_free = self._is_plain(name) or self._judged(path, arriving) != path
            if is_free and (arriving or self._forecast.get(path)):
                return path
        with self._sandbox.locate(typed, write=True, follow=False, respell=not arriving) as place:
            return place.path

    def require_writable(self, path: str, item: Item | None) -> None:
        above, name = split(path)
        is_linked = item and item.status and item.kind == "file" and item.status.st_nlink > 1
        if above in self._writable and self._is_plain(name) and not is_linked:
            return
        self._sandbox.check(self._judged(path, item), write=True)
        with suppress(ToolFailure):
            self._sandbox.check(above, write=True)
            self._writable.add(above)

    def require_free_to_leave(self, path: str, item: Item) -> None:
        roots = self._sandbox.roots if item.kind == "folder" else ()
        if any(is_within(folded(root.path), folded(path)) for root in roots):
            raise ToolFailure(
                f"{shown(path)} is a root, or holds one, so it must stay where it is.",
                hint="Work on the items inside it.",
            )
        self.require_writable(path, item)

    def require_free_to_arrive(self, path: str, item: Item) -> None:
        self.require_writable(path, item)
        self._refuse_link(path, item)

    def check_carried(self, top: Item, source: str, target: str | None) -> None:
        """What is guarded may go with its folder, if it is still guarded where it lands.

        With no `target` it is deleted, and lands in the journal. Nothing may become guarded by
        landing, or a file could be written first and made to run afterwards.
        """
        deny, ends = self._deny, [source, target] if target else [source]
        if top.kind != "folder" or all(map(deny.goes_by_name_in, ends)):
            return
        for parts, item in self._forecast.walk(top):
            self._forecast.disk.check()
            if not parts or (item.kind != "link" and not deny.may_guard(parts[-1])):
                continue
            paths = [self._judged(os.path.join(end, *parts), item) for end in ends]
            guards = {(deny.hides(path), deny.forbids_writing(path)) for path in paths}
            runs_for_its_place = any(runs for _, runs in guards) and not deny.runs_code_by_name(
                parts
            )
            if len(guards) > 1 or runs_for_its_place or any(map(deny.is_tied_to_place, paths)):
                for path in paths:
                    self._sandbox.check(path, write=True)
            if target:
                self._refuse_link(paths[-1], item)

    def check_copied(self, source: str, target: str, parts: Parts, item: Item) -> None:
        if parts and self._deny.may_guard(parts[-1]):
            self._sandbox.check(self._judged(os.path.join(source, *parts), item), write=False)
            self._sandbox.check(self._judged(os.path.join(target, *parts), item), write=True)
        self._refuse_link(os.path.join(target, *parts), item)

    def is_shown(self, top: str, parts: Parts) -> bool:
        may_be_hidden = any(map(self._deny.may_guard, parts))
        return not (may_be_hidden and self._deny.hides(os.path.join(top, *parts)))

    def _refuse_link(self, path: str, item: Item) -> None:
        if item.kind == "link" and self._deny.forbids_link(path):
            raise ToolFailure(
                f"A link at {shown(path)} would lead round the deny list.",
                hint="Choose another name, or leave this to the user.",
                user_hint="Choose another name, or do this without Workbench.",
            )

    def _is_plain(self, name: str) -> bool:
        return not self._deny.may_guard(name) and folded(name) not in self._root_names

    def _judged(self, path: str, item: Item | None) -> str:
        """A deck that is not there yet is judged as it will be once it is."""
        if not item or not path.lower().endswith(".key"):
            return path
        if item.kind == "folder":
            is_deck = not set(DECK_INDEXES).isdisjoint(self._forecast.names(item))
        else:
            head = self._forecast.content(item).part(0, len(DECK_MARK))
            is_deck = item.kind == "file" and bytes(head) == DECK_MARK
        self.has_decks |= is_deck
        return as_judged(path, lambda each: is_deck and each == path)

    def _folder(self, typed: str) -> str | None:
        """None if it is no folder in which to make changes. The slow way then says why."""
        if typed not in self._resolved:
            self._resolved[typed] = None
            with suppress(ToolFailure), self._sandbox.locate(typed, write=True) as place:
                if not place.status or kind_of(place.status) == "folder":
                    self._resolved[typed] = place.path
        return self._resolved[typed]
