"""Who can use the page. These speak HTTP to the real command."""

import json
import sys
from urllib.parse import parse_qs, urlsplit

import httpx2
import psutil
import pytest

from tests.support.browser import review_page
from tests.support.processes import until, workbench


class Visitor:
    def __init__(self, address):
        parts = urlsplit(address)
        self.origin = f"http://{parts.netloc}"
        [self.key] = parse_qs(parts.query)["key"]

    def post(self, name, fields, **changed):
        headers = {"Origin": self.origin, "Authorization": f"Bearer {self.key}"} | changed
        headers = {name: value for name, value in headers.items() if value}
        url = f"{self.origin}/api/{name}"
        return httpx2.post(url, json=fields, headers=headers, trust_env=False, timeout=60)

    def waiting(self):
        [item] = self.post("state", {"known": []}).json()["new"]
        return {"id": item["id"], "digest": item["digest"]}


def get(url, **headers):
    return httpx2.get(url, headers=headers, trust_env=False, timeout=60)


def test_a_yes_needs_the_secret_the_origin_and_the_text_that_was_shown(host, github, home):
    host().call("create_issue", title="Private title")
    token = workbench("token", "create", "me", "--may-approve").stdout.strip()
    assert token
    with review_page() as ui:
        visitor = Visitor(ui.address)
        yes, port = visitor.waiting(), urlsplit(ui.address).port
        for changed in [
            {"Authorization": None},
            {"Authorization": f"Bearer {token}"},
            {"Authorization": f"Bearer {visitor.key[:-1]}"},
            {"Origin": None},
            {"Origin": "null"},
            {"Origin": f"http://localhost:{port}"},
            {"Origin": f"http://127.0.0.1:{port + 1}"},
            {"Host": f"rebound.example:{port}"},
        ]:
            for name, fields in [("approve", yes), ("state", {"known": []})]:
                refused = visitor.post(name, fields, **changed)
                assert (refused.status_code, "Private" in refused.text) == (403, False), changed
        for url in ("/", f"/?key={token}", "/?once=", "/?key=é", f"/api/approve?key={visitor.key}"):
            assert get(visitor.origin + url).status_code == 403
        other_text = visitor.post("approve", yes | {"digest": "0" * 64})
        assert "no longer the text" in other_text.json()["error"]
        assert visitor.post("approve", {"id": yes["id"]}).status_code == 400
        assert visitor.post("approve", [1]).status_code == 400
        assert visitor.post("_call", {"name": "x"}).status_code == 404
        assert github.writes == []

        assert [visitor.post("approve", yes).status_code for _ in range(2)] == [200, 409]
        assert len(github.writes) == 1

        headers = get(ui.address).headers
        assert (headers["x-frame-options"], "set-cookie" in headers) == ("DENY", False)
        policy = headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        sockets = psutil.Process(ui.pid).net_connections()
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        ui.terminate()
        assert visitor.key not in ui.stderr.read()
    files = (file for file in home.rglob("*") if file.is_file())
    assert [file for file in files if visitor.key.encode() in file.read_bytes()] == []


@pytest.mark.skipif(sys.platform == "win32", reason="Its browser is a shell script")
def test_the_browser_is_given_an_address_that_works_once(tmp_path, monkeypatch):
    opened, browser = tmp_path / "opened", tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" > {opened}\n')
    browser.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(browser))
    with review_page("--port=0") as ui, review_page() as other:
        address = until(lambda: opened.exists() and opened.read_text().strip())
        assert Visitor(ui.address).key not in address
        assert Visitor(ui.address).key != Visitor(other.address).key
        assert get(address).headers["location"] == ui.address
        assert get(address).status_code == 403


def test_a_read_only_page_changes_nothing(host, github, root):
    client = host()
    made = client.fields("write_file", path="a.txt", content="a")["change_id"]
    client.call("create_issue", title="A")
    with review_page("--no-open", "--read-only") as ui:
        visitor = Visitor(ui.address)
        version = visitor.post("preview", {"id": made}).json()["version"]
        for name, fields in [
            ("approve", visitor.waiting()),
            ("undo", {"id": made, "version": version}),
            ("forget", {"ids": [made]}),
        ]:
            assert "read-only" in json.dumps(visitor.post(name, fields).json())
    assert (github.writes, (root / "a.txt").exists()) == ([], True)
