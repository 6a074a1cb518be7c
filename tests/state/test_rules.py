"""`[[rules]]`, and changes that wait for a yes like a post."""

import json
from dataclasses import replace

import pytest
from mcp_types import ElicitResult

from tests.support.client import connect_to
from tests.support.github import fake_github
from tests.support.hosts import run_here
from tests.support.trees import make, picture, posix_only
from workbench_mcp import Settings, create_server
from workbench_mcp.calendar import changes as events
from workbench_mcp.calls import PREVIEW_KEY, Call
from workbench_mcp.control.plans import QUESTION, Post
from workbench_mcp.errors import SettingsError, ToolFailure
from workbench_mcp.workspace import Workspace

EVENT = {"title": "A", "start": "2040-01-02T10:00"}


@pytest.fixture
def toolsets():
    return ["files"]


def rule(action, path=None, **more):
    return {"action": action, **({"path": str(path)} if path else {}), **more}


def held(client, tool, **arguments):
    reply = json.loads(client.call(tool, **arguments).content[0].text)
    assert f"workbench approve {reply['approval_id']}" in reply["hint"]
    return reply["approval_id"]


def terminal():
    return Workspace(Settings(), at_terminal=True).control


def approve(approval_id):
    return terminal().decide(Call("approve", "test"), approval_id, "the user", allow=True)


@posix_only
def test_deny_holds_for_all_that_a_change_touches_however_it_is_named(connect, root):
    make(root, {"top/kept/a": "x", "free/b": "x", "other/kept/c": "x", "papers/d.pdf": "x"})
    (root / "link").symlink_to(root / "top/kept")
    earlier = connect().fields("write_file", path="top/kept/new", content="x")["change_id"]
    client = connect(
        rules=[rule("allow", root), rule("deny", root / "top/kept/**"), rule("deny", "*.pdf")]
    )
    before = picture(root)
    for tool, arguments in [
        ("write_file", {"path": "free/../top/kept/a", "content": "y"}),
        ("write_file", {"path": "link/a", "content": "y"}),
        ("move_file", {"source": "free/b", "destination": "free/X.PDF"}),
        ("move_file", {"source": "top/kept/a", "destination": "a"}),
        ("move_file", {"source": "top", "destination": "elsewhere"}),
        ("copy_file", {"source": "free/b", "destination": "link/b"}),
        ("copy_file", {"source": "papers", "destination": "more"}),
        ("delete_file", {"path": "papers", "recursive": True}),
        ("change_files", {"steps": [{"action": "delete", "path": ".", "pattern": "a"}]}),
        (
            "change_files",
            {
                "steps": [
                    {"action": "mkdir", "path": "link/d"},
                    {"action": "delete", "path": "free/b"},
                ]
            },
        ),
        ("undo_change", {"change_id": earlier}),
        ("undo_change", {"change_id": earlier, "and_later": True}),
    ]:
        assert "A rule denies" in client.failure(tool, **arguments), arguments
    assert picture(root) == before
    client.fields("copy_file", source="top/kept/a", destination="other/kept/a")


def test_a_rule_on_a_tool_holds_for_reads_and_can_be_narrowed_by_path(connect, root):
    make(root, {"a": "x", "b": "x"})
    client = connect(rules=[rule("deny", tool="read_*"), rule("deny", "a", tool="delete_file")])
    assert "A rule denies read_file" in client.failure("read_file", path="a")
    assert "A rule denies" in client.failure("delete_file", path="a")
    client.fields("delete_file", path="b")
    client.fields("write_file", path="a", content="y")


def test_a_change_is_allowed_only_if_all_its_paths_are(connect, root):
    make(root, {"a": "x", "out/b": "x"})
    client = connect(rules=[rule("allow", root / "new/inbox/*.md"), rule("allow", "./out")])

    def is_allowed(tool, **arguments):
        result = client.request("call_tool", tool, arguments, meta={PREVIEW_KEY: True})
        return result.structured_content.get("allowed", False)

    assert is_allowed("write_file", path="new/inbox/r.md", content="x", create_directories=True)
    assert is_allowed("move_file", source="out/b", destination="out/c")
    assert not is_allowed("move_file", source="a", destination="out/a")
    assert not is_allowed("write_file", path="out/../a", content="y")


def test_a_change_that_must_be_asked_about_waits_and_is_made_once_from_a_terminal(
    either_state, connect, root
):
    make(root, {"a": "old\n"})
    client = connect(rules=[rule("ask", root)])
    edit = {"path": "a", "edits": [{"old_text": "old", "new_text": "new"}]}
    assert client.fields("edit_file", **edit, dry_run=True)["diff"]
    approval = held(client, "edit_file", **edit)
    assert held(client, "edit_file", **edit) == approval
    [waiting] = terminal().waiting()
    assert (waiting.id, waiting.is_post, (root / "a").read_text()) == (approval, False, "old\n")
    assert "-old\n+new" in waiting.diff
    assert waiting.diff.strip() in waiting.text

    made = approve(approval)

    assert (root / "a").read_text() == "new\n"
    with pytest.raises(ToolFailure, match="already been used"):
        approve(approval)
    [change] = client.fields("list_changes")["changes"]
    assert (change["id"], change["caller"]) == (made["change_id"], "mcp")
    assert (change["approved_by"], change["undoable"]) == ("the user", True)


def test_a_yes_covers_only_what_was_shown_and_all_of_that_is_shown(connect, root):
    make(root, {f"in/{number}.txt": "x" for number in range(40)})
    client = connect(rules=[rule("ask", tool="*_file*")])
    step = {"action": "move", "path": "in", "pattern": "*.txt", "to": "out/{name}"}
    job = held(client, "change_files", steps=[step])
    long = held(client, "write_file", path="a", content="line\n" * 9_000 + "the \u202eend")
    assert all(
        f"move in/{n}.txt to out/{n}.txt" in terminal().question(job).text for n in range(40)
    )
    assert "the <U+202E>end" in terminal().question(long).text

    make(root, {"in/late.txt": "x"})
    with pytest.raises(ToolFailure, match="no longer the one that was shown"):
        approve(job)
    assert not (root / "out").exists()
    assert [each.id for each in terminal().waiting()] == [long]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_host_that_can_ask_does(root, mode):
    answers = [False, True]

    async def answer(context, params):
        assert "+text" in params.message
        return ElicitResult(action="accept", content={"approve": answers.pop(0)})

    settings = Settings(files={"roots": [root]}, toolsets=["files"], rules=[rule("ask", root)])
    with connect_to(create_server(settings), mode=mode, elicitation_callback=answer) as client:
        assert "user declined" in client.failure("write_file", path="a", content="text")
        assert not (root / "a").exists()
        client.fields("write_file", path="a", content="text")
    assert ((root / "a").read_text(), terminal().waiting()) == ("text", [])


def test_what_others_will_see_asks_whichever_tool_made_it_and_whatever_the_rules(
    connect, monkeypatch, capsys
):
    def with_guests(*values, **named):
        return replace(plan(*values, **named), seen_by_others="Ana may be mailed.")

    plan = events.Plan
    monkeypatch.setattr(events, "Plan", with_guests)
    client = connect(toolsets=["calendar"], rules=[rule("allow", tool="*")])
    approval = held(client, "create_event", **EVENT)
    assert "Ana may be mailed." in terminal().question(approval).text
    change = approve(approval)["change_id"]

    held(client, "undo_change", change_id=change)
    held(client, "undo_change", change_id=change, and_later=True)
    control = terminal()
    with pytest.raises(ToolFailure, match="needs your yes"):
        control.run_for_user(Call("undo", "test"), lambda c: control.history.plan_undo(c, change))
    assert "Ana may be mailed." in run_here(monkeypatch, capsys, "undo", "--yes").err
    assert client.fields("list_changes")["changes"][0]["undoes"] == change


def test_no_rule_allows_a_post_and_ask_outranks_leaving_it_to_the_host(connect):
    with fake_github() as github:
        for action, writes in [("allow", "ask"), ("ask", "allow")]:
            given = {"github": github.settings | {"writes": writes}, "toolsets": ["github"]}
            held(connect(**given, rules=[rule(action, tool="*_issue")]), "create_issue", title="A")
        assert not github.writes


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"action": "deny"}, "give `path`, `tool` or both"),
        ({"path": "a", "action": "denny"}, "Did you mean 'deny'"),
        ({"paht": "a", "action": "deny"}, "Did you mean rules.path"),
    ],
)
def test_a_wrong_rule_is_refused(given, message):
    with pytest.raises(SettingsError, match=message):
        Settings(rules=[given])


def test_a_read_that_must_be_asked_about_runs_once_after_its_yes(connect, root):
    make(root, {"a": "text", "b": "text"})
    client = connect(rules=[rule("ask", tool="read_file")])
    approve(held(client, "read_file", path="a"))
    held(client, "read_file", path="b")
    assert "text" in client.text("read_file", path="a")
    held(client, "read_file", path="a")


def test_forgetting_a_change_spares_the_answers_that_have_yet_to_be_used(connect, root):
    make(root, {"a": "text"})
    client = connect(rules=[rule("ask", tool="read_file")])
    client.fields("write_file", path="b", content="")
    approve(held(client, "read_file", path="a"))
    control, call = terminal(), Call("ask", "conversations")
    approvals = control.outbox.approvals
    for domain in (QUESTION, "github"):
        approvals.reject(approvals.open(call, Post(domain, "target", "Allow?", {})).id)

    control.forget(call, control.retention.older_than(0))

    assert "text" in client.text("read_file", path="a")
    assert [each.proposal.domain for each in approvals.of_caller(call.caller)] == [QUESTION]
