"""Logins, prompts, resources and questions of other servers."""

import time
import webbrowser

import httpx2
import pytest

from tests.agent.cafe_server import Accounts, cafe
from tests.agent.calls import write
from tests.agent.other_servers import Notes, configure
from tests.support.wire import Call
from workbench_mcp import Settings
from workbench_mcp.cli.keyboard import Keyboard
from workbench_mcp.doctor.checks import other_checks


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


def test_a_resource_is_attached_as_untrusted_text(model, ask, home, folder):
    model.will(write(folder / "a"))
    with cafe(home):
        done = ask("Copy @cafe:cafe://menu.", "--accept-changes")
    assert "Tea, coffee" in model.seen[0].texts("user")[0]
    assert (done.status, "from cafe:cafe://menu" in done.err) == (3, True)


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
    checks = {check.subject: check for check in other_checks(Settings())}
    assert (list(checks), checks["peer far"].run().status) == (["peer far", "server mail"], "fail")
    assert "peers.far.url uses ${FAR_URL}" in run("a2a", "card", "far").errors[0]
    for name, status in [("a.py", 1), ("b.py", 0)]:
        assert (
            run("call", "write_file", f"path={name}", "content=x", "--root", root).status == status
        )


def test_help_shows_no_type_after_a_switch(run):
    for command in ([], ["ask"], ["a2a"], ["a2a", "serve"]):
        shown = run(*command, "--help").out
        assert ("<bool>" in shown, "--help" in shown, " -h " in shown) == (False, True, True)
