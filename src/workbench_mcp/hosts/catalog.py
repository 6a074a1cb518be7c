"""The hosts that `install` knows, and how they differ."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from workbench_mcp import system

HostName = Literal["claude-desktop", "claude-code", "cursor", "vscode", "codex", "gemini"]
Liberty = Literal["comment", "trailing comma", "byte order mark"]

ENTRY = "workbench"
TOKEN_VARIABLE = "WORKBENCH_TOKEN"

_BRACED = r"\$\{[^}]+\}"
_STDIO = {"type": "stdio"}
_HTTP = {"type": "http"}
_BARE = {"headers": {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"}}
_PREFIXED = {"headers": {"Authorization": f"Bearer ${{env:{TOKEN_VARIABLE}}}"}}
_PORTABLE_FILES = (".mcp.json", "mcp-config.json")


@dataclass(frozen=True)
class Remote:
    """How a host's file names a server by its URL."""

    token: Mapping[str, Any]
    """The fields that have it send the token in `TOKEN_VARIABLE`."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    url_key: str = "url"


@dataclass(frozen=True)
class Host:
    name: str
    title: str
    file: Path
    next_step: str
    table: str = "mcpServers"
    is_toml: bool = False
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Fields that an entry should have, and whose values the user may change."""
    rejects: tuple[Liberty, ...] = ()
    placeholder: str | None = None
    """A pattern for the text in an entry that the host replaces with something else."""
    remote: Remote | None = None
    """None if it can only start programs."""

    @property
    def install_command(self) -> list[str]:
        is_usual = self.file == system.host_files()[self.name]
        return ["workbench", "install", self.name, *([] if is_usual else [f"--file={self.file}"])]


def known_hosts() -> dict[str, Host]:
    files = system.host_files()

    def host(name: HostName, title: str, next_step: str, **more: Any) -> Host:
        return Host(name, title, files[name], next_step, **more)

    hosts = [
        host(
            "claude-desktop",
            "Claude Desktop",
            "Quit Claude Desktop from its menu, and start it again.",
            rejects=("comment", "trailing comma", "byte order mark"),
        ),
        host(
            "claude-code",
            "Claude Code",
            "Start Claude Code again. /mcp lists its servers.",
            defaults=_STDIO,
            rejects=("comment", "trailing comma"),
            placeholder=_BRACED,
            remote=Remote(_BARE, _HTTP),
        ),
        host(
            "cursor",
            "Cursor",
            "Restart Cursor.",
            defaults=_STDIO,
            placeholder=_BRACED,
            remote=Remote(_PREFIXED),
        ),
        host(
            "vscode",
            "VS Code",
            "In VS Code, run the command MCP: List Servers.",
            table="servers",
            defaults=_STDIO,
            placeholder=_BRACED,
            remote=Remote(_PREFIXED, _HTTP),
        ),
        host(
            "codex",
            "Codex",
            "Start Codex again. /mcp lists its servers.",
            table="mcp_servers",
            is_toml=True,
            # Its own ten seconds are too few for a first start on a busy machine.
            defaults={"startup_timeout_sec": 60},
            remote=Remote({"bearer_token_env_var": TOKEN_VARIABLE}),
        ),
        host(
            "gemini",
            "Gemini CLI",
            "Start Gemini CLI again, in a folder that it trusts. /mcp lists its servers.",
            rejects=("trailing comma",),
            placeholder=rf"{_BRACED}|\$\w+",
            remote=Remote(_BARE, url_key="httpUrl"),  # Its `url` is for the older transport.
        ),
    ]
    return {each.name: each for each in hosts}


def find_host(name: str, file: Path | None) -> Host:
    host = known_hosts()[name]
    if file is None:
        return host
    # VS Code also reads these files, which it shares with other programs, in their format.
    is_portable = name == "vscode" and file.name in _PORTABLE_FILES
    if is_portable:
        host = replace(host, table="mcpServers", remote=Remote(_BARE, _HTTP))
    return replace(host, file=file.expanduser().absolute())
