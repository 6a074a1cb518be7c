"""The agent card. It is public, so it names no folder, database or repository."""

import asyncio
import hashlib
import time
from collections.abc import Callable, Sequence
from email.utils import formatdate

from a2a import types as a2a
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

import workbench_mcp
from workbench_mcp.a2a.attachments import OUTPUT_TYPES, TEXT
from workbench_mcp.a2a.protocol import VERSIONS
from workbench_mcp.a2a.wire import EXTENSION_URI
from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.walk import Walker
from workbench_mcp.rights import TOOLSETS
from workbench_mcp.settings import Settings
from workbench_mcp.sql.listing import is_data_file
from workbench_mcp.web.authenticator import Authenticator
from workbench_mcp.workers import TimedOut
from workbench_mcp.workspace import Workspace

CARD_PATHS = frozenset({"/.well-known/agent-card.json", "/.well-known/agent.json"})

_SECONDS_FRESH = 300
_SECONDS_TO_LOOK = 1

_DESCRIPTION = "Answers from its owner's own data. Changes can be undone, and posts need a yes."
_SKILLS = {
    "files": (
        "Files",
        "Lists, searches and reads files, PDF and Word among them.",
        "Writes, edits, moves and deletes them.",
        "Find the cause of the errors in app.log.",
    ),
    "sql": (
        "Databases and spreadsheets",
        "Answers questions from databases and spreadsheets, with read-only SQL.",
        "",
        "Which five customers spent most last year?",
    ),
    "calendar": (
        "Calendar",
        "Lists events and finds free time.",
        "Creates, moves and deletes events.",
        "Find a free hour next Tuesday.",
    ),
    "github": (
        "GitHub issues",
        "Lists, searches and reads issues.",
        "Opens, updates and comments on them, once approved.",
        "Summarise the open bugs.",
    ),
}


class Card:
    def __init__(self, workspace: Workspace, authenticator: Authenticator) -> None:
        self._workspace = workspace
        self._authenticator = authenticator
        self._looking = asyncio.Lock()
        self._next_look = 0.0
        self._toolsets: list[str] = []
        self._facts: object = None
        self._modified = ""

    async def serve(self, request: Request) -> Response:
        settings = self._workspace.settings
        async with self._looking:
            if time.monotonic() >= self._next_look:
                self._toolsets = await asyncio.to_thread(_with_real_data, self._workspace)
                self._next_look = time.monotonic() + _SECONDS_FRESH
        needs_token = await self._authenticator.is_required()
        if self._facts != (facts := (self._toolsets, needs_token)):
            self._facts, self._modified = facts, formatdate(usegmt=True)
        # The gate has checked the Host, and a caller's token goes only to the name that it used.
        url = (settings.a2a.public_url or str(request.base_url)).rstrip("/")
        card = _agent_card(settings, url, self._toolsets, needs_token=needs_token)
        whole = JSONResponse(agent_card_to_dict(card))
        tag = f'"{hashlib.sha256(whole.body).hexdigest()[:32]}"'
        headers = {
            "Cache-Control": f"max-age={_SECONDS_FRESH}",
            "ETag": tag,
            "Last-Modified": self._modified,
        }
        if (tags := request.headers.get("if-none-match")) is not None:
            known = {each.strip().removeprefix("W/") for each in tags.split(",")}
            is_unchanged = not known.isdisjoint({tag, "*"})
        else:  # Only the very date, since replicas that differ may have begun in any order.
            is_unchanged = request.headers.get("if-modified-since") == self._modified
        response = Response(status_code=304) if is_unchanged else whole
        response.headers.update(headers)
        return response


def _with_real_data(workspace: Workspace) -> list[str]:
    """The toolsets that are on, but for those that would answer only from samples."""
    settings, github = workspace.settings, workspace.settings.github
    has_roots = not workspace.roots[0].is_sample
    is_real: dict[str, Callable[[], object]] = {
        "files": lambda: has_roots,
        "sql": lambda: settings.databases or (has_roots and _may_have_data_files(workspace)),
        "calendar": lambda: True,
        "github": lambda: github.token or github.default_repo or github.repos,
    }
    return [name for name in dict.fromkeys(settings.toolsets or TOOLSETS) if is_real[name]()]


def _may_have_data_files(workspace: Workspace) -> bool:
    sandbox = workspace.sandbox
    walker = Walker(sandbox, Call("card", "workbench"), _SECONDS_TO_LOOK, include_ignored=True)
    try:
        for root in sandbox.outermost_roots():
            with sandbox.open_folder(root) as folder:
                for visit in walker.descend(walker.begin(folder)):
                    names = (entry.name for entry in visit.others if is_data_file(entry.name))
                    if any(walker.admits(visit, name) for name in names):
                        return True
    except (TimedOut, ToolFailure):
        return True
    return False


def _agent_card(
    settings: Settings, url: str, toolsets: Sequence[str], *, needs_token: bool
) -> a2a.AgentCard:
    extension = a2a.AgentExtension(
        uri=EXTENSION_URI,
        description="A repeated messageId is the same task. Metadata gives the depth of "
        "delegation, marks answers that rest on untrusted text, and names approvals.",
    )
    card = a2a.AgentCard(
        name=settings.a2a.name,
        description=settings.a2a.description or _DESCRIPTION,
        version=workbench_mcp.__version__,
        supported_interfaces=[
            a2a.AgentInterface(url=address, protocol_binding=binding, protocol_version=version)
            for version in VERSIONS
            for binding, address in (("JSONRPC", f"{url}/"), ("HTTP+JSON", url))
        ],
        capabilities=a2a.AgentCapabilities(
            streaming=True, push_notifications=True, extensions=[extension]
        ),
        default_input_modes=["text/plain", "application/json"],
        default_output_modes=OUTPUT_TYPES,
        skills=[_skill(name, settings) for name in toolsets],
    )
    if needs_token:
        how = "A token from `workbench token create`"
        how += f", or a JWT from {settings.auth.issuer}." if settings.auth else "."
        bearer = a2a.HTTPAuthSecurityScheme(scheme="Bearer", description=how)
        card.security_schemes["bearer"].CopyFrom(
            a2a.SecurityScheme(http_auth_security_scheme=bearer)
        )
        card.security_requirements.append(
            a2a.SecurityRequirement(schemes={"bearer": a2a.StringList()})
        )
    return card


def _skill(toolset: str, settings: Settings) -> a2a.AgentSkill:
    name, reading, writing, example = _SKILLS[toolset]
    only_reads = settings.read_only or (toolset == "github" and settings.github.writes == "off")
    description = reading if only_reads else f"{reading} {writing}".strip()
    return a2a.AgentSkill(
        id=toolset,
        name=name,
        description=description,
        tags=[toolset],
        examples=[example],
        output_modes=OUTPUT_TYPES if toolset == "sql" else [TEXT],
    )
