"""Push notifications: which addresses they may go to, and their delivery."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import httpx2
from a2a.compat.v0_3.conversions import to_compat_task
from a2a.types import TaskPushNotificationConfig
from a2a.utils.errors import InvalidParamsError
from a2a.utils.proto_utils import to_stream_response
from google.protobuf.json_format import MessageToDict, ParseDict

from workbench_mcp.a2a.protocol import ID_LIMIT, OLDER_VERSION, task_updates, whole_task
from workbench_mcp.a2a.tasks import Task, TaskEvent, TaskLookup, Webhook, Webhooks
from workbench_mcp.control.call_log import CallLog
from workbench_mcp.errors import ToolFailure
from workbench_mcp.http import parse_url

_CONFIG_BYTES = 16_384
_LOOKUPS_AT_ONCE = 16
_HEADER_VALUE = re.compile(r"([!-~]+( +[!-~]+)*)?")

ATTEMPTS = 9
"""With waits that double from a second, so over about four minutes."""

_AT_ONCE = 64
_SECONDS_AN_EVENT = 10


class AddressFilter:
    """Keeps a caller from aiming push notifications at what only this machine can reach."""

    def __init__(self, allowed_hosts: Iterable[str]) -> None:
        self._allowed_hosts = {host.lower() for host in allowed_hosts}
        # Its own, so that names which are slow to resolve keep no task from the database.
        self._threads = ThreadPoolExecutor(_LOOKUPS_AT_ONCE)

    async def check(self, config: TaskPushNotificationConfig) -> None:
        if config.ByteSize() > _CONFIG_BYTES or len(config.id) > ID_LIMIT:
            raise InvalidParamsError(
                f"A push notification config may have {_CONFIG_BYTES:,} bytes, "
                f"and its id {ID_LIMIT} characters."
            )
        values = (config.token, config.authentication.scheme, config.authentication.credentials)
        if not all(map(_HEADER_VALUE.fullmatch, values)):
            raise InvalidParamsError("A token or credential has a character that no header may.")
        await self.addresses(config.url)

    async def addresses(self, text: str) -> list[str]:
        """Connect to these, and not by name: a second look-up may give another answer."""
        url = parse_url(text)
        if not url.host or url.userinfo or url.port == 0:
            raise InvalidParamsError(
                "A webhook needs an http or https URL, with a valid port and no login in it."
            )
        try:
            found = await asyncio.wrap_future(
                self._threads.submit(socket.getaddrinfo, url.raw_host, None, 0, socket.SOCK_STREAM)
            )
        except (OSError, UnicodeError):
            found = []
        addresses = [*dict.fromkeys(str(entry[4][0]) for entry in found)]
        # One message for both, or a caller could learn which private names exist.
        if not addresses or not (
            url.host in self._allowed_hosts or all(map(_is_public, addresses))
        ):
            raise InvalidParamsError(
                "A webhook's host must have public addresses only, unless the operator lists it "
                "in webhook_hosts under [a2a]."
            )
        return addresses


def _is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        if address.is_site_local:
            return False
        address = address.ipv4_mapped or address.sixtofour or address
    return address.is_global and not (address.is_multicast or address.is_reserved)


@dataclass
class PushSender:
    """Sends each task's events to its webhooks: in order, and at least once."""

    agent: str
    lookup: TaskLookup
    webhooks: Webhooks
    address_filter: AddressFilter
    log: CallLog

    def __post_init__(self) -> None:
        self._deliveries: set[asyncio.Task[None]] = set()
        self._tls = httpx2.create_ssl_context()

    async def look(self) -> None:
        room = _AT_ONCE - len(self._deliveries)
        due = await asyncio.to_thread(
            self.webhooks.take_due, self.agent, room, seconds=3 * _SECONDS_AN_EVENT
        )
        for webhook in due:
            delivery = asyncio.create_task(self._deliver(webhook))
            self._deliveries.add(delivery)
            delivery.add_done_callback(self._deliveries.discard)

    async def _deliver(self, webhook: Webhook) -> None:
        with suppress(ToolFailure):  # It is due again when our hold on it runs out.
            if task := await asyncio.to_thread(self.lookup.get, webhook.task):
                await asyncio.to_thread(self.webhooks.give_back, *await self._send(webhook, task))

    async def _send(self, webhook: Webhook, task: Task) -> tuple[Webhook, float]:
        """Returns where it has got to, and how long to wait before going on."""
        config = ParseDict(webhook.config, TaskPushNotificationConfig())
        clock = asyncio.get_running_loop().time
        stop = clock() + _SECONDS_AN_EVENT
        try:
            for event in await asyncio.to_thread(self.lookup.events, task.id, webhook.delivered):
                in_force = await asyncio.to_thread(self.webhooks.of, task.id)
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
            self.log.warn(f"task={task.id} push given up: {type(error).__name__}")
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
        addresses = await self.address_filter.addresses(config.url)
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


def _bodies(task: Task, event: TaskEvent, protocol: str) -> list[dict[str, Any]]:
    if protocol == OLDER_VERSION:  # It is sent the task, where 1.0 is sent what has changed.
        older = to_compat_task(whole_task(replace(task, last=event), []))
        return [older.model_dump(mode="json", by_alias=True, exclude_none=True)]
    return [MessageToDict(to_stream_response(update)) for update in task_updates(task, event)]
