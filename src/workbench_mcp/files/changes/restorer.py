"""What the journal asks of the file domain: to undo an entry, or to settle one."""

import os
from collections.abc import Callable
from dataclasses import replace

from workbench_mcp.calls import Call
from workbench_mcp.control.entries import Entry
from workbench_mcp.control.journal import Journal
from workbench_mcp.files.changes import placement, splice
from workbench_mcp.files.changes.step import DOMAIN as DOMAIN
from workbench_mcp.files.changes.step import Step
from workbench_mcp.files.deny import DenyRules
from workbench_mcp.files.paths import Root, explained, is_within
from workbench_mcp.files.sandbox import Sandbox
from workbench_mcp.settings import Settings

_UNDO = {
    "splice": splice.undo,
    "create": placement.undo_create,
    "remove": placement.undo_remove,
    "move": placement.undo_move,
}
_SETTLE = {
    "splice": splice.settle,
    "create": placement.settle_create,
    "remove": placement.settle_remove,
    "move": placement.settle_move,
}


class FileRestorer:
    """A server reaches only its own roots. The user at a terminal reaches each entry's."""

    def __init__(
        self, journal: Journal, settings: Settings, server_sandbox: Callable[[], Sandbox] | None
    ) -> None:
        self._journal = journal
        self._settings = settings
        self._server_sandbox = server_sandbox

    def undo(self, call: Call, entry: Entry) -> Entry:
        if self._server_sandbox:
            sandbox = self._server_sandbox()
        else:
            read_only = map(os.path.realpath, self._settings.files.read_only_roots)
            sandbox = self._recorded_sandbox(entry, [Root(path, False) for path in read_only])
        with explained(entry.plan["path"]):
            return _UNDO[entry.plan["step"]](
                replace(self._step(call, sandbox), undoes=entry), entry
            )

    def settle(self, entry: Entry, crashed: bool) -> bool:
        # A call of its own: clearing up must go on even if the change was cancelled.
        step = self._step(Call(entry.tool, entry.caller), self._recorded_sandbox(entry, []))
        return _SETTLE[entry.plan["step"]](step, entry, crashed)

    def is_visible(self, entry: Entry) -> bool:
        if not self._server_sandbox:
            return True
        sandbox = self._server_sandbox()
        return all(sandbox.holds(path) and not sandbox.deny.hides(path) for path in touched(entry))

    def _step(self, call: Call, sandbox: Sandbox) -> Step:
        return Step(call, sandbox, self._journal, self._settings.files.encodings)

    def _recorded_sandbox(self, entry: Entry, more: list[Root]) -> Sandbox:
        roots = [*(Root(path) for path in entry.plan["roots"]), *more]
        return Sandbox(roots, DenyRules.from_settings(self._settings, roots))


def touched(entry: Entry) -> list[str]:
    """The paths that the entry changed. The source of a copy is not one."""
    plan = entry.plan
    return [plan["path"], plan["source"]] if plan["step"] == "move" else [plan["path"]]


def concerns(entry: Entry, path: str) -> bool:
    """Whether the entry changed `path`, something in it, or a folder that holds it."""
    return entry.domain == DOMAIN and any(
        is_within(changed, path) or is_within(path, changed) for changed in touched(entry)
    )
