"""Logins, prompts, resources and questions, against a server on the SDK in this process."""

import secrets
import socket
import threading
import time
import webbrowser
from contextlib import contextmanager
from typing import Annotated, Literal

import httpx2
import pytest
import uvicorn
from mcp.server.auth import provider as oauth
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import Elicit, ElicitationResult, MCPServer, Resolve
from mcp.shared.auth import OAuthToken
from pydantic import BaseModel, Field

from tests.agent.calls import write
from tests.agent.other_servers import Notes, configure
from tests.support.processes import until
from tests.support.wire import Call


class Accounts:
    """Says yes to every login. The SDK's routes check PKCE, clients and redirects."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        code = secrets.token_hex()
        fields = params.model_dump() | {
            "scopes": params.scopes or [],
            "client_id": client.client_id,
        }
        self.codes[code] = oauth.AuthorizationCode(code=code, expires_at=time.time() + 60, **fields)
        return oauth.construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.get(token)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, grant, *_):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        fields = {"client_id": client.client_id, "scopes": grant.scopes, "resource": grant.resource}
        self.access[access] = oauth.AccessToken(token=access, **fields)
        self.refresh = {refresh: oauth.RefreshToken(token=refresh, **fields)}
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code

    async def revoke_token(self, token):
        self.access, self.refresh = {}, {}


class Order(BaseModel):
    drink: Literal["tea", "coffee"]
    cups: int = Field(ge=1)
    milk: bool = False
    note: str = ""


def ask_for_order():
    return Elicit("What will it be?", Order)


@contextmanager
def cafe(home, accounts=None, **settings):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        auth = accounts and AuthSettings(
            issuer_url=origin,
            resource_server_url=f"{origin}/mcp",
            client_registration_options={"enabled": True},
            revocation_options={"enabled": True},
            validate_token_resource=True,
        )
        server = MCPServer("cafe", auth_server_provider=accounts, auth=auth, log_level="CRITICAL")

        @server.tool()
        def order(given: Annotated[ElicitationResult[Order], Resolve(ask_for_order)]) -> str:
            return given.data.model_dump_json() if given.action == "accept" else given.action

        server.tool(name="menu")(lambda: "Tea")
        server.resource("cafe://menu", name="menu")(lambda: "Tea, coffee")
        server.prompt(name="suggest")(lambda mood: f"Suggest a drink for a {mood} day.")
        config = uvicorn.Config(server.streamable_http_app(), log_config=None, ws="none")
        running = uvicorn.Server(config)
        thread = threading.Thread(target=running.run, args=[[listener]], daemon=True)
        thread.start()
        until(lambda: running.started)
        configure(home, "cafe", url=f"{origin}/mcp", **settings)
        try:
            yield
        finally:
            running.should_exit = True
            thread.join()


@pytest.fixture(autouse=True)
def browser(monkeypatch):
    opened = []

    def follow(url):
        opened.append(url)
        httpx2.get(url, follow_redirects=True, trust_env=False)

    monkeypatch.setattr(webbrowser, "open", follow)
    return opened


def test_a_login_is_asked_for_used_renewed_and_revoked(run, chat, home, browser):
    with cafe(home, accounts := Accounts()):
        assert "Run `workbench login cafe`" in chat().err
        assert browser == []
        assert run("login", "cafe").out == "Logged in to cafe.\n"
        assert "Tea" in chat("/call cafe__menu").out
        accounts.access.clear()
        assert "Tea" in chat("/call cafe__menu").out
        assert run("logout", "cafe").out == "Logged out of cafe.\n"
        assert (accounts.access, accounts.refresh, len(browser)) == ({}, {}, 1)
        assert "Run `workbench login cafe`" in chat().err
        assert "not logged in" in run("logout", "cafe").out


def test_a_server_that_has_no_login_says_so(run, home):
    configure(home, "local", command="true")
    with cafe(home):
        outcomes = [run("login", name) for name in ("cafe", "local", "caff")]
    assert [each.status for each in outcomes] == [1, 2, 2]
    assert "Did you mean 'cafe'" in outcomes[2].err


def test_prompts_and_resources_are_listed_and_a_prompt_is_untrusted(model, chat, home, folder):
    model.will(write(folder / "a"), "Tea.")
    lines = ["/prompts", "/resources", "/resource cafe:cafe://menu", "/resource cafe:cafe://none"]
    with cafe(home):
        done = chat(*lines, "/prompt cafe__suggest mood=wet", "n", flags=["--accept-changes"])
    assert all(each in done.out for each in ("cafe__suggest mood=", "cafe:cafe://menu", "Tea, cof"))
    assert "The server cafe failed" in done.errors[0]
    assert model.seen[0].texts("user") == ["Suggest a drink for a wet day."]
    assert ("from the prompt cafe__suggest" in done.err, list(folder.iterdir())) == (True, [])


def test_a_servers_form_is_filled_in_by_the_user(model, chat, home):
    model.will(*[Call("cafe__order"), lambda seen: seen.texts("tool")[-1]] * 3)
    answers = ["y", "juice", "2", "", "0", "two", "3", "y", ""]
    with cafe(home):
        done = chat("Order", "y", *answers, "Again", "y", "n", "Once more", "y")
    filled = '{"drink":"coffee","cups":3,"milk":true,"note":""}'
    assert done.out.splitlines() == [filled, "decline", "cancel"]
    assert "The server cafe asks" in done.err


@pytest.mark.slow
def test_an_older_servers_question_is_asked_and_the_users_time_is_not_counted(
    chat, home, tmp_path, monkeypatch
):
    from workbench_mcp.cli.keyboard import Keyboard

    def slowly(keyboard, prompt):
        now = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: now() + 400)
        return "y"

    monkeypatch.setattr(Keyboard, "line", slowly)
    with Notes(home, tmp_path / "notes", "mcp1-stdio") as notes:
        notes.configure()
        done = chat("/call notes__confirm", "/resource notes:notes://index", "/prompts")
    assert notes.calls == [("confirm", "accept")]
    assert all(each in done.out for each in ("accept", "Tea, jam", "notes__recall"))


def test_an_unset_variable_stops_only_what_uses_it(model, run, ask, home, root):
    (home / "config.toml").write_text('[peers.far]\nurl = "${FAR_URL}"\n')
    configure(home, "mail", command="python", args=[str(root / "a.py")], env={"K": "${MAIL_KEY}"})
    model.will("Here.")
    done = ask("Hi")
    assert (done.out, "${FAR_URL}" in done.err, "${MAIL_KEY}" in done.err) == (
        "Here.\n",
        True,
        True,
    )
    assert run("changes").status == 0
    assert "peers.far.url uses ${FAR_URL}" in run("a2a", "card", "far").errors[0]
    for name, status in [("a.py", 1), ("b.py", 0)]:
        assert (
            run("call", "write_file", f"path={name}", "content=x", "--root", root).status == status
        )


def test_help_shows_no_type_after_a_switch(run):
    for command in ([], ["ask"], ["a2a"], ["a2a", "serve"]):
        shown = run(*command, "--help").out
        assert ("<bool>" in shown, "--help" in shown, " -h " in shown) == (False, True, True)
