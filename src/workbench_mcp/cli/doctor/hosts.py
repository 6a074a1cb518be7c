"""Checks each host's entry by starting it, as the host would."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from workbench_mcp import system
from workbench_mcp.agent.connection import Connection
from workbench_mcp.agent.failures import AgentFailure, quote
from workbench_mcp.agent.results import result_text
from workbench_mcp.agent.targets import Command
from workbench_mcp.cli.doctor.checks import Check, Finding
from workbench_mcp.cli.hosts.catalog import Host
from workbench_mcp.cli.hosts.config_file import ConfigFile
from workbench_mcp.cli.hosts.entry import unseen_secrets
from workbench_mcp.errors import SettingsError, ToolFailure
from workbench_mcp.settings import Settings
from workbench_mcp.wording import counted

_SECRET_NAME = re.compile("token|key|secret|passw|state_url", re.IGNORECASE)


def host_checks(hosts: Iterable[Host], settings: Settings | None) -> Iterator[Check]:
    for host in hosts:
        fix = f"Write the entry again: {_install(host)}"
        yield Check(f"host {host.name}", partial(_check, host, settings), fix)


async def _check(host: Host, settings: Settings | None) -> Finding:
    config = ConfigFile(host)
    if (entry := config.entry) is None:
        return Finding("off", f"No entry in {host.file}.")
    if objections := config.objections():
        raise ToolFailure(" ".join(objections), "Take that out of the file.")
    if not isinstance(entry, dict):
        raise ToolFailure(f"The entry in {host.file} is not a table of fields.")
    if config.is_switched_off:
        return Finding("off", f"The entry in {host.file} is switched off.")
    if entry.keys() & {"url", "httpUrl"}:
        detail = f"The entry in {host.file} names a URL, and was not tried."
        return Finding("warn", detail, "Look at it in the host.")
    words, environment = _command(host, entry)
    if host.placeholder and re.search(host.placeholder, "\n".join([*words, *environment.values()])):
        detail = f"The entry in {host.file} has variables for {host.title} to fill in."
        return Finding("warn", f"{detail} It was not started.", "Look at it in the host.")
    # Never our working directory, whose code a launcher such as npx would prefer.
    folder = host.file.parent / str(entry.get("cwd") or "")
    program = str(folder / words[0]) if os.path.dirname(words[0]) else words[0]
    if not shutil.which(program, path=environment.get("PATH")):
        raise ToolFailure(f"{words[0]}, the command in {host.file}, is gone or cannot be run.")

    tools, faults = await _try_out(Command(words, environment, folder))
    detail = f"The entry in {host.file} starts, with {counted(tools, 'tool')}."
    if faults:
        raise ToolFailure(" ".join([detail, *faults]), f"Mend that, or run: {_install(host)}")
    if not os.path.isabs(words[0]):
        fix = f"{host.title} may not find {words[0]} without this shell's PATH: {_install(host)}"
        return Finding("warn", detail, fix)
    if settings and (warning := unseen_secrets(settings, environment)):
        return Finding("warn", detail, warning)
    return Finding("ok", detail)


def _command(host: Host, entry: dict[str, Any]) -> tuple[list[str], dict[str, str]]:
    arguments, variables = entry.get("args") or [], entry.get("env") or {}
    words = [entry.get("command"), *arguments] if isinstance(arguments, list) else [None]
    texts = [word for word in words if isinstance(word, str)]
    if texts != words or not isinstance(variables, dict):
        raise ToolFailure(f"The entry in {host.file} has no valid command, args or env.")
    # Codex passes on those of its own variables that `env_vars` names.
    passed = {name: text for name, text in os.environ.items() if name in entry.get("env_vars", ())}
    return texts, passed | {name: str(text) for name, text in variables.items() if text is not None}


async def _try_out(command: Command) -> tuple[int, list[str]]:
    """How many tools the server has, and what is wrong with the databases that the entry names."""
    connection = Connection(command)
    try:
        await connection.connect()
        names_databases = any(word.partition("=")[0] == "--db" for word in command.words)
        return len(connection.tools), await _database_faults(connection) if names_databases else []
    except (SettingsError, AgentFailure) as error:
        secrets = [text for name, text in command.environment.items() if _SECRET_NAME.search(name)]
        said = f"{quote(str(error), secrets)}."
        if isinstance(error, AgentFailure):
            raise ToolFailure(said) from None
        raise ToolFailure(
            f"The server refuses to start: {said}",
            hint="Mend that, or install the entry again. A host does not have this shell's "
            "variables, so keep them in Workbench's .env.",
        ) from None
    finally:
        await connection.close()


async def _database_faults(connection: Connection) -> list[str]:
    """A server starts without opening them, and this shell's settings do not have them."""
    if "list_tables" not in connection.tools:
        return []
    reply = json.loads(result_text(await connection.call("list_tables", {})))
    return [part["error"] for part in reply.get("databases", [reply]) if "error" in part]


def _install(host: Host) -> str:
    return f"{system.shell_line(host.install_command)} [DIR...] --write"
