"""Between A2A's types and ours: the agent card, callers, messages and tasks."""

import re
from collections.abc import Sequence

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
from google.protobuf.timestamp_pb2 import Timestamp
from starlette.requests import Request

import workbench_mcp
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
    DEPTH_KEY,
    EXTENSION_URI,
    MAY_APPROVE_KEY,
    NO,
    YES,
)
from workbench_mcp.calls import UNTRUSTED_KEY
from workbench_mcp.rights import APPROVE, TOOLSETS
from workbench_mcp.settings import Settings
from workbench_mcp.text import compact_json
from workbench_mcp.web.callers import LOCAL_USER, Caller, current_caller

VERSIONS = ("1.0", "0.3")

_DESCRIPTION = "Answers from its owner's own data. Changes can be undone, and posts need a yes."
_SKILLS = {
    "files": (
        "Files",
        "Lists, searches and reads files, PDF and Word among them.",
        "Writes, edits, moves and deletes them.",
        "Find the cause of the errors in app.log.",
    ),
    "sql": (
        "Databases and spreadsheets",
        "Answers questions from databases and spreadsheets, with read-only SQL.",
        "",
        "Which five customers spent most last year?",
    ),
    "calendar": (
        "Calendar",
        "Lists events and finds free time.",
        "Creates, moves and deletes events.",
        "Find a free hour next Tuesday.",
    ),
    "github": (
        "GitHub issues",
        "Lists, searches and reads issues.",
        "Opens, updates and comments on them, once approved.",
        "Summarise the open bugs.",
    ),
}

OLDER_VERSION = "0.3"

MESSAGE_BYTES = 1_000_000
ID_LIMIT = 256

_YES = re.compile(r"(yes|y|approved?)[.!]?", re.IGNORECASE)
_NO = re.compile(r"(?:no|n|reject(?:ed)?)\s*(?:[:,.!]\s*(.*))?", re.IGNORECASE | re.DOTALL)

NOT_PLAIN = f'That was not a plain "{YES}" or "{NO}". '
DOES_NOT_COUNT = "Your yes does not count. "
OVERTAKEN = "The operator answered the question before this one, which your yes may have meant. "

Update = a2a.TaskStatusUpdateEvent | a2a.TaskArtifactUpdateEvent

_STATE_PREFIX = "TASK_STATE_"


def agent_card(settings: Settings, url: str, *, needs_token: bool) -> a2a.AgentCard:
    """The agent card. It is public, so it names no folder, database or repository."""
    extension = a2a.AgentExtension(
        uri=EXTENSION_URI,
        description="A repeated messageId is the same task. Metadata gives the depth of "
        "delegation, marks answers that rest on untrusted text, and names approvals.",
    )
    card = a2a.AgentCard(
        name=settings.a2a.name,
        description=settings.a2a.description or _DESCRIPTION,
        version=workbench_mcp.__version__,
        supported_interfaces=[
            a2a.AgentInterface(url=address, protocol_binding=binding, protocol_version=version)
            for version in VERSIONS
            for binding, address in (("JSONRPC", f"{url}/"), ("HTTP+JSON", url))
        ],
        capabilities=a2a.AgentCapabilities(
            streaming=True, push_notifications=True, extensions=[extension]
        ),
        default_input_modes=["text/plain", "application/json"],
        default_output_modes=["text/plain"],
        skills=[_skill(name, settings) for name in dict.fromkeys(settings.toolsets or TOOLSETS)],
    )
    if needs_token:
        how = "A token from `workbench token create`"
        how += f", or a JWT from {settings.auth.issuer}." if settings.auth else "."
        bearer = a2a.HTTPAuthSecurityScheme(scheme="Bearer", description=how)
        card.security_schemes["bearer"].CopyFrom(
            a2a.SecurityScheme(http_auth_security_scheme=bearer)
        )
        card.security_requirements.append(
            a2a.SecurityRequirement(schemes={"bearer": a2a.StringList()})
        )
    return card


def _skill(toolset: str, settings: Settings) -> a2a.AgentSkill:
    name, reading, writing, example = _SKILLS[toolset]
    only_reads = settings.read_only or (toolset == "github" and settings.github.writes == "off")
    description = reading if only_reads else f"{reading} {writing}".strip()
    return a2a.AgentSkill(
        id=toolset, name=name, description=description, tags=[toolset], examples=[example]
    )


class ContextBuilder(ServerCallContextBuilder):
    """Who a request is from, and which version of A2A it speaks."""

    def build(self, request: Request) -> ServerCallContext:
        named = request.headers.get(VERSION_HEADER) or request.query_params.get(VERSION_HEADER)
        version = ".".join((named or OLDER_VERSION).split(".")[:2])
        if version not in VERSIONS:  # The SDK compares only the major number.
            raise VersionNotSupportedError(f"This agent speaks A2A {' and '.join(VERSIONS)}.")
        token = request.headers.get("authorization", "").partition(" ")[2].strip()
        state = {"headers": {VERSION_HEADER: version}, "caller": current_caller(), "token": token}
        return ServerCallContext(state=state)


def caller_of(context: ServerCallContext) -> Caller:
    caller: Caller = context.state["caller"]
    return caller


def token_of(context: ServerCallContext) -> str:
    return str(context.state["token"])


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
            return compact_json(_whole_numbers(MessageToDict(part.data)))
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


def _whole_numbers(value: object) -> object:
    """Protobuf makes every number a float, and an id of 7 must not reach the model as 7.0."""
    match value:
        case float() if value.is_integer() and abs(value) < 2**53:
            return int(value)
        case float() if value.is_integer():
            raise InvalidParamsError("A number this large loses digits in A2A. Send it as text.")
        case list():
            return [*map(_whole_numbers, value)]
        case dict():
            return {key: _whole_numbers(item) for key, item in sorted(value.items())}
        case _:
            return value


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


def whole_task(task: Task, exchange: Sequence[TaskEvent], *, with_answer: bool = True) -> a2a.Task:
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
        artifacts=[_answer(task.last)]
        if with_answer and task.state is StoredState.COMPLETED
        else [],
        history=history,
    )


def task_updates(task: Task, event: TaskEvent) -> list[Update]:
    context = task.submission.context
    status = a2a.TaskStatusUpdateEvent(
        task_id=task.id, context_id=context, status=_status(task, event)
    )
    if event.status.state is not StoredState.COMPLETED:
        return [status]
    answer = a2a.TaskArtifactUpdateEvent(
        task_id=task.id, context_id=context, artifact=_answer(event), last_chunk=True
    )
    return [answer, status]


def state_name(state: int) -> str:
    """The inverse of how a stored state is sent."""
    if state not in a2a.TaskState.values():
        raise InvalidParamsError(f"{state} is not a task state.")
    return str(a2a.TaskState.Name(state)).removeprefix(_STATE_PREFIX).lower()


def _status(task: Task, event: TaskEvent) -> a2a.TaskStatus:
    state = event.status.state
    seconds, microseconds = divmod(event.time, 10**6)
    return a2a.TaskStatus(
        state=_STATE_PREFIX + state.name,
        message=_message(task, event)
        if event.status.text and state != StoredState.COMPLETED
        else None,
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


def _answer(event: TaskEvent) -> a2a.Artifact:
    return a2a.Artifact(
        artifact_id="answer",
        name="answer",
        parts=[a2a.Part(text=event.status.text)],
        metadata=event.status.metadata,
    )
