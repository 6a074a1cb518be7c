"""The one way from a plan to its effect, and all that a user can ask or decide about changes.

The tools, the command line and the chat are thin callers of this.
"""

import hashlib
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from workbench_mcp.calls import STEPS_KEY, Call, Fields
from workbench_mcp.control import held
from workbench_mcp.control.approvals import Approval, Queue, Waiting
from workbench_mcp.control.call_log import CallLog
from workbench_mcp.control.entries import Entry, Horizon, Status
from workbench_mcp.control.history import History
from workbench_mcp.control.journal import Journal, Overtaken
from workbench_mcp.control.outbox import Outbox
from workbench_mcp.control.plans import Caution, Plan, Post, Stale
from workbench_mcp.control.retention import Retention
from workbench_mcp.control.rules import Verdict
from workbench_mcp.errors import ToolFailure
from workbench_mcp.text import encodable

Planner = Callable[[Call], Plan]
Judge = Callable[[str, Plan], Verdict]
"""What the rules say to a tool's plan."""

_ATTEMPTS = 4
"""While other programs change the target. A rival change of our own costs no attempt."""
_RIVALS_LIMIT = 200
_CAUTIONS_TOLD = 8
_DRY_RUN: Fields = {"dry_run": True, "status": "Nothing was changed. A real run would report:"}


class Control:
    def __init__(
        self,
        journal: Journal,
        history: History,
        outbox: Outbox,
        log: CallLog,
        clear_caches: Callable[[], None],
        judge: Judge,
    ) -> None:
        self._judge = judge
        self.clear_caches = clear_caches
        self.history = history
        self.outbox = outbox
        self.retention = Retention(journal)
        self.queues: list[Queue] = [outbox]
        self._journal = journal
        self._database = journal.entries.database
        self._log = log

    def run(
        self, call: Call, tool: Callable[..., Plan], arguments: Fields, domains: Collection[str]
    ) -> Fields | Post:
        """Plans and rules, and then shows or applies. What needs a yes comes back, to be put to
        the user. `domains` are those that the tool may look at."""
        terms: Fields = {}

        def ruled(call: Call) -> Plan:
            plan = tool(call, **arguments)
            if not (plan.apply or plan.parts):
                return plan
            (verdict := self._judge(call.tool, plan)).require_not_denied()
            reasons = [plan.seen_by_others, verdict.why if verdict.action == "ask" else ""]
            if any(reasons) and not plan.dry_run:
                _require_version(call, plan)
                self._journal.require_room(plan)
                why = " ".join(filter(None, [*reasons, *_told(plan.cautions())]))
                return Plan.publishing(held.hold(call, plan, why, arguments))
            if call.preview and not plan.dry_run:
                terms.update(_terms(plan, verdict))
                terms[STEPS_KEY] = encodable("\n".join(plan.in_full()))
            return plan

        outcome = self._run_once(call, ruled, domains)
        return outcome if isinstance(outcome, Post) else outcome | terms

    def run_approved(
        self, call: Call, planner: Planner, approval: Approval, approver: str
    ) -> Fields:
        """Makes a change that has waited, if it is still exactly the one that was shown."""
        approvals, is_used = self.outbox.approvals, False

        def as_shown(call: Call) -> Plan:
            nonlocal is_used
            plan = planner(call)
            self._judge(call.tool, plan).require_not_denied()
            if held.fingerprint(plan) != approval.proposal.payload["fingerprint"]:
                if not is_used:
                    approvals.reject(approval.id)
                raise ToolFailure(
                    f"{approval.proposal.target} has changed since this was asked, so the change "
                    "is no longer the one that was shown. Nothing was done.",
                    hint="Look at it again, and ask for the change anew.",
                )
            if not is_used:
                approvals.use(approval)
                is_used = True
            return replace(plan, details=plan.details | {"approved_by": approver})

        keys = call.keys or self._journal.replies.keys_of_draft(approval.id)
        call.idempotency_key = next(iter(keys), None)
        outcome = self._run_once(call, as_shown, self._journal.restorers)
        assert not isinstance(outcome, Post)
        return outcome

    def _run_once(self, call: Call, planner: Planner, domains: Collection[str]) -> Fields | Post:
        key = call.idempotency_key
        with self._database.lock(f"key-{key}", call.check, forget=True) if key else nullcontext():
            if key and (earlier := self._earlier_reply(call, key, domains)) is not None:
                return dict(earlier)
            outcome = self._run(call, planner, domains)
            if not isinstance(outcome, Post):
                with suppress(ToolFailure):  # The change stands, and so does its foreseen reply.
                    self._journal.replies.store(call, call.keys, outcome)
            return outcome

    def run_for_user(
        self, call: Call, planner: Planner, confirm: Callable[[str], None] | None = None
    ) -> Fields:
        """For a change that the user asks for in person, which no rule binds. It is logged as a
        tool's call is. If others will see it, `confirm` gets the question, and raises for a no."""

        def confirmed(call: Call) -> Plan:
            plan = planner(call)
            if plan.seen_by_others and not plan.dry_run and not call.preview:
                if not confirm:
                    raise ToolFailure(
                        f"{plan.seen_by_others} That needs your yes, so nothing was done.",
                        user_hint="Do it in a terminal, which asks.",
                    )
                confirm(held.question(call.tool, plan, plan.seen_by_others, {}))
            return plan

        return self._logged(call, lambda: self._made(call, confirmed, self._journal.restorers))

    def catch_up(self, domains: Collection[str] | None = None) -> Horizon:
        """Recovers what a crash has left, and erases what has expired."""
        horizon = self._journal.recover(self._journal.restorers if domains is None else domains)
        self.retention.expire(horizon)
        return horizon

    def start(self) -> None:
        self.catch_up()
        self._journal.clear_markers()

    def forget(self, call: Call, entries: Sequence[Entry]) -> None:
        self._logged(call, partial(self.retention.erase, entries))
        self.clear_caches()

    def waiting(self) -> list[Waiting]:
        """All that needs the user's yes, oldest first."""
        waiting = (each for queue in self.queues for each in queue.waiting())
        return sorted(waiting, key=lambda each: each.time)

    def question(self, approval_id: str) -> Waiting:
        return self._queue_of(approval_id).question(approval_id)

    def decide(self, call: Call, approval_id: str, approver: str, *, allow: bool) -> Fields:
        queue = self._queue_of(approval_id)
        return self._logged(call, partial(queue.decide, approval_id, approver, allow=allow))

    def _queue_of(self, approval_id: str) -> Queue:
        owners = (queue for queue in self.queues if approval_id.startswith(queue.prefix))
        return max(owners, key=lambda queue: len(queue.prefix))

    def _run(self, call: Call, planner: Planner, domains: Collection[str]) -> Fields | Post:
        """No lock is held while planning, so a plan that was overtaken is planned again."""
        stuck: set[str] = set()
        attempts = 0
        with ExitStack() as queue:
            for rivals in range(_RIVALS_LIMIT):
                seen = self.catch_up(domains)
                try:
                    plan = planner(call)
                    if plan.post:
                        return plan.post
                    return self._carry_out(call, plan, seen, stuck, domains)
                except Stale:
                    if (attempts := attempts + 1) == _ATTEMPTS:
                        raise
                except Overtaken as overtaken:
                    if rivals == attempts:  # The losers line up, or each would plan many times.
                        name = hashlib.sha256(ascii(plan.targets[:1]).encode()).hexdigest()[:16]
                        queue.enter_context(self._database.lock(name, call.check, forget=True))
                    stuck |= self._journal.wait_for(call, overtaken.change_ids)
                finally:
                    call.resources.close()
        raise ToolFailure(
            "Other changes to the same place kept coming first, so nothing was done.",
            hint="Try again shortly.",
        )

    def _carry_out(
        self, call: Call, plan: Plan, seen: Horizon, stuck: set[str], domains: Collection[str]
    ) -> Fields:
        _require_version(call, plan)
        if plan.dry_run or call.preview:
            self._journal.require_room(plan)
            call.untrusted |= plan.dry_run and plan.quotes_others()
            shown = {**_DRY_RUN, **plan.reply} if plan.dry_run else {"preview": True}
            shown |= {"seen_by_others": plan.seen_by_others} if plan.seen_by_others else {}
            shown |= {"outline": plan.outline} if plan.outline else {}
            return shown | {"diff": plan.diff, "version": plan.version}
        call.check()
        if plan.parts:
            return self._run_parts(call, plan, domains)
        return self._journal.commit(call, plan, seen, stuck) if plan.apply else plan.reply

    def _run_parts(self, call: Call, plan: Plan, domains: Collection[str]) -> Fields:
        made: list[str] = []
        for planner in plan.parts:
            call.progress(len(made), "undone")
            # Only the last has the key, or after a crash a repeat would take a part for the whole.
            key = call.idempotency_key if planner is plan.parts[-1] else None
            part = replace(call, expected_versions=set(), idempotency_key=key, closed_ways=set())
            try:
                made.append(self._made(part, planner, domains)["change_id"])
            except ToolFailure as failure:
                more = "The earlier ones can also be undone one by one."
                raise ToolFailure(
                    f"Stopped with the {len(made):,} newest of {len(plan.parts):,} undone. "
                    f"{failure}",
                    f"{failure.hint} {more}",
                    user_hint=f"{failure.user_hint} {more}",
                    change_ids=made,
                ) from None
            finally:
                call.untrusted |= part.untrusted
        again = f"To make them all again, undo {made[0]} with and_later."
        return plan.reply | {"change_id": made[-1], "change_ids": made, "note": again}

    def _made(self, call: Call, planner: Planner, domains: Collection[str]) -> Fields:
        outcome = self._run(call, planner, domains)
        assert not isinstance(outcome, Post)
        return outcome

    def _earlier_reply(
        self, call: Call, key: str, domains: Collection[str]
    ) -> Mapping[str, Any] | None:
        """If the change has been made under this key. The outbox answers for posts."""
        self.catch_up(domains)
        kept = self._journal.replies.find(key)
        entry = self._journal.entries.get(kept.change_id) if kept else None
        if not kept or not entry or entry.status in {Status.ABANDONED, Status.PUBLISHED}:
            return None
        if entry.status == Status.PENDING:
            raise ToolFailure(
                f"This change to {entry.target} was interrupted, and it cannot yet be told "
                "whether it was made. It was not made again.",
                hint="Try again once its disk or calendar can be reached.",
            )
        call.untrusted |= bool(kept.untrusted)
        return kept.reply

    def _logged(self, call: Call, work: Callable[[], Fields | None]) -> Fields:
        started, outcome = time.perf_counter(), "failed"
        try:
            reply, outcome = work(), "ok"
            return reply or {}
        finally:
            self._log.call(call.tool, (), outcome, time.perf_counter() - started, call.caller)


def _terms(plan: Plan, verdict: Verdict) -> Fields:
    """What an agent needs to know to decide whether to ask."""
    cautions = list(plan.cautions())
    if verdict.action != "allow":
        return {"cautions": _told(cautions)} if cautions else {}
    if verdict.by_path or not any(plan.paths()):
        cautions = [each for each in cautions if not each.is_about_place]
    return {"cautions": _told(cautions)} if cautions else {"allowed": True}


def _told(cautions: Iterable[Caution]) -> list[str]:
    reasons = sorted({each.reason for each in cautions})
    more = [f"So do {len(reasons) - _CAUTIONS_TOLD:,} more things in this change."]
    return reasons[:_CAUTIONS_TOLD] + (more if reasons[_CAUTIONS_TOLD:] else [])


def _require_version(call: Call, plan: Plan) -> None:
    if stale := call.expected_versions - {plan.version}:
        raise ToolFailure(
            f"{'What was shown' if plan.parts else plan.target} has changed since version "
            f"{min(stale)}, so nothing was done.",
            hint="Look at it again, and redo the change on what is there now.",
        )
