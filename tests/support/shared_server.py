"""Tokens, and clients that send them."""

from contextlib import asynccontextmanager

import httpx2
from mcp.client.streamable_http import streamable_http_client

from tests.support.client import connect_to
from tests.support.processes import workbench


def new_token(name, *flags):
    made = workbench("token", "create", name, *flags)
    assert made.returncode == 0, made.stderr
    return made.stdout.strip()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def connect_with(token, url, http_transport=None, **options):
    @asynccontextmanager
    async def transport():
        async with (
            httpx2.AsyncClient(
                headers=bearer(token), timeout=120, trust_env=False, transport=http_transport
            ) as http,
            streamable_http_client(f"{url}/mcp", http_client=http) as streams,
        ):
            yield streams

    return connect_to(transport(), **options)
