"""HTTP for calendars: bounded in time and size, and never naming the address, which is a secret."""

import time
from dataclasses import dataclass
from typing import Any

import httpx2

from workbench_mcp.calendar.ics_file import FILE_BYTES
from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure

SETTINGS_HINT = "The user should check it under [calendar.sources] in Workbench's config."


@dataclass(frozen=True)
class Answer:
    status: int
    headers: httpx2.Headers
    body: bytes

    def refusal(self) -> ToolFailure:
        meaning = {
            401: "the user name or password is wrong",
            403: "access is not allowed",
            404: "nothing is at that address",
        }.get(self.status, "the server refused")
        return ToolFailure(f"HTTP {self.status}: {meaning}.", SETTINGS_HINT)


class Web:
    def __init__(self, seconds: float, login: tuple[str, str] | None = None) -> None:
        self._seconds = seconds
        self._client = httpx2.Client(
            auth=login, timeout=seconds, headers={"User-Agent": "Workbench"}
        )

    def request(self, call: Call, method: str, url: str, **options: Any) -> Answer:
        deadline = time.monotonic() + self._seconds
        body = bytearray()
        try:
            with self._client.stream(method, url, **options) as response:
                for block in response.iter_bytes():
                    call.check()
                    body += block
                    if time.monotonic() > deadline:
                        raise httpx2.ReadTimeout("")
                    if len(body) > FILE_BYTES:
                        raise ToolFailure(f"It is over {FILE_BYTES // 2**20} MB.", SETTINGS_HINT)
        except httpx2.TimeoutException:
            raise ToolFailure(
                f"The server did not answer within {self._seconds:g} s.", "Try again later."
            ) from None
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            raise ToolFailure(
                f"The server cannot be reached ({type(error).__name__}).", SETTINGS_HINT
            ) from None
        return Answer(response.status_code, response.headers, bytes(body))
