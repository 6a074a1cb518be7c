"""What outlasts a request on the HTTP transports: sessions and streams. Both are a caller's."""

import asyncio
from collections import Counter, defaultdict
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from workbench_mcp.web.authenticator import Authenticator
from workbench_mcp.web.callers import current_caller
from workbench_mcp.web.gate import bearer_token

_SESSION = "mcp-session-id"
_LISTEN = "subscriptions/listen"


class SessionLimit:
    """Beyond its limit, a caller loses the session that it has left unused for longest.

    Many clients never close theirs, so refusing the new one would shut those callers out.
    """

    def __init__(self, app: ASGIApp, limit: int) -> None:
        self._app = app
        self._limit = limit
        self._sessions: defaultdict[str, dict[str, None]] = defaultdict(dict)
        """For each caller, the most recently used last."""
        self._in_use: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if session := Headers(scope=scope).get(_SESSION):
            return await self._use(session, scope, receive, send)
        opening = dict(scope)  # Routing changes it.

        async def noting(message: Message) -> None:
            is_success = message["type"] == "http.response.start" and message["status"] < 400
            if is_success and (new := Headers(raw=message["headers"]).get(_SESSION)):
                await self._add(new, opening)
            await send(message)

        return await self._app(scope, receive, noting)

    async def _use(self, session: str, scope: Scope, receive: Receive, send: Send) -> None:
        own, is_gone = self._sessions.get(current_caller().id, {}), False

        async def noting(message: Message) -> None:
            nonlocal is_gone
            if message["type"] == "http.response.start":
                is_gone = scope["method"] == "DELETE" and message["status"] < 400
            await send(message)

        self._in_use[session] += 1
        try:
            await self._app(scope, receive, noting)
        finally:
            self._in_use -= Counter([session])
            if session in own:
                del own[session]
                own |= {} if is_gone else {session: None}

    async def _add(self, session: str, opening: Scope) -> None:
        own = self._sessions[current_caller().id]
        unused = (each for each in own if each not in self._in_use)
        oldest = next(unused, None) if len(own) >= self._limit else None
        own[session] = None
        if oldest:
            del own[oldest]
            await self._close(oldest, opening)

    async def _close(self, session: str, opening: Scope) -> None:
        """As its client would have."""

        async def receive() -> Message:
            return {"type": "http.request"}

        async def discard(_: Message) -> None:
            pass

        kept = (b"host", b"authorization")
        headers = [header for header in opening["headers"] if header[0] in kept]
        headers.append((_SESSION.encode(), session.encode()))
        await self._app({**opening, "method": "DELETE", "headers": headers}, receive, discard)


class EndingWithToken:
    """Ends a stream once its token is revoked or has run out. A running call is left to finish."""

    def __init__(self, app: ASGIApp, authenticator: Authenticator) -> None:
        self._app = app
        self._authenticator = authenticator

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        is_stream = scope["method"] == "GET" or headers.get("mcp-method") == _LISTEN
        if not (is_stream and (token := bearer_token(headers))):
            return await self._app(scope, receive, send)
        end = asyncio.create_task(self._authenticator.until_ended(current_caller(), token))
        is_open = False

        async def receive_until_the_end() -> Message:
            """To the app, the client has then left."""
            message = asyncio.ensure_future(receive())
            try:
                await asyncio.wait([message, end], return_when=asyncio.FIRST_COMPLETED)
                return message.result() if message.done() else {"type": "http.disconnect"}
            finally:
                message.cancel()

        async def noting(message: Message) -> None:
            nonlocal is_open
            is_open = message["type"] == "http.response.start" or message.get("more_body", False)
            await send(message)

        try:
            await self._app(scope, receive_until_the_end, noting)
            if is_open and end.done():
                with suppress(OSError):
                    await send({"type": "http.response.body"})
        finally:
            end.cancel()
