"""The App in Chromium: inside MCP Inspector, and inside a host that passes on no ticket."""

import base64
import json
import os
import secrets
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.support.client import WITH_APPS
from tests.support.processes import free_port, http_server, wait_until_listening

# Drawing Inspector's spinners and blurs without a GPU would be most of the test's cost.
STILL = """*, ::before, ::after {
    animation: none !important; transition: none !important; backdrop-filter: none !important;
}"""
# All that a host must do to show a result.
HOST = """html => {
    const frame = Object.assign(document.createElement("iframe"), {sandbox: "allow-scripts"});
    window.heard = [];
    window.send = (message) => frame.contentWindow.postMessage({jsonrpc: "2.0", ...message}, "*");
    addEventListener("message", ({data}) => {
        heard.push(data.method ?? data.id);
        const result = {hostCapabilities: {}, hostContext: {theme: "dark"}};
        if (data.method === "ui/initialize") send({id: data.id, result});
    });
    document.body.append(Object.assign(frame, {srcdoc: html, width: 600, height: 300}));
}"""


@contextmanager
def inspector(node_modules, folder):
    """Its defaults would open a browser, take fixed ports and use the user's keychain."""
    port, token = free_port(), secrets.token_hex(16)
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "HOST": "127.0.0.1",
        "CLIENT_PORT": str(port),
        "MCP_SANDBOX_PORT": "0",
        "MCP_APP_ORIGIN_PORT": "0",
        "MCP_AUTO_OPEN_ENABLED": "false",
        "MCP_INSPECTOR_SECRET_STORE": "memory",
        "MCP_INSPECTOR_API_TOKEN": token,
    }
    program = node_modules / "@modelcontextprotocol/inspector/clients/launcher/build/index.js"
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(
        ["node", program, "--web"], cwd=folder, env=environment, **streams
    ) as run:
        try:
            wait_until_listening(run, port)
            yield f"http://127.0.0.1:{port}", token
        finally:
            run.kill()


@pytest.fixture
def open_app(page, node_modules, tmp_path, root):
    with (
        http_server("--root", root) as url,
        inspector(node_modules, tmp_path / "user") as (address, token),
    ):

        def call(tool, **arguments):
            packed = base64.urlsafe_b64encode(json.dumps(arguments).encode()).decode().rstrip("=")
            query = {"serverUrl": f"{url}/mcp", "transport": "http", "autoConnect": token}
            query |= {"openApp": tool, "appArgs": packed, "autoOpen": token}
            page.goto(f"{address}/?{urlencode(query)}")
            page.add_style_tag(content=STILL)
            return page.frame_locator("iframe").frame_locator("iframe")

        yield call


@pytest.mark.slow
def test_a_post_is_approved_and_a_change_undone_inside_the_host(open_app, page, github, root):
    app = open_app("create_issue", title="<b>Slow</b> export", body="Pay\u202e now")
    # Inspector can ask, so its own question comes first. Without an answer, the App has the draft.
    page.locator("[role=dialog] button", has_text="Decline").click()
    assert "Title: <b>Slow</b> export" in app.locator("article").text_content()
    expect(app.locator("mark")).to_have_text("<U+202E>")
    assert github.writes == []
    app.get_by_role("button", name="Approve").click()
    assert app.get_by_role("link").text_content().endswith("/issues/1")
    assert [seen.body["body"] for seen in github.writes] == ["Pay\u202e now"]

    (root / "a.txt").write_text("old\n")
    app = open_app("write_file", path="a.txt", content="new\n")
    assert app.locator("ins").text_content() == "new"
    app.get_by_role("button", name="Undo").click()
    assert app.locator(".preview ins").text_content() == "old"
    assert (root / "a.txt").read_text() == "new\n"
    app.get_by_role("button", name="Undo now").click()
    app.get_by_role("button", name="Redo").wait_for()
    assert (root / "a.txt").read_text() == "old\n"


def test_without_a_ticket_the_view_says_what_happened_and_how_else_to_decide(page, host, root):
    client = host(**WITH_APPS)
    (root / "a.txt").write_text("old\n")
    edit = {"path": "a.txt", "edits": [{"old_text": "old", "new_text": "new"}]}
    page.evaluate(HOST, client.request("read_resource", "ui://workbench/review").contents[0].text)
    page.wait_for_function("heard.includes('ui/notifications/size-changed')")
    app = page.frame_locator("iframe")
    expect(app.locator("html")).to_have_css("color-scheme", "dark")
    for result, drops_meta, text in [
        (client.call("create_issue", title="A"), True, "or workbench approve "),
        (client.call("edit_file", **edit, dry_run=True), False, "Nothing was changed"),
        (client.call("edit_file", **edit), True, "run workbench undo "),
        (client.call("delete_file", path="absent.txt"), False, "absent.txt"),
    ]:
        left_out = {"meta"} if drops_meta else None
        params = result.model_dump(mode="json", by_alias=True, exclude=left_out)
        page.evaluate(
            "(m) => send(m)", {"method": "ui/notifications/tool-result", "params": params}
        )
        expect(app.locator("main")).to_contain_text(text)
        expect(app.get_by_role("button")).to_have_count(0)
    page.evaluate("send({id: 'last', method: 'ui/resource-teardown', params: {}})")
    page.wait_for_function("heard.includes('last')")
