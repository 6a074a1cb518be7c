"""The A2A server: its methods, and how it is put together and run."""

import asyncio
import hashlib
import json
import socket
import uuid
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import ParamSpec, TypeVar

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import RequestHandler, validate_request_params
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.types import Message
from a2a.utils import errors
from a2a.utils import task as paging
from a2a.utils.errors import InvalidParamsError, TaskNotFoundError
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from workbench_mcp.a2a.notifier import Notifier, TaskPoller
from workbench_mcp.a2a.protocol import (
    DOES_NOT_COUNT,
    NOT_PLAIN,
    OLDER_VERSION,
    OVERTAKEN,
    ContextBuilder,
    Update,
    agent_card,
    approval_named,
    asking,
    caller_of,
    check_message,
    depth_of,
    may_approve,
    state_name,
    task_updates,
    token_of,
    verdict_of,
    version_of,
    was_overtaken,
    whole_task,
)
from workbench_mcp.a2a.push import AddressFilter, PushSender
from workbench_mcp.a2a.runner import Agent, Runner
from workbench_mcp.a2a.scheduler import Backlog, Queue, Replicas, RunPool, Scheduler
from workbench_mcp.a2a.tasks import (
    ACTIVE,
    UNFINISHED,
    ReceivedMessage,
    StoredState,
    StoredStatus,
    Submission,
    Task,
    TaskLifecycle,
    TaskLookup,
    TaskRefused,
    Tenant,
    Webhook,
    Webhooks,
)
from workbench_mcp.control.call_log import CallLog
from workbench_mcp.errors import ToolFailure
from workbench_mcp.rights import TOOLSETS
from workbench_mcp.settings import Settings
from workbench_mcp.web.addresses import url_of
from workbench_mcp.web.authenticator import Authenticator
from workbench_mcp.web.callers import BadToken, Caller
from workbench_mcp.web.gate import Gate, serve_until_stopped

_HISTORY_LIMIT = 200
_NAMELESS = "workbench-a2a"

P = ParamSpec("P")
T = TypeVar("T")

Stream = AsyncGenerator[a2a.Task | Update]
PushConfig = a2a.TaskPushNotificationConfig

_PAGE_SIZE = 50
_SECONDS_BETWEEN_TOKEN_CHECKS = 5

_CARD_PATHS = frozenset({"/.well-known/agent-card.json", "/.well-known/agent.json"})
_SPARE_THREADS = 16  # Beyond one for each running task, so that reads need not wait on writes.


@dataclass
class Intake:
    """A caller's message becomes a new task, or the answer to a task's question."""

    lookup: TaskLookup
    lifecycle: TaskLifecycle
    agent: str
    url: str
    max_depth: int

    def tenant(self, caller: Caller) -> Tenant:
        return Tenant(caller.id, self.agent, self.url)

    def own_task(self, task_id: str, caller: Caller) -> Task:
        """Another caller's task is as absent as one that never was."""
        if (task := self.lookup.get(task_id, self.tenant(caller))) is None:
            raise TaskNotFoundError
        return task

    def take(self, message: Message, caller: Caller) -> Task:
        check_message(message)
        submission = Submission(
            caller.id,
            self.agent,
            self.url,
            caller.name or _NAMELESS,
            sorted(caller.rights.scopes),
            message.context_id or str(uuid.uuid4()),
            depth_of(message),
        )
        received = ReceivedMessage(submission, message.message_id, MessageToDict(message))
        if earlier := self.lookup.of_message(submission, received.key):
            return earlier
        if message.task_id:
            return self._answer(
                self.own_task(message.task_id, caller), message, received, submission
            )
        if submission.depth > self.max_depth:
            why = f"Delegation may go {self.max_depth} agents deep. This may be a cycle."
            return self.lifecycle.submit(
                submission, received, StoredStatus(StoredState.REJECTED, why)
            )
        return self.lifecycle.submit(submission, received, StoredStatus(StoredState.SUBMITTED))

    def _answer(
        self, task: Task, message: Message, received: ReceivedMessage, submission: Submission
    ) -> Task:
        if message.context_id not in {"", task.submission.context}:
            raise InvalidParamsError(f"Task {task.id} belongs to another context.")
        if task.question is None:
            raise TaskRefused(f"Task {task.id} is {task.state}, and waits for no answer.")
        named = approval_named(message)
        approval_id = named or task.question.approval_id
        verdict = verdict_of(message, f"{submission.caller}, over A2A")
        exchanges = self.lookup.exchanges([task.id])[task.id]
        if verdict is None:
            why = NOT_PLAIN
        elif verdict.allow and not may_approve(submission):
            why = DOES_NOT_COUNT
        elif verdict.allow and not named and was_overtaken(exchanges):
            why = OVERTAKEN
        else:
            return self.lifecycle.answer(task.id, approval_id, verdict, received)
        if len(exchanges) >= _HISTORY_LIMIT:
            raise TaskRefused(f"A task's history may hold {_HISTORY_LIMIT} exchanges.")
        again = asking(task.question, submission, why)
        return self.lifecycle.answer(task.id, approval_id, again, received)


@dataclass
class Handler(RequestHandler):
    """A2A's methods.

    The SDK carries them over JSON-RPC and HTTP+JSON, in 1.0 and 0.3. The SDK's own handler runs a
    task in the process that took the request, which is the one thing that a durable queue must be
    free not to do.
    """

    lookup: TaskLookup
    lifecycle: TaskLifecycle
    webhooks: Webhooks
    intake: Intake
    address_filter: AddressFilter
    poller: TaskPoller
    notifier: Notifier
    authenticator: Authenticator
    log: CallLog

    @validate_request_params
    async def on_message_send(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> a2a.Task:
        task = await self._take(params, context)
        while task.state in ACTIVE and not params.configuration.return_immediately:
            await self._moves_on(task.id, task.last.number, context)
            task = await self._own(task.id, context)
        return await self._shown(task, params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> Stream:
        task = await self._take(params, context)
        yield await self._shown(task, params.configuration)
        if task.state in ACTIVE:
            async for update in self._follow(task, context):
                yield update

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> Stream:
        task = await self._own(params.id, context)
        if task.state not in UNFINISHED:
            raise errors.UnsupportedOperationError(f"Task {task.id} is {task.state}. Get it.")
        yield await self._shown(task, None)
        async for update in self._follow(task, context):
            yield update

    @validate_request_params
    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        paging.validate_history_length(params)
        return await self._shown(await self._own(params.id, context), params)

    @validate_request_params
    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        paging.validate_history_length(params)
        size = params.page_size if params.HasField("page_size") else _PAGE_SIZE
        paging.validate_page_size(size)
        found, total = await self._read(
            self.lookup.page,
            self.intake.tenant(caller_of(context)),
            size + 1,
            context=params.context_id,
            state=state_name(params.status) if params.status else None,
            since=params.status_timestamp_after.ToMicroseconds(),
            after=_position(params.page_token) if params.page_token else None,
        )
        page = found[:size]
        exchanges = await self._read(self.lookup.exchanges, [task.id for task in page])
        shown = (
            whole_task(task, exchanges[task.id], with_answer=params.include_artifacts)
            for task in page
        )
        return a2a.ListTasksResponse(
            tasks=[paging.apply_history_length(task, params) for task in shown],
            next_page_token=_page_token(page[-1]) if found[size:] else "",
            page_size=size,
            total_size=total,
        )

    @validate_request_params
    async def on_cancel_task(
        self, params: a2a.CancelTaskRequest, context: ServerCallContext
    ) -> a2a.Task:
        task = await self._own(params.id, context)
        cancelled = await self._write(
            self.lifecycle.end, task.id, StoredStatus(StoredState.CANCELED)
        )
        if cancelled is None:
            raise errors.TaskNotCancelableError(f"Task {task.id} has already ended.")
        return await self._shown(cancelled, None)

    @validate_request_params
    async def on_create_task_push_notification_config(
        self, params: PushConfig, context: ServerCallContext
    ) -> PushConfig:
        task = await self._own(params.task_id, context)
        await self.address_filter.check(params)
        return await self._notify(task, params, context)

    @validate_request_params
    async def on_get_task_push_notification_config(
        self, params: a2a.GetTaskPushNotificationConfigRequest, context: ServerCallContext
    ) -> PushConfig:
        for webhook in await self._own_webhooks(params.task_id, context):
            if webhook.id == params.id:
                return ParseDict(webhook.config, PushConfig())
        raise errors.TaskNotFoundError("The task has no such push notification config.")

    @validate_request_params
    async def on_list_task_push_notification_configs(
        self, params: a2a.ListTaskPushNotificationConfigsRequest, context: ServerCallContext
    ) -> a2a.ListTaskPushNotificationConfigsResponse:
        webhooks = await self._own_webhooks(params.task_id, context)
        configs = [ParseDict(webhook.config, PushConfig()) for webhook in webhooks]
        return a2a.ListTaskPushNotificationConfigsResponse(configs=configs)

    @validate_request_params
    async def on_delete_task_push_notification_config(
        self, params: a2a.DeleteTaskPushNotificationConfigRequest, context: ServerCallContext
    ) -> None:
        for webhook in await self._own_webhooks(params.task_id, context):
            if webhook.id == params.id:
                await self._write(self.webhooks.delete, webhook)

    async def on_get_extended_agent_card(
        self, params: a2a.GetExtendedAgentCardRequest, context: ServerCallContext
    ) -> a2a.AgentCard:
        raise errors.UnsupportedOperationError("The public card is the only one.")

    async def _take(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> Task:
        configuration = params.configuration
        paging.validate_history_length(configuration)
        if wants_push := configuration.HasField("task_push_notification_config"):
            await self.address_filter.check(configuration.task_push_notification_config)
        task = await self._write(self.intake.take, params.message, caller_of(context))
        if wants_push:
            await self._notify(task, configuration.task_push_notification_config, context)
        return task

    async def _notify(
        self, task: Task, config: PushConfig, context: ServerCallContext
    ) -> PushConfig:
        """From the present status on, so that a task that has just ended is still reported."""
        version = version_of(context)
        # Without an id, one replaces another in 0.3. In 1.0, only if it has the same URL.
        by_url = str(uuid.uuid5(uuid.NAMESPACE_URL, config.url))
        config.id = config.id or (task.id if version == OLDER_VERSION else by_url)
        config.task_id = task.id
        webhook = Webhook(task.id, config.id, MessageToDict(config), version, task.last.number - 1)
        await self._write(self.webhooks.put, webhook)
        return config

    async def _follow(self, task: Task, context: ServerCallContext) -> AsyncGenerator[Update]:
        """Until it ends, or next asks something."""
        seen = task.last.number
        while await self._moves_on(task.id, seen, context):
            for event in await self._read(self.lookup.events, task.id, seen):
                seen = event.number
                for update in task_updates(task, event):
                    yield update
                if event.status.state not in ACTIVE:
                    return

    async def _moves_on(self, task_id: str, seen: int, context: ServerCallContext) -> bool:
        """Waits for a later event, while the caller's token holds. False if the task is gone."""
        news = asyncio.create_task(self.poller.beyond(task_id, seen))
        try:
            while True:
                done, _ = await asyncio.wait([news], timeout=_SECONDS_BETWEEN_TOKEN_CHECKS)
                with suppress(ToolFailure):  # A stream outlasts a restart of the database.
                    await self.authenticator.check_again(caller_of(context), token_of(context))
                if done:
                    return news.result() is not None
        except BadToken as error:
            raise errors.InvalidRequestError(str(error)) from None
        finally:
            news.cancel()

    async def _own(self, task_id: str, context: ServerCallContext) -> Task:
        return await self._read(self.intake.own_task, task_id, caller_of(context))

    async def _own_webhooks(self, task_id: str, context: ServerCallContext) -> list[Webhook]:
        return await self._read(self.webhooks.of, (await self._own(task_id, context)).id)

    async def _shown(self, task: Task, length: paging.HistoryLengthConfig | None) -> a2a.Task:
        exchanges = await self._read(self.lookup.exchanges, [task.id])
        return paging.apply_history_length(whole_task(task, exchanges[task.id]), length)

    async def _read(self, work: Callable[P, T], *values: P.args, **named: P.kwargs) -> T:
        """The SDK would send any other error's text to the caller, and not to the operator."""
        try:
            return await asyncio.to_thread(work, *values, **named)
        except errors.A2AError:
            raise
        except TaskRefused as refusal:
            raise errors.UnsupportedOperationError(str(refusal)) from None
        except ToolFailure as failure:
            self.log.warn(str(failure))
            raise errors.InternalError("The agent cannot use its state. Try again soon.") from None
        except Exception as error:
            self.log.crash(error)
            raise errors.InternalError("The agent failed unexpectedly.") from None

    async def _write(self, work: Callable[P, T], *values: P.args, **named: P.kwargs) -> T:
        try:
            return await self._read(work, *values, **named)
        finally:
            self.notifier.notify()


def _page_token(task: Task) -> str:
    return paging.encode_list_tasks_cursor(paging.ListTasksCursor(task.last.time * 1000, task.id))


def _position(token: str) -> tuple[int, str]:
    cursor = paging.decode_list_tasks_cursor(token)
    if not cursor or not 0 < (cursor.timestamp_ns or 0) < 2**63:
        raise errors.InvalidParamsError("That is not a page token from this agent.")
    return (cursor.timestamp_ns or 0) // 1000, cursor.task_id


async def serve(
    agent: Agent,
    authenticator: Authenticator,
    host: str,
    listener: socket.socket,
    announce: Callable[[str], None],
) -> None:
    """Puts the A2A server together, and runs it until it is told to stop."""
    settings, log = agent.settings, agent.server.log
    database = agent.server.workspace.database
    threads = ThreadPoolExecutor(settings.a2a.max_running + _SPARE_THREADS)
    asyncio.get_running_loop().set_default_executor(threads)
    # Unrelated servers on other machines also listen at 127.0.0.1:8766, or 0.0.0.0:8766.
    url = settings.a2a.public_url or f"{url_of(host, listener)} on {socket.gethostname()}"
    profile = _profile(agent)

    lookup, lifecycle, webhooks = TaskLookup(database), TaskLifecycle(database), Webhooks(database)
    notifier, address_filter = Notifier(log), AddressFilter(settings.a2a.webhook_hosts)
    poller = TaskPoller(lookup, notifier)
    intake = Intake(lookup, lifecycle, agent=profile, url=url, max_depth=settings.a2a.max_depth)
    handler = Handler(
        lookup, lifecycle, webhooks, intake, address_filter, poller, notifier, authenticator, log
    )
    runner = Runner(agent, lookup, lifecycle, authenticator, poller, notifier, log)
    pool: RunPool = RunPool(runner.run, lambda: gate.is_draining)
    gate = Gate(
        _app(handler, settings, authenticator),
        settings,
        authenticator,
        host=host,
        is_busy=pool.is_busy,
        warn=log.warn,
        public_paths=_CARD_PATHS,
    )
    replicas = Replicas(database, profile, settings.a2a.takeover_seconds)
    queue = Queue(profile, pool.work)
    scheduler = Scheduler(settings.a2a, url, Backlog(database, profile), lifecycle, replicas, queue)

    async with AsyncExitStack() as stack:
        stack.enter_context(replicas.joined())
        stack.push_async_callback(asyncio.to_thread, queue.stop)
        stack.push_async_callback(pool.close)
        await asyncio.to_thread(queue.start, database, replicas.id, settings.a2a.max_running)
        for chore in (
            notifier.keep_up(poller.look),
            notifier.keep_up(PushSender(profile, lookup, webhooks, address_filter, log).look),
            notifier.keep_up(partial(asyncio.to_thread, scheduler.dispatch)),
            notifier.every(
                replicas.seconds_between_looks, partial(asyncio.to_thread, scheduler.rescue)
            ),
        ):
            stack.callback(asyncio.create_task(chore).cancel)
        announce(url_of(host, listener))
        await serve_until_stopped(gate, listener)


def _app(handler: Handler, settings: Settings, authenticator: Authenticator) -> Starlette:
    async def card(request: Request) -> JSONResponse:
        # The gate has checked the Host, and a caller's token goes only to the name that it used.
        url = (settings.a2a.public_url or str(request.base_url)).rstrip("/")
        needs_token = await authenticator.is_required()
        return JSONResponse(agent_card_to_dict(agent_card(settings, url, needs_token=needs_token)))

    contexts = ContextBuilder()
    return Starlette(
        routes=[
            *(Route(path, card) for path in _CARD_PATHS),
            *create_jsonrpc_routes(handler, "/", contexts, enable_v0_3_compat=True),
            *create_rest_routes(handler, contexts, enable_v0_3_compat=True),
        ]
    )


def _profile(agent: Agent) -> str:
    """Servers that share a state are replicas only if they agree on all this."""
    settings = agent.settings
    reach = [
        settings.a2a.name,
        [str(folder.expanduser().absolute()) for folder in settings.files.roots],
        [str(folder.expanduser().absolute()) for folder in settings.files.read_only_roots],
        sorted(settings.databases.items()),
        settings.github.default_repo,
        sorted({*(settings.toolsets or TOOLSETS)}),
        sorted(settings.peers),
        sorted(settings.servers),
        settings.read_only,
        agent.accept_changes,
    ]
    return hashlib.sha256(json.dumps(reach).encode()).hexdigest()[:16]
