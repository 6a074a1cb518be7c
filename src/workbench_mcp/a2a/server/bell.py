"""Wakes whoever looks at the tasks: at once for this process's news, and soon for another's."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from workbench_mcp.errors import ToolFailure
from workbench_mcp.server.call_log import CallLog

_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_OF_REST = 0.04  # Under load, one look then serves many rings.


class Bell:
    def __init__(self, log: CallLog) -> None:
        self._log = log
        self._listeners: list[asyncio.Event] = []

    def ring(self) -> None:
        for listener in self._listeners:
            listener.set()

    async def keep_up(self, look: Callable[[], Awaitable[None]]) -> None:
        rung = asyncio.Event()
        self._listeners.append(rung)

        async def pause() -> None:
            await asyncio.sleep(_SECONDS_OF_REST)
            with suppress(TimeoutError):
                await asyncio.wait_for(rung.wait(), _SECONDS_BETWEEN_LOOKS)
            rung.clear()

        await self._repeat(look, pause)

    async def every(self, seconds: float, look: Callable[[], Awaitable[None]]) -> None:
        await self._repeat(look, lambda: asyncio.sleep(seconds))

    async def _repeat(
        self, look: Callable[[], Awaitable[None]], pause: Callable[[], Awaitable[None]]
    ) -> None:
        """Outlasts any failure, such as a database that restarts, and reports it once."""
        is_failing = False
        while True:
            try:
                await look()
                is_failing = False
            except Exception as error:
                if not is_failing and isinstance(error, ToolFailure):
                    self._log.warn(str(error))
                elif not is_failing:
                    self._log.crash(error)
                is_failing = True
            await pause()
