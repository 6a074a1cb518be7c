"""A read-only ICS file or address."""

import os
import re
import threading
import time
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

from workbench_mcp.calendar.event import User
from workbench_mcp.calendar.ics_file import FILE_BYTES, read_file
from workbench_mcp.calendar.sources.source import Indexed, Picked, pick_from
from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.version import version_of
from workbench_mcp.settings import Settings

if TYPE_CHECKING:
    from workbench_mcp.calendar.sources.web import Web


class IcsSource:
    def __init__(self, name: str, location: str, settings: Settings, user: User) -> None:
        self.name = name
        self._location = re.sub("(?i)^webcals?://", "https://", location.strip())
        self._settings = settings
        self._user = user
        self._lock = threading.Lock()
        self._index: list[Indexed] = []
        self._version: str | None = None
        self._fresh_until = float("-inf")

    def pick(self, call: Call, low: datetime, high: datetime) -> Picked:
        return pick_from(self._current(call), low, high)

    def _current(self, call: Call) -> list[Indexed]:
        with self._lock:
            if "://" not in self._location:
                self._read_path(call)
            elif time.monotonic() >= self._fresh_until:
                self._fetch(call)
                self._fresh_until = time.monotonic() + self._settings.calendar.cache_seconds
            return self._index

    def _read_path(self, call: Call) -> None:
        path = self._settings.config_file.parent / os.path.expanduser(self._location)
        try:
            if (version := version_of(path.stat())) != self._version:
                if not path.is_file():
                    raise OSError(0, "It is not a file")
                with path.open("rb") as file:
                    self._load(call, file.read(FILE_BYTES + 1), version)
        except OSError as error:
            # The path is not named: it may be a secret address that lacks its scheme.
            raise ToolFailure(
                f"Its file cannot be opened: {error.strerror}.",
                hint="The user should check the path under [calendar.sources]. "
                "An address begins with https://.",
            ) from None

    def _fetch(self, call: Call) -> None:
        headers = {"If-None-Match": self._version} if self._version else {}
        answer = self._web.request(
            call, "GET", self._location, headers=headers, follow_redirects=True
        )
        if answer.status == 200:
            self._load(call, answer.body, answer.headers.get("ETag"))
        elif answer.status != 304 or not self._version:
            raise answer.refusal()

    def _load(self, call: Call, data: bytes, version: str | None) -> None:
        index = []
        for item in read_file(data, self._settings.files.encodings).items:
            index.append(Indexed.of(item, self._user, self.name))
            call.progress(len(index), "events read")
        self._index, self._version = index, version

    @cached_property
    def _web(self) -> "Web":
        from workbench_mcp.calendar.sources.web import Web

        return Web(self._settings.calendar.timeout_seconds)
