"""Notices that a replica has died, which DBOS leaves to its users."""

import secrets
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

import sqlalchemy as sa

from workbench_mcp.state.database import StateDatabase

_replicas = sa.table("replicas", *map(sa.column, ("id", "agent", "beats")))

_NEIGHBOURS = 3
"""Each replica tries the locks of only so many, or the work would grow with the square."""


class Replicas:
    """Which A2A servers are alive.

    A killed one is known at once, by its lock. One that is frozen or cut off is known by a counter
    that has stopped, so machines need not agree on the time.
    """

    def __init__(self, database: StateDatabase, agent: str, takeover_seconds: float) -> None:
        self.id = secrets.token_hex(8)
        self.seconds_between_looks = min(takeover_seconds / 8, 1)
        self._database = database
        self._agent = agent
        self._seconds_a_beat = takeover_seconds / 8
        self._seconds_of_silence = takeover_seconds * 5 / 8  # The rest is for noticing and acting.
        self._heard: dict[str, tuple[int, float]] = {}

    @contextmanager
    def joined(self) -> Iterator[None]:
        joining: Future[None] = Future()
        leaving = threading.Event()
        heart = threading.Thread(target=self._live, args=(joining, leaving), daemon=True)
        heart.start()
        try:
            joining.result()
            yield
        finally:
            leaving.set()
            heart.join()

    def alive(self) -> dict[str, str]:
        """The agent of each, by id. The dead are struck off."""
        with self._database.reading() as connection:
            rows = [*connection.execute(_replicas.select())]
        now = time.monotonic()
        heard, self._heard = self._heard, {}
        alive = {self.id: self._agent}
        neighbours = 0
        for row in sorted(rows, key=lambda row: (row.id < self.id, row.id)):
            beats, since = heard.get(row.id, (None, now))
            self._heard[row.id] = (row.beats, since if beats == row.beats else now)
            if row.id == self.id:
                continue
            is_silent = now - self._heard[row.id][1] >= self._seconds_of_silence
            is_tried = is_silent or neighbours < _NEIGHBOURS
            if is_tried and not self._database.is_held(_lock(row.id), forget=True):
                with self._database.writing() as connection:
                    connection.execute(_replicas.delete().where(_replicas.c.id == row.id))
            elif not is_silent:
                alive[row.id] = row.agent
                neighbours += 1
        return alive

    def _live(self, joining: Future[None], leaving: threading.Event) -> None:
        while not leaving.is_set():
            try:
                with self._database.lock(_lock(self.id)):
                    self._beat()
                    if not joining.done():
                        joining.set_result(None)
                    while not leaving.wait(self._seconds_a_beat):
                        self._beat()
            except Exception as error:
                if not joining.done():
                    joining.set_exception(error)
                leaving.wait(self.seconds_between_looks)  # It rejoins when the database is back.

    def _beat(self) -> None:
        beat = _replicas.update().where(_replicas.c.id == self.id)
        with self._database.writing() as connection:
            if not connection.execute(beat.values(beats=_replicas.c.beats + 1)).rowcount:
                row = {"id": self.id, "agent": self._agent, "beats": 0}
                connection.execute(_replicas.insert(), row)


def _lock(replica_id: str) -> str:
    return f"replica-{replica_id}"
