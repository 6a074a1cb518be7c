"""Who gets in where no token was made, and through the SDK's own transports."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx2
import psutil
import pytest
import uvicorn
from mcp.client.sse import sse_client
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.auth.test_tokens import ACCEPT, HELLO, hello
from tests.support.a2a_server import Caller, Site
from tests.support.client import connect_to
from tests.support.planned_model import planned_model
from tests.support.processes import free_port, http_server, until, wait_until_listening
from tests.support.shared_server import bearer, connect_with
from workbench_mcp import Settings, create_server, system
from workbench_mcp.errors import SettingsError
from workbench_mcp.rights import Rights
from workbench_mcp.server.http import create_app
from workbench_mcp.web.addresses import listen, url_of
from workbench_mcp.web.tokens import Tokens

HOW = "workbench token create"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's table of sockets")


def as_nobody(url, body=HELLO, **headers):
    """The status and text that a process of another user gets."""
    if sys.platform == "win32" or os.geteuid() != 0 or not shutil.which("curl"):
        pytest.skip("needs curl, and root to run it as another user")
    headers = ACCEPT | {"Content-Type": "application/json"} | headers
    command = ["curl", "-qsg", "--noproxy", "*", "-m", "30", "-w", "%{http_code}", url]
    command += [f"-H{name}: {value}" for name, value in headers.items()]
    command += ["-d", json.dumps(body)] if body else []
    reply = subprocess.check_output(command, user="nobody", cwd="/", text=True)
    return int(reply[-3:]), reply[:-3]


@contextmanager
def running(app, host="127.0.0.1"):
    """Under Uvicorn's defaults, as a program would run it."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with listen(host, 0) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            until(lambda: server.started)
            yield url_of(host, listener)
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def server(root):
    return create_server(Settings(toolsets=["files"], files={"roots": [root]}))


@pytest.fixture(params=["sock_diag", "processes"])
def either_way(request, monkeypatch):
    """Also takes the way that macOS and Windows do, but only through this test's processes."""

    def family():
        return [os.getpid(), *(child.pid for child in psutil.Process().children())]

    if request.param == "processes":
        monkeypatch.setattr(system, "HAS_SOCK_DIAG", False)
        monkeypatch.setattr(psutil, "pids", family)


@pytest.mark.slow
def test_serve_lets_in_only_its_own_user(root):
    with http_server(root) as url:
        assert hello(url, {}).status_code == 200
        for status, text in (as_nobody(f"{url}/mcp"), as_nobody(f"{url}/sse", None)):
            assert (status, HOW in text) == (401, True)


@pytest.mark.slow
def test_a2a_serve_lets_in_only_its_own_user(tmp_path):
    listing = {"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": {}}
    with planned_model() as model, Site(tmp_path / "site", model).serve() as server:
        assert not Caller(server.url).rpc("ListTasks").get("tasks")
        assert as_nobody(server.url, listing)[0] == 401
        assert as_nobody(f"{server.url}/tasks", None)[0] == 401


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_another_user_needs_a_token(server, either_way, host):
    with running(server.streamable_http_app(), host) as url:
        assert hello(url, {}).status_code == 200
        assert as_nobody(f"{url}/mcp")[0] == 401
        token = Tokens(server.workspace.database).create("guest", Rights.to(approve=False))
        assert as_nobody(f"{url}/mcp", **bearer(token))[0] == 200
        assert hello(url, {}).status_code == 401


def test_a_forwarded_request_is_not_the_users_own(server):
    with running(create_app(server, "127.0.0.1")) as url:
        assert hello(url, {"Forwarded": "for=192.0.2.1"}).status_code == 401
        with socket.create_connection(("127.0.0.1", httpx2.URL(url).port)) as ours:
            claim = {"X-Forwarded-For": "{}:{}".format(*ours.getsockname())}
            assert as_nobody(f"{url}/mcp", **claim)[0] == 401


@linux_only
@pytest.mark.parametrize(
    ("listening", "calling"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("::1", "::1"),
        ("127.0.0.1", "::ffff:127.0.0.1"),
        ("::ffff:127.0.0.1", "127.0.0.1"),
    ],
)
def test_only_an_open_connection_has_an_owner(either_way, listening, calling):
    with socket.socket(socket.AF_INET6 if ":" in listening else socket.AF_INET) as listener:
        listener.bind((listening, 0))
        listener.listen()
        client = socket.create_connection((calling, listener.getsockname()[1]))
        with client, listener.accept()[0] as accepted:
            ends = accepted.getpeername()[:2], accepted.getsockname()[:2]
            assert system.is_own_connection(*ends)
            client.close()
            assert not system.is_own_connection(*ends)
        assert not system.is_own_connection(*ends)  # It is now in TIME_WAIT.
        assert not system.is_own_connection(ends[1], (ends[0][0], 1))  # It only listens.


def test_a_system_that_cannot_tell_who_calls_needs_a_token(server, monkeypatch):
    monkeypatch.setattr(system, "is_own_connection", lambda *_: False)
    with pytest.raises(SettingsError, match=f"cannot tell.*{HOW}"):
        create_app(server, "127.0.0.1")
    assert create_app(create_server(Settings(token="secret")), "127.0.0.1")


@pytest.mark.parametrize(
    "shared",
    [
        {"http": {"allowed_hosts": ["tools.example.com"]}},
        {"a2a": {"public_url": "https://tools.example.com"}},
        {"auth": {"issuer": "http://127.0.0.1:1", "audience": "workbench"}},
    ],
)
def test_a_shared_server_with_no_stored_token_stays_shut(shared):
    server = create_server(Settings(toolsets=["files"], **shared))
    with running(create_app(server, "127.0.0.1")) as url:
        refusal = hello(url, {})
        assert (refusal.status_code, HOW in refusal.text) == (401, True)
        token = Tokens(server.workspace.database).create("new", Rights.to(approve=False))
        assert hello(url, bearer(token)).status_code == 200


def test_mounted_apps_keep_to_a_tokens_rights(server, root):
    token = Tokens(server.workspace.database).create("reader", Rights(frozenset({"files:read"})))
    mounts = [Mount("/new", server.streamable_http_app()), Mount("/old", server.sse_app())]
    with running(Starlette(routes=mounts, lifespan=lambda _: server.session_manager.run())) as url:
        assert hello(f"{url}/new", {}).status_code == 401
        assert hello(f"{url}/new", bearer(token) | {"Host": "other.invalid"}).status_code == 421
        assert httpx2.get(f"{url}/old/sse", trust_env=False).status_code == 401
        with (
            connect_with(token, f"{url}/new") as new,
            connect_to(sse_client(f"{url}/old/sse", headers=bearer(token)), mode="legacy") as old,
        ):
            for client in (new, old):
                assert client.text("list_directory")
                assert "files:write" in client.failure("write_file", path="a", content="x")
    assert not os.listdir(root)


@pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
def test_routes_taken_from_behind_the_gate_serve_nobody(server, root, mode):
    routes = server.streamable_http_app().routes
    with (
        running(Starlette(routes=routes, lifespan=lambda _: server.session_manager.run())) as url,
        pytest.RaisesGroup(
            pytest.RaisesExc(match="must mount"), flatten_subgroups=True, allow_unwrapped=True
        ),
        connect_to(f"{url}/mcp", mode=mode) as client,
    ):
        client.call("write_file", path="a", content="x")
    assert not os.listdir(root)


@pytest.mark.parametrize("app", ["streamable_http_app", "sse_app"])
def test_the_sdks_apps_need_a_token_beyond_loopback(server, app):
    with pytest.raises(SettingsError, match="no authentication"):
        getattr(server, app)(host="0.0.0.0")


@pytest.mark.slow
@pytest.mark.parametrize(("transport", "path"), [("streamable-http", "mcp"), ("sse", "sse")])
def test_run_checks_tokens(transport, path, tmp_path):
    port, program = free_port(), tmp_path / "program.py"
    program.write_text(
        "from workbench_mcp import Settings, create_server\n"
        f"create_server(Settings(token='secret')).run({transport!r}, port={port})"
    )
    url, method = f"http://127.0.0.1:{port}/{path}", "POST" if path == "mcp" else "GET"
    with subprocess.Popen([sys.executable, program]) as process:
        try:
            wait_until_listening(process, port)
            for headers, status in (({}, 401), (bearer("secret"), 200)):
                options = {"json": HELLO, "headers": ACCEPT | headers, "trust_env": False}
                with httpx2.stream(method, url, **options) as response:
                    assert response.status_code == status
        finally:
            process.kill()
