"""The A2A server: its methods, and how it is put together and run."""

import asyncio
import hashlib
import json
import math
import socket
import uuid
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import ParamSpec, TypeVar

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import RequestHandler, validate_request_params
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.types import Message
from a2a.utils import errors
from a2a.utils import task as paging
from a2a.utils.errors import InvalidParamsError, TaskNotFoundError
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette
from starlette.routing import Route

from workbench_mcp.a2a.attachments import MEGABYTES, Attachment, Attachments
from workbench_mcp.a2a.card import CARD_PATHS, Card
from workbench_mcp.a2a.notifier import Notifier, repeat
from workbench_mcp.a2a.protocol import (
    DOES_NOT_COUNT,
    NOT_PLAIN,
    NOT_SEEN,
    OLDER_VERSION,
    OVERTAKEN,
    ContextBuilder,
    Update,
    accepted_types,
    approval_named,
    asking,
    caller_of,
    check_message,
    depth_of,
    has_left,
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
from workbench_mcp.a2a.queue import Queue
from workbench_mcp.a2a.replicas import Replicas
from workbench_mcp.a2a.runner import Agent, Runner
from workbench_mcp.a2a.scheduler import Scheduler
from workbench_mcp.a2a.tasks import (
    ACTIVE,
    UNFINISHED,
    News,
    ReceivedMessage,
    StoredState,
    StoredStatus,
    Submission,
    Task,
    TaskLifecycle,
    TaskLookup,
    TaskRefused,
    Tenant,
)
from workbench_mcp.a2a.webhooks import Webhook, Webhooks
from workbench_mcp.control.call_log import CallLog
from workbench_mcp.errors import ToolFailure
from workbench_mcp.rights import TOOLSETS
from workbench_mcp.settings.sections import A2ASettings
from workbench_mcp.web.addresses import url_of
from workbench_mcp.web.authenticator import Authenticator
from workbench_mcp.web.callers import Caller
from workbench_mcp.web.gate import Gate, serve_until_stopped

_HISTORY_LIMIT = 200
_NAMELESS = "workbench-a2a"

P = ParamSpec("P")
T = TypeVar("T")

Stream = AsyncGenerator[a2a.Task | Update]
PushConfig = a2a.TaskPushNotificationConfig

_PAGE_SIZE = 50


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

    def take(self, request: a2a.SendMessageRequest, caller: Caller) -> Task:
        message = request.message
        check_message(message)
        submission = Submission(
            caller.id,
            self.agent,
            self.url,
            caller.name or _NAMELESS,
            sorted(caller.rights.scopes),
            message.context_id or str(uuid.uuid4()),
            depth_of(message),
            None if message.task_id else accepted_types(request.configuration),
        )
        received = ReceivedMessage(submission, message.message_id, MessageToDict(message))
        if earlier := self.lookup.of_message(submission, received.key):
            return earlier
        if message.task_id:
            return self._answer(
                self.own_task(message.task_id, caller), message, received, submission
            )
        status = StoredStatus(StoredState.SUBMITTED)
        if submission.depth > self.max_depth:
            why = f"Delegation may go {self.max_depth} agents deep. This may be a cycle."
            status = StoredStatus(StoredState.REJECTED, why)
        return self.lifecycle.submit(submission, received, status)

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
        elif verdict.allow and not named and task.shown != approval_id:
            why = NOT_SEEN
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
    attachments: Attachments
    webhooks: Webhooks
    intake: Intake
    address_filter: AddressFilter
    notifier: Notifier
    on_news: Callable[[News], None]
    authenticator: Authenticator
    log: CallLog

    @validate_request_params
    async def on_message_send(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> a2a.Task:
        task = await self._take(params, context)
        while task.state in ACTIVE and not params.configuration.return_immediately:
            # Like any call, it is answered though its JWT has run out meanwhile.
            await self._moves_on(task.id, task.last.number, context, may_expire=False)
            task = await self._own(task.id, context)
        return await self._replied(task, params.configuration, context)

    @validate_request_params
    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> Stream:
        task = await self._take(params, context)
        yield await self._replied(task, params.configuration, context)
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
        yield await self._replied(task, None, context)
        async for update in self._follow(task, context):
            yield update

    @validate_request_params
    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        paging.validate_history_length(params)
        return await self._replied(await self._own(params.id, context), params, context)

    @validate_request_params
    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        paging.validate_history_length(params)
        size = params.page_size if params.HasField("page_size") else _PAGE_SIZE
        paging.validate_page_size(size)
        found, total = await self._in_thread(
            self.lookup.page,
            self.intake.tenant(caller_of(context)),
            size + 1,
            context=params.context_id,
            state=state_name(params.status) if params.status else None,
            since=params.status_timestamp_after.ToMicroseconds(),
            after=_position(params.page_token) if params.page_token else None,
        )
        page = found[:size]
        exchanges = await self._in_thread(self.lookup.exchanges, [task.id for task in page])
        shown: list[a2a.Task] = []
        room = MEGABYTES * 2**20
        for task in page:
            attached = await self._attached(task) if params.include_artifacts else None
            if (room := room - sum(each.size for each in attached or ())) < 0:
                break  # One task's always fit.
            await self._mark_shown(task, context)
            whole = whole_task(task, exchanges[task.id], attached)
            shown.append(paging.apply_history_length(whole, params))
        return a2a.ListTasksResponse(
            tasks=shown,
            next_page_token=_page_token(page[len(shown) - 1]) if found[len(shown) :] else "",
            page_size=size,
            total_size=total,
        )

    @validate_request_params
    async def on_cancel_task(
        self, params: a2a.CancelTaskRequest, context: ServerCallContext
    ) -> a2a.Task:
        task = await self._own(params.id, context)
        cancelled = await self._in_thread(
            self.lifecycle.end, task.id, StoredStatus(StoredState.CANCELED)
        )
        if cancelled is None:
            raise errors.TaskNotCancelableError(f"Task {task.id} has already ended.")
        return await self._replied(cancelled, None, context)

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
                await self._in_thread(self.webhooks.delete, webhook)

    async def on_get_extended_agent_card(
        self, params: a2a.GetExtendedAgentCardRequest, context: ServerCallContext
    ) -> a2a.AgentCard:
        raise errors.UnsupportedOperationError("The public card is the only one.")

    async def _take(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> Task:
        configuration = params.configuration
        paging.validate_history_length(configuration)
        if wants_push := configuration.HasField("task_push_notification_config"):
            await self.address_filter.check(configuration.task_push_notification_config)
        task = await self._in_thread(self.intake.take, params, caller_of(context))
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
        await self._in_thread(self.webhooks.put, webhook)
        self.on_news(News(pushes={task.id}))
        return config

    async def _follow(self, task: Task, context: ServerCallContext) -> AsyncGenerator[Update]:
        """Until it ends, or next asks something."""
        seen = task.last.number
        while await self._moves_on(task.id, seen, context, may_expire=True):
            for event in await self._in_thread(self.lookup.events, task.id, seen):
                seen = event.number
                now = replace(task, last=event)
                attached = await self._attached(now)
                await self._mark_shown(now, context)
                for update in task_updates(task, event, attached):
                    yield update
                if event.status.state not in ACTIVE:
                    return

    async def _moves_on(
        self, task_id: str, seen: int, context: ServerCallContext, *, may_expire: bool
    ) -> bool:
        """Waits for a later event, while the caller's token holds. False if the task is gone."""
        caller, token = caller_of(context), token_of(context)
        caller = caller if may_expire else replace(caller, expires=None)
        news = asyncio.create_task(self.notifier.beyond(task_id, seen))
        end = asyncio.create_task(self.authenticator.until_ended(caller, token))
        try:
            await asyncio.wait([news, end], return_when=asyncio.FIRST_COMPLETED)
            if why := end.result() if end.done() else await self.authenticator.ended(caller, token):
                raise errors.InvalidRequestError(why)
            return news.result() is not None
        finally:
            news.cancel()
            end.cancel()

    async def _own(self, task_id: str, context: ServerCallContext) -> Task:
        return await self._in_thread(self.intake.own_task, task_id, caller_of(context))

    async def _own_webhooks(self, task_id: str, context: ServerCallContext) -> list[Webhook]:
        return await self._in_thread(self.webhooks.of, (await self._own(task_id, context)).id)

    async def _replied(
        self, task: Task, length: paging.HistoryLengthConfig | None, context: ServerCallContext
    ) -> a2a.Task:
        exchanges = await self._in_thread(self.lookup.exchanges, [task.id])
        whole = whole_task(task, exchanges[task.id], await self._attached(task))
        await self._mark_shown(task, context)
        return paging.apply_history_length(whole, length)

    async def _attached(self, task: Task) -> list[Attachment]:
        if task.state is not StoredState.COMPLETED:
            return []
        return await self._in_thread(self.attachments.of, task.id, task.last)

    async def _mark_shown(self, task: Task, context: ServerCallContext) -> None:
        if task.state is StoredState.INPUT_REQUIRED and not await has_left(context):
            await self._in_thread(self.lifecycle.mark_shown, task, task.last)

    async def _in_thread(self, work: Callable[P, T], *values: P.args, **named: P.kwargs) -> T:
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
    # Unrelated servers on other machines also listen at 127.0.0.1:8766, or 0.0.0.0:8766.
    url = settings.a2a.public_url or f"{url_of(host, listener)} on {socket.gethostname()}"
    profile = _profile(agent)

    replicas = Replicas(database, profile, settings.a2a.takeover_seconds)
    queue: Queue = Queue(profile, settings.a2a, lambda: gate.is_draining)
    scheduler = Scheduler(database, settings.a2a, url, replicas, queue)
    lookup, webhooks, attachments = TaskLookup(database), Webhooks(database), Attachments(database)
    notifier, address_filter = Notifier(lookup), AddressFilter(settings.a2a.webhook_hosts)

    def on_news(news: News) -> None:
        notifier.notify()
        scheduler.hear(news)

    lifecycle = TaskLifecycle(database, on_news)
    queue.define(
        Runner(
            agent, lookup, lifecycle, attachments, authenticator, notifier, log, queue.is_stopped
        ),
        PushSender(lookup, lifecycle, attachments, webhooks, address_filter, log),
        after_run=lambda conversation: scheduler.hear(News({conversation})),
        tidy=partial(scheduler.tidy, lifecycle),
    )
    handler = Handler(
        lookup,
        lifecycle,
        attachments,
        webhooks,
        Intake(lookup, lifecycle, agent=profile, url=url, max_depth=settings.a2a.max_depth),
        address_filter,
        notifier,
        on_news,
        authenticator,
        log,
    )
    gate = Gate(
        _app(handler, Card(agent.server.workspace, authenticator)),
        settings,
        authenticator,
        host=host,
        is_busy=queue.is_busy,
        warn=log.warn,
        public_paths=CARD_PATHS,
    )
    share = _share(settings.a2a, has_callers=await authenticator.is_required())
    a_moment = partial(asyncio.sleep, replicas.seconds_between_looks)

    async with AsyncExitStack() as stack:
        stack.enter_context(replicas.joined())
        stack.push_async_callback(queue.stop)
        stack.callback(scheduler.close)
        await queue.start(database, replicas.id, share)
        for work, pause in (
            (notifier.look, notifier.pause),
            (partial(asyncio.to_thread, scheduler.sweep), a_moment),
            (partial(asyncio.to_thread, scheduler.rescue), a_moment),
        ):
            stack.callback(asyncio.create_task(repeat(work, pause, log)).cancel)
        announce(url_of(host, listener))
        await serve_until_stopped(gate, listener)


def _share(settings: A2ASettings, *, has_callers: bool) -> int:
    """Running tasks cannot be put aside, so some places are kept for whoever comes next."""
    kept = min(math.ceil(settings.max_running / 4), settings.max_running - 1) if has_callers else 0
    return min(settings.max_running_per_caller or settings.max_running - kept, settings.max_running)


def _app(handler: Handler, card: Card) -> Starlette:
    contexts = ContextBuilder()
    return Starlette(
        routes=[
            *(Route(path, card.serve) for path in CARD_PATHS),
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
