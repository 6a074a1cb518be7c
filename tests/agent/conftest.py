import io
import json
import os
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.github import TOKEN, FakeGitHub, fake_github
from tests.support.scripted_model import KEY, scripted_model
from workbench_mcp.agent import providers, refusals
from workbench_mcp.cli.main import main
from workbench_mcp.settings.model import VARIABLES


@pytest.fixture(autouse=True)
def dead_url(home, monkeypatch, tmp_path):
    """A port of ours where nothing listens. Every default address is pointed at it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}"
        monkeypatch.setenv("OLLAMA_HOST", url)
        monkeypatch.setenv("GITHUB_API_URL", url)
        monkeypatch.setattr(providers, "_ANTHROPIC_URL", url)
        monkeypatch.setattr(providers, "_OPENAI_URL", url)
        monkeypatch.setattr(providers, "_GOOGLE_URL", url)
        monkeypatch.setattr(refusals, "FIRST_PAUSE", 0.001)
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        yield url


@pytest.fixture
def unused_model():
    with scripted_model() as model:
        yield model


@pytest.fixture
def wire():
    """Tests that are not about a provider use this one."""
    return "completions"


@pytest.fixture
def model(unused_model, wire, monkeypatch):
    if wire == "responses":
        # No setting moves this API, since OPENAI_BASE_URL means Chat Completions.
        monkeypatch.setattr(providers, "_OPENAI_URL", f"{unused_model.url}/v1")
        variables = {"OPENAI_API_KEY": KEY}
    else:
        variables = unused_model.environment("openai" if wire == "completions" else wire)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return unused_model


@dataclass
class Server:
    url: str
    root: Path
    github: FakeGitHub
    feed: Path
    """A calendar of somebody else's."""


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One real server process for most tests, since each start costs seconds."""
    with fake_github() as github:
        yield from _serve(tmp_path_factory, github)


def _serve(tmp_path_factory, github):
    root = tmp_path_factory.mktemp("root").resolve()
    home = tmp_path_factory.mktemp("server-home")
    database = tmp_path_factory.mktemp("data") / "shop.sqlite"
    _make_shop(database)
    (feed := database.with_name("feed.ics")).write_text("BEGIN:VCALENDAR\nEND:VCALENDAR\n")
    (home / "config.toml").write_text(
        f"[databases]\nshop = {json.dumps(str(database))}\n"
        f"[calendar.sources]\nfeed = {{ ics = {json.dumps(str(feed))} }}\n"
    )
    variables = dict.fromkeys(VARIABLES, "")
    variables |= {"WORKBENCH_HOME": str(home), "MCP_ALLOWED_DIRS": str(root)}
    variables |= {"GITHUB_API_URL": github.url, "GITHUB_TOKEN": TOKEN}
    variables |= {"GITHUB_DEFAULT_REPO": "acme/app"}
    with subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("server_program.py")],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        try:
            url = process.stdout.readline().strip()
            assert url, "the server did not start"
            yield Server(url, root, github, feed)
        finally:
            process.terminate()


def _make_shop(file):
    import apsw

    apsw.Connection(str(file)).execute(
        "CREATE TABLE orders(item TEXT, price INTEGER);"
        "INSERT INTO orders VALUES ('tea', 3), ('jam', 5), ('rye', 34)"
    )


@pytest.fixture
def folder(server):
    """An empty folder that the server can reach."""
    return Path(tempfile.mkdtemp(dir=server.root))


@pytest.fixture
def issue(server):
    """The one issue of a GitHub that has seen no request."""
    server.github.seen.clear()
    server.github.issues["acme/app"].clear()
    return server.github.add_issue()


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def report(self):
        return json.loads(self.out)

    @property
    def questions(self):
        return self.err.count("Allow? ")

    @property
    def errors(self):
        assert "Traceback" not in self.err
        return [line for line in self.err.splitlines() if line.startswith("Error: ")]


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs the command's real entry point in this process, with piped input."""

    def run(*arguments, input=b""):
        data = input if isinstance(input, bytes) else input.encode()
        monkeypatch.setenv("COLUMNS", "200")
        monkeypatch.setattr(sys, "argv", ["workbench", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        with pytest.raises(SystemExit) as stop:
            main()
        return Run(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def graph():
    """Tests that are not about the loop use our own."""
    return "own"


@pytest.fixture
def agent_flags(server, graph):
    return ["--url", server.url, *(["--prebuilt"] if graph == "prebuilt" else [])]


@pytest.fixture
def ask(run, agent_flags):
    return lambda *arguments, **named: run("ask", *agent_flags, *arguments, **named)


@pytest.fixture
def chat(run, agent_flags):
    def chat(*lines, flags=()):
        return run("chat", *agent_flags, *flags, input="".join(f"{x}\n" for x in lines))

    return chat
