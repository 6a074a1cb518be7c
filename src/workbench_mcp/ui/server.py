"""Serves the page on loopback, to whoever has this launch's secret and to nobody else.

It shares nothing with the MCP server's gate: no token of that server counts here.
"""

import json
import secrets
import socket
import time
from collections.abc import Callable

import uvicorn
from pydantic import ValidationError, validate_call
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from workbench_mcp.calls import Fields
from workbench_mcp.control.call_log import CallLog
from workbench_mcp.errors import SettingsError, ToolFailure
from workbench_mcp.ui.markup import document
from workbench_mcp.ui.page import Page
from workbench_mcp.ui.review import refusal, visible

HOST = "127.0.0.1"

_REQUEST_BYTES = 16 * 2**20
_CODE_SECONDS = 120
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class PageServer:
    """The secret is in no cookie, since a browser sends those to every port of a host."""

    def __init__(self, page: Page, listener: socket.socket, log: CallLog) -> None:
        self._listener = listener
        self._log = log
        self._host = f"{HOST}:{listener.getsockname()[1]}".removesuffix(":80")
        self._origin = f"http://{self._host}"
        self._secret = secrets.token_urlsafe(32)
        self._code, self._code_ends = "", 0.0
        self._requests: dict[str, Callable[..., Fields]] = {
            f"/api/{name}": validate_call(getattr(page, name))
            for name in vars(Page)
            if not name.startswith("_")
        }

    @property
    def address(self) -> str:
        return f"{self._origin}/?key={self._secret}"

    def address_for_one_visit(self) -> str:
        """For a browser's command line, which any program on the machine can read."""
        self._code, self._code_ends = secrets.token_urlsafe(32), time.monotonic() + _CODE_SECONDS
        return f"{self._origin}/?once={self._code}"

    def run(self) -> None:
        """Until it is interrupted. A post or an undo that is under way is finished first."""
        config = uvicorn.Config(
            self,
            log_level="error",
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
        )
        uvicorn.Server(config).run([self._listener])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._answer(Request(scope, receive))
        response.headers.update(_HEADERS)
        response.headers.setdefault("Content-Security-Policy", document("locked").policy)
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        headers, origins = request.headers, request.headers.getlist("origin")
        if headers.getlist("host") != [self._host] or set(origins) - {self._origin}:
            return _locked()
        if request.method == "GET" and request.scope["path"] == "/":
            return self._document(request)
        key = headers.get("authorization", "").removeprefix("Bearer ")
        if request.method != "POST" or not origins or not _matches(key, self._secret):
            return _locked()
        if not (work := self._requests.get(request.scope["path"])):
            return _failure(404, "There is no such request.")
        if not 0 < int(headers.get("content-length", 0)) <= _REQUEST_BYTES:
            return _failure(413, "The request is empty or too large.")
        return await run_in_threadpool(self._run, work, await request.body())

    def _document(self, request: Request) -> Response:
        code = request.query_params.get("once", "")
        if time.monotonic() < self._code_ends and _matches(code, self._code):
            self._code_ends = 0.0
            return RedirectResponse(self.address, 303)
        if not _matches(request.query_params.get("key", ""), self._secret):
            return _locked()
        page = document("page")
        return HTMLResponse(page.html, headers={"Content-Security-Policy": page.policy})

    def _run(self, work: Callable[..., Fields], body: bytes) -> Response:
        try:
            arguments = dict(json.loads(body))
        except (ValueError, TypeError, RecursionError):
            return _failure(400, "The request is not a JSON object.")
        try:
            return JSONResponse(visible(work(**arguments)))
        except ValidationError:
            return _failure(400, "The request has the wrong fields.")
        except ToolFailure as failure:
            return JSONResponse(visible(refusal(failure)), 409)
        except SettingsError as error:
            return _failure(409, str(error))
        except Exception as error:
            self._log.crash(error)
            return _failure(
                500, f"That failed unexpectedly. There are details in {self._log.file}."
            )


def _matches(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())


def _locked() -> Response:
    return HTMLResponse(document("locked").html, 403)


def _failure(status: int, message: str) -> Response:
    return JSONResponse({"error": visible(message), "hint": ""}, status)
