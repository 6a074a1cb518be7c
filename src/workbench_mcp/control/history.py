"""What was changed, as one caller may see it, and the plans that take it back."""

import hashlib
import os
import time
import unicodedata
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, tzinfo
from functools import partial
from itertools import islice, takewhile

from workbench_mcp.calls import PAGE_LIMIT, UNTRUSTED_KEY, Call, Fields, continuation
from workbench_mcp.control.entries import NOT_MADE, Entry, Record, Status, changes
from workbench_mcp.control.journal import Journal
from workbench_mcp.control.plans import Caution, Plan
from workbench_mcp.diff import capped, may_be_abridged
from workbench_mcp.errors import ToolFailure
from workbench_mcp.text import counted, fill_page, json_size

RUN_LIMIT = 1_000

_STEPS_SHOWN = 100
_UNDOS_TOLD = 10
_WITHOUT_TEXT = {"move", "mkdir", "rmdir"}


class ChangedSince(ToolFailure):
    """An undo would overwrite later work."""


class History:
    def __init__(self, journal: Journal, zone: tzinfo, hidden_domains: Collection[str]) -> None:
        """The changes of `hidden_domains` are neither listed nor undone."""
        self._journal = journal
        self._entries = journal.entries
        self._zone = zone
        self._hidden_domains = hidden_domains

    def newest_first(
        self, call: Call, path: str | None = None, since: datetime | None = None
    ) -> Iterator[Entry]:
        earliest = since.timestamp() if since else 0
        for entry in takewhile(lambda each: each.time >= earliest, self._entries.newest_first()):
            if self._is_visible(call, entry) and (not path or self._concerns(entry, path)):
                yield entry

    def search(self, call: Call, text: str) -> Iterator[Entry]:
        """Those with `text` in their target or in the path of any step, whatever its case."""
        wanted, path = _caseless(text), os.path.normpath(os.path.expanduser(text))
        spellings = {wanted, _caseless(path)} if text.startswith("~") else {wanted}

        def names(entry: Entry) -> Iterator[str]:
            yield f"{entry.target}\n{entry.details.get('source', '')}"
            if "summary" in entry.details and entry.domain in self._journal.restorers:
                steps, _ = self._journal.restorers[entry.domain].show(
                    call, self._entries.record(entry)
                )
                yield "\n".join(f"{step.get('path', '')}\n{step.get('to', '')}" for step in steps)

        for entry in self.newest_first(call):
            is_named = any(
                each in name for name in map(_caseless, names(entry)) for each in spellings
            )
            # A whole path also finds the change that moved or deleted a folder above it.
            if is_named or (os.path.isabs(path) and self._concerns(entry, path)):
                yield entry

    def callers(self) -> list[str]:
        return self._entries.callers()

    def stamp(self) -> str:
        """Differs whenever a change has been made or erased."""
        return self._entries.stamp()

    def reversible(self, call: Call, change_id: str) -> Entry:
        """The change itself or, if it is undone, the undo: undoing that makes it again."""
        if not (entry := self.find(call, change_id)).undone:
            return entry
        is_kin = (changes.c.family == entry.family) & changes.c.status.not_in(NOT_MADE)
        return [entry, *self._entries.where(is_kin)][-1]

    def find(self, call: Call, change_id: str) -> Entry:
        entry = self._entries.get(change_id) if change_id.isascii() else None
        if not entry or entry.status in NOT_MADE or not self._is_visible(call, entry):
            raise ToolFailure(
                f"There is no change {change_id!r} within reach: the id is wrong, its target is "
                f"outside the roots or toolsets, or it was forgotten or is over "
                f"{self._journal.limits.max_age_days:g} days old.",
                hint="list_changes shows the ids.",
                user_hint="`workbench changes` shows the ids.",
                not_found=True,
            )
        return entry

    def newest_in_force(self, call: Call) -> Entry:
        for entry in self.newest_first(call):
            if entry.status == Status.UNDOABLE and not entry.undone and not entry.undoes:
                return entry
        raise ToolFailure("There is nothing to undo.", "`workbench changes` shows the journal.")

    def related(self, call: Call, entry: Entry) -> list[Entry]:
        """The changes outside its family that touched what it touched, under earlier names too."""
        paths, found = {*entry.details.get("paths", ())}, []
        for other in self.newest_first(call):
            if other.target == entry.target or any(self._concerns(other, path) for path in paths):
                found.append(other)
                paths |= {other.details["source"]} if "source" in other.details else set()
        return [other for other in found if other.family != entry.family]

    def page(self, call: Call, entries: Iterable[Entry], offset: int, limit: int) -> Fields:
        listed = list(islice(entries, offset, offset + min(limit, PAGE_LIMIT) + 1))
        rows, more = fill_page(map(self.describe, listed), PAGE_LIMIT, limit)
        # A target may be the title of somebody else's event.
        call.untrusted |= any(entry.details.get(UNTRUSTED_KEY) for entry in listed[: len(rows)])
        return {"changes": rows, **continuation(more, offset + len(rows))}

    def page_of_steps(self, call: Call, change_id: str, offset: int, limit: int) -> Fields:
        change = self.whole(call, change_id)
        steps, change["diff"] = change.pop("steps"), "" if offset else change["diff"]
        room, limit = PAGE_LIMIT - json_size(change), max(limit, _STEPS_SHOWN)
        steps, more = fill_page(steps[offset:], room, limit)
        return {"changes": [change | {"steps": steps}], **continuation(more, offset + len(steps))}

    def whole(self, call: Call, change_id: str) -> Fields:
        """One change with its steps and its diff."""
        record = self._entries.record(entry := self.find(call, change_id))
        restorer = self._journal.restorers.get(entry.domain)
        steps, diff = restorer.show(call, record) if restorer else ([], record.diff)
        # A post is kept with its question, which quotes the issue that it went to.
        call.untrusted |= bool(entry.details.get(UNTRUSTED_KEY)) or entry.status == Status.PUBLISHED
        return self.describe(entry) | {"steps": steps, "diff": diff}

    def in_full(self, call: Call, change_id: str) -> Fields:
        """For a person: its steps, and the diffs of its texts.

        The journal keeps only the start of a long diff. The rest comes from the plan that would
        take the change back or make it again, for as long as there can be one.
        """
        change, entry = self.whole(call, change_id), self.find(call, change_id)
        actions = {step["action"] for step in change["steps"]}
        is_job = entry.domain == "files" and "summary" in change
        if ("edit" not in actions and is_job) or (actions and actions <= _WITHOUT_TEXT):
            return change | {"diff": ""}  # It only says the steps again.
        if is_job or may_be_abridged(change["diff"]):
            with suppress(ToolFailure):
                standing = self.reversible(call, change_id)
                if shown := self.plan_undo(call, standing.id).shown:
                    return change | {"diff": shown(not entry.undone)[1]}
        return change

    def describe(self, entry: Entry) -> Fields:
        fields = {
            "id": entry.id,
            "time": datetime.fromtimestamp(entry.time, self._zone).isoformat(timespec="seconds"),
            "tool": entry.tool,
            "target": entry.target,
            "size": entry.size,
            "caller": entry.caller,
            "undone": entry.undone,
            "undoable": entry.status == Status.UNDOABLE and not entry.undone,
        }
        told = ("summary", "source", "approved_by", "outcome", "link")
        details = {name: entry.details.get(name) for name in told} | {"undoes": entry.undoes}
        return fields | {name: value for name, value in details.items() if value}

    def plan_undo(self, call: Call, change_id: str) -> Plan:
        record = self._undoable(call, self.find(call, change_id))
        [plan] = self._journal.restorers[record.entry.domain].plan_undos(call, [record])
        return replace(plan, reply={"undid": change_id, "target": plan.target, **plan.reply})

    def plan_undo_and_later(self, call: Call, change_id: str) -> Plan:
        """All is checked first. Then each undo is a change of its own."""
        first = self.find(call, change_id)
        run = self._run_from(call, first)
        call.untrusted |= any(entry.details.get(UNTRUSTED_KEY) for entry in run)
        # A restorer is handed one record at a time, so that a refusal can be pinned on it.
        fed: defaultdict[str, deque[Record]] = defaultdict(deque)
        undos = {
            domain: restorer.plan_undos(call, iter(fed[domain].popleft, None))
            for domain, restorer in self._journal.restorers.items()
        }
        summaries: list[str] = []
        paths: list[str] = []
        seen_by: list[str] = []
        cautions: list[Caution] = []
        for entry in run:
            call.progress(len(summaries), "checked")
            try:
                fed[entry.domain].append(self._undoable(call, entry))
                plan = next(undos[entry.domain])
                summaries.append(plan.reply["summary"])
                paths += plan.paths()  # Now, as the next plan moves the forecast on.
                cautions += plan.cautions() if call.preview else ()
                seen_by.append(plan.seen_by_others)
            except ToolFailure as failure:
                raise ToolFailure(
                    f"None of the {len(run):,} changes was undone, because change {entry.id} "
                    f"cannot be. {failure}",
                    f"{failure.hint} The others can be undone one by one.",
                    user_hint=f"{failure.user_hint} The others can be undone one by one.",
                ) from None
        lines = (f"{entry.id}  {entry.tool}  {entry.target}" for entry in run)
        rest = [f"And {len(run) - _UNDOS_TOLD:,} more."] if len(run) > _UNDOS_TOLD else []
        summary = " ".join([*summaries[:_UNDOS_TOLD], *rest])
        return Plan(
            first.domain,
            first.target,
            diff=capped([f"Undo {counted(len(run), 'change')}:", *lines]),
            version=hashlib.sha256(" ".join(entry.id for entry in run).encode()).hexdigest()[:16],
            reply={"undid": change_id, "target": first.target, "summary": summary},
            paths=lambda: paths,
            cautions=lambda: cautions,
            seen_by_others=" ".join(filter(None, dict.fromkeys(seen_by))),
            parts=[partial(self.plan_undo, change_id=entry.id) for entry in run],
        )

    def _run_from(self, call: Call, first: Entry) -> list[Entry]:
        """What its caller has changed from `first` on, in the order in which to undo it.

        A change and its own undo cancel out. The undo of an older change is a change like any.
        """
        later = takewhile(lambda entry: entry.id != first.id, self.newest_first(call))
        # A family keeps the place of its newest entry, and is judged by its oldest.
        oldest: dict[str, Entry] = {}
        for entry in [*(each for each in later if _by_one_caller(each, first)), first]:
            oldest[entry.family] = entry
        run = [
            entry
            for entry in oldest.values()
            if entry is first or not (entry.undone or entry.status == Status.PUBLISHED)
        ]
        if len(run) > RUN_LIMIT:
            raise ToolFailure(
                f"That is over {RUN_LIMIT:,} changes, so none was undone.",
                "Begin with a later one.",
            )
        _require_undoable(call, first)
        return run

    def _undoable(self, call: Call, entry: Entry) -> Record:
        _require_undoable(call, entry)
        record = self._entries.record(self._entries.latest_form(entry))
        if not record.is_intact():
            raise damaged(entry)
        return record

    def _concerns(self, entry: Entry, path: str) -> bool:
        restorer = self._journal.restorers.get(entry.domain)
        return bool(restorer and restorer.concerns(self._entries.record(entry), path))

    def _is_visible(self, call: Call, entry: Entry) -> bool:
        if entry.domain in self._hidden_domains or not call.rights.may_read(entry.domain):
            return False
        if entry.time < time.time() - self._journal.limits.max_age_seconds:
            return False
        restorer = self._journal.restorers.get(entry.domain)
        return not restorer or restorer.is_visible(entry)


def changed_since(what: str, entry: Entry) -> ToolFailure:
    by_hand = (
        f"If it was changed elsewhere, `workbench changes {entry.id}` shows what to take back."
    )
    return ChangedSince(
        f"{what} has changed since change {entry.id}, so nothing was undone.",
        hint=f"Undo the later changes to it first; list_changes shows them. {by_hand}",
        user_hint=f"Undo the later changes to it first; `workbench changes` shows them. {by_hand}",
    )


def damaged(entry: Entry, where: str = "") -> ToolFailure:
    return ToolFailure(
        f"The copy that was kept for change {entry.id} is damaged: it does not match its digest. "
        f"Nothing was undone.{f' What is left of it is in {where}.' if where else ''}",
        hint="Tell the user. They need a backup, and `workbench doctor` checks the other copies.",
        user_hint="Restore it from a backup. `workbench doctor` checks the other copies.",
    )


def _caseless(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _by_one_caller(one: Entry, other: Entry) -> bool:
    """The name counts too, since all of the local user's hosts have one id."""
    are_namesakes = one.owner and other.owner and one.owner != other.owner
    return one.caller == other.caller and not are_namesakes


def _require_undoable(call: Call, entry: Entry) -> None:
    if not call.rights.may_write(entry.domain):
        raise ToolFailure(
            f"Undoing change {entry.id} needs the scope {entry.domain}:write.",
            hint="Only the server's operator can grant it.",
        )
    is_own = entry.owner == call.owner if entry.owner else entry.caller == call.caller
    if not (is_own or call.rights.may_approve):
        raise ToolFailure(
            f"Change {entry.id} was made by {entry.caller}. A caller undoes only its own changes, "
            "unless it may approve.",
            hint=f"They can undo it, or the server's operator, with: workbench undo {entry.id}",
        )
    if entry.undone:
        raise ToolFailure(
            f"Change {entry.id} has already been undone.",
            hint="To make it again, undo the undo; list_changes shows its id.",
            user_hint="To make it again, undo the undo; `workbench changes` shows its id.",
        )
    if entry.status == Status.PUBLISHED:
        raise ToolFailure(
            f"Change {entry.id} was published, so it cannot be undone.",
            hint=f"The user can edit or delete it where it is: {entry.target}.",
            user_hint=f"Edit or delete it where it is: {entry.target}.",
        )
    if entry.status != Status.UNDOABLE:
        raise ToolFailure(
            f"Change {entry.id} can no longer be undone: its content is no longer kept.",
            hint="Only a backup can bring it back.",
        )
