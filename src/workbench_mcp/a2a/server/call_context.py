"""Who a request is from, and which version of A2A it speaks."""

from a2a.server.context import ServerCallContext
from a2a.server.routes import ServerCallContextBuilder
from a2a.utils.constants import VERSION_HEADER
from a2a.utils.errors import VersionNotSupportedError
from starlette.requests import Request

from workbench_mcp.a2a.server.card import VERSIONS
from workbench_mcp.auth.callers import Caller, current_caller

OLDER_VERSION = "0.3"


class ContextBuilder(ServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        named = request.headers.get(VERSION_HEADER) or request.query_params.get(VERSION_HEADER)
        version = ".".join((named or OLDER_VERSION).split(".")[:2])
        if version not in VERSIONS:  # The SDK compares only the major number.
            raise VersionNotSupportedError(f"This agent speaks A2A {' and '.join(VERSIONS)}.")
        token = request.headers.get("authorization", "").partition(" ")[2].strip()
        state = {"headers": {VERSION_HEADER: version}, "caller": current_caller(), "token": token}
        return ServerCallContext(state=state)


def caller_of(context: ServerCallContext) -> Caller:
    caller: Caller = context.state["caller"]
    return caller


def token_of(context: ServerCallContext) -> str:
    return str(context.state["token"])


def version_of(context: ServerCallContext) -> str:
    return str(context.state["headers"][VERSION_HEADER])
