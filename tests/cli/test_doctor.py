import json
import sqlite3
import sys
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import psutil
import psycopg
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.calendars import ics, vevent
from tests.support.github import fake_github
from tests.support.hosts import run_here, scratch_user
from tests.support.processes import WORKBENCH, workbench
from tests.support.scripted_model import scripted_model
from tests.support.trees import make, picture
from workbench_mcp import Settings, system
from workbench_mcp.state.database import StateDatabase

SECRET = "hunter2-hunter2"


class _Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers["Authorization"]))
        status, body, *headers = self.server.pages.get(self.path, (404, {}))
        self.send_response(status)
        for header in [("Content-Type", "application/json"), *headers]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_POST(self):
        self.server.posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    """Answers from `pages`: by path, a status, a body and any headers."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Pages) as server:
        server.pages, server.seen, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        server.posted = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    return scratch_user(monkeypatch, tmp_path / "user")


@pytest.fixture(autouse=True)
def model(monkeypatch, site):
    """No default is left that would lead off this test's own servers."""
    with scripted_model() as model:
        monkeypatch.setenv("OLLAMA_HOST", model.url)
        for name in ("GITHUB_API_URL", "ANTHROPIC_BASE_URL"):
            monkeypatch.setenv(name, site.url)
        yield model


@pytest.fixture
def command(monkeypatch, capsys):
    return partial(run_here, monkeypatch, capsys)


@pytest.fixture
def doctor(command, home):
    """Gives "STATUS DETAIL FIX" by subject, and holds each report to the rules for all."""

    def run(*flags, config=None):
        if config:
            make(home, {"config.toml": config})
        result = command("doctor", "--json", "--timeout=120", *flags)
        assert SECRET not in result.out + result.err
        checks = json.loads(result.out)["checks"]
        assert result.status == any(check["status"] == "fail" for check in checks)
        assert all(check["fix"] for check in checks if check["status"] in {"warn", "fail"})
        assert not any("the user" in check["fix"].lower() for check in checks)
        return {each["subject"]: "{status} {detail} {fix}".format(**each) for each in checks}

    return run


def statuses(report, prefix):
    return {
        subject.removeprefix(prefix): text.split()[0]
        for subject, text in report.items()
        if subject.startswith(prefix)
    }


@pytest.mark.slow
def test_with_nothing_set_up_nothing_fails_and_nothing_is_made(tmp_path, model, site):
    before = picture(tmp_path)
    run = workbench("doctor", "--timeout=100")
    assert (run.returncode, run.stderr) == (0, "")
    assert "off   roots: None here." in run.stdout
    assert run.stdout.endswith("Nothing failed.\n")
    assert (picture(tmp_path), site.seen, model.seen) == (before, [], [])


def test_each_setting_is_shown_with_its_origin_and_no_secret(command, home, root, monkeypatch):
    config = f"""
        timezone = "Europe/Berlin"
        sql.timeout_seconds = 3
        [databases]
        a = "postgresql://me:p/{SECRET}@db/shop"
        b = "postgresql://db/shop?password=x@{SECRET}"
        c = "host=db password={SECRET}"
        [calendar.sources]
        feed = {{ ics = "https://example.com/{SECRET}.ics" }}
        work = {{ caldav = "https://example.com/{SECRET}/", password = "{SECRET}" }}
        [servers.s]
        command = "./missing"
        args = ["--key", "{SECRET}"]
    """
    variables = f"WORKBENCH_TIMEZONE=Asia/Tokyo\nGITHUB_TOKEN={SECRET}"
    make(home, {"config.toml": config, ".env": variables})
    for name in ("WORKBENCH_TIMEZONE", "GITHUB_TOKEN"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("GITHUB_DEFAULT_REPO", "acme/app")
    out = command("doctor", "--root", root, "--toolsets=files").out
    assert SECRET not in out
    assert {
        f"timezone = Asia/Tokyo  [{home / '.env'}: WORKBENCH_TIMEZONE]",
        f"github.token = [hidden]  [{home / '.env'}: GITHUB_TOKEN]",
        "github.default_repo = acme/app  [environment: GITHUB_DEFAULT_REPO]",
        f"files.roots = {root}  [command line]",
        f"sql.timeout_seconds = 3.0  [{home / 'config.toml'}]",
        f"databases.a = postgresql://…@db/shop  [{home / 'config.toml'}]",
    } <= {*out.splitlines()}


def test_broken_settings_are_a_finding_and_hosts_are_still_checked(doctor):
    report = doctor(config="[files]\nrots = []")
    assert report["settings"].startswith("fail")
    assert "Did you mean files.roots?" in report["settings"]
    assert len(statuses(report, "host ")) == 6


def test_a_missing_root_is_named_with_where_it_was_set(doctor, root, monkeypatch):
    monkeypatch.setenv("MCP_ALLOWED_DIRS", str(root / "gone"))
    found = doctor()["root"]
    assert found.startswith(f"fail {root / 'gone'} does not exist")
    assert "environment: MCP_ALLOWED_DIRS" in found


def test_each_database_is_opened_and_left_as_it_was(doctor, root):
    make(root, {"junk.db": "not a database" * 99, "sales.csv": "a,b\n1,2\n"})
    with closing(sqlite3.connect(root / "shop.db")) as database:
        database.execute("CREATE TABLE orders (id)")
    before = picture(root)
    files = (f"--db={root / name}" for name in ("shop.db", "sales.csv", "junk.db", "gone.db"))
    report = doctor(*files, f"--db=odd=oracle://me:{SECRET}@db/shop")
    assert statuses(report, "database ") == {"shop": "ok", "sales": "ok"} | dict.fromkeys(
        ("junk", "gone", "odd"), "fail"
    )
    assert "SQLite, 1 table." in report["database shop"]
    assert picture(root) == before


def test_each_calendar_source_is_read(doctor, home, site):
    tomorrow = f"DTSTART:{datetime.now(UTC) + timedelta(days=1):%Y%m%dT%H%M%SZ}"
    good, bad = vevent("Lunch", tomorrow), vevent("Odd", "DTSTART:soon")
    make(home, {"a.ics": ics(good), "b.ics": ics(good, bad)})
    report = doctor(
        config=f"""[calendar.sources]
        a.ics = "a.ics"
        b.ics = "b.ics"
        c.ics = "{site.url}/{SECRET}"
        d.caldav = "{site.url}/{SECRET}"
        """
    )
    assert statuses(report, "calendar ") == {"a": "ok", "b": "warn", "c": "fail", "d": "fail"}
    assert "1 event in the next 30 days" in report["calendar a"]
    assert "The first is in b: the event 'Odd' was skipped, because" in report["calendar b"]
    assert "Component(" not in report["calendar b"]


def test_each_repository_is_read_and_a_bad_token_is_named(doctor, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", SECRET)
    with fake_github() as github:
        monkeypatch.setenv("GITHUB_API_URL", github.url)
        github.canned.append((401, {}, {"message": f"Bad credentials {SECRET}"}))
        assert "Renew GITHUB_TOKEN" in doctor()["github"]
        report = doctor(config='github.repos = ["acme/app", "acme/gone"]')
    assert statuses(report, "github ") == {"acme/app": "ok", "acme/gone": "fail"}
    assert github.writes == []


def test_ollamas_model_must_be_there_and_call_tools(doctor, model, site, monkeypatch):
    assert doctor()["model"].startswith("ok Ollama has scripted.")
    model.installed = {"plain": ["completion"]}
    assert doctor()["model"].startswith("off None.")
    monkeypatch.setenv("LLM_MODEL", "plain")
    assert doctor()["model"].startswith("fail plain cannot call tools.")
    monkeypatch.setenv("LLM_PROVIDER", "anthropic")
    assert "Set ANTHROPIC_API_KEY" in doctor()["model"]
    assert model.seen == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provider", "path", "answer"),
    [
        ("ANTHROPIC", "/v1/models/m", {"id": "m", "type": "model"}),
        ("OPENAI", "/models", {"object": "list", "data": [{"id": "m"}]}),
    ],
)
def test_a_key_is_tried_without_spending_tokens(doctor, site, monkeypatch, provider, path, answer):
    monkeypatch.setenv(f"{provider}_API_KEY", SECRET)
    monkeypatch.setenv(f"{provider}_BASE_URL", site.url)
    monkeypatch.setenv("LLM_MODEL", "m")
    assert doctor()["model"].startswith("warn")
    site.pages[path] = (200, answer)
    assert doctor()["model"].startswith("ok")
    site.pages[path] = (401, {"error": {"message": f"Bad key {SECRET}"}})
    assert f"rejected the key. Check {provider}_API_KEY" in doctor()["model"]
    assert [seen for seen, _ in site.seen] == [path] * 3


def test_the_state_is_read_but_never_migrated(doctor, home):
    with closing(StateDatabase(home / "state", steps=())) as database, database.reading():
        pass
    before = picture(home)
    assert "brought up to date on first use" in doctor()["state"]
    assert picture(home) == before

    with closing(sqlite3.connect(home / "state/workbench.sqlite")) as newer, newer:
        newer.execute("INSERT INTO format VALUES (999)")
    assert "Upgrade this installation" in doctor()["state"]
    make(home, {"state/workbench.sqlite": "junk" * 999})
    assert "restore it from a backup" in doctor()["state"]


def test_postgresql_as_state_and_as_a_database(doctor, state_url, monkeypatch):
    monkeypatch.setenv("WORKBENCH_STATE_URL", state_url)
    assert doctor()["state"].startswith("ok PostgreSQL")
    with psycopg.connect(state_url) as connection:
        assert connection.execute("SELECT to_regclass('format')").fetchone() == (None,)
    with closing(StateDatabase.of(Settings())) as database, database.reading():
        pass
    report = doctor(f"--db=shop={state_url}")
    assert "first use" not in report["state"]
    assert report["database shop"].startswith("ok PostgreSQL")

    wrong = f"postgresql://nobody:{SECRET}@{state_url.rpartition('@')[2]}"
    monkeypatch.setenv("WORKBENCH_STATE_URL", wrong)
    report = doctor(f"--db=shop={wrong}")
    assert [report[subject][:4] for subject in ("state", "database shop")] == ["fail", "fail"]


def test_a_peers_card_and_token_are_tried_and_no_task_is_started(doctor, site, model):
    def card(url):
        interface = {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        return 200, {"name": "Analyst", "supportedInterfaces": [interface], "skills": [{"id": "q"}]}

    path = "/.well-known/agent-card.json"
    no_task = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32001, "message": "Task not found"}}
    site.pages = {
        f"/good{path}": card(f"{site.url}/good"),
        "/good": (200, no_task),
        f"/locked{path}": card(f"{site.url}/locked"),
        "/locked": (401, {}),
        f"/odd{path}": (200, []),
        f"/moved{path}": (302, {}, ("Location", f"{model.url}/elsewhere")),
        f"/astray{path}": card(f"{model.url}/elsewhere"),
    }
    broken = ["locked", "odd", "moved", "astray", "gone"]
    peers = (f'{n} = {{ url = "{site.url}/{n}", token = "{SECRET}" }}' for n in ["good", *broken])
    report = doctor(config="\n".join(["[peers]", *peers]))
    assert statuses(report, "peer ") == {"good": "ok"} | dict.fromkeys(broken, "fail")
    assert "Analyst, with 1 skill: q." in report["peer good"]
    assert "refuses the token (HTTP 401)" in report["peer locked"]
    assert ("/good", f"Bearer {SECRET}") in site.seen
    assert [request["method"] for request in site.posted] == ["GetTask"] * 2
    assert "/elsewhere" not in model.paths


def test_the_issuers_keys_are_fetched(doctor, site):
    config = f'[auth]\nissuer = "{site.url}"\naudience = "https://workbench.example.com/mcp"'
    assert doctor(config=config)["auth"].startswith("fail")
    public = ec.generate_private_key(ec.SECP256R1()).public_key()
    key = jwt.algorithms.ECAlgorithm.to_jwk(public, as_dict=True) | {"kid": "1"}
    discovery = {"issuer": site.url, "jwks_uri": f"{site.url}/keys"}
    site.pages = {
        "/.well-known/openid-configuration": (200, discovery),
        "/keys": (200, {"keys": [key]}),
    }
    assert doctor()["auth"].startswith("ok")


def test_host_entries_that_cannot_start(doctor, user):
    entries = {
        "claude-desktop": '{"mcpServers": {"workbench": {"command": "x"},}}',
        "claude-code": '{"mcpServers": {"other": {}}}',
        "cursor": json.dumps({"mcpServers": {"workbench": {"command": str(user / "gone")}}}),
        "vscode": '{"servers": {"workbench": {"command": "${workspaceFolder}/python"}}}',
        "codex": "[mcp_servers.workbench]\ncommand = 'x'\nenabled = false",
        "gemini": '{\n"a" 1}',
    }
    make(user, {system.host_files()[host]: text for host, text in entries.items()})
    report = doctor()
    assert list(statuses(report, "host ").values()) == [
        "fail",
        "off",
        "fail",
        "warn",
        "off",
        "fail",
    ]
    assert "trailing comma on line 1" in report["host claude-desktop"]
    assert "is gone" in report["host cursor"]
    assert "workbench install cursor" in report["host cursor"]
    assert "line 2" in report["host gemini"]


@pytest.mark.slow
def test_host_entries_are_started_without_this_shells_variables(
    doctor, command, home, root, monkeypatch
):
    monkeypatch.setenv("MAIL_OF_MINE", "me@example.com")
    make(root, {"mine.toml": 'calendar.email = "${MAIL_OF_MINE}"'})
    command("install", "codex", root, "--toolsets=sql", "--write")
    command("install", "cursor", "--config", root / "mine.toml", "--file", root / "a", "--write")
    before = picture(home)
    report = doctor(f"--file=cursor={root / 'a'}")
    assert report["host codex"].startswith("ok")
    assert "4 tools" in report["host codex"]
    assert f"Folders: {root}" in report["host codex"]
    assert "Toolsets: sql" in report["host codex"]
    assert report["host cursor"].startswith("fail The server refuses to start")
    assert "${MAIL_OF_MINE}" in report["host cursor"]
    assert picture(home) == before


@pytest.mark.slow
def test_the_databases_in_a_hosts_entry_are_opened(doctor, command, root):
    make(root, {"moved.csv": "a\n1\n"})
    with closing(sqlite3.connect(root / "kept.db")) as database:
        database.execute("CREATE TABLE orders (id)")
    kept, moved = (f"--db={root / name}" for name in ("kept.db", "moved.csv"))
    for host, flags in {"cursor": [kept], "codex": [moved], "gemini": [kept, moved]}.items():
        command("install", host, *flags, "--write")
    (root / "moved.csv").unlink()
    report = doctor()
    assert report["host cursor"].startswith("ok")
    for host in ("codex", "gemini"):
        assert report[f"host {host}"].startswith("fail")
        assert "moved.csv, which does not exist" in report[f"host {host}"]


def server(name, *words, **env):
    program, *arguments = words
    variables = "".join(f"env.{key} = {json.dumps(str(value))}\n" for key, value in env.items())
    return (
        f"[servers.{name}]\ncommand = {json.dumps(program)}\n"
        f"args = {json.dumps(arguments)}\n{variables}"
    )


@pytest.mark.slow
def test_other_servers_are_started_and_list_their_tools(doctor, home):
    crash = "import os; raise ValueError(os.environ['KEY'])"
    report = doctor(
        config=server("good", *WORKBENCH, "serve", "--toolsets=sql", WORKBENCH_HOME=home / "x")
        + server("crash", sys.executable, "-c", crash, KEY=SECRET)
        + server("gone", "./gone")
    )
    assert statuses(report, "server ") == {"good": "ok", "crash": "fail", "gone": "fail"}
    assert "4 tools: list_tables" in report["server good"]
    assert "ValueError" in report["server crash"]


@pytest.mark.slow
def test_silent_parts_wait_together_and_leave_no_process(home, monkeypatch):
    monkeypatch.setenv("LLM_PROVIDER", "anthropic")  # With no key, no client is loaded meanwhile.
    hang = "import os, time; open(f'{os.getpid()}.pid', 'w'); time.sleep(100)"
    make(home, {"config.toml": "".join(server(n, sys.executable, "-c", hang) for n in "abc")})
    run = workbench("doctor", "--timeout=5")
    assert (run.returncode, run.stderr) == (1, "")
    assert all(f"server {name}: No answer within 5 s." in run.stdout for name in "abc")
    assert [psutil.pid_exists(int(file.stem)) for file in home.glob("*.pid")] == [False] * 3
