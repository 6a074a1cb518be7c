"""Seals the state that travels with a question, so that any replica can take the answer."""

import os
from collections.abc import Callable
from functools import cached_property

from mcp.server.request_state import AESGCMRequestStateCodec, RequestStateSecurity

from workbench_mcp.auth.callers import current_caller
from workbench_mcp.server.workspace import Workspace

_SECONDS_VALID = 86_400  # The approval behind it has its own expiry, and is used once.


def request_state_security(workspace: Workspace) -> RequestStateSecurity:
    def key() -> bytes:
        if not workspace.settings.state_url:
            return os.urandom(32)
        from workbench_mcp.auth.keys import shared_key

        return shared_key(workspace.database, "request-state")

    return RequestStateSecurity(
        codec=_LazyCodec(key), ttl=_SECONDS_VALID, bind_principal=lambda _: current_caller().id
    )


class _LazyCodec:
    def __init__(self, key: Callable[[], bytes]) -> None:
        self._key = key

    def seal(self, payload: bytes) -> str:
        return self._codec.seal(payload)

    def unseal(self, token: str) -> bytes:
        return self._codec.unseal(token)

    @cached_property
    def _codec(self) -> AESGCMRequestStateCodec:
        return AESGCMRequestStateCodec([self._key()])
