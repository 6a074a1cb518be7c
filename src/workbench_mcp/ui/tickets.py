"""A ticket lets the App, and only the App, show and decide one draft or one change.

A click in an App looks like any call on the wire, so what tells it from a model's is a secret that
went only into a result's `_meta`. A ticket is signed rather than stored, so that it holds on every
replica and after a restart. A draft's ticket is used once because its draft is.
"""

import hmac
import secrets
import time
from dataclasses import dataclass
from typing import Literal

from workbench_mcp.errors import ToolFailure
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.web.tokens import shared_key

Kind = Literal["draft", "change"]


@dataclass(frozen=True)
class Subject:
    kind: Kind
    id: str


class Tickets:
    def __init__(self, database: StateDatabase) -> None:
        self._key = shared_key(database, "app-tickets")

    def issue(self, subject: Subject, holder: str, seconds: float) -> str:
        facts = f"{subject.kind}.{subject.id}.{int(time.time() + seconds)}.{secrets.token_hex(16)}"
        return f"{facts}.{self._signature(facts, holder)}"

    def check(self, ticket: str, holder: str) -> Subject:
        facts, _, signature = ticket.rpartition(".")
        if ticket.isascii() and hmac.compare_digest(signature, self._signature(facts, holder)):
            kind, subject_id, ends, _ = facts.split(".")
            if time.time() < int(ends):
                return Subject("draft" if kind == "draft" else "change", subject_id)
        raise ToolFailure(
            "This view has expired, or was not made for this caller. Nothing was done.",
            hint="Only the user can decide, with a click. Do not call this tool.",
            user_hint="`workbench ui` shows all that waits and all that was changed.",
        )

    def _signature(self, facts: str, holder: str) -> str:
        return hmac.digest(self._key, ascii((facts, holder)).encode(), "sha256").hex()
