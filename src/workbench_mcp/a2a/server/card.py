"""The agent card. It is public, so it names no folder, database or repository."""

from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentExtension,
    AgentInterface,
    AgentSkill,
    HTTPAuthSecurityScheme,
    SecurityRequirement,
    SecurityScheme,
    StringList,
)

import workbench_mcp
from workbench_mcp.a2a.wire import EXTENSION_URI
from workbench_mcp.rights import TOOLSETS
from workbench_mcp.settings import Settings

VERSIONS = ("1.0", "0.3")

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


def agent_card(settings: Settings, url: str, *, needs_token: bool) -> AgentCard:
    extension = AgentExtension(
        uri=EXTENSION_URI,
        description="A repeated messageId is the same task. Metadata gives the depth of "
        "delegation, marks answers that rest on untrusted text, and names approvals.",
    )
    card = AgentCard(
        name=settings.a2a.name,
        description=settings.a2a.description or _DESCRIPTION,
        version=workbench_mcp.__version__,
        supported_interfaces=[
            AgentInterface(url=address, protocol_binding=binding, protocol_version=version)
            for version in VERSIONS
            for binding, address in (("JSONRPC", f"{url}/"), ("HTTP+JSON", url))
        ],
        capabilities=AgentCapabilities(
            streaming=True, push_notifications=True, extensions=[extension]
        ),
        default_input_modes=["text/plain", "application/json"],
        default_output_modes=["text/plain"],
        skills=[_skill(name, settings) for name in dict.fromkeys(settings.toolsets or TOOLSETS)],
    )
    if needs_token:
        how = "A token from `workbench token create`"
        how += f", or a JWT from {settings.auth.issuer}." if settings.auth else "."
        bearer = HTTPAuthSecurityScheme(scheme="Bearer", description=how)
        card.security_schemes["bearer"].CopyFrom(SecurityScheme(http_auth_security_scheme=bearer))
        card.security_requirements.append(SecurityRequirement(schemes={"bearer": StringList()}))
    return card


def _skill(toolset: str, settings: Settings) -> AgentSkill:
    name, reading, writing, example = _SKILLS[toolset]
    only_reads = settings.read_only or (toolset == "github" and settings.github.writes == "off")
    description = reading if only_reads else f"{reading} {writing}".strip()
    return AgentSkill(
        id=toolset, name=name, description=description, tags=[toolset], examples=[example]
    )
