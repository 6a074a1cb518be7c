"""What we know of a task at a peer, put together from whatever the peer has sent."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from a2a.types import Artifact, Message, Part, StreamResponse, Task, TaskState, TaskStatus
from google.protobuf.json_format import MessageToDict

from workbench_mcp.a2a.wire import APPROVAL_ID_KEY, MAY_APPROVE_KEY, UNTRUSTED_KEY
from workbench_mcp.calls import compact_json

_ASKING = {TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_AUTH_REQUIRED}
_ENDS = {
    TaskState.TASK_STATE_COMPLETED: "completed",
    TaskState.TASK_STATE_FAILED: "failed",
    TaskState.TASK_STATE_CANCELED: "cancelled",
    TaskState.TASK_STATE_REJECTED: "rejected",
}


@dataclass(frozen=True)
class Request:
    """What a task waits for."""

    id: str
    text: str
    approval_id: str | None
    is_for_operator: bool
    is_sign_in: bool

    @property
    def command(self) -> str:
        """A person may paste this into a shell, and the id is the peer's text."""
        is_plain = re.fullmatch(r"\w[\w-]{0,99}", self.approval_id or "", re.ASCII)
        return f"workbench approve {self.approval_id if is_plain else 'ID'}"


class TaskView:
    def __init__(self, *, streams: bool) -> None:
        self.id = ""
        self.context_id = ""
        self.end: str | None = None
        self.request: Request | None = None
        self.words = ""
        """The newest status message. Never the text of a request."""
        self.has_worked = False
        self.read_untrusted = False
        self._artifacts: dict[str, list[str]] = {}
        self._closing_words = ""
        # A stored artifact does not say whether its parts were the chunks of one text.
        self._between_stored_parts = "" if streams else "\n"

    @property
    def answer(self) -> str:
        texts = [text for chunks in self._artifacts.values() if (text := "".join(chunks))]
        if self._closing_words and self._closing_words not in texts:
            texts.append(self._closing_words)
        # Some peers answer in a message along the way, and complete the task with nothing.
        is_bare = self.end == "completed" and not (texts or self._artifacts)
        return self.words if is_bare else "\n\n".join(texts)

    def take(self, event: StreamResponse) -> None:
        if event.HasField("task"):
            self.take_whole(event.task)
        elif event.HasField("message"):
            self.words = self._text_of(event.message)
            if not self.id:  # A peer may answer at once, and make no task.
                self.end = "completed"
        elif event.HasField("status_update"):
            self._identify(event.status_update, event.status_update.task_id)
            self._take_status(event.status_update.status)
        elif event.HasField("artifact_update"):
            update = event.artifact_update
            self._identify(update, update.task_id)
            self._take_artifact(update.artifact, "\n", append=update.append)

    def take_whole(self, task: Task) -> None:
        self._identify(task, task.id)
        for artifact in task.artifacts:
            self._take_artifact(artifact, self._between_stored_parts, append=False)
        self._take_status(task.status)

    def _identify(self, source: Any, task_id: str) -> None:
        self.id, self.context_id = self.id or task_id, self.context_id or source.context_id
        self._note_marks([source])

    def _take_artifact(self, artifact: Artifact, between: str, *, append: bool) -> None:
        self.has_worked = True
        chunks = self._artifacts.setdefault(artifact.artifact_id, [])
        if not append:
            chunks.clear()
        chunks.append(self._text_of(artifact, between))

    def _take_status(self, status: TaskStatus) -> None:
        text = self._text_of(status.message)
        self.end, self.request = _ENDS.get(status.state), None
        self.has_worked |= status.state == TaskState.TASK_STATE_WORKING
        if status.state in _ASKING:
            metadata = MessageToDict(status.message.metadata)
            approval_id = str(metadata.get(APPROVAL_ID_KEY, "")) or None
            self.request = Request(
                approval_id or f"{status.message.message_id}:{text}",
                text,
                approval_id,
                is_for_operator=bool(approval_id) and not metadata.get(MAY_APPROVE_KEY),
                is_sign_in=status.state == TaskState.TASK_STATE_AUTH_REQUIRED,
            )
        elif self.end:
            self._closing_words = text
        elif text:
            self.words = text

    def _text_of(self, source: Message | Artifact, between: str = "\n") -> str:
        self._note_marks([source, *source.parts])
        is_text = all(part.HasField("text") for part in source.parts)
        return (between if is_text else "\n").join(map(_part_text, source.parts))

    def _note_marks(self, sources: Iterable[Any]) -> None:
        self.read_untrusted |= any(
            UNTRUSTED_KEY in each.metadata and bool(each.metadata[UNTRUSTED_KEY])
            for each in sources
        )


def _part_text(part: Part) -> str:
    if part.HasField("data"):
        return compact_json(_with_integers(MessageToDict(part.data)))
    if part.HasField("url"):
        return f"[A link to {part.url}]"
    if not part.HasField("raw"):
        return part.text
    try:
        if part.media_type.startswith(("text/", "application/json")):
            return part.raw.decode()
    except UnicodeDecodeError:
        pass
    name = " ".join(filter(None, [part.filename, part.media_type]))
    return f"[A file of {len(part.raw):,} bytes, which is not UTF-8 text and was not kept: {name}]"


def _with_integers(value: Any) -> Any:
    """Protobuf makes every number a float. One that it may have rounded stays one."""
    if isinstance(value, dict):
        return {key: _with_integers(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_with_integers(each) for each in value]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value
