import json
import os
import sqlite3
import stat
import sys
import tempfile
import tomllib
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import pytest
from mcp import MCPError, StdioServerParameters
from mcp_types import ElicitResult

from tests.support.client import connect_to
from tests.support.hosts import run_here, scratch_user
from tests.support.processes import free_port, listening, workbench
from tests.support.trees import make, picture, posix_only
from workbench_mcp import system
from workbench_mcp.errors import ToolFailure
from workbench_mcp.hosts.catalog import find_host
from workbench_mcp.hosts.config_file import ConfigFile

TABLES = {
    "claude-desktop": "mcpServers",
    "claude-code": "mcpServers",
    "cursor": "mcpServers",
    "vscode": "servers",
    "codex": "mcp_servers",
    "gemini": "mcpServers",
}


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    return scratch_user(monkeypatch, tmp_path / "user")


@pytest.fixture
def install(monkeypatch, capsys):
    return partial(run_here, monkeypatch, capsys, "install")


def entry_in(text, host="cursor"):
    return (tomllib if host == "codex" else json).loads(text)[TABLES[host]]["workbench"]


@pytest.mark.parametrize("host", TABLES)
def test_it_prints_then_writes_once_then_removes(install, user, root, host):
    printed = install(host, root)
    assert (printed.status, picture(user)) == (0, {})
    entry = entry_in(printed.out, host)
    assert (entry["command"], entry["args"][-2:]) == (sys.executable, ["serve", f"--root={root}"])
    assert entry.get("type") == ("stdio" if host in {"claude-code", "cursor", "vscode"} else None)
    assert entry.get("startup_timeout_sec") == (60 if host == "codex" else None)

    file = system.host_files()[host]
    assert str(file) in printed.err
    assert "Added" in install(host, root, "--write").out
    assert file.read_text(encoding="utf-8") == printed.out
    once = picture(user)
    assert "Nothing was changed" in install(host, root, "--write").out
    assert picture(user) == once

    assert "Removed" in install(host, "--remove").out
    assert "workbench" not in file.read_text(encoding="utf-8")
    assert "Nothing was changed" in install(host, "--remove").out


TEAM = "https://team.example.com/mcp"
BARE, PREFIXED = (
    {"headers": {"Authorization": f"Bearer ${{{prefix}WORKBENCH_TOKEN}}"}}
    for prefix in ("", "env:")
)


@pytest.mark.parametrize(
    ("host", "fields", "token"),
    [
        ("claude-code", {"type": "http", "url": TEAM}, BARE),
        ("cursor", {"url": TEAM}, PREFIXED),
        ("vscode", {"type": "http", "url": TEAM}, PREFIXED),
        ("codex", {"url": TEAM}, {"bearer_token_env_var": "WORKBENCH_TOKEN"}),
        ("gemini", {"httpUrl": TEAM}, BARE),
    ],
)
def test_a_teams_entry_takes_the_place_of_ones_own_and_holds_no_secret(
    install, root, monkeypatch, host, fields, token
):
    def entry():
        return entry_in(system.host_files()[host].read_text(encoding="utf-8"), host)

    monkeypatch.setenv("WORKBENCH_TOKEN", "wb_secret")
    install(host, root, "--write")

    switched = install(host, "--url=https://team.example.com", "--write")
    assert "WORKBENCH_TOKEN" in switched.err
    assert f"in place of your own, which had:\n  Folders: {root}" in switched.out
    assert entry() == fields | token
    assert "Nothing was changed" in install(host, f"--url={TEAM}", "--write").out
    install(host, f"--url={TEAM}", "--oauth", "--write")
    assert {key: value for key, value in entry().items() if value} == fields
    install(host, root, "--write")
    assert not entry().keys() & {"url", "httpUrl", *token}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--url=https://me:wb_secret@team.example.com/mcp"], "no login"),
        ([f"--url={TEAM}?token=wb_secret"], "no login"),
        (["--url=team.example.com"], "must be like"),
        (["--url=https://team.example.com/sse"], "older clients"),
        ([f"--url={TEAM}", "--read-only"], "Leave out"),
        (["--oauth"], "--url"),
    ],
)
def test_a_teams_entry_that_would_not_work_or_would_leak_is_refused(install, user, flags, cause):
    refused = install("cursor", *flags, "--write")
    assert (refused.status, picture(user)) == (2, {})
    assert (cause in refused.err, "wb_secret" in refused.err) == (True, False)


def test_a_teams_server_without_tls_gets_a_warning(install):
    assert "unencrypted" in install("cursor", "--url=http://team.example.com:8765/mcp").err


@pytest.mark.slow
def test_claude_desktop_reaches_a_teams_server_through_a_restart(install, root, home, tmp_path):
    async def accept(context, params):
        return ElicitResult(action="accept", content={"approve": True})

    def serving():
        return listening("serve", root, "--transport=http", f"--port={port}", env=theirs)

    make(tmp_path, {"theirs/config.toml": '[[rules]]\ntool = "write_file"\naction = "ask"'})
    theirs, port = os.environ | {"WORKBENCH_HOME": str(tmp_path / "theirs")}, free_port()
    token = workbench("token", "create", "me", "--may-approve", env=theirs).stdout.strip()
    (home / ".env").write_text(f"WORKBENCH_TOKEN={token}")
    printed = install("claude-desktop", f"--url=http://127.0.0.1:{port}").out
    entry = entry_in(printed)
    assert token not in printed

    command = StdioServerParameters(**entry)
    with ExitStack() as stack:
        with serving():
            client = stack.enter_context(connect_to(command, elicitation_callback=accept))
            client.fields("write_file", path="a.txt", content="asked and allowed")
        with serving():
            assert client.text("read_file", path="a.txt").endswith("asked and allowed")
            workbench("token", "revoke", "me", env=theirs)
            with pytest.raises(MCPError, match=r"revoked.*WORKBENCH_TOKEN"):
                client.call("list_directory")


@pytest.mark.slow
@pytest.mark.cold_start
def test_the_entry_starts_from_any_folder_with_an_empty_path(install, root, tmp_path, monkeypatch):
    make(root, {"Bücher & notes/a.txt": "hello", "my.toml": "read_only = true"})
    make(tmp_path, {"elsewhere/workbench_mcp/__main__.py": "raise SystemExit('not ours')"})
    with closing(sqlite3.connect(root / "shop.db")) as database:
        database.execute("CREATE TABLE orders (id)")
    monkeypatch.chdir(root)
    monkeypatch.setenv("WORKBENCH_HOME", "../home")
    make(tmp_path, {"home/.env": "WORKBENCH_TIMEZONE=Asia/Tokyo"})
    entry = entry_in(install("cursor", "Bücher & notes", "--db=s=shop.db", "--config=my.toml").out)

    server = StdioServerParameters(
        command=entry["command"],
        args=entry["args"],
        env=entry["env"] | {"PATH": ""},
        cwd=tmp_path / "elsewhere",
    )
    with connect_to(server) as client:
        assert client.text("read_file", path="a.txt").endswith("hello")
        assert client.fields("list_tables", database="s")["tables"][0]["name"] == "orders"
        assert client.fields("list_events")["timezone"] == "Asia/Tokyo"
        assert "write_file" not in {tool.name for tool in client.request("list_tools").tools}


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:hunter2@db/shop",
        "shop=postgresql://me:a/b@hunter2@db/shop",
        "postgresql://me@db/shop?password=hunter2",
        "postgresql://db/shop?%70assword=hunter2",
        "postgresql://db/shop?sslpassword=hunter2",
        "host=db password=hunter2",
        "host=db password = hunter2",
    ],
)
def test_a_password_is_refused_and_never_echoed(install, user, address):
    run = install("cursor", "--db", address, "--write")
    assert (run.status, picture(user)) == (2, {})
    assert "${DB_PASSWORD}" in run.err
    assert "hunter2" not in run.out + run.err


def test_the_shells_plain_settings_go_in_and_its_secrets_do_not(install, home, root, monkeypatch):
    make(home, {"config.toml": '[calendar]\nemail = "${MAIL_OF_MINE}"'})
    monkeypatch.setenv("MAIL_OF_MINE", "hunter2")
    monkeypatch.setenv("GITHUB_TOKEN", "hunter2")
    monkeypatch.setenv("GITHUB_DEFAULT_REPO", "acme/app")
    monkeypatch.setenv("MCP_ALLOWED_DIRS", root.name)
    monkeypatch.chdir(root.parent)
    run = install("cursor", "--db=postgresql://reader@db:5432/shop")
    entry = entry_in(run.out)
    assert entry["env"] == {"WORKBENCH_HOME": str(home), "GITHUB_DEFAULT_REPO": "acme/app"}
    assert entry["args"][-2:] == [f"--root={root}", "--db=postgresql://reader@db:5432/shop"]
    assert "hunter2" not in run.out + run.err
    assert "This shell sets GITHUB_TOKEN" in run.err
    assert "will not start" in run.err
    assert "${MAIL_OF_MINE}" in run.err


def test_what_would_not_start_is_not_written(install, user, root):
    for arguments in ([root / "missing"], ["--db", root / "missing.db"], [root, "--remove"]):
        assert (install("cursor", *arguments, "--write").status, picture(user)) == (2, {})


def test_removing_needs_no_working_settings(install, home):
    install("cursor", "--write")
    make(home, {"config.toml": "not TOML"})
    assert "Removed" in install("cursor", "--remove").out


@pytest.mark.parametrize(
    ("prefix", "warns"),
    [("uv/archive-v0/abc", True), (".cache/pipx/abc", True), ("tmp/v", True), ("tools/v", False)],
)
def test_a_throwaway_installation_is_named(install, tmp_path, monkeypatch, prefix, warns):
    make(tmp_path, {"uv/CACHEDIR.TAG": "", "tools/v/CACHEDIR.TAG": ""})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr(sys, "prefix", str(tmp_path / prefix))
    assert ("cache or temporary folder" in install("cursor").err) == warns


def test_a_name_that_the_host_would_expand_is_pointed_out(install, root):
    (root / "$money").mkdir()
    assert "takes $money for a variable" in install("gemini", root / "$money").err
    assert "for a variable" not in install("cursor", root / "$money").err


@pytest.mark.parametrize(
    ("platform", "apps"),
    [("linux", ".config"), ("darwin", "Library/Application Support"), ("win32", "AppData/Roaming")],
)
def test_each_systems_usual_files(user, monkeypatch, platform, apps):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        files = system.host_files()
    assert [file.relative_to(user).as_posix() for file in files.values()] == [
        f"{apps}/Claude/claude_desktop_config.json",
        ".claude.json",
        ".cursor/mcp.json",
        f"{apps}/Code/User/mcp.json",
        ".codex/config.toml",
        ".gemini/settings.json",
    ]


def test_the_packaged_claude_desktop_has_a_file_of_its_own(user, monkeypatch):
    copy = user / "AppData/Local/Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming/Claude"
    copy.mkdir(parents=True)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        file = system.host_files()["claude-desktop"]
    assert file == copy / "claude_desktop_config.json"


@pytest.mark.parametrize(
    ("host", "variable", "name"),
    [
        ("claude-code", "CLAUDE_CONFIG_DIR", ".claude.json"),
        ("codex", "CODEX_HOME", "config.toml"),
        ("gemini", "GEMINI_CLI_HOME", ".gemini/settings.json"),
    ],
)
def test_a_hosts_variable_moves_its_file(install, user, monkeypatch, host, variable, name):
    monkeypatch.setenv(variable, str(user / "moved"))
    install(host, "--write")
    assert entry_in((user / "moved" / name).read_text(encoding="utf-8"), host)


def test_vs_codes_portable_files_get_their_own_format(install, root):
    assert "mcpServers" in json.loads(install("vscode", "--file", root / ".mcp.json").out)
    assert "servers" in json.loads(install("vscode", "--file", root / ".vscode/mcp.json").out)


@pytest.mark.parametrize("host", TABLES)
def test_no_tool_changes_a_hosts_file_or_reads_its_backup(
    install, connect, user, monkeypatch, host
):
    monkeypatch.setenv("CODEX_HOME", str(user / "moved"))
    install(host, "--write")
    backup = install(host, "--remove").out.partition("Backup: ")[2].strip()
    before = picture(user)
    client = connect(files={"roots": [user]})
    client.failure("write_file", path=str(system.host_files()[host]), content="{}")
    assert "deny" in client.failure("read_file", path=backup)
    assert picture(user) == before


@posix_only
def test_a_link_and_its_targets_mode_stay_and_the_backup_is_private(install, connect, user, root):
    make(root, {"editor.json": "{}"})
    target, link = root / "editor.json", system.host_files()["vscode"]
    target.chmod(0o640)
    link.parent.mkdir(parents=True)
    link.symlink_to(target)
    backup = Path(install("vscode", "--write").out.partition("Backup: ")[2].strip().splitlines()[0])
    assert link.readlink() == target
    assert entry_in(target.read_text(), "vscode")
    assert (stat.S_IMODE(target.stat().st_mode), os.listdir(root)) == (0o640, ["editor.json"])
    assert (stat.S_IMODE(backup.stat().st_mode), backup.read_text()) == (0o600, "{}")
    connect().failure("write_file", path="editor.json", content="{}")


@posix_only
def test_a_file_with_two_names_keeps_both(install, root):
    make(root, {"a.json": "{}"})
    os.link(root / "a.json", root / "b.json")
    install("cursor", "--file", root / "a.json", "--write")
    assert entry_in((root / "b.json").read_text())


def test_a_read_only_file_or_a_folder_is_left_alone(install, root):
    make(root, {"a.json": "{}"})
    (root / "a.json").chmod(0o400)
    before = picture(root)
    for file, cause in ((root / "a.json", "read-only"), (root, "not a file")):
        run = install("cursor", "--file", file, "--write")
        assert (run.status, picture(root)) == (1, before)
        assert cause in run.err


def test_what_the_host_wrote_meanwhile_is_not_overwritten(root):
    make(root, {"a.json": "{}"})
    config = ConfigFile(find_host("cursor", root / "a.json"))
    config.put({"command": "x"}, own_variables=())
    make(root, {"a.json": '{"theirs": 1}'})
    before = picture(root)
    with pytest.raises(ToolFailure, match="another program"):
        config.save()
    assert picture(root) == before


def arguments_in(file, host="cursor"):
    arguments = entry_in(file.read_text(encoding="utf-8"), host)["args"]
    return arguments[arguments.index("serve") + 1 :]


@pytest.mark.parametrize("host", ["cursor", "codex"])
def test_a_second_install_adds_to_the_first_unless_told_to_replace_it(install, root, host):
    make(root, {"a/x.csv": "n\n1\n", "b/y.csv": "n\n2\n", "b/x.csv": "n\n3\n"})
    a, b, file = root / "a", root / "b", system.host_files()[host]
    install(host, a, "--db", a / "x.csv", "--read-only", "--toolsets=files,sql", "--write")
    run = install(host, b, a, "--db", b / "y.csv", "--write")
    assert arguments_in(file, host) == [
        *(f"--root={a}", f"--root={b}", f"--db={a / 'x.csv'}", f"--db={b / 'y.csv'}"),
        *("--toolsets=files,sql", "--read-only"),
    ]
    assert f"Folders: {a}, {b}\n  Databases: x ({a / 'x.csv'}), y ({b / 'y.csv'})" in run.out
    assert "Nothing can be changed" in run.out

    again = install(host, "--write")
    assert "Nothing was changed" in again.out
    assert "sample files" not in again.err
    assert "another database called 'x'" in install(host, "--db", b / "x.csv", "--write").err
    assert f"x ({b / 'x.csv'})" in install(host, f"--db=x={b / 'x.csv'}", "--write").out

    assert f"Folders: {b}\n" in install(host, b, "--write", "--replace").out
    assert arguments_in(file, host) == [f"--root={b}"]


def test_an_entry_that_was_written_by_hand_is_added_to_as_well(install, root):
    file, gone = root / "mcp.json", root / "gone"
    arguments = ["run", "workbench", "serve", "${workspaceFolder}", "--root", str(gone)]
    arguments += ["--db", "postgresql://me:hunter2@db/shop"]
    file.write_text(json.dumps({"mcpServers": {"workbench": {"command": "uv", "args": arguments}}}))
    run = install("cursor", root, "--file", file, "--write")
    assert arguments_in(file) == [
        *("--root=${workspaceFolder}", f"--root={gone}", f"--root={root}"),
        "--db=postgresql://me:hunter2@db/shop",
    ]
    assert f"{gone} is no longer there" in run.err
    assert "hunter2" not in run.out + run.err


def test_adding_to_an_entry_does_not_drop_what_it_had_from_the_config(install, home, root):
    make(root, {"a/x.csv": "n\n1\n", "b/y.csv": "n\n2\n"})
    config = f"files.roots = ['{root / 'a'}']\ndatabases.x = '{root / 'a/x.csv'}'"
    make(home, {"config.toml": config})
    assert f"Folders: {root / 'a'}\n" in install("cursor", "--write").out
    assert f"Folders: {root / 'a'}, {root / 'b'}\n" in install("cursor", root / "b", "--write").out
    refused = install("cursor", "--db", root / "b/y.csv", "--write")
    assert (refused.status, "--replace" in refused.err) == (2, True)
