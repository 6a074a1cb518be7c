"""The App's side of the server: who sees it, and who can approve through it."""

import json
import time

import anyio
import pytest
from mcp.server.apps import APP_MIME_TYPE
from mcp_types import ElicitResult

from tests.support.client import WITH_APPS
from tests.support.processes import until
from workbench_mcp.rights import Rights
from workbench_mcp.server import consent
from workbench_mcp.web import callers

APP = "ui://workbench/review"


def view(result):
    return result.meta["workbench/review"]


def click(client, ticket, decision):
    shown = view(client.call("review_show", ticket=ticket, preview=decision == "undo"))
    seen = shown["change"]["version"] if decision == "undo" else shown["waiting"]["digest"]
    return view(client.call("review_decide", ticket=ticket, decision=decision, seen=seen))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_only_a_host_with_apps_sees_the_app_or_can_use_a_ticket(host, github, mode):
    plain, client = host(mode=mode), host(mode=mode, **WITH_APPS)
    tools, more = (
        {t.name: t for t in each.request("list_tools").tools} for each in (plain, client)
    )
    assert not any("ui" in tool.meta for tool in tools.values())
    assert [more[name].meta["ui"] for name in more.keys() - tools] == [{"visibility": ["app"]}] * 2
    for name, tool in tools.items():
        assert ("ui" in more[name].meta) != tool.annotations.read_only_hint
    assert more["create_issue"].meta["ui"] == {"resourceUri": APP}
    assert APP not in [each.uri for each in plain.request("list_resources").resources]
    assert client.request("read_resource", APP).contents[0].mime_type == APP_MIME_TYPE
    assert "workbench/review" not in (plain.call("create_issue", title="A").meta or {})

    result = client.call("create_issue", title="A")
    ticket, reply = view(result)["ticket"], json.loads(result.content[0].text)
    assert (result.is_error, reply["ok"], result.structured_content) == (False, False, None)
    assert "Nothing was posted" in reply["error"]
    assert f"workbench approve {reply['approval_id']}" in reply["hint"]
    assert ticket.rpartition(".")[2] not in result.content[0].text

    digest = view(client.call("review_show", ticket=ticket))["waiting"]["digest"]
    yes = {"ticket": ticket, "decision": "approve", "seen": digest}
    assert "no tool 'review_decide'" in plain.failure("review_decide", **yes)
    assert "not made for this caller" in host("other", **WITH_APPS).failure("review_decide", **yes)
    assert github.writes == []
    assert not client.call("review_decide", **yes).is_error
    assert "already been used" in client.failure("review_decide", **yes)
    assert view(client.call("review_show", ticket=ticket)) == {"is_closed": True}
    assert len(github.writes) == 1


def test_a_ticket_covers_one_draft_for_a_day(host, github, monkeypatch):
    client = host(**WITH_APPS)
    results = [client.call("create_issue", title=title) for title in "AB"]
    ticket, other = (view(result)["ticket"] for result in results)
    ids = [json.loads(result.content[0].text)["approval_id"] for result in results]
    digest = view(client.call("review_show", ticket=other))["waiting"]["digest"]
    of_change = view(client.call("write_file", path="a.txt", content="a"))["ticket"]
    for wrong in ("", "é", ids[1], ticket, ticket.replace(*ids), other[:-1], of_change):
        client.failure("review_decide", ticket=wrong, decision="approve", seen=digest)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time: now() + 86_401)
        assert "expired" in client.failure("review_show", ticket=other)
    assert github.writes == []

    github.canned = [(422, {}, {"message": "No"})]
    again = click(client, other, "approve")["next"]
    # Another server stands for a restart, or for another replica.
    assert click(host(**WITH_APPS), again, "approve")["link"].endswith("/issues/1")
    click(client, ticket, "reject")
    assert [issue["title"] for issue in github.issues["acme/app"]] == ["B"]


def test_a_caller_that_may_not_approve_gets_no_ticket(host):
    with callers.acting_for(callers.Caller("token", "bot", Rights.to())):
        result = host(**WITH_APPS).call("create_issue", title="A")
    assert (result.is_error, view(result)) == (True, {"ticket": None})


def test_an_undo_in_the_app_is_under_the_rules(host, home, root):
    (home / "config.toml").write_text("[[rules]]\ntool = '*'\naction = 'ask'\n")
    client = host(**WITH_APPS)
    waiting = view(client.call("write_file", path="a.txt", content="a"))["ticket"]
    made = click(client, waiting, "approve")["next"]
    undo = click(client, made, "undo")["next"]
    assert (root / "a.txt").exists()
    click(client, undo, "approve")
    assert not (root / "a.txt").exists()


def test_a_question_that_gets_no_answer_does_not_hold_the_call(host, github, monkeypatch):
    monkeypatch.setattr(consent, "ASKING_SECONDS", 0.05)
    answers = []

    async def slow_user(context, params):
        while not answers:
            await anyio.sleep(0.02)
        return answers[0]

    client = host(mode="legacy", elicitation_callback=slow_user)
    reply = client.failure("create_issue", title="A")
    assert "kept as a draft" in reply
    assert "workbench approve" in reply
    assert "workbench ui" in reply
    assert github.writes == []
    answers.append(ElicitResult(action="accept", content={"approve": True}))
    until(lambda: github.writes)
