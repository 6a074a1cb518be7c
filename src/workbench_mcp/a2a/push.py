"""Push notifications: which addresses they may go to, and their delivery."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import httpx2
from a2a.compat.v0_3.conversions import to_compat_task
from a2a.types import TaskPushNotificationConfig
from a2a.utils.errors import InvalidParamsError
from a2a.utils.proto_utils import to_stream_response
from google.protobuf.json_format import MessageToDict, ParseDict

from workbench_mcp.a2a.attachments import Attachment, Attachments
from workbench_mcp.a2a.protocol import ID_LIMIT, OLDER_VERSION, task_updates, whole_task
from workbench_mcp.a2a.tasks import Task, TaskEvent, TaskLifecycle, TaskLookup
from workbench_mcp.a2a.webhooks import Delivery, Webhooks
from workbench_mcp.control.call_log import CallLog
from workbench_mcp.http import parse_url

_CONFIG_BYTES = 16_384
_LOOKUPS_AT_ONCE = 16
_HEADER_VALUE = re.compile(r"([!-~]+( +[!-~]+)*)?")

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


class NotDelivered(Exception):
    """The text is only the kind of failure, since the queue stores it."""


@dataclass
class PushSender:
    """Sends each task's events to its webhooks: in order, and at least once."""

    lookup: TaskLookup
    lifecycle: TaskLifecycle
    attachments: Attachments
    webhooks: Webhooks
    address_filter: AddressFilter
    log: CallLog

    def __post_init__(self) -> None:
        self._tls = httpx2.create_ssl_context()

    async def send_next(self, delivery: Delivery) -> bool:
        """One event. Returns whether there is more to send."""
        webhook = await asyncio.to_thread(self.webhooks.in_force, delivery)
        task = await asyncio.to_thread(self.lookup.get, delivery.task_id)
        if not (webhook and task):
            return False
        config, delivered = ParseDict(webhook.config, TaskPushNotificationConfig()), 0
        for event in await asyncio.to_thread(self.lookup.events, task.id, webhook.delivered, 1):
            attached = await asyncio.to_thread(self.attachments.of, task.id, event)
            try:
                async with asyncio.timeout(_SECONDS_AN_EVENT):
                    for body in _bodies(task, event, attached, webhook.protocol):
                        await self._post(config, body)
            except (httpx2.HTTPError, InvalidParamsError, TimeoutError) as error:
                raise NotDelivered(type(error).__name__) from None
            await asyncio.to_thread(self.lifecycle.mark_shown, task, event)
            delivered = event.number
        return await asyncio.to_thread(self.webhooks.advance, delivery, delivered)

    async def give_up(self, delivery: Delivery, why: str) -> None:
        """On the events so far."""
        self.log.warn(f"task={delivery.task_id} push given up: {why}")
        await asyncio.to_thread(self.webhooks.advance, delivery, None)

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


def _bodies(
    task: Task, event: TaskEvent, attached: Sequence[Attachment], protocol: str
) -> list[dict[str, Any]]:
    if protocol == OLDER_VERSION:  # It is sent the task, where 1.0 is sent what has changed.
        older = to_compat_task(whole_task(replace(task, last=event), [], attached))
        return [older.model_dump(mode="json", by_alias=True, exclude_none=True)]
    updates = task_updates(task, event, attached)
    return [MessageToDict(to_stream_response(update)) for update in updates]
