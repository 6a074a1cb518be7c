"""The review page, in Chromium."""

import json
import sqlite3
from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect

from tests.support.a2a_server import Caller, Site, answer
from tests.support.browser import lengthen_history, review_page
from tests.support.planned_model import call, plan, planned_model, say
from tests.support.processes import workbench

MARKUP = "<img src=x onerror=alert(1)>"
DRAW_THE_ICON = (
    """Object.assign(new Image(), {src: document.querySelector("link").href}).decode()"""
)


@pytest.fixture
def visit(page):
    """Opens a tab of the page. A fault in its script or a breach of its policy fails the test."""
    with ExitStack() as stack:

        def open_tab(tab="waiting"):
            page.ui = stack.enter_context(review_page())
            page.goto(f"{page.ui.address}#{tab}")
            return page

        yield open_tab
        assert page.page_errors() == []
        assert [line.text for line in page.console_messages() if "Policy" in line.text] == []


def press(within, name):
    within.locator(f"button:text-is({json.dumps(name, ensure_ascii=False)})").click()


def card(page, text):
    return page.get_by_role("article").filter(has_text=text)


def opened(page, text):
    row = page.locator(".change", has=page.locator("> summary", has_text=text)).last
    row.locator("> summary").click()
    return row


def cells(row):
    return row.get_by_role("cell")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_posts_appear_as_text_and_are_decided_singly_or_together(visit, host, github):
    page, client = visit(), host()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    page.evaluate(DRAW_THE_ICON)
    body = f"{MARKUP} pay\u202e\u200b\n" + "\n" * 200 + "x" * 60_000 + " the end"
    for title in ("First", "Second", "Third", "Fourth"):
        client.call("create_issue", title=title, body=body if title == "First" else "")
    first = page.locator("article").first
    expect(first).to_contain_text("Asked by desktop")
    expect(first).to_contain_text(f"{MARKUP} pay<U+202E><U+200B>")
    expect(first).to_contain_text("x" * 60_000 + " the end")
    expect(page).to_have_title("(4) Workbench")
    expect(page.locator("img")).to_have_count(0)
    page.set_viewport_size({"width": 320, "height": 600})
    assert fits(page)

    first.get_by_role("button", name="Approve").press("Enter")
    link = first.locator("a")
    expect(link).to_have_attribute("href", f"{github.url}/repos/acme/app/issues/1")
    expect(page.locator(":focus")).to_contain_text("Posted.")
    assert [seen.body["body"] for seen in github.writes] == [body]
    press(card(page, "Second"), "Reject")
    expect(page.get_by_text("Rejected. Nothing was posted.")).to_be_visible()

    page.get_by_label("Select all").check()
    client.call("create_issue", title="Came later")
    expect(card(page, "Came later")).to_be_visible()
    press(page, "Approve 2 selected")
    press(page.get_by_role("dialog"), "Approve")
    expect(page.get_by_text("Approved 2 of 2.")).to_be_visible()
    assert [seen.body["title"] for seen in github.writes] == ["First", "Third", "Fourth"]

    github.canned = [(422, {}, {"message": "No such label"})]
    press(card(page, "Came later"), "Approve")
    expect(page.get_by_text("No such label")).to_be_visible()
    expect(card(page, "Came later")).to_have_count(2)
    workbench("reject", workbench("approvals").stdout.split()[0])
    expect(page.get_by_text("decided elsewhere")).to_be_visible()

    page.get_by_role("link", name="History").click()
    post = opened(page, "acme/app")
    expect(post.get_by_role("link", name="issues/1")).to_be_visible()
    expect(post).to_contain_text("with workbench ui")
    expect(post.get_by_role("button", name="Undo")).to_have_count(0)
    page.ui.terminate()
    expect(page.get_by_text("lost its connection")).to_be_visible()


def test_a_waiting_change_shows_its_whole_diff(visit, host, home, root):
    (home / "config.toml").write_text("[[rules]]\npath = '*.txt'\naction = 'ask'\n")
    lines = [f"line {number}\n" for number in range(2_400)]
    (root / "long.txt").write_text("".join(lines))
    (root / "short.txt").write_text("one\n")
    lines[::2] = [f"new {line}" for line in lines[::2]]
    lines[-2] = "y" * 6_000 + " hidden at the end\n"
    client = host()
    client.call("write_file", path="long.txt", content="".join(lines))
    client.call("delete_file", path="short.txt")
    (root / "short.txt").write_text("one\ntwo\n")
    page = visit()
    long, short = page.locator("article").first, page.locator("article").last
    assert long.locator(".sizes").text_content() == "+1,200\u22121,200"
    assert long.locator("ins").last.text_content() == lines[-2].strip()
    expect(long.locator(".question")).to_contain_text("A rule asks about")

    short.locator("button.primary").click()
    assert "has changed since this was asked" in short.locator(".notice").text_content()
    long.locator("button.primary").click()
    assert long.locator(".notice").text_content() == "Done."
    assert (root / "long.txt").read_text() == "".join(lines)
    assert (root / "short.txt").exists()

    # The journal keeps only the start of so long a diff.
    page.locator("nav a", has_text="History").click()
    row = opened(page, "long.txt")
    assert row.locator("ins").last.text_content() == lines[-2].strip()
    assert row.locator("del").last.text_content() == "line 2398"


@pytest.mark.slow
def test_a_task_goes_on_once_it_is_approved(visit, tmp_path, root):
    with planned_model() as model, Site(tmp_path, model).serve() as server:
        caller = Caller(server.url)
        task = caller.send(plan(call("write_file", path="a.txt", content="new\n"), say("Written")))
        page = visit()
        expect(card(page, task["id"])).to_contain_text("+new")
        press(card(page, task["id"]), "Approve")
        expect(page.get_by_text("The task goes on.")).to_be_visible()
        assert answer(caller.settled(task)) == "Written"
    assert (root / "a.txt").read_text() == "new\n"


def test_a_job_is_one_row_that_is_undone_redone_and_forgotten(visit, host, root):
    page = visit("history")
    expect(page.get_by_text("No changes yet")).to_be_visible()
    for number in range(400):
        (root / f"Résumé {number:03}.pdf").write_text(str(number))
    step = {"action": "move", "path": ".", "pattern": "*.pdf", "to": "Papers/{name}"}
    host().fields("change_files", steps=[step])
    job = opened(page, "Moved 400 files")
    expect(page.locator(".change")).to_have_count(1)
    expect(job.locator(".step:has(.move)")).to_have_count(400)
    first = ["Move", "Résumé 000.pdf", "Papers/Résumé 000.pdf"]
    expect(cells(job.locator(".step", has_text="000.pdf"))).to_have_text(first)
    page.set_viewport_size({"width": 320, "height": 600})
    assert fits(page)

    press(job, "Undo…")
    back = job.locator(".preview .step", has_text="000.pdf")
    expect(back.locator("> span")).to_have_text([first[0], first[2], first[1]])
    assert len([*root.glob("Papers/*")]) == 400
    press(job, "Undo now")
    expect(page.locator(".change .badge")).to_have_text("Undone")
    assert len([*root.glob("*.pdf")]) == 400
    job = opened(page, "Moved 400 files")
    press(job, "Redo…")
    press(job, "Redo now")
    expect(page.locator(".change")).to_have_count(3)
    assert len([*root.glob("Papers/*")]) == 400

    expect(page.get_by_text("The journal takes")).to_contain_text("KB")
    job = opened(page, "Moved 400 files")
    press(job, "Forget…")
    expect(page.get_by_role("dialog")).to_contain_text("Forget 3 changes for good?")
    page.keyboard.press("Enter")  # The focus starts on Cancel.
    expect(page.get_by_role("dialog")).to_have_count(0)
    press(job, "Forget…")
    press(page.get_by_role("dialog"), "Forget")
    expect(page.get_by_text("No changes yet")).to_be_visible()
    assert len([*root.glob("Papers/*")]) == 400


def test_edits_and_events_are_shown_and_an_undo_spares_later_work(visit, host, home, root):
    (home / "config.toml").write_text("[[rules]]\ntool = 'delete_event'\naction = 'ask'\n")
    file = root / "<b>no\u200bte.md" if root.drive == "" else root / "no\u200bte.md"
    file.write_text("-- a\nkeep\nold\n")
    client = host(toolsets=["files", "calendar"])
    client.fields("write_file", path=file.name, content=f"++ b\nkeep\n{MARKUP}\n")
    times = {"start": "2027-03-02T10:00", "end": "2027-03-02T11:00"}
    client.fields("create_event", title="Review", recurrence="FREQ=WEEKLY", **times)
    later = client.fields("list_events", start="2027-03-09", end="2027-03-17")["events"]
    client.fields("update_event", event_id=later[0]["id"], start="2027-03-10T14:00")
    client.call("delete_event", event_id=later[1]["id"])
    page = visit()
    expect(page.locator("article .diff ins")).to_have_text("Not on: Tue 16 Mar 2027")
    press(page, "Approve")
    page.locator("nav a", has_text="History").click()

    expect(opened(page, "Removed ReviewNot on: Tue 16 Mar").locator("ins").first).to_have_text(
        "Tue 16 Mar 2027"
    )
    event = opened(page, "Changed Review")
    moved = ["Tue 9 Mar 2027, 10:00 to 11:00", "Wed 10 Mar 2027, 14:00 to 15:00"]
    expect(cells(event)).to_have_text(moved)

    edit = opened(page, file.name.replace("\u200b", "<U+200B>"))
    expect(edit.locator("del")).to_have_text(["-- a", "old"])
    expect(edit.locator("ins")).to_have_text(["++ b", MARKUP])
    expect(page.locator("img, b")).to_have_count(0)
    press(edit, "Undo…")
    expect(edit.locator(".preview ins")).to_have_text(["-- a", "old"])
    file.write_text("by hand\n")
    press(edit, "Undo now")
    expect(edit.get_by_role("alert")).to_contain_text("An undo never overwrites later work")
    assert file.read_text() == "by hand\n"


def test_ten_thousand_changes_come_by_day_and_caller_and_can_be_searched(visit, host, root, home):
    (root / "Überblick.txt").write_text("a")
    steps = [{"action": "move", "path": "Überblick.txt", "to": "b.txt"}]
    steps += [{"action": "copy", "path": "b.txt", "to": "c.txt"}]
    host("editor").fields("change_files", steps=steps)
    made = host().fields("write_file", path="note.txt", content="a")["change_id"]
    with closing(sqlite3.connect(home / "state" / "workbench.sqlite")) as state, state:
        state.execute("UPDATE changes SET time = time - 3 * 86400 WHERE id != ?", [made])
    lengthen_history(home, 10_000)
    page = visit("history")
    rows = page.locator(".change")
    expect(rows).to_have_count(100)
    expect(page.locator(".day, .caller")).to_have_text(["Today", "By desktop"])
    page.get_by_text("Show older changes").click()
    expect(rows).to_have_count(200)
    expect(rows.last).to_contain_text("note.txt9801")

    search = page.get_by_label("Search by path")
    search.fill("ÜBERBLICK")
    expect(rows).to_have_count(1)
    expect(page.locator(".caller")).to_have_text("By editor")
    expect(page.locator(".day")).not_to_have_text("Today")
    page.get_by_label("Caller").select_option("desktop")
    expect(page.get_by_text("No change matches")).to_be_visible()

    press(page, "Forget old changes…")
    page.get_by_role("dialog").get_by_role("combobox").select_option("1")
    press(page, "Continue")
    press(page.get_by_role("dialog"), "Forget")
    expect(page.get_by_text("Erased 1 change.")).to_be_visible()


def test_access_names_what_each_host_reaches_and_no_secret(visit, home, tmp_path, github):
    (home / "config.toml").write_text(
        f"[calendar.sources.team]\nics = '{github.url}/hunter2-feed.ics'\n"
        "[[rules]]\ntool = 'delete_*'\naction = 'deny'\n"
    )
    (user := tmp_path / "user").joinpath(".cursor").mkdir()
    arguments = ["serve", str(user / "notes"), "--db=shop=postgresql://me:hunter2@db.invalid/shop"]
    entry = {"command": str(user / "gone"), "args": arguments, "env": {"WORKBENCH_HOME": str(home)}}
    (user / ".cursor" / "mcp.json").write_text(json.dumps({"mcpServers": {"workbench": entry}}))
    page = visit("access")
    for text, right in [
        ("notesOnly in Cursor", "Read and change"),
        ("shop: postgresql", "Read only"),
        ("team: ICS", "Read only"),
        ("acme/appOnly in", "Posts need your yes"),
        ("delete_*", "Refused"),
        ("host cursor", "Failed"),
        ("github acme/app", "OK"),
    ]:
        expect(page.locator("li", has_text=text).locator(".badge")).to_have_text(right)
    assert "hunter2" not in page.content()
