"""The doctor's checks, and which of them these settings call for."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from workbench_mcp import system
from workbench_mcp.agent.connection import Command, Connection
from workbench_mcp.agent.events import AgentFailure, quote, result_text
from workbench_mcp.agent.servers import ServerClient
from workbench_mcp.doctor.findings import (
    Check,
    Finding,
    given_values,
    known,
    listed,
    new_call,
    run_checks,
    secrets_in,
)
from workbench_mcp.errors import SettingsError, ToolFailure, correction
from workbench_mcp.flags import ServerFlags
from workbench_mcp.hosts.access import Access
from workbench_mcp.hosts.catalog import Host
from workbench_mcp.hosts.config_file import ConfigFile, unseen_secrets
from workbench_mcp.settings import Settings
from workbench_mcp.settings.model import former_states
from workbench_mcp.settings.sections import AgentSettings, AuthSettings, GitHubSettings
from workbench_mcp.state import migrations
from workbench_mcp.state.migrations import STEPS
from workbench_mcp.state.store import RESTORE, SqliteStore, StateUnusable
from workbench_mcp.text import counted, hide_secrets, redacted_address, shorten_middle

if TYPE_CHECKING:
    from workbench_mcp.agent.model import Model

_OWN_FOLDER = "Check the rights to it, or choose another folder with WORKBENCH_HOME."

_DAYS_AHEAD = 30
_UNSET = "None here. Unless a host's entry names its own, a sample"

_SECRET_NAME = re.compile("token|key|secret|passw|state_url", re.IGNORECASE)

_SHORTEST_SECRET = 6  # Hiding every "1" or "true" of a server's `env` would garble the report.


def state_check(settings: Settings) -> Check:
    """Checks the state database.

    It goes to the stores, since `StateDatabase` migrates on first use.
    """
    if settings.state_url:
        fix = "Check that the server runs, and WORKBENCH_STATE_URL."
        return Check("state", partial(_postgres, settings.state_url.get_secret_value()), fix)
    return Check("state", partial(_sqlite, settings.folders.state), _OWN_FOLDER)


def _sqlite(folder: Path) -> Finding:
    store = SqliteStore(folder)
    file = Path(str(store.url.database))
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    for path in (nearest, file):
        if path.exists() and not os.access(path, os.W_OK):
            raise ToolFailure(f"{path} cannot be written to, so no change can be made.")
    if not nearest.is_dir():
        raise ToolFailure(f"{nearest} is not a folder.", "Move it out of the way.")
    try:
        if not store.exists():
            return Finding("ok", f"SQLite, to be made on first use in {folder}.")
        with closing(store), store.reading() as connection:
            if (verdict := connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()) != "ok":
                raise ToolFailure(f"{file} is damaged: {verdict}.", RESTORE)
            return _format(connection, f"SQLite in {folder}")
    except StateUnusable as failure:
        raise ToolFailure(str(failure), RESTORE) from None


def _postgres(url: str) -> Finding:
    from workbench_mcp.state.postgres import PostgresStore

    store = PostgresStore(url)
    with closing(store), store.reading() as connection:
        database, may_create, read_only = connection.exec_driver_sql(
            "SELECT current_database(), has_schema_privilege(current_schema(), 'CREATE'), "
            "current_setting('transaction_read_only')"
        ).one()
        if read_only == "on":
            raise ToolFailure(f"{database} is read-only.", "Name the primary server.")
        if not may_create and migrations.version(connection) < len(STEPS):
            raise ToolFailure(
                f"The login may not create Workbench's tables in {database}.",
                hint="Make it the database's owner, or grant it CREATE on its schema.",
            )
        return _format(connection, f"PostgreSQL, database {database}")


def _format(connection: sa.Connection, place: str) -> Finding:
    if (version := migrations.version(connection)) > len(STEPS):
        detail = f"{place} has format {version}, and this Workbench reads up to {len(STEPS)}."
        return Finding("fail", detail, "Upgrade this installation.")
    pending = "" if version == len(STEPS) else " Its tables are brought up to date on first use."
    return Finding("ok", f"{place}.{pending}")


def _journal(settings: Settings) -> Finding:
    """Compares all that is kept for an undo with its digests."""
    from workbench_mcp.workspace import Workspace

    workspace = Workspace(settings, at_terminal=True)
    try:
        with closing(workspace.database):
            if not workspace.database.is_current():
                return Finding("off", "It is checked once this Workbench has used its state.")
            count, damaged = workspace.control.retention.damaged()
    except StateUnusable:
        return Finding("off", "It cannot be checked until the state can be used.")
    if not damaged:
        return Finding("ok", f"{counted(count, 'change')} can be undone. Kept copies are intact.")
    names = listed(
        [f"{entry.id} ({shorten_middle(entry.target, 45)})" for entry in damaged], "change"
    )
    fix = "Get these from a backup, and check the disk. `workbench forget ID` drops one."
    return Finding("fail", f"The copy kept for an undo is damaged in {names}", fix)


def data_checks(settings: Settings) -> Iterator[Check]:
    """Checks of what the tools reach: roots, databases, calendars and GitHub."""
    kinds = {"files": _roots, "sql": _databases, "calendar": _calendars, "github": _github}
    for toolset, checks in kinds.items():
        if toolset in (settings.toolsets or kinds):
            yield from checks(settings)
        else:
            yield known(toolset, Finding("off", "It is not among the toolsets."))


def _roots(settings: Settings) -> Iterator[Check]:
    for key in ("roots", "read_only_roots"):
        for path in getattr(settings.files, key):
            writable = not settings.read_only and path not in settings.files.read_only_roots
            fix = f"Make the folder, or correct the path ({settings.origins['files', key]})."
            yield Check("root", partial(_root, path, writable), fix)
    if not (settings.files.roots or settings.files.read_only_roots):
        fix = f"Name your folders with --root, or under [files] in {settings.config_file}."
        yield known("roots", Finding("off", f"{_UNSET} folder is served.", fix))


def _root(path: Path, writable: bool) -> Finding:
    try:
        os.scandir(path).close()
    except (FileNotFoundError, NotADirectoryError):
        problem = "is not a folder" if path.exists() else "does not exist"
        raise ToolFailure(f"{path} {problem}, so the server will not start.") from None
    except OSError as error:
        raise ToolFailure(
            f"{path} cannot be read: {error.strerror}.",
            hint="Check its permissions. On macOS, also those under Privacy & Security.",
        ) from None
    if writable and not os.access(path, os.W_OK):
        fix = "Check its permissions, or list it under read_only_roots."
        return Finding("warn", f"{path} can be read, but not written to.", fix)
    return Finding("ok", f"{path}{'' if writable else ' (read-only)'}")


def _databases(settings: Settings) -> Iterator[Check]:
    if not settings.databases:
        fix = f"Name yours with --db, or under [databases] in {settings.config_file}."
        yield known("databases", Finding("off", f"{_UNSET} database is served.", fix))
        return
    from workbench_mcp.sql.databases import Databases
    from workbench_mcp.workspace import Workspace

    databases = Databases(settings, lambda: Workspace(settings).sandbox)

    def check(name: str) -> Finding:
        engine = databases.find(name).engine
        catalog = engine.catalog(new_call())
        detail = f"{engine.dialect}, {counted(len(catalog.tables), 'table')}."
        if catalog.tables:
            return Finding("ok", " ".join([detail, *catalog.notes]))
        fix = "Check that it is the right one, and that the login may read its tables."
        return Finding("warn", " ".join([detail, *catalog.notes]), fix)

    fix = f"Check its path or URL ({settings.origins['databases',]})."
    for name in settings.databases:
        yield Check(f"database {name}", partial(check, name), fix)


def _calendars(settings: Settings) -> Iterator[Check]:
    if not settings.calendar.sources:
        detail = f"Only the local one. Times are in {settings.zone}."
        yield known("calendar", Finding("ok", detail))
        return
    from workbench_mcp.calendar.calendars import Calendars
    from workbench_mcp.state.database import StateDatabase

    calendars = Calendars(settings, StateDatabase.of(settings))

    def check(name: str) -> Finding:
        now = datetime.now(UTC)
        reading = calendars.read(new_call(), now, now + timedelta(days=_DAYS_AHEAD), only=name)
        if settings.calendar.default.partition("/")[0] == name:
            calendars.writable(new_call(), None)
        events = counted(sum(1 for _ in reading.occurrences(lambda _: True)), "event")
        detail = f"{events} in the next {_DAYS_AHEAD} days."
        if reading.skipped:
            first = reading.skipped[0].note(reading.call, reading.authorship)
            detail += f" {len(reading.skipped):,} cannot be read. The first is in {first}"
            return Finding("warn", detail, "Mend them in the calendar's own program.")
        return Finding("ok", detail)

    fix = f"Check it under [calendar.sources] in {settings.config_file}."
    for name in settings.calendar.sources:
        yield Check(f"calendar {name}", partial(check, name), fix)


def _github(settings: Settings) -> Iterator[Check]:
    github = settings.github
    repos = dict.fromkeys(filter(None, [github.default_repo, *github.repos]))
    fix = "Check GITHUB_TOKEN, GITHUB_API_URL and the network."
    for repo in repos:
        yield Check(f"github {redacted_address(repo)}", partial(_repo, github, repo), fix)
    if not repos and github.token:
        yield Check("github", partial(_repo, github, None), fix)
    elif not repos:
        fix = f"Set GITHUB_TOKEN and GITHUB_DEFAULT_REPO in {settings.folders.config / '.env'}."
        yield known("github", Finding("off", "No repository, so sample issues are served.", fix))


def _repo(github: GitHubSettings, given: str | None) -> Finding:
    from workbench_mcp.github.client import GitHubClient
    from workbench_mcp.github.repos import Repos

    client = GitHubClient(github)
    if given is None:
        client.get(new_call(), client.url("/user"))
        return Finding("ok", "The token is accepted. No default repository is set.")
    repo = Repos(github).for_reading(given)
    client.get(new_call(), client.url(f"/repos/{repo}/issues", per_page=1))
    if github.token or github.writes == "off":
        return Finding("ok", "Its issues can be read.")
    return Finding("ok", "Its issues can be read. Posting needs GITHUB_TOKEN.")


def host_checks(hosts: Iterable[Host], settings: Settings | None) -> Iterator[Check]:
    """Checks each host's entry by starting it, as the host would."""
    for host in hosts:
        fix = f"Write the entry again: {_install(host)}"
        yield Check(f"host {host.name}", partial(_check_host, host, settings), fix)


async def _check_host(host: Host, settings: Settings | None) -> Finding:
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
    if access := Access.of(entry):
        detail = "\n".join([detail, *access.lines()])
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
    return f"{system.shell_line(host.install_command)} [DIR...] --write --replace"


def model_check(settings: Settings) -> Check:
    """Checks the agent's model by asking its provider about it, which costs no tokens."""
    file = settings.folders.config / ".env"
    fix = f"Mend that, or choose another model with LLM_PROVIDER and LLM_MODEL in {file}."
    return Check("model", partial(_check_model, settings.agent), fix)


async def _check_model(agent: AgentSettings) -> Finding:
    from workbench_mcp.agent.providers import NoModel, choose_model

    try:
        model = await choose_model(agent)
    except NoModel as missing:
        if agent.provider or agent.model:
            raise
        detail = "None. Only chat, ask and a2a need one: a host brings its own."
        return Finding("off", detail, str(missing))
    try:
        return await _ask_about(model)
    except Exception as error:  # Each client has errors of its own.
        is_gateway = (model.provider == "Anthropic" and agent.anthropic_base_url) or (
            model.provider not in {"Anthropic", "Ollama"} and agent.openai_base_url
        )
        status = getattr(error, "status_code", None)
        # A gateway need not list its models, and a restricted key need not be allowed to.
        if (is_gateway and status in {404, 405}) or (model.provider == "OpenAI" and status == 403):
            detail = f"{model.provider} answers, but does not say if it has {model.name}."
            return Finding("warn", detail, 'Try it with `workbench ask "Say hello"`.')
        raise model.explain(error) from None


async def _ask_about(model: "Model") -> Finding:
    client: Any = model.client
    if model.provider == "Ollama":
        if "tools" not in (await client.details(model.name)).capabilities:
            fix = "Set LLM_MODEL to one that can, or unset it."
            return Finding("fail", f"{model.name} cannot call tools.", fix)
    elif model.provider == "Anthropic":
        await client._async_client.with_options(max_retries=0).models.retrieve(model.name)
    elif model.provider == "OpenAI":
        await client.root_async_client.with_options(max_retries=0).models.retrieve(model.name)
    else:
        page = await client.root_async_client.with_options(max_retries=0).models.list()
        names = [each.id.removeprefix("models/") for each in page.data]  # Google's prefix.
        if model.name not in names:  # Some servers answer to any name.
            meant = correction(model.name, names)
            fix = f"Set LLM_MODEL to one that it lists{f', such as {meant}' if meant else ''}."
            return Finding("warn", f"{model.provider} does not list {model.name}.", fix)
    return Finding("ok", f"{model.provider} has {model.name}.")


def other_checks(settings: Settings) -> Iterator[Check]:
    """Checks of other programs: MCP servers, A2A peers and the identity provider."""
    file = settings.config_file
    for (table, name), why in settings.left_out.items():
        finding = Finding("fail", why, f"Set it, as in {settings.folders.config / '.env'}.")
        yield known(f"{table.removesuffix('s')} {name}", finding)
    for name in (name for name in settings.servers if ("servers", name) not in settings.left_out):
        fix = f"Check [servers.{name}] in {file}."
        yield Check(f"server {name}", partial(_server, settings, name), fix)
    for name in settings.peers:
        from workbench_mcp.doctor.peers import check_peer

        fix = f"Check that it is running, and [peers.{name}] in {file}."
        yield Check(f"peer {name}", partial(check_peer, settings, name), fix)
    if settings.auth:
        yield Check("auth", partial(_issuer, settings.auth), f"Check [auth] in {file}.")


async def _server(settings: Settings, name: str) -> Finding:
    client = ServerClient(name, settings)
    try:
        tools = await client.survey()
    finally:
        await client.close()
    if isinstance(tools, AgentFailure):
        raise tools
    return Finding("ok", listed(list(tools), "tool"))


def _issuer(auth: AuthSettings) -> Finding:
    from workbench_mcp.web.authenticator import Issuer

    Issuer(auth).check()
    return Finding("ok", "The issuer's signing keys can be fetched.")


class Report:
    """Decides which checks these settings call for, and runs them."""

    def __init__(self, flags: ServerFlags, hosts: Iterable[Host]) -> None:
        settings = None
        try:
            settings = flags.settings()
        except SettingsError as error:
            fix = "Correct that, and run this again: no other setting was checked."
            self._checks = [known("settings", Finding("fail", str(error), fix))]
        else:
            self._checks = list(_checks(settings))
        self._checks += host_checks(hosts, settings)
        self.values = given_values(settings) if settings else []
        secrets = secrets_in(settings) if settings else ()
        self._secrets = [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]

    def findings(self, seconds: float) -> Iterator[tuple[str, Finding]]:
        for subject, found in run_checks(self._checks, seconds):
            yield subject, replace(found, detail=hide_secrets(found.detail, self._secrets))


def _checks(settings: Settings) -> Iterator[Check]:
    file = settings.config_file
    detail = f"Read from {file}." if file.exists() else f"There is no {file}, and none is needed."
    yield known("settings", Finding("ok", detail))
    yield from data_checks(settings)
    yield state_check(settings)
    for state in former_states():
        detail = f"{state} has a journal and a calendar of its own, which are no longer in use."
        fix = f"To look at them, set WORKBENCH_HOME to {state.parent}. Then delete `state` there."
        yield known("former state", Finding("warn", detail, fix))
    yield Check("journal", partial(_journal, settings))
    yield model_check(settings)
    yield from other_checks(settings)
