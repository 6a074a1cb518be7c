"""What goes to a caller along with the answer: query rows, charts and exported files."""

import base64
import hashlib
import mimetypes
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

import sqlalchemy as sa
from mcp_types import BlobResourceContents, CallToolResult, EmbeddedResource, ImageContent

from workbench_mcp.a2a.tasks import StoredState, Task, TaskEvent, is_still_held, lock_task
from workbench_mcp.a2a.wire import FILE_NAME_KEY
from workbench_mcp.agent.events import ToolRequest
from workbench_mcp.errors import ToolFailure
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.text import compact_json, encodable
from workbench_mcp.workspace import Workspace

TEXT, JSON, PNG = "text/plain", "application/json", "image/png"
# Not from the system's table, which on Windows calls a CSV file Excel's.
EXPORTED = {
    ".csv": "text/csv",
    ".tsv": "text/tab-separated-values",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".parquet": "application/vnd.apache.parquet",
    ".jsonl": "application/jsonl",
    ".ndjson": "application/jsonl",
    ".png": PNG,
    ".svg": "image/svg+xml",
}
OUTPUT_TYPES = [TEXT, JSON, *dict.fromkeys(EXPORTED.values())]

MEGABYTES = 10
"""For all of a task's attachments."""
COUNT_LIMIT = 20

_BYTE_LIMIT = MEGABYTES * 2**20


@dataclass(frozen=True)
class Attachment:
    id: str
    """A repeated query or export has the same, and takes the place of the one before."""
    name: str
    media_type: str
    description: str
    is_file: bool
    """Otherwise it is JSON, and is sent as data."""
    size: int
    data: bytes


_table = sa.table(
    "task_attachments",
    *map(sa.column, ("task", "position", "id", "name", "media_type", "description", "size")),
    sa.column("is_file", sa.Boolean),
    sa.column("data", sa.LargeBinary),
)
_column = _table.c


def is_accepted(media_type: str, accepted: Sequence[str] | None) -> bool:
    """A caller that names no type takes all. Clients of 0.3 often say just "text"."""
    kind = media_type.partition("/")[0]
    names = {media_type, f"{kind}/*", kind, "*/*"}
    return not accepted or any(each.partition(";")[0].strip().lower() in names for each in accepted)


def attachments_in(
    request: ToolRequest, result: CallToolResult, workspace: Workspace
) -> Iterator[Attachment]:
    """Of a call that succeeded. What other tools read is only for the model."""
    sql, reply = encodable(str(request.arguments.get("sql", ""))), result.structured_content or {}
    key = _digest(compact_json([request.name, request.arguments]))
    if request.name == "run_query":
        yield _rows(key, {"sql": sql} | {name: reply[name] for name in reply if name != "ok"})
    elif request.name == "export_query" and "change_id" in reply:
        yield _exported(reply["path"], sql, workspace)
    elif request.name in {"chart_query", "delegate"}:
        for number, rows in enumerate(reply.get("queries", ())):
            yield _rows(f"{key}-{number}", rows)
        for number, block in enumerate(result.content):
            if isinstance(block, ImageContent):
                name, kind = f"chart{mimetypes.guess_extension(block.mime_type)}", block.mime_type
                data = base64.b64decode(block.data)
            elif isinstance(block, EmbeddedResource):
                assert isinstance(block.resource, BlobResourceContents)
                name, kind = (block.meta or {})[FILE_NAME_KEY], block.resource.mime_type or ""
                data = base64.b64decode(block.resource.blob)
            else:
                continue
            yield Attachment(f"file-{key}-{number}", name, kind, sql, True, len(data), data)


def _rows(key: str, reply: Mapping[str, Any]) -> Attachment:
    data, sql = compact_json(reply).encode(), str(reply.get("sql", ""))
    return Attachment(f"rows-{key}", "rows", JSON, sql, False, len(data), data)


def _exported(path: str, sql: str, workspace: Workspace) -> Attachment:
    size, data = _BYTE_LIMIT + 1, b""  # One that has gone already is named as left out.
    with suppress(ToolFailure), workspace.sandbox.open_file(path) as (_, file):
        if os.fstat(file.fileno()).st_size <= _BYTE_LIMIT:
            size = len(data := file.read(_BYTE_LIMIT + 1))
    name = encodable(os.path.basename(path))
    kind = EXPORTED.get(os.path.splitext(name)[1].lower(), "application/octet-stream")
    return Attachment(f"file-{_digest(path)}", name, kind, sql, True, size, data)


def _digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:12]


class Attachments:
    """Each is stored before its call is checkpointed, so that no crash or summary can lose it."""

    def __init__(self, database: StateDatabase) -> None:
        self._database = database

    def keep(self, claimed: Task, attachment: Attachment) -> None:
        its = _column.task == claimed.id
        with self._database.writing() as connection:
            if not is_still_held(lock_task(connection, claimed.id), claimed):
                return
            last = connection.scalar(sa.select(sa.func.max(_column.position)).where(its)) or 0
            connection.execute(_table.delete().where(its, _column.id == attachment.id))
            row = {**vars(attachment), "task": claimed.id, "position": last + 1}
            connection.execute(_table.insert(), row)

    def note_on_those_left_out(self, task_id: str) -> str:
        """For the end of the answer. Empty if all are sent."""
        _, left_out = self._choose(task_id)
        limit = f"{COUNT_LIMIT} attachments and {MEGABYTES} MB"
        names = ", ".join(dict.fromkeys(left_out))
        return f"\n\n[Left out, as an answer may have {limit}: {names}]" if left_out else ""

    def of(self, task_id: str, event: TaskEvent) -> list[Attachment]:
        """Those that go with this event, in the order in which they were made."""
        if event.status.state is not StoredState.COMPLETED:
            return []
        if not (chosen := self._choose(task_id)[0]):
            return []
        query = sa.select(*(_column[each.name] for each in fields(Attachment)))
        query = query.where(_column.task == task_id, _column.id.in_(chosen))
        with self._database.reading() as connection:
            return [
                Attachment(*row) for row in connection.execute(query.order_by(_column.position))
            ]

    def _choose(self, task_id: str) -> tuple[list[str], list[str]]:
        """The ids of those that fit, files and the newest first, and the names of the rest."""
        query = sa.select(_column.id, _column.name, _column.size).where(_column.task == task_id)
        query = query.order_by(_column.is_file.desc(), _column.position.desc())
        chosen: list[str] = []
        left_out, room = [], _BYTE_LIMIT
        with self._database.reading() as connection:
            for row in connection.execute(query):
                if row.size <= room and len(chosen) < COUNT_LIMIT:
                    chosen.append(row.id)
                    room -= row.size
                else:
                    left_out.append(row.name)
        return chosen, left_out
