import time
from types import SimpleNamespace

import httpx2
import pytest
from starlette.testclient import TestClient

from tests.support.identity import AUDIENCE, Provider, identity_provider
from tests.support.processes import http_server, isolate, until
from tests.support.shared_server import bearer, connect_with
from workbench_mcp import Settings, create_server
from workbench_mcp.errors import SettingsError
from workbench_mcp.server.http import create_app
from workbench_mcp.web import authenticator


def configure(home, provider):
    home.mkdir(exist_ok=True)
    (home / "config.toml").write_text(f'[auth]\nissuer = "{provider.url}"\naudience = "{AUDIENCE}"')


def knock(url, token):
    """404 means that the token was let in."""
    return httpx2.get(f"{url}/other", headers=bearer(token), trust_env=False)


@pytest.fixture(scope="module")
def signed(tmp_path_factory):
    home, root = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("root")
    with pytest.MonkeyPatch.context() as patch, identity_provider() as provider:
        isolate(patch, home)
        configure(home, provider)
        with http_server(root) as url:
            yield SimpleNamespace(url=url, provider=provider, sign=provider.sign)


def test_a_refusal_leads_to_the_metadata(signed):
    location = "/.well-known/oauth-protected-resource/mcp"
    with httpx2.Client(base_url=signed.url, trust_env=False) as http:
        challenge = http.post("/mcp").headers["WWW-Authenticate"]
        assert f'resource_metadata="https://workbench.example.com{location}"' in challenge
        document = http.get(location, headers={"Host": "workbench.example.com"}).json()
    assert document["resource"] == AUDIENCE
    assert document["authorization_servers"] == [signed.provider.url]
    assert document["scopes_supported"] == [
        "files:read",
        "sql:read",
        "calendar:read",
        "github:read",
    ]
    assert 'scope="files:read sql:read calendar:read github:read"' in challenge


@pytest.mark.parametrize(("scopes", "told"), [([], ["sql:read"]), (["sql:write"], ["sql:write"])])
def test_the_resource_is_served_under_its_name_with_the_scopes_that_are_set(signed, scopes, told):
    auth = {"issuer": signed.provider.url, "audience": "api", "scopes": scopes}
    settings = Settings(toolsets=["sql"], auth=auth | {"resource": "https://tools.example.com/mcp"})
    app = create_app(create_server(settings), "127.0.0.1")

    document = TestClient(app, "https://tools.example.com").get(
        "/.well-known/oauth-protected-resource/mcp"
    )

    assert document.json()["scopes_supported"] == told


@pytest.mark.slow
def test_a_stream_ends_when_its_token_runs_out(signed):
    token = signed.sign(exp=time.time() - 1)  # Five seconds are allowed for clocks.
    url = f"{signed.url}/sse"
    with httpx2.stream("GET", url, headers=bearer(token), trust_env=False, timeout=12) as stream:
        assert b"endpoint" in stream.read()
    assert knock(signed.url, token).status_code == 401


def test_scopes_give_rights_and_the_subject_is_named_in_the_journal(signed):
    with connect_with(signed.sign(), signed.url) as writer:
        change = writer.fields("write_file", path="a.txt", content="x")["change_id"]
        assert writer.fields("list_changes")["changes"][0]["caller"] == "user-1"
    listed = signed.sign(scope=None, scp=["files:read", "calendar:write"], aud=["x", AUDIENCE])
    with connect_with(listed, signed.url) as reader:
        assert "files:write" in reader.failure("undo_change", change_id=change)
        assert reader.text("read_file", path="a.txt").endswith("x")


@pytest.mark.parametrize(
    ("claims", "status", "cause"),
    [
        ({"exp": 1}, 401, "expired"),
        ({"exp": None}, 401, "no exp"),
        ({"sub": None}, 401, "no sub"),
        ({"nbf": time.time() + 86_400}, 401, "not valid"),
        ({"aud": "https://other.example.com"}, 401, "audience"),
        ({"iss": "https://other.example.com"}, 401, "issuer"),
        ({"key": Provider().keys["first"]}, 401, "not valid"),
        ({"key": Provider().keys["first"], "kid": "other"}, 401, "none of the issuer's keys"),
        ({"algorithm": "none"}, 401, "not valid"),
        ({"algorithm": "HS256", "key": "k" * 32}, 401, "not valid"),
        ({"scope": "openid files:reader"}, 403, "no scope"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else None,
)
def test_a_wrong_token_is_refused_with_its_cause(signed, claims, status, cause):
    refused = knock(signed.url, signed.sign(**claims))
    assert refused.status_code == status
    assert cause in refused.json()["error"]


@pytest.mark.slow
def test_an_outage_is_not_blamed_on_the_token_and_new_keys_are_found(home, monkeypatch):
    monkeypatch.setattr(authenticator, "_SECONDS_BETWEEN_FETCHES", 0.2)
    with identity_provider() as provider:
        configure(home, provider)
        provider.is_down = True
        app = create_app(create_server(Settings()), "127.0.0.1")
        with TestClient(app, "http://127.0.0.1") as http:

            def status(*key):
                return http.get("/other", headers=bearer(provider.sign(*key))).status_code

            assert status() == 503
            provider.is_down = False
            until(lambda: status() == 404)
            provider.add_key("second")
            until(lambda: status("second") == 404)


def test_keys_are_not_fetched_in_the_clear():
    with pytest.raises(SettingsError, match="https"):
        Settings(auth={"issuer": "http://id.example.com", "audience": AUDIENCE})
