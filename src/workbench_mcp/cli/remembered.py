"""What a conversation was given on the command line, so that it is carried on with the same."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench_mcp.cli.options import AgentOptions
from workbench_mcp.errors import SettingsError
from workbench_mcp.flags import named_databases
from workbench_mcp.settings import Settings
from workbench_mcp.text import holds_secret, redacted_address


def to_remember(options: AgentOptions) -> dict[str, Any]:
    """As plain data that means the same in any folder. A password is never kept."""
    databases = named_databases(options.db or [])
    places = {f"--db {name}=…": place for name, place in databases.items()}
    places["--url"] = options.server_url() or ""
    secret = [flag for flag, place in places.items() if holds_secret(place)]
    given = {
        "root": [_absolute(root) for root in options.root or ()],
        "db": [
            f"{n}={_absolute(place)}" for n, place in databases.items() if not holds_secret(place)
        ],
        "url": None if "--url" in secret else options.server_url(),
        "secret": secret,
        "toolsets": options.toolsets,
        "read_only": options.read_only,
        "config": options.config and _absolute(str(options.config)),
        "provider": options.provider,
        "model": options.model,
    }
    # An empty model is the provider's default, whatever LLM_MODEL says.
    return {name: value for name, value in given.items() if value or value == ""}


def with_remembered(typed: AgentOptions, given: Mapping[str, Any]) -> AgentOptions:
    """What is typed now takes the place of its own kind."""
    kept: dict[str, Any] = {}
    names_data = bool(typed.root or typed.db)
    is_local = names_data or typed.read_only or typed.toolsets or typed.transport == "stdio"
    if typed.server_url() is None:
        kinds = ["root", "db"]
        kinds += [] if names_data else ["toolsets", "read_only"]  # Or there would be no way back.
        kinds += [] if is_local else ["url"]
        kept = {kind: given[kind] for kind in kinds if kind in given and not getattr(typed, kind)}
        for flag in given.get("secret", ()):
            if not (is_local if flag == "--url" else typed.db):
                raise SettingsError(
                    f"This conversation was given {flag} with a password, which is not kept. "
                    "Give it again."
                )
    if "config" in given and not typed.config:
        kept["config"] = Path(given["config"])
    if typed.provider in {None, given.get("provider")}:
        kept["provider"] = given.get("provider")
        kept["model"] = given.get("model") if typed.model is None else typed.model
    return replace(typed, **kept)


def reach_of(options: AgentOptions, settings: Settings) -> str:
    """What the tools work on, for a banner."""
    if url := options.server_url():
        return f"Server: {redacted_address(url)}"
    offered = settings.toolsets or ("files", "sql")
    roots = [*settings.files.roots, *settings.files.read_only_roots]
    facts = []
    if "files" in offered:
        facts.append(f"Folders: {', '.join(map(str, roots)) or 'the sample'}")
    if "sql" in offered:
        facts.append(f"Databases: {', '.join(settings.databases) or 'the sample'}")
    facts += [f"Only {', '.join(settings.toolsets)}"] if settings.toolsets else []
    facts += ["Read-only"] if settings.read_only else []
    return " · ".join(facts)


def _absolute(place: str) -> str:
    return place if "://" in place else str(Path(os.path.expanduser(place)).absolute())
