"""What waits for the user's yes. A draft covers one post or change, expires, and is used once."""

import hashlib
import json
import secrets
import time
from dataclasses import dataclass, fields
from typing import Any, Protocol

import sqlalchemy as sa

from workbench_mcp.calls import Call, Fields
from workbench_mcp.control.plans import QUESTION, Post
from workbench_mcp.errors import ToolFailure
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.text import encodable

HOURS_VALID = 24
WAITING_LIMIT = 100
"""For each caller."""

_WAITING, _USED, _REJECTED = "waiting", "used", "rejected"
_GRANTED = "granted"
"""It has had its yes, which whoever asked has yet to come back for."""
_SECONDS_VALID = HOURS_VALID * 3600

_approvals = sa.table(
    "approvals",
    *(sa.column(name) for name in ("id", "time", "caller", "tool", "status", "digest")),
    sa.column("proposal", sa.JSON),
)
_column = _approvals.c


@dataclass(frozen=True)
class Waiting:
    id: str
    time: float
    origin: str
    gist: str
    text: str
    """All that a yes would cover."""
    is_post: bool
    diff: str = ""
    """Of a change. It is part of `text`."""
    kind: str = "task"
    """Or `post`, or the domain of what else waits like one."""
    caller: str = ""
    target: str = ""
    """These two are what `origin` says, apart."""
    shown: Fields | None = None
    """Of a change, for where there is room: all its `steps`, its whole `diff`, any `events`."""


class Queue(Protocol):
    """One kind of thing that can wait for the user."""

    prefix: str
    """Its ids begin with this."""

    def waiting(self) -> list[Waiting]: ...
    def question(self, approval_id: str) -> Waiting: ...
    def decide(self, approval_id: str, approver: str, *, allow: bool) -> Fields: ...


@dataclass(frozen=True)
class Approval:
    id: str
    time: float
    caller: str
    tool: str
    status: str
    proposal: Post

    @property
    def is_waiting(self) -> bool:
        return self.status == _WAITING

    @property
    def is_granted(self) -> bool:
        return self.status == _GRANTED


_select = sa.select(*(_column[field.name] for field in fields(Approval)))


class Approvals:
    def __init__(self, database: StateDatabase) -> None:
        self._database = database

    def open(self, call: Call, proposal: Post) -> Approval:
        """The same draft twice is one approval."""
        digest = _digest(proposal)
        expired = sa.select(_column.id).where(~_valid()).with_for_update(skip_locked=True)
        with self._database.writing(f"drafts {call.caller}", f"draft {digest}") as connection:
            connection.execute(_approvals.delete().where(_column.id.in_(expired.correlate(None))))
            waiting = _select.where(_valid(), _column.status == _WAITING)
            if row := connection.execute(waiting.where(_column.digest == digest)).first():
                return _approval(row)
            own = waiting.where(_column.caller == call.caller)
            count = sa.select(sa.func.count()).select_from(own.subquery())
            if connection.execute(count).scalar_one() >= WAITING_LIMIT:
                raise ToolFailure(
                    f"{proposal.nothing_happened}, and {WAITING_LIMIT} drafts of yours are "
                    "already waiting.",
                    hint="Ask the user to go through `workbench approvals` first.",
                    user_hint="Go through `workbench approvals` first.",
                )
            approval = Approval(
                secrets.token_hex(5), time.time(), call.caller, call.tool, _WAITING, proposal
            )
            values = {**vars(approval), "proposal": vars(proposal), "digest": digest}
            connection.execute(_approvals.insert(), values)
        return approval

    def waiting(self) -> list[Approval]:
        query = _select.where(_valid(), _column.status == _WAITING).order_by(_column.time)
        with self._database.reading() as connection:
            return list(map(_approval, connection.execute(query)))

    def find(self, approval_id: str) -> Approval:
        """One that still waits."""
        query = _select.where(_valid(), _column.id == encodable(approval_id))
        with self._database.reading() as connection:
            row = connection.execute(query).first()
        if row and row.status == _WAITING:
            return _approval(row)
        state = (
            f"has already been {row.status}"
            if row
            else f"does not exist, or is over {HOURS_VALID} hours old"
        )
        raise ToolFailure(
            f"Approval {approval_id!r} {state}. Nothing was posted this time.",
            hint="`workbench approvals` shows what waits, and `workbench changes` what was posted.",
        )

    def use(self, approval: Approval) -> None:
        """Returns for exactly one caller, however many race."""
        self._close(approval.id, _USED)

    def reject(self, approval_id: str) -> None:
        self._close(approval_id, _REJECTED)

    def grant(self, approval_id: str) -> None:
        self._close(approval_id, _GRANTED)

    def take_grant(self, proposal: Post) -> bool:
        """True for exactly one caller, if this very thing has been granted."""
        granted = (_column.digest == _digest(proposal)) & (_column.status == _GRANTED)
        with self._database.writing() as connection:
            update = _approvals.update().where(granted, _valid()).values(status=_USED)
            return bool(connection.execute(update).rowcount)

    def of_caller(self, caller: str) -> list[Approval]:
        query = _select.where(_valid(), _column.caller == caller)
        with self._database.reading() as connection:
            return list(map(_approval, connection.execute(query)))

    def drop(self, approval_id: str) -> None:
        with self._database.writing() as connection:
            connection.execute(_approvals.delete().where(_column.id == approval_id))

    def _close(self, approval_id: str, status: str) -> None:
        open_one = (_column.id == approval_id) & (_column.status == _WAITING) & _valid()
        with self._database.writing() as connection:
            closed = connection.execute(
                _approvals.update().where(open_one).values(status=status)
            ).rowcount
        if not closed:
            self.find(approval_id)  # Raises, with the reason.


def _valid() -> sa.ColumnElement[bool]:
    return _column.time > time.time() - _SECONDS_VALID


def erase_closed(connection: sa.Connection) -> None:
    """They hold the text of posts. An answer stays until whoever asked has come back for it."""
    rejected = sa.select(_column.id, _column.proposal).where(_column.status == _REJECTED)
    heard = [row.id for row in connection.execute(rejected) if row.proposal["domain"] != QUESTION]
    is_over = (_column.status == _USED) | ~_valid()
    connection.execute(_approvals.delete().where(is_over | _column.id.in_(heard)))


def _approval(row: sa.Row[Any]) -> Approval:
    return Approval(row.id, row.time, row.caller, row.tool, row.status, Post(**row.proposal))


def _digest(proposal: Post) -> str:
    return hashlib.sha256(json.dumps(vars(proposal), sort_keys=True).encode()).hexdigest()
