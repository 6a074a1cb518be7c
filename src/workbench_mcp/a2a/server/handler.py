"""A2A's methods. The SDK carries them over JSON-RPC and HTTP+JSON, in 1.0 and 0.3.

The SDK's own handler runs a task in the process that took the request, which is the one thing
that a durable queue must be free not to do.
"""

import asyncio
import uuid
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import ParamSpec, TypeVar

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import RequestHandler, validate_request_params
from a2a.utils import errors
from a2a.utils import task as paging
from google.protobuf.json_format import MessageToDict, ParseDict

from workbench_mcp.a2a.server import shapes
from workbench_mcp.a2a.server.bell import Bell
from workbench_mcp.a2a.server.call_context import OLDER_VERSION, caller_of, token_of, version_of
from workbench_mcp.a2a.server.intake import Intake
from workbench_mcp.a2a.server.screening import Screen
from workbench_mcp.a2a.server.watch import Watch
from workbench_mcp.auth.authenticator import Authenticator
from workbench_mcp.auth.callers import BadToken
from workbench_mcp.errors import ToolFailure
from workbench_mcp.server.call_log import CallLog
from workbench_mcp.state.tasks.lifecycle import Refused, TaskLifecycle
from workbench_mcp.state.tasks.lookup import TaskLookup
from workbench_mcp.state.tasks.records import ACTIVE, UNFINISHED, State, Status, Task
from workbench_mcp.state.tasks.webhooks import Webhook, Webhooks

P = ParamSpec("P")
T = TypeVar("T")

Stream = AsyncGenerator[a2a.Task | shapes.Update]
PushConfig = a2a.TaskPushNotificationConfig

_PAGE_SIZE = 50
_SECONDS_BETWEEN_TOKEN_CHECKS = 5


class Handler(RequestHandler):
    def __init__(
        self,
        lookup: TaskLookup,
        lifecycle: TaskLifecycle,
        webhooks: Webhooks,
        intake: Intake,
        screen: Screen,
        watch: Watch,
        bell: Bell,
        authenticator: Authenticator,
        log: CallLog,
    ) -> None:
        self._lookup = lookup
        self._lifecycle = lifecycle
        self._webhooks = webhooks
        self._intake = intake
        self._screen = screen
        self._watch = watch
        self._bell = bell
        self._authenticator = authenticator
        self._log = log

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
            self._lookup.page,
            self._intake.account(caller_of(context)),
            size + 1,
            context=params.context_id,
            state=shapes.state_name(params.status) if params.status else None,
            since=params.status_timestamp_after.ToMicroseconds(),
            after=_position(params.page_token) if params.page_token else None,
        )
        page = found[:size]
        exchanges = await self._read(self._lookup.exchanges, [task.id for task in page])
        shown = (
            shapes.whole_task(task, exchanges[task.id], with_answer=params.include_artifacts)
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
        cancelled = await self._write(self._lifecycle.end, task.id, Status(State.CANCELED))
        if cancelled is None:
            raise errors.TaskNotCancelableError(f"Task {task.id} has already ended.")
        return await self._shown(cancelled, None)

    @validate_request_params
    async def on_create_task_push_notification_config(
        self, params: PushConfig, context: ServerCallContext
    ) -> PushConfig:
        task = await self._own(params.task_id, context)
        await self._screen.check(params)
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
                await self._write(self._webhooks.delete, webhook)

    async def on_get_extended_agent_card(
        self, params: a2a.GetExtendedAgentCardRequest, context: ServerCallContext
    ) -> a2a.AgentCard:
        raise errors.UnsupportedOperationError("The public card is the only one.")

    async def _take(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> Task:
        configuration = params.configuration
        paging.validate_history_length(configuration)
        if wants_push := configuration.HasField("task_push_notification_config"):
            await self._screen.check(configuration.task_push_notification_config)
        task = await self._write(self._intake.take, params.message, caller_of(context))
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
        await self._write(self._webhooks.put, webhook)
        return config

    async def _follow(
        self, task: Task, context: ServerCallContext
    ) -> AsyncGenerator[shapes.Update]:
        """Until it ends, or next asks something."""
        seen = task.last.number
        while await self._moves_on(task.id, seen, context):
            for event in await self._read(self._lookup.events, task.id, seen):
                seen = event.number
                for update in shapes.updates(task, event):
                    yield update
                if event.status.state not in ACTIVE:
                    return

    async def _moves_on(self, task_id: str, seen: int, context: ServerCallContext) -> bool:
        """Waits for a later event, while the caller's token holds. False if the task is gone."""
        news = asyncio.create_task(self._watch.beyond(task_id, seen))
        try:
            while True:
                done, _ = await asyncio.wait([news], timeout=_SECONDS_BETWEEN_TOKEN_CHECKS)
                with suppress(ToolFailure):  # A stream outlasts a restart of the database.
                    await self._authenticator.check_again(caller_of(context), token_of(context))
                if done:
                    return news.result() is not None
        except BadToken as error:
            raise errors.InvalidRequestError(str(error)) from None
        finally:
            news.cancel()

    async def _own(self, task_id: str, context: ServerCallContext) -> Task:
        return await self._read(self._intake.own_task, task_id, caller_of(context))

    async def _own_webhooks(self, task_id: str, context: ServerCallContext) -> list[Webhook]:
        return await self._read(self._webhooks.of, (await self._own(task_id, context)).id)

    async def _shown(self, task: Task, length: paging.HistoryLengthConfig | None) -> a2a.Task:
        exchanges = await self._read(self._lookup.exchanges, [task.id])
        return paging.apply_history_length(shapes.whole_task(task, exchanges[task.id]), length)

    async def _read(self, work: Callable[P, T], *values: P.args, **named: P.kwargs) -> T:
        """The SDK would send any other error's text to the caller, and not to the operator."""
        try:
            return await asyncio.to_thread(work, *values, **named)
        except errors.A2AError:
            raise
        except Refused as refusal:
            raise errors.UnsupportedOperationError(str(refusal)) from None
        except ToolFailure as failure:
            self._log.warn(str(failure))
            raise errors.InternalError("The agent cannot use its state. Try again soon.") from None
        except Exception as error:
            self._log.crash(error)
            raise errors.InternalError("The agent failed unexpectedly.") from None

    async def _write(self, work: Callable[P, T], *values: P.args, **named: P.kwargs) -> T:
        try:
            return await self._read(work, *values, **named)
        finally:
            self._bell.ring()


def _page_token(task: Task) -> str:
    return paging.encode_list_tasks_cursor(paging.ListTasksCursor(task.last.time * 1000, task.id))


def _position(token: str) -> tuple[int, str]:
    cursor = paging.decode_list_tasks_cursor(token)
    if not cursor or not 0 < (cursor.timestamp_ns or 0) < 2**63:
        raise errors.InvalidParamsError("That is not a page token from this agent.")
    return (cursor.timestamp_ns or 0) // 1000, cursor.task_id
