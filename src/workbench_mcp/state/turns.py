"""A lock that threads get in the order in which they asked."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_CHECKS = 0.25


class Turns:
    """At a plain lock, a thread that wakes to check its call goes to the back, and may starve."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._line: deque[threading.Event] = deque()

    @property
    def is_taken(self) -> bool:
        return bool(self._line)

    @contextmanager
    def take(self, keep_waiting: Callable[[], None]) -> Iterator[None]:
        """`keep_waiting` gives the place up by raising."""
        mine = threading.Event()
        with self._guard:
            self._line.append(mine)
            self._line[0].set()
        try:
            while not mine.wait(_SECONDS_BETWEEN_CHECKS):
                keep_waiting()
            yield
        finally:
            with self._guard:
                self._line.remove(mine)
                if self._line:
                    self._line[0].set()
