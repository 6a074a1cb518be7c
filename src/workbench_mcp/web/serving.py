"""Runs an app until it is told to stop, and then lets the work that is under way finish."""

import socket
import time
from types import FrameType

import uvicorn

from workbench_mcp.web.gate import Gate

_SECONDS_TO_CLOSE_STREAMS = 2
_QUIET_TICKS = 3  # Of 0.1 s. A request just admitted, or a reply just made, is not yet counted.


async def serve_until_stopped(gate: Gate, listener: socket.socket) -> None:
    await _DrainingServer(gate).serve([listener])


class _DrainingServer(uvicorn.Server):
    """Uvicorn's own shutdown ends event streams at once, and with them the replies they carry."""

    def __init__(self, gate: Gate) -> None:
        config = uvicorn.Config(
            gate,
            log_level="warning",
            access_log=False,
            ws="none",
            timeout_graceful_shutdown=_SECONDS_TO_CLOSE_STREAMS,
            # Longer than clients and proxies keep a connection, so we never close one in use.
            timeout_keep_alive=75,
        )
        super().__init__(config)
        self._gate = gate
        self._deadline = 0.0
        self._quiet_ticks = 0

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second signal does not wait."""
        self._deadline = time.monotonic() + (
            0 if self._gate.is_draining else self._gate.drain_seconds
        )
        self._gate.is_draining = True

    async def on_tick(self, counter: int) -> bool:
        if self._gate.is_draining:
            self._quiet_ticks = 0 if self._gate.is_busy() else self._quiet_ticks + 1
            self.should_exit = (
                self._quiet_ticks >= _QUIET_TICKS or time.monotonic() >= self._deadline
            )
        return await super().on_tick(counter)
