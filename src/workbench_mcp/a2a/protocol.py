"""Between A2A's types and ours: callers, messages and tasks."""

import json
import re
from collections.abc import Sequence
from typing import NoReturn

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.routes import ServerCallContextBuilder
from a2a.utils.constants import VERSION_HEADER
from a2a.utils.errors import (
    ContentTypeNotSupportedError,
    InvalidParamsError,
    VersionNotSupportedError,
)
from google.protobuf.json_format import Error, MessageToDict, ParseDict
from google.protobuf.struct_pb2 import Value
from google.protobuf.timestamp_pb2 import Timestamp
from starlette.requests import Request

from workbench_mcp.a2a.attachments import OUTPUT_TYPES, TEXT, Attachment, is_accepted
from workbench_mcp.a2a.tasks import (
    ApprovalAnswer,
    StoredQuestion,
    StoredState,
    StoredStatus,
    Submission,
    Task,
    TaskEvent,
)
from workbench_mcp.a2a.wire import (
    APPROVAL_ID_KEY,
    ATTACHMENT_KEY,
    DEPTH_KEY,
    EXACT_BELOW,
    MAY_APPROVE_KEY,
    NO,
    YES,
    with_integers,
)
from workbench_mcp.calls import UNTRUSTED_KEY
from workbench_mcp.rights import APPROVE
from workbench_mcp.text import compact_json
from workbench_mcp.web.callers import LOCAL_USER, Caller, current_caller
from workbench_mcp.web.gate import bearer_token

VERSIONS = ("1.0", "0.3")

OLDER_VERSION = "0.3"

MESSAGE_BYTES = 1_000_000
ID_LIMIT = 256
_MODES_LIMIT = 100

_YES = re.compile(r"(yes|y|approved?)[.!]?", re.IGNORECASE)
_NO = re.compile(r"(?:no|n|reject(?:ed)?)\s*(?:[:,.!]\s*(.*))?", re.IGNORECASE | re.DOTALL)

NOT_PLAIN = f'That was not a plain "{YES}" or "{NO}". '
DOES_NOT_COUNT = "Your yes does not count. "
NOT_SEEN = "You had not been sent this question when you said yes. "
OVERTAKEN = "The operator answered the question before this one, which your yes may have meant. "

Update = a2a.TaskStatusUpdateEvent | a2a.TaskArtifactUpdateEvent

_STATE_PREFIX = "TASK_STATE_"
_MARKDOWN = "text/markdown"


class ContextBuilder(ServerCallContextBuilder):
    """Who a request is from, and which version of A2A it speaks."""

    def build(self, request: Request) -> ServerCallContext:
        named = request.headers.get(VERSION_HEADER) or request.query_params.get(VERSION_HEADER)
        version = ".".join((named or OLDER_VERSION).split(".")[:2])
        if version not in VERSIONS:  # The SDK compares only the major number.
            raise VersionNotSupportedError(f"This agent speaks A2A {' and '.join(VERSIONS)}.")
        token = bearer_token(request.headers)
        state = {"headers": {VERSION_HEADER: version}, "caller": current_caller(), "token": token}
        return ServerCallContext(state=state | {"has_left": request.is_disconnected})


def caller_of(context: ServerCallContext) -> Caller:
    caller: Caller = context.state["caller"]
    return caller


def token_of(context: ServerCallContext) -> str:
    return str(context.state["token"])


async def has_left(context: ServerCallContext) -> bool:
    """Whether the caller has hung up, and will never get the response."""
    return bool(await context.state["has_left"]())


def version_of(context: ServerCallContext) -> str:
    return str(context.state["headers"][VERSION_HEADER])


# What a caller's message says.


def check_message(message: a2a.Message) -> None:
    if message.ByteSize() > MESSAGE_BYTES:
        raise InvalidParamsError(f"A message may have {MESSAGE_BYTES:,} bytes.")
    if max(len(message.message_id), len(message.context_id)) > ID_LIMIT:
        raise InvalidParamsError(f"An id may have {ID_LIMIT} characters.")
    if message.role != a2a.Role.ROLE_USER:
        raise InvalidParamsError("A message to this agent must have the user's role.")
    try:
        MessageToDict(message)
    except (Error, ValueError):
        raise InvalidParamsError("A message must be JSON, with no NaN or Infinity.") from None
    if not text_of(message).strip():
        raise InvalidParamsError("The message has no text.")


def accepted_types(configuration: a2a.SendMessageConfiguration) -> list[str] | None:
    modes = [*configuration.accepted_output_modes]
    if len(modes) > _MODES_LIMIT or any(len(mode) > ID_LIMIT for mode in modes):
        raise InvalidParamsError(
            f"There may be {_MODES_LIMIT} accepted output modes, of {ID_LIMIT} characters each."
        )
    if not any(is_accepted(kind, modes) for kind in (*OUTPUT_TYPES, _MARKDOWN)):
        raise ContentTypeNotSupportedError(f"This agent answers in: {', '.join(OUTPUT_TYPES)}.")
    return modes or None


def text_of(message: a2a.Message) -> str:
    return "\n\n".join(map(_text, message.parts))


def depth_of(message: a2a.Message) -> int:
    depth = MessageToDict(message.metadata).get(DEPTH_KEY, 0)
    if isinstance(depth, bool) or not isinstance(depth, int | float) or not 0 <= depth < 2**31:
        raise InvalidParamsError(f"{DEPTH_KEY} must be a count.")
    return int(depth)


def approval_named(message: a2a.Message) -> str | None:
    named = MessageToDict(message.metadata).get(APPROVAL_ID_KEY)
    return None if named is None else str(named)


def verdict_of(message: a2a.Message, by: str) -> ApprovalAnswer | None:
    """None unless it is a plain yes or no. "Yes, but only the first" is neither."""
    text = text_of(message).strip()
    if no := _NO.fullmatch(text):
        return ApprovalAnswer(False, by, no[1] or "")
    return ApprovalAnswer(True, by) if _YES.fullmatch(text) else None


def _text(part: a2a.Part) -> str:
    match part.WhichOneof("content"):
        case "data":
            return compact_json(with_integers(MessageToDict(part.data), _refuse_rounded))
        case "url":
            raise ContentTypeNotSupportedError("This agent fetches no URL. Send the text itself.")
        case "raw":
            return f"[File {part.filename}]\n{_file_text(part)}"
        case _:
            return part.text


def _file_text(part: a2a.Part) -> str:
    refusal = ContentTypeNotSupportedError("This agent takes only text and JSON files, in UTF-8.")
    if not part.media_type.lower().startswith(("text/", "application/json")):
        raise refusal
    try:
        return part.raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise refusal from None


def _refuse_rounded(_: float) -> NoReturn:
    raise InvalidParamsError("A number this large loses digits in A2A. Send it as text.")


# How a task asks for an approval, and whose answer counts.


def may_approve(submission: Submission) -> bool:
    """With no token there is no telling a person from a model, so no yes counts."""
    return submission.owner != LOCAL_USER.id and APPROVE in submission.scopes


def asking(question: StoredQuestion, submission: Submission, opening: str = "") -> StoredStatus:
    how = (
        f'Answer "{YES}", or "{NO}" with or without a colon and a reason.'
        if may_approve(submission)
        else "Only this agent's operator can allow it, with: workbench approve "
        f'{question.approval_id}\nThe task then goes on by itself. You can answer "{NO}".'
    )
    metadata = {
        APPROVAL_ID_KEY: question.approval_id,
        MAY_APPROVE_KEY: may_approve(submission),
        UNTRUSTED_KEY: question.untrusted,
    }
    text = f"{opening}This needs approval:\n\n{question.text}\n\n{how}"
    return StoredStatus(StoredState.INPUT_REQUIRED, text, metadata)


def was_overtaken(exchanges: Sequence[TaskEvent]) -> bool:
    """Whether one question has followed another, with no word from the caller since the first."""
    before, newest = exchanges[-2:]
    return before.status.state is StoredState.INPUT_REQUIRED and newest.message is None


# Stored tasks and events, as A2A has them.


def whole_task(
    task: Task, exchange: Sequence[TaskEvent], attached: Sequence[Attachment] | None
) -> a2a.Task:
    """With `attached` None, it has no artifacts at all."""
    history = []
    for event in exchange:
        if event.number > task.last.number:  # The task has moved on since it was read.
            break
        if event.message:
            sent = ParseDict(event.message, a2a.Message())
            sent.task_id, sent.context_id = task.id, task.submission.context
            history.append(sent)
        if event.status.state is StoredState.INPUT_REQUIRED:
            history.append(_message(task, event))
    return a2a.Task(
        id=task.id,
        context_id=task.submission.context,
        status=_status(task, task.last),
        artifacts=[] if attached is None else _artifacts(task, task.last, attached),
        history=history,
    )


def task_updates(task: Task, event: TaskEvent, attached: Sequence[Attachment]) -> list[Update]:
    context = task.submission.context
    made = (
        a2a.TaskArtifactUpdateEvent(
            task_id=task.id, context_id=context, artifact=artifact, last_chunk=True
        )
        for artifact in _artifacts(task, event, attached)
    )
    status = _status(task, event)
    return [*made, a2a.TaskStatusUpdateEvent(task_id=task.id, context_id=context, status=status)]


def state_name(state: int) -> str:
    """The inverse of how a stored state is sent."""
    if state not in a2a.TaskState.values():
        raise InvalidParamsError(f"{state} is not a task state.")
    return str(a2a.TaskState.Name(state)).removeprefix(_STATE_PREFIX).lower()


def _status(task: Task, event: TaskEvent) -> a2a.TaskStatus:
    state = event.status.state
    is_artifact = state is StoredState.COMPLETED and _takes_text(task)
    seconds, microseconds = divmod(event.time, 10**6)
    return a2a.TaskStatus(
        state=_STATE_PREFIX + state.name,
        message=_message(task, event) if event.status.text and not is_artifact else None,
        timestamp=Timestamp(seconds=seconds, nanos=microseconds * 1000),
    )


def _message(task: Task, event: TaskEvent) -> a2a.Message:
    return a2a.Message(
        message_id=f"{task.id}.{event.number}",
        task_id=task.id,
        context_id=task.submission.context,
        role=a2a.Role.ROLE_AGENT,
        parts=[a2a.Part(text=event.status.text)],
        metadata=event.status.metadata or None,
    )


def _takes_text(task: Task) -> bool:
    return any(is_accepted(kind, task.submission.accepts) for kind in (TEXT, _MARKDOWN))


def _artifacts(task: Task, event: TaskEvent, attached: Sequence[Attachment]) -> list[a2a.Artifact]:
    if event.status.state is not StoredState.COMPLETED:
        return []
    metadata, text = event.status.metadata, a2a.Part(text=event.status.text)
    if not is_accepted(TEXT, task.submission.accepts):
        text.media_type = _MARKDOWN
    answer = a2a.Artifact(artifact_id="answer", name="answer", parts=[text], metadata=metadata)
    others = (
        a2a.Artifact(
            artifact_id=each.id,
            name=each.name,
            description=each.description,
            parts=[_part(each)],
            metadata=metadata | {ATTACHMENT_KEY: True},
        )
        for each in attached
    )
    return [*([answer] if _takes_text(task) else []), *others]


def _part(attachment: Attachment) -> a2a.Part:
    kind = attachment.media_type
    if attachment.is_file:
        return a2a.Part(raw=attachment.data, filename=attachment.name, media_type=kind)
    rows = json.loads(attachment.data, parse_int=_exact)
    return a2a.Part(data=ParseDict(rows, Value()), media_type=kind)


def _exact(digits: str) -> int | str:
    return int(digits) if abs(int(digits)) < EXACT_BELOW else digits
