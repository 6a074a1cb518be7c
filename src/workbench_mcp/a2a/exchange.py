"""Follows one task at a peer until it ends or asks, through broken streams and restarts."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, cast

from a2a.client import ClientConfig, ClientFactory
from a2a.types import (
    AgentCard,
    Artifact,
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    Part,
    SendMessageRequest,
    StreamResponse,
    Task,
    TaskState,
    TaskStatus,
)
from google.protobuf.json_format import MessageToDict

from workbench_mcp.a2a.peers import (
    BINDINGS,
    NotTaken,
    Peer,
    PeerFailure,
    TransientFailure,
    explained,
    knows_repeats,
)
from workbench_mcp.a2a.received import ReceivedFile
from workbench_mcp.a2a.wire import (
    APPROVAL_ID_KEY,
    ATTACHMENT_KEY,
    EXTENSION_URI,
    MAY_APPROVE_KEY,
    with_integers,
)
from workbench_mcp.text import compact_json

_ASKING = {TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_AUTH_REQUIRED}
_ENDS = {
    TaskState.TASK_STATE_COMPLETED: "completed",
    TaskState.TASK_STATE_FAILED: "failed",
    TaskState.TASK_STATE_CANCELED: "cancelled",
    TaskState.TASK_STATE_REJECTED: "rejected",
}

_MEGABYTES = 20
_SECONDS_TO_FETCH = 30
_SECONDS_BETWEEN_CHECKS = 15
_SECONDS_OF_OUTAGE = 60  # Twice what a Workbench replica takes, by default, to take a task over.
_SECONDS_TO_CANCEL = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


@dataclass(frozen=True)
class PeerRequest:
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
    """What we know of a task at a peer, put together from whatever the peer has sent."""

    def __init__(self, *, streams: bool) -> None:
        self.id = ""
        self.context_id = ""
        self.end: str | None = None
        self.request: PeerRequest | None = None
        self.words = ""
        """The newest status message. Never the text of a request."""
        self.has_worked = False
        self._artifacts: dict[str, list[str]] = {}
        self._files: dict[str, list[ReceivedFile]] = {}
        self._queries: dict[str, list[str]] = {}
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

    @property
    def files(self) -> list[ReceivedFile]:
        return [file for files in self._files.values() for file in files]

    @property
    def queries(self) -> list[str]:
        """The rows that a Workbench has sent along, in JSON."""
        return [rows for queries in self._queries.values() for rows in queries]

    def take(self, event: StreamResponse) -> None:
        if event.HasField("task"):
            self.take_whole(event.task)
        elif event.HasField("message"):
            self.words = self._text_of(event.message)
            self._take_files(f"message {event.message.message_id}", event.message, append=False)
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

    def _take_artifact(self, artifact: Artifact, between: str, *, append: bool) -> None:
        self.has_worked = True
        self._take_files(artifact.artifact_id, artifact, append=append)
        if ATTACHMENT_KEY in artifact.metadata:
            # Its large integers come as text, so a large number here always was a float.
            rows = (MessageToDict(part.data) for part in artifact.parts if part.HasField("data"))
            self._queries[artifact.artifact_id] = [
                compact_json(with_integers(each, float)) for each in rows
            ]
            return
        chunks = self._artifacts.setdefault(artifact.artifact_id, [])
        if not append:
            chunks.clear()
        chunks.append(self._text_of(artifact, between))

    def _take_files(self, key: str, source: Message | Artifact, *, append: bool) -> None:
        files = self._files[key] = self._files.get(key, []) if append else []
        for part in source.parts:
            if not part.HasField("raw"):
                continue
            if append and files and part.filename in {"", files[-1].name}:  # Its next chunk.
                files[-1] = replace(files[-1], data=files[-1].data + part.raw)
            elif part.filename or not _is_text(part):
                files.append(ReceivedFile(part.filename, part.media_type, part.raw))

    def _take_status(self, status: TaskStatus) -> None:
        text = self._text_of(status.message)
        self.end, self.request = _ENDS.get(status.state), None
        self.has_worked |= status.state == TaskState.TASK_STATE_WORKING
        if status.state in _ASKING:
            metadata = MessageToDict(status.message.metadata)
            approval_id = str(metadata.get(APPROVAL_ID_KEY, "")) or None
            self.request = PeerRequest(
                approval_id or f"{status.message.message_id}:{text}",
                text,
                approval_id,
                is_for_operator=bool(approval_id) and not metadata.get(MAY_APPROVE_KEY),
                is_sign_in=status.state == TaskState.TASK_STATE_AUTH_REQUIRED,
            )
        elif self.end:
            self._closing_words = text
            self._take_files("closing message", status.message, append=False)
        elif text:
            self.words = text

    def _text_of(self, source: Message | Artifact, between: str = "\n") -> str:
        is_text = all(part.HasField("text") for part in source.parts)
        return (between if is_text else "\n").join(map(_part_text, source.parts))


def _part_text(part: Part) -> str:
    if part.HasField("data"):
        return compact_json(with_integers(MessageToDict(part.data), _as_rounded))
    if part.HasField("url"):
        return f"[A link to {part.url}]"
    if not part.HasField("raw"):
        return part.text
    try:
        if _is_text(part):
            return part.raw.decode()
    except UnicodeDecodeError:
        pass
    name = " ".join(filter(None, [part.filename, part.media_type]))
    return f"[A file of {len(part.raw):,} bytes, which is not UTF-8 text: {name}]"


def _is_text(part: Part) -> bool:
    return part.media_type.startswith(("text/", "application/json"))


def _as_rounded(number: float) -> str:
    return f"about {number:.15g} (A2A rounds large numbers)"


class Exchange:
    """Good for one `begin` or `resume`. Cancelling either cancels the task at the peer.

    Once `handover` is set, a task that another process could find again is left running instead.
    """

    def __init__(
        self,
        peer: Peer,
        card: AgentCard,
        on_progress: Callable[[str], None],
        handover: asyncio.Event,
    ) -> None:
        self._handover = handover
        self.task = TaskView(streams=card.capabilities.streaming)
        self._peer = peer
        self._card = card
        self._on_progress = on_progress
        self._http = peer.http(_MEGABYTES)
        if knows_repeats(card):
            self._http.headers["A2A-Extensions"] = EXTENSION_URI
        config = ClientConfig(
            httpx_client=self._http, supported_protocol_bindings=BINDINGS, polling=True
        )
        try:
            self._client = ClientFactory(config).create(card)
        except ValueError:
            raise NotTaken("Its card offers no version of A2A from 0.3 on.") from None
        self._answered: str | None = None
        self._only_waits = False
        self._reported = ""
        self._has_id = asyncio.Event()

    async def begin(self, message: Message) -> None:
        await self._within_deadline(self._begin(message))

    async def resume(self, task_id: str, request_id: str, answer: Message | None) -> None:
        """Sends `answer`, unless the task no longer waits for that request."""
        self.task.id, self._answered, self._only_waits = task_id, request_id, answer is None
        await self._within_deadline(self._resume(answer))

    async def cancel(self, task_id: str) -> str:
        """Returns a sentence on how that went."""
        self.task.id = task_id
        async with self._http:
            return await self._cancel()

    async def _begin(self, message: Message) -> None:
        try:
            await self._send(message)
        except TransientFailure as failure:
            if isinstance(failure, NotTaken) or not knows_repeats(self._card):
                raise
            try:
                await self._patiently(lambda: self._send(message))
            except NotTaken as later:  # Which says nothing of the first try.
                raise PeerFailure(f"{failure} {later}") from None
        if self.task.end == "rejected" and not self.task.has_worked:
            reason = self._peer.quoted(self.task.answer) or "no reason given"
            raise NotTaken(f"It rejected the task: {reason}.")
        await self._poll()

    async def _resume(self, answer: Message | None) -> None:
        await self._patiently(self._look)
        if answer and not self._answered:
            self._report("That request has been settled meanwhile, so this answer was not sent.")
        elif answer:
            try:
                await self._send(answer)
            except PeerFailure:  # Its operator may have been quicker, or only the reply is lost.
                await self._patiently(self._look)
                if self._answered:
                    raise
        await self._poll()

    async def _send(self, message: Message) -> None:
        """Returns once the task is at rest, or can be polled for."""
        events = self._client.send_message(SendMessageRequest(message=message))
        has_heard = False
        try:
            async with (
                self._unless_stale(),
                aclosing(cast("AsyncGenerator[StreamResponse]", events)),
            ):
                while not (has_heard and self._is_at_rest):
                    with explained(self._peer):
                        if (event := await anext(events, None)) is None:
                            break
                        self.task.take(event)
                    self._notice()
                    has_heard = bool(self.task.id or self.task.end)
        except TransientFailure:
            if not has_heard:
                raise
        if not has_heard:
            raise TransientFailure("It ended its reply without naming a task.")

    @asynccontextmanager
    async def _unless_stale(self) -> AsyncIterator[None]:
        """Leaves a stream that has missed the task's end, as when its replica has vanished.

        Silence alone is no reason to leave: some peers stop work when their caller does.
        """

        async def watch(stream: asyncio.Timeout) -> None:
            stored = TaskView(streams=True)
            while not (stored.end or (stored.request and stored.request.id != self._answered)):
                await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)
                with suppress(PeerFailure):
                    if self.task.id:
                        await self._fetch_into(stored)
            stream.reschedule(0)

        try:
            async with asyncio.timeout(None) as stream:
                watcher = asyncio.create_task(watch(stream))
                try:
                    yield
                finally:
                    watcher.cancel()
        except TimeoutError:
            raise TransientFailure("Its stream has stalled.") from None

    async def _poll(self) -> None:
        pause = _FIRST_PAUSE
        while not self._is_at_rest:
            await asyncio.sleep(pause)
            await self._patiently(self._look)
            pause = min(pause * 1.5, _LONGEST_PAUSE)

    async def _look(self) -> None:
        await self._fetch_into(self.task)
        self._notice()

    async def _fetch_into(self, view: TaskView) -> None:
        request = GetTaskRequest(id=self.task.id, history_length=0)
        try:
            async with asyncio.timeout(_SECONDS_TO_FETCH):
                with explained(self._peer):
                    view.take_whole(await self._client.get_task(request))
        except TimeoutError:
            raise TransientFailure("It has stopped answering.") from None

    async def _patiently(self, request: Callable[[], Awaitable[None]]) -> None:
        pause, limit = _FIRST_PAUSE, time.monotonic() + _SECONDS_OF_OUTAGE
        while True:
            try:
                return await request()
            except TransientFailure as failure:
                if time.monotonic() > limit:
                    raise
                self._report(f"{failure} Trying again.")
            await asyncio.sleep(pause := min(pause * 2, _LONGEST_PAUSE))

    @property
    def _is_at_rest(self) -> bool:
        return bool(self.task.end or (self.task.request and not self._answered))

    def _notice(self) -> None:
        request = self.task.request
        if self.task.id:
            self._has_id.set()
        if not request or request.id != self._answered:
            self._answered = None
        if self._only_waits and self._answered and request and request.is_for_operator:
            self._report(f"Waiting for its operator to run `{request.command}`")
        elif not self._is_at_rest:
            self._report(self._peer.quoted(self.task.words))

    def _report(self, words: str) -> None:
        if words and words != self._reported:
            self._reported = words
            self._on_progress(f"{self._peer.name}: {words}")

    async def _within_deadline(self, steps: Coroutine[Any, Any, None]) -> None:
        seconds = self._peer.settings.timeout_seconds
        async with self._http:
            # In a task of its own, so that it can go on to learn the id that a cancel needs.
            work = asyncio.create_task(steps)
            try:
                await asyncio.wait([work], timeout=seconds)
            except asyncio.CancelledError:
                if not self.task.id:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._has_id.wait(), 1)
                await _stopped(work)
                if not (self._handover.is_set() and knows_repeats(self._card)):
                    await self._cancel()
                raise
            try:
                if work.done():
                    return work.result()
                await _stopped(work)
                raise PeerFailure(f"It did not finish within {seconds:g} seconds.")
            except PeerFailure as failure:
                was_taken = self.task.id and self.task.end != "rejected"
                if not was_taken:
                    raise
                if self._answered and self.task.request and self.task.request.is_for_operator:
                    raise PeerFailure(
                        f"{failure} The task still waits for its operator, and goes on by itself "
                        "once they approve."
                    ) from None
                raise PeerFailure(f"{failure} {await self._cancel()}") from None

    async def _cancel(self) -> str:
        if self.task.id and not self.task.end:
            with suppress(PeerFailure, TimeoutError):
                async with asyncio.timeout(_SECONDS_TO_CANCEL):
                    with explained(self._peer):
                        await self._client.cancel_task(CancelTaskRequest(id=self.task.id))
                return "The task was cancelled."
        return "The task could not be cancelled, and may have gone on."


async def _stopped(work: asyncio.Task[None]) -> None:
    work.cancel()
    await asyncio.gather(work, return_exceptions=True)
