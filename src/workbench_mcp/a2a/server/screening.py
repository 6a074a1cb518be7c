"""Keeps a caller from aiming push notifications at what only this machine can reach."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import httpx2
from a2a.types import TaskPushNotificationConfig
from a2a.utils.errors import InvalidParamsError

from workbench_mcp.a2a.server.messages import ID_LIMIT

_CONFIG_BYTES = 16_384
_LOOKUPS_AT_ONCE = 16
_HEADER_VALUE = re.compile(r"([!-~]+( +[!-~]+)*)?")


class Screen:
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
        try:
            url = httpx2.URL(text)
        except httpx2.InvalidURL:
            url = httpx2.URL()
        if url.scheme not in {"http", "https"} or not url.host or url.userinfo:
            raise InvalidParamsError("A webhook needs an http or https URL, with no login in it.")
        if url.port is not None and not 0 < url.port < 2**16:
            raise InvalidParamsError("A webhook's port must be from 1 to 65535.")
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
