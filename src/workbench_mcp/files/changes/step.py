"""What the four kinds of step share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from workbench_mcp.calls import Call, Fields
from workbench_mcp.control.entries import Entry
from workbench_mcp.control.journal import Draft, Journal
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.paths import shown, version_of
from workbench_mcp.files.sandbox import Place, Sandbox

DOMAIN = "files"


@dataclass(frozen=True)
class Step:
    """The setting in which one step is taken, under the journal's lock."""

    call: Call
    sandbox: Sandbox
    journal: Journal
    encodings: Sequence[str]
    undoes: Entry | None = None
    facts: Callable[[str], Fields] = lambda diff: {}
    """What the reply will say besides the path and the change's id, given the diff."""

    def record(
        self,
        target: Place,
        plan: dict[str, Any],
        apply: Callable[[Entry], None],
        *,
        size: int,
        diff: str,
        keep: Iterable[bytes] = (),
        source: Place | None = None,
    ) -> Entry:
        """The plan names its roots, so that a terminal without the host's flags can undo it."""
        paths = {"path": target.path} | ({"source": source.path} if source else {})
        roots = sorted({self.sandbox.root_of(path).path for path in paths.values()})
        draft = Draft(
            domain=DOMAIN,
            target=shown(target.path),
            size=size,
            diff=diff,
            version=version_of((source or target).status),
            plan={**plan, **paths, "roots": roots},
            keep=keep,
            undoes=self.undoes.id if self.undoes else None,
            reply={"path": shown(target.path), **self.facts(diff)},
        )
        return self.journal.record(self.call, draft, apply)

    def locate_exactly(self, path: str) -> Place:
        """A path from a plan, which was resolved when the plan was made."""
        place = self.sandbox.locate(path, write=True, follow=False, respell=False)
        if place.path != path:
            place.folder.close()
            raise self.changed(path)
        return place

    def changed(self, path: str) -> ToolFailure:
        if self.undoes:
            return ToolFailure(
                f"{shown(path)} has changed since change {self.undoes.id}, so nothing was undone.",
                hint="Undo the later changes to it first; list_changes shows them. If it was "
                f"changed elsewhere, `workbench changes {self.undoes.id}` shows what to take back.",
            )
        return ToolFailure(
            f"{shown(path)} was changed by another program meanwhile, so nothing was done.",
            hint="Look at it again, then retry.",
        )


def staging_name(entry: Entry) -> str:
    """Where work is done out of sight. Derived from the entry, so a later start can find it."""
    return f".workbench-{entry.id}.tmp"
