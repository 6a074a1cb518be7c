"""The screen alone, which connects to nothing. Addresses need no look-up."""

import asyncio
import socket
import threading

import pytest
from a2a.types import TaskPushNotificationConfig
from a2a.utils.errors import InvalidParamsError

from workbench_mcp.a2a.push import AddressFilter

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    "host",
    [
        "127.0.0.1",
        "localhost",
        "0.0.0.0",
        "10.0.0.8",
        "100.64.0.1",
        "169.254.1.1",
        "224.0.0.1",
        "[::1]",
        "[fd00::1]",
        "[fec0::1]",
        "[::ffff:10.0.0.8]",
        "[2002:a00:8::1]",
        "[64:ff9b::a00:8]",
    ],
)
async def test_an_address_that_is_not_public_is_refused(host):
    with pytest.raises(InvalidParamsError, match="webhook_hosts"):
        await AddressFilter([]).addresses(f"http://{host}/hook")


@pytest.mark.parametrize("url", ["file:///tmp/a", "http://", "http://me:pw@127.0.0.1/", "a\nb"])
async def test_only_a_plain_web_url_is_taken(url):
    with pytest.raises(InvalidParamsError, match="http or https"):
        await AddressFilter(["127.0.0.1"]).addresses(url)


@pytest.mark.parametrize("port", [0, 65_536, -1])
async def test_a_port_that_cannot_be_is_refused(port):
    with pytest.raises(InvalidParamsError, match="port"):
        await AddressFilter(["127.0.0.1"]).addresses(f"http://127.0.0.1:{port}/")


async def test_names_that_are_slow_to_resolve_hold_up_no_other_work(monkeypatch):
    screen, resolved = AddressFilter([]), threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: resolved.wait(30) and [])
    lookups = [asyncio.create_task(screen.addresses("http://slow.test/")) for _ in range(64)]
    await asyncio.sleep(0)

    await asyncio.to_thread(int)

    assert not any(lookup.done() for lookup in lookups)
    resolved.set()
    await asyncio.gather(*lookups, return_exceptions=True)


async def test_a_public_or_listed_address_passes():
    assert await AddressFilter([]).addresses("https://1.2.3.4/hook") == ["1.2.3.4"]
    assert await AddressFilter(["10.0.0.8"]).addresses("http://10.0.0.8:9/") == ["10.0.0.8"]


async def test_a_token_cannot_add_a_header():
    config = TaskPushNotificationConfig(url="http://127.0.0.1/", token="a\r\nX-More: b")

    with pytest.raises(InvalidParamsError, match="no header may"):
        await AddressFilter(["127.0.0.1"]).check(config)
