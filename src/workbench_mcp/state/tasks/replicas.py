"""Which A2A servers are alive.

A killed one is known at once, by its lock. One that is frozen or cut off is known by a counter
that has stopped, so machines need not agree on the time.
"""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from workbench_mcp.errors import ToolFailure
from workbench_mcp.state.database import StateDatabase

_replicas = sa.table("replicas", *map(sa.column, ("id", "agent", "beats")))


class Replicas:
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
        has_joined, leaving = threading.Event(), threading.Event()
        heart = threading.Thread(target=self._live, args=(has_joined, leaving), daemon=True)
        heart.start()
        try:
            has_joined.wait()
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
        for row in rows:
            beats, since = heard.get(row.id, (None, now))
            self._heard[row.id] = (row.beats, since if beats == row.beats else now)
            if row.id == self.id:
                continue
            if not self._database.is_held(_lock(row.id)):
                with self._database.writing() as connection:
                    connection.execute(_replicas.delete().where(_replicas.c.id == row.id))
            elif now - self._heard[row.id][1] < self._seconds_of_silence:
                alive[row.id] = row.agent
        return alive

    def _live(self, has_joined: threading.Event, leaving: threading.Event) -> None:
        while not leaving.is_set():
            try:
                with self._database.lock(_lock(self.id)):
                    self._beat()
                    has_joined.set()
                    while not leaving.wait(self._seconds_a_beat):
                        self._beat()
            except ToolFailure:  # The database is away. It rejoins when that is back.
                leaving.wait(self.seconds_between_looks)

    def _beat(self) -> None:
        beat = _replicas.update().where(_replicas.c.id == self.id)
        with self._database.writing() as connection:
            if not connection.execute(beat.values(beats=_replicas.c.beats + 1)).rowcount:
                row = {"id": self.id, "agent": self._agent, "beats": 0}
                connection.execute(_replicas.insert(), row)


def _lock(replica_id: str) -> str:
    return f"replica-{replica_id}"
