"""Stored tasks and events, as A2A has them."""

from collections.abc import Sequence

from a2a import types as a2a
from a2a.utils.errors import InvalidParamsError
from google.protobuf.json_format import ParseDict
from google.protobuf.timestamp_pb2 import Timestamp

from workbench_mcp.state.tasks.records import Event, State, Task

Update = a2a.TaskStatusUpdateEvent | a2a.TaskArtifactUpdateEvent

_STATE_PREFIX = "TASK_STATE_"


def whole_task(task: Task, exchange: Sequence[Event], *, with_answer: bool = True) -> a2a.Task:
    history = []
    for event in exchange:
        if event.number > task.last.number:  # The task has moved on since it was read.
            break
        if event.message:
            sent = ParseDict(event.message, a2a.Message())
            sent.task_id, sent.context_id = task.id, task.order.context
            history.append(sent)
        if event.status.state is State.INPUT_REQUIRED:
            history.append(_message(task, event))
    return a2a.Task(
        id=task.id,
        context_id=task.order.context,
        status=_status(task, task.last),
        artifacts=[_answer(task.last)] if with_answer and task.state is State.COMPLETED else [],
        history=history,
    )


def updates(task: Task, event: Event) -> list[Update]:
    context = task.order.context
    status = a2a.TaskStatusUpdateEvent(
        task_id=task.id, context_id=context, status=_status(task, event)
    )
    if event.status.state is not State.COMPLETED:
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


def _status(task: Task, event: Event) -> a2a.TaskStatus:
    state = event.status.state
    seconds, microseconds = divmod(event.time, 10**6)
    return a2a.TaskStatus(
        state=_STATE_PREFIX + state.name,
        message=_message(task, event) if event.status.text and state != State.COMPLETED else None,
        timestamp=Timestamp(seconds=seconds, nanos=microseconds * 1000),
    )


def _message(task: Task, event: Event) -> a2a.Message:
    return a2a.Message(
        message_id=f"{task.id}.{event.number}",
        task_id=task.id,
        context_id=task.order.context,
        role=a2a.Role.ROLE_AGENT,
        parts=[a2a.Part(text=event.status.text)],
        metadata=event.status.metadata or None,
    )


def _answer(event: Event) -> a2a.Artifact:
    return a2a.Artifact(
        artifact_id="answer",
        name="answer",
        parts=[a2a.Part(text=event.status.text)],
        metadata=event.status.metadata,
    )
