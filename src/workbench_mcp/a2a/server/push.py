"""Sends each task's events to its webhooks: in order, and at least once."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any

import httpx2
from a2a.compat.v0_3.conversions import to_compat_task
from a2a.types import TaskPushNotificationConfig
from a2a.utils.errors import InvalidParamsError
from a2a.utils.proto_utils import to_stream_response
from google.protobuf.json_format import MessageToDict, ParseDict

from workbench_mcp.a2a.server import shapes
from workbench_mcp.a2a.server.call_context import OLDER_VERSION
from workbench_mcp.a2a.server.screening import Screen
from workbench_mcp.errors import ToolFailure
from workbench_mcp.server.call_log import CallLog
from workbench_mcp.state.tasks.lookup import TaskLookup
from workbench_mcp.state.tasks.records import Event, Task
from workbench_mcp.state.tasks.webhooks import Webhook, Webhooks

ATTEMPTS = 9
"""With waits that double from a second, so over about four minutes."""

_AT_ONCE = 64
_SECONDS_AN_EVENT = 10


class Push:
    def __init__(
        self, agent: str, lookup: TaskLookup, webhooks: Webhooks, screen: Screen, log: CallLog
    ) -> None:
        self._agent = agent
        self._lookup = lookup
        self._webhooks = webhooks
        self._screen = screen
        self._log = log
        self._deliveries: set[asyncio.Task[None]] = set()
        self._tls = httpx2.create_ssl_context()

    async def look(self) -> None:
        room = _AT_ONCE - len(self._deliveries)
        due = await asyncio.to_thread(
            self._webhooks.take_due, self._agent, room, seconds=3 * _SECONDS_AN_EVENT
        )
        for webhook in due:
            delivery = asyncio.create_task(self._deliver(webhook))
            self._deliveries.add(delivery)
            delivery.add_done_callback(self._deliveries.discard)

    async def _deliver(self, webhook: Webhook) -> None:
        with suppress(ToolFailure):  # It is due again when our hold on it runs out.
            if task := await asyncio.to_thread(self._lookup.get, webhook.task):
                await asyncio.to_thread(self._webhooks.give_back, *await self._send(webhook, task))

    async def _send(self, webhook: Webhook, task: Task) -> tuple[Webhook, float]:
        """Returns where it has got to, and how long to wait before going on."""
        config = ParseDict(webhook.config, TaskPushNotificationConfig())
        clock = asyncio.get_running_loop().time
        stop = clock() + _SECONDS_AN_EVENT
        try:
            for event in await asyncio.to_thread(self._lookup.events, task.id, webhook.delivered):
                in_force = await asyncio.to_thread(self._webhooks.of, task.id)
                if all(each.config != webhook.config for each in in_force):
                    break  # It has been deleted or replaced.
                async with asyncio.timeout(_SECONDS_AN_EVENT):
                    for body in _bodies(task, event, webhook.protocol):
                        await self._post(config, body)
                webhook = replace(webhook, delivered=event.number, failures=0)
                if clock() > stop:
                    break
        except (httpx2.HTTPError, InvalidParamsError, TimeoutError) as error:
            if webhook.failures + 1 < ATTEMPTS:
                return replace(webhook, failures=webhook.failures + 1), 2**webhook.failures
            self._log.warn(f"task={task.id} push given up: {type(error).__name__}")
            return replace(webhook, delivered=task.last.number, failures=0), 0
        return webhook, 0

    async def _post(self, config: TaskPushNotificationConfig, body: dict[str, Any]) -> None:
        """Follows no redirect, uses no proxy, and reads no body."""
        url = httpx2.URL(config.url)
        headers = {"Host": url.netloc.decode()}
        if config.token:
            headers["X-A2A-Notification-Token"] = config.token
        if (login := config.authentication).scheme and login.credentials:
            headers["Authorization"] = f"{login.scheme} {login.credentials}"
        addresses = await self._screen.addresses(config.url)
        async with httpx2.AsyncClient(verify=self._tls, trust_env=False, timeout=None) as http:
            for address in addresses:
                try:
                    async with http.stream(
                        "POST",
                        url.copy_with(host=address),
                        json=body,
                        headers=headers,
                        extensions={"sni_hostname": url.raw_host.decode()},
                    ) as response:
                        response.raise_for_status()
                        return
                except httpx2.ConnectError:
                    if address == addresses[-1]:
                        raise


def _bodies(task: Task, event: Event, protocol: str) -> list[dict[str, Any]]:
    if protocol == OLDER_VERSION:  # It is sent the task, where 1.0 is sent what has changed.
        older = to_compat_task(shapes.whole_task(replace(task, last=event), []))
        return [older.model_dump(mode="json", by_alias=True, exclude_none=True)]
    return [MessageToDict(to_stream_response(update)) for update in shapes.updates(task, event)]
