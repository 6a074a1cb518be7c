"""`change_files`: a whole job in one call, with one preview and one undo."""

import errno
import json
import os
import threading
from datetime import UTC, datetime

import pytest

from tests.support.processes import until
from tests.support.trees import make, picture
from workbench_mcp import system
from workbench_mcp.files.changes import jobs


def move(path, to, **more):
    return {"action": "move", "path": path, "to": to, **more}


def copy(path, to, **more):
    return move(path, to, **more) | {"action": "copy"}


def delete(path, **more):
    return {"action": "delete", "path": path, **more}


def mkdir(path):
    return {"action": "mkdir", "path": path}


def replace(path, old, new, **more):
    return {"action": "replace", "path": path, "old_text": old, "new_text": new, **more}


def files(root):
    found = picture(root).items()
    return {
        name.replace(os.sep, "/"): data.decode() for name, (_, data) in found if data is not None
    }


def run(client, root, *steps):
    """The reply and the files, once it is seen that one undo and one redo are exact."""
    before = picture(root)
    shown = client.fields("change_files", steps=steps, dry_run=True)
    assert picture(root) == before
    reply = client.fields("change_files", steps=steps)
    assert (reply["count"], reply["summary"]) == (shown["count"], shown["summary"])
    after = picture(root)
    undone = client.fields("undo_change", change_id=reply["change_id"])
    assert picture(root) == before
    client.fields("undo_change", change_id=undone["change_id"])
    assert picture(root) == after
    return reply, files(root)


def test_a_folder_is_tidied_by_kind_and_year_with_a_short_reply(connect, root):
    names = [f"{n}.{kind}" for n in range(100) for kind in ("pdf", "JPG", "tmp", "txt")]
    make(root, {f"Downloads/{name}": name for name in [*names, "keep/a.pdf", "README"]})
    for name in names:
        moment = datetime(2024, 12, 31, 23, 30, tzinfo=UTC).timestamp()
        os.utime(root / "Downloads" / name, (moment, moment))

    reply, found = run(
        connect(timezone="Europe/Berlin"),
        root,
        move("Downloads", "Papers/{year}/{month}-{day} {name}", pattern="./*.pdf"),
        move("Downloads", "Pictures/{stem}.jpg", pattern="*.{jpg,png}"),
        delete("Downloads", pattern="*.tmp"),
        move("Downloads", "Other/{folder}/{stem}-old.{ext}", pattern="*"),
    )

    assert (reply["count"], len(found)) == (402, 302)
    assert reply["summary"] == "Moved 302 files, deleted 100 files, made 5 folders."
    assert "move 100 files from Downloads/ to Papers/2025/" in reply["folders"]
    assert len(json.dumps(reply)) < 600
    expected = {"Papers/2025/01-01 7.pdf", "Pictures/7.jpg", "Other/7-old.txt", "Other/README-old"}
    assert {*expected, "Other/keep/a-old.pdf"} <= found.keys()


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([move("a", "b"), move("b", "a")], {"a": "B", "b": "A", "d/x": "X"}),
        ([move("a", "b"), move("b", "c")], {"b": "A", "c": "B", "d/x": "X"}),
        ([move("a", "n"), move("n", "m")], {"m": "A", "b": "B", "d/x": "X"}),
        ([move("a", "b"), delete("b")], {"b": "A", "d/x": "X"}),
        ([move("a", "d"), move("d", "a")], {"d": "A", "b": "B", "a/x": "X"}),
        ([move("d/x", "x"), delete("d")], {"a": "A", "b": "B", "x": "X"}),
        ([move("d", "old"), move("a", "d/a")], {"d/a": "A", "b": "B", "old/x": "X"}),
        ([move("d", "e"), move("a", "e/n/a")], {"e/n/a": "A", "b": "B", "e/x": "X"}),
        ([move("d", "e"), replace("d/x", "X", "Y")], {"a": "A", "b": "B", "e/x": "Y"}),
        ([move("a", "n"), replace("n", "A", "Z")], {"n": "Z", "b": "B", "d/x": "X"}),
        ([copy("a", "n"), replace("n", "A", "Z"), delete("d")], {"a": "A", "b": "B", "n": "Z"}),
        ([copy("a", "n"), replace("a", "A", "Z"), delete("d")], {"a": "Z", "b": "B", "n": "A"}),
        ([replace("a", "A", "Z"), copy("a", "n"), delete("d")], {"a": "Z", "b": "B", "n": "Z"}),
        ([copy("d", "e"), move("a", "e/n/a"), delete("d")], {"e/x": "X", "e/n/a": "A", "b": "B"}),
        (
            [move("a", "d/a"), replace("d", "^.", "Z", pattern="*", regex=True)],
            {"d/a": "Z", "b": "B", "d/x": "Z"},
        ),
        ([move("d/x", "d/y"), move("d", "e")], {"a": "A", "b": "B", "e/y": "X"}),
        (
            [move("d", "e"), copy("a", "e/a"), mkdir("e/n"), move("e", "f")],
            {"a": "A", "b": "B", "f/a": "A", "f/x": "X"},
        ),
        (
            [move("d", "e"), move(".", "rest/{name}", pattern="*")],
            {"rest/a": "A", "rest/b": "B", "e/x": "X"},
        ),
        ([delete("d"), move(".", "rest/{name}", pattern="*")], {"rest/a": "A", "rest/b": "B"}),
        ([delete("d"), replace(".", ".", "Z", pattern="*", regex=True)], {"a": "Z", "b": "Z"}),
        (
            [move("d", "v/e"), move("a", "v/a"), replace("v", ".", "Z", pattern="*", regex=True)],
            {"v/a": "Z", "b": "B", "v/e/x": "Z"},
        ),
        (
            [move("d", "e"), replace(".", "X", "XX", pattern="e/*")],
            {"a": "A", "b": "B", "e/x": "XX"},
        ),
        ([move("d", "e"), replace("e", "X", "Y", pattern="*")], {"a": "A", "b": "B", "e/x": "Y"}),
    ],
)
def test_steps_that_depend_on_each_other(client, root, steps, expected):
    make(root, {"a": "A", "b": "B", "d/x": "X"})
    assert run(client, root, *steps)[1] == expected


def test_new_folders_are_made_and_taken_back(client, root):
    reply, _ = run(client, root, mkdir("2027/q1"), mkdir("2027/q2"))
    assert (reply["count"], sorted(os.listdir(root / "2027"))) == (2, ["q1", "q2"])
    assert "change_id" not in client.fields("change_files", steps=[mkdir("2027")])


def test_a_file_never_takes_the_place_of_the_folder_that_was_made_for_it(client, root):
    make(root, {"a": "A"})
    failure = client.failure("change_files", steps=[mkdir("new"), move("a", "new")])
    assert "give new/a as `to`" in failure


def test_replies_say_what_became_of_folders(client, root):
    make(root, {"a": "", "d/cache/x": "", "d/cache/y": "", ".gitignore": "*.log", "b.log": ""})
    assert "only 1 folder" in client.failure("change_files", steps=[delete(".", pattern="cache")])
    shown = client.fields("change_files", steps=[delete(".", pattern="./*")], dry_run=True)
    assert shown["status"].startswith("Nothing was changed")
    assert shown["notes"][0].startswith("Passed over 1 folder")
    assert "b.log" in shown["notes"][1]
    assert "include_ignored" not in shown["notes"][1]
    (line,) = client.fields("change_files", steps=[delete("d")])["folders"]
    assert line.endswith("with 3 items inside")
    assert client.fields("list_changes")["changes"][0]["summary"] == f"Deleted {root / 'd'}."


def test_all_problems_are_reported_at_once_and_nothing_is_done(client, root):
    make(root, {"a": "", "b": "", "d/x.md": "", "d/e/x.md": "", ".env": "", "fine": ""})
    before = picture(root)
    steps = [
        move("fine", "moved"),
        move("a", "b"),
        move("d", "flat/{name}", pattern="*.md"),
        delete(".env"),
        delete(".", pattern="*.nothing"),
        move("missing", "c"),
        move("d", "../{name}", pattern="./*.md") | {"action": "copy"},
        move("d", "{title}", pattern="*"),
        move("d", "folder", pattern="*"),
        {"action": "copy", "path": "a"},
        delete("fine"),
        replace("d", "absent", "x", pattern="*"),
    ]
    reply = json.loads(client.call("change_files", steps=steps).content[0].text)
    causes = [
        *("never overwritten", "would both become", "deny list", "No file in", "does not exist"),
        *("outside", "{title}", "needs {name}", "needs to", "already moved", "in no text file"),
    ]
    told = {int(problem.split()[1][:-1]): problem for problem in reply["problems"]}
    assert [cause in told[number] for number, cause in enumerate(causes, 2)] == [True] * 11
    assert (picture(root), client.fields("list_changes")["changes"]) == (before, [])


def test_a_replacement_keeps_every_other_byte_and_passes_over_what_is_not_text(client, root):
    text = "Grüße aus München\r\n#todo schön #todo\nÜbung"
    saved = {name: text.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "cp1252")}
    binary = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR#todo"
    make(root, {f"v/{name}": data for name, data in saved.items()} | {"v/i": binary, "v/z": "no"})
    before = picture(root)

    reply = client.fields("change_files", steps=[replace("v", "#todo", "#tâche", pattern="*")])

    assert (reply["count"], reply["replacements"]) == (4, 8)
    assert reply["notes"] == ["Passed over 1 file: not text"]
    for name in saved:
        assert (root / "v" / name).read_bytes() == text.replace("#todo", "#tâche").encode(name)
    assert (root / "v/i").read_bytes() == binary
    client.fields("undo_change", change_id=reply["change_id"])
    assert picture(root) == before


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (r"#todo\b", "#task", "#task é\r\n#todos 2027-04-03\r\n"),
        (r"(\d+)-(\d+)-(?P<day>\d+)$", r"\g<day>.\2.\1 \$1", "#todo é\r\n#todos 03.04.2027 $1\r\n"),
        (r"^", "> ", "> #todo é\r\n> #todos 2027-04-03\r\n"),
        (r" é$", r"\né", "#todo\r\né\r\n#todos 2027-04-03\r\n"),
    ],
)
def test_a_regex_goes_by_lines_and_can_repeat_its_groups(client, root, old, new, expected):
    make(root, {"a": "#todo é\r\n#todos 2027-04-03\r\n"})
    assert run(client, root, replace("a", old, new, regex=True))[1] == {"a": expected}


def test_a_regex_finds_the_first_line_after_a_byte_order_mark(client, root):
    make(root, {"a": "\ufefftag: x\ntag: y\n".encode()})
    client.fields("change_files", steps=[replace("a", "^tag", "tags", regex=True)])
    assert files(root) == {"a": "\ufefftags: x\ntags: y\n"}


def test_a_word_boundary_never_cuts_a_word_at_an_accent(client, root):
    make(root, {"a": "#resum #resumé".encode(), "b": "用#resum。é #resum的".encode()})
    step = replace("a", r"#resum\b", "#cv", regex=True)
    assert "inside a word" in client.failure("change_files", steps=[step])
    assert "would miss" in client.failure("change_files", steps=[step | {"old_text": r"é\b"}])
    whole = replace("a", r"#resum([^\pL\pM\pN_]|$)", r"#cv\1", regex=True)
    client.fields("change_files", steps=[whole, step | {"path": "b"}])
    assert files(root) == {"a": "#cv #resumé", "b": "用#cv。é #cv的"}


@pytest.mark.parametrize(
    ("old", "new"), [("(a)", "$1"), ("(a)", r"\2"), ("(?<=a)b", ""), ("(", "")]
)
def test_a_regex_that_cannot_be_meant_is_refused(client, root, old, new):
    make(root, {"a": "ab"})
    assert "Step 1" in client.failure("change_files", steps=[replace("a", old, new, regex=True)])


def test_a_file_that_was_edited_since_its_move_goes_back_with_the_edit(client, root):
    make(root, {"a": "one", "b": "two", "c": "three"})
    job = client.fields("change_files", steps=[move(".", "d/{name}", pattern="*")])
    make(root, {"d/saved": "ONE"})
    (root / "d/saved").replace(root / "d/a")  # As an editor saves.
    client.fields("write_file", path="d/b", content="two and more")

    undone = client.fields("undo_change", change_id=job["change_id"])

    assert files(root) == {"a": "ONE", "b": "two and more", "c": "three"}
    assert "and 1 more file since the move are kept" in undone["note"]
    client.fields("undo_change", change_id=undone["change_id"])
    assert files(root) == {"d/a": "ONE", "d/b": "two and more", "d/c": "three"}


def test_another_file_that_took_a_moved_ones_name_is_not_moved_back(client, root):
    make(root, {"a": "one", "x": "other"})
    first = client.fields("change_files", steps=[move("a", "b")])["change_id"]
    client.fields("change_files", steps=[move("b", "c"), move("x", "b")])
    make(root, {"c": "edited"})
    assert "b has changed since" in client.failure("undo_change", change_id=first)
    client.fields("undo_change", change_id=first, and_later=True)
    assert files(root) == {"a": "edited", "x": "other"}


@pytest.mark.parametrize(
    ("path", "changed"),
    [("b", {"b/x", "b/s/y"}), ("b/s", {"b/s/y"}), ("a", {"a/x", "a/s/y"}), (".", None)],
)
def test_replace_finds_the_files_of_a_folder_that_an_earlier_step_copies(
    client, root, path, changed
):
    make(root, {"a/x": "old", "a/s/y": "old"})
    before = picture(root)
    steps = [copy("a", "b"), replace(path, "old", "newer", pattern="*")]
    job = client.fields("change_files", steps=steps)
    names = {"a/x", "a/s/y", "b/x", "b/s/y"}
    assert files(root) == dict.fromkeys(names, "old") | dict.fromkeys(changed or names, "newer")
    client.fields("undo_change", change_id=job["change_id"])
    assert picture(root) == before


@pytest.mark.parametrize("taken", ["d/a", "d"])
def test_an_undo_says_when_an_old_name_is_taken(client, root, taken):
    make(root, {"d/a": "one"})
    change = client.fields("change_files", steps=[move("d/a", "b")])["change_id"]
    (root / "d").rmdir()
    make(root, {taken: "new"})
    refusal = client.failure("undo_change", change_id=change)
    assert refusal.startswith(f"Another file is now at {root / taken}, ")
    (root / taken).rename(root / "c")
    client.fields("undo_change", change_id=change)
    assert files(root) == {"d/a": "one", "c": "new"}


def test_sorting_by_type_makes_one_folder_for_each_type(client, root):
    make(root, {"a.JPG": "a", "b.jpg": "b"})
    client.fields("change_files", steps=[move(".", "{ext}/{stem}.{ext}", pattern="*")])
    assert files(root) == {"jpg/a.JPG": "a", "jpg/b.jpg": "b"}


def test_another_roots_name_does_not_become_a_folder_in_the_first(connect, root):
    make(root, {"Documents/a": "a", "Downloads/b": "b"})
    client = connect(files={"roots": [root / "Documents", root / "Downloads"]})
    whole = (root / "Downloads").as_posix()
    assert f"{whole}. " in client.failure("list_files", path="Downloads")
    steps = [move(whole, "Downloads/old/{name}", pattern="*")]
    assert f"{whole}/old" in client.failure("change_files", steps=steps)
    client.fields("change_files", steps=[move("a", "./Downloads/a")])
    client.fields("change_files", steps=[move("Downloads/a", "Downloads/c")])
    assert files(root) == {"Documents/Downloads/c": "a", "Downloads/b": "b"}


def test_a_job_is_undone_whole_or_not_at_all(client, root):
    make(root, {f"v/{n}": "#todo\n\nend\n" for n in range(20)})
    job = client.fields("change_files", steps=[replace("v", "#todo", "#task", pattern="*")])
    make(root, {"v/3": "#task\n\nmore\n", "v/7": "#other\n\nend\n"})
    before = picture(root)
    assert "7 has changed since" in client.failure("undo_change", change_id=job["change_id"])
    assert picture(root) == before

    make(root, {"v/7": "#task\n\nend\n"})
    undone = client.fields("undo_change", change_id=job["change_id"])
    assert undone["summary"] == "Took back the edit to 20 files."
    assert set(files(root).values()) == {"#todo\n\nend\n", "#todo\n\nmore\n"}


def test_a_yes_covers_only_the_files_that_were_shown(client, root):
    make(root, {"a.tmp": ""})
    arguments = {"steps": [delete(".", pattern="*.tmp")]}
    shown = client.request("call_tool", "change_files", arguments, meta={"workbench/preview": True})
    make(root, {"new.tmp": ""})
    pinned = {"workbench/if_version": shown.structured_content["version"]}
    assert client.request("call_tool", "change_files", arguments, meta=pinned).is_error
    assert len(files(root)) == 2


JOB = [
    replace("d", "x", "y", pattern="*"),
    move("a", "b"),
    move("b", "a"),
    copy("d", "n/d"),
    delete("c"),
]


def test_a_failure_at_any_rename_takes_the_whole_job_back(either_state, client, root, monkeypatch):
    make(root, {"a": "A", "b": "B", "c/c": "C", "d/1": "x", "d/2": "x"})
    client.fields("list_changes")
    before, rename = picture(root), system.rename_without_replacing
    for failing in range(99):
        turns = iter(range(999))

        def faulty(*values, turns=turns, failing=failing):
            if next(turns) == failing:
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            rename(*values)

        monkeypatch.setattr(system, "rename_without_replacing", faulty)
        result = client.call("change_files", steps=JOB)
        monkeypatch.setattr(system, "rename_without_replacing", rename)
        if not result.is_error:  # A delete that cannot be set aside is copied.
            client.fields("undo_change", change_id=result.structured_content["change_id"])
        assert picture(root) == before
        if next(turns) <= failing:
            break
    assert 5 < failing < 20


def test_a_cancelled_job_is_taken_back(client, root, monkeypatch):
    make(root, {f"in/{n}": "" for n in range(300)})
    before, rename, moved = picture(root), system.rename_without_replacing, []
    midway, cancelled = threading.Event(), threading.Event()

    def watched(*values):
        moved.append(rename(*values))
        if len(moved) == 100:
            midway.set()
        if len(moved) >= 100:
            cancelled.wait(0.005)

    monkeypatch.setattr(system, "rename_without_replacing", watched)
    job = client.start("change_files", steps=[move("in", "out/{name}", pattern="*")])
    assert midway.wait(30)
    job.cancel()
    until(lambda: len(moved) >= 200 and not (root / "out").exists())
    assert (picture(root), client.fields("list_changes")["changes"]) == (before, [])


def test_the_limits_are_stated(client, root, monkeypatch):
    monkeypatch.setattr(jobs, "FILES_LIMIT", 3)
    make(root, dict.fromkeys("abcde", ""))
    assert "over 3 files" in client.failure("change_files", steps=[delete(".", pattern="*")])
    deep = "n/" * 101 + "a"
    assert "100 folders deep" in client.failure("change_files", steps=[move("a", deep)])
    assert "100 folders deep" in client.failure(
        "write_file", path=deep, content="", create_directories=True
    )


def test_a_redo_is_worded_as_the_change_that_it_makes_again(client, root):
    (root / "a").write_text("one")
    reply = client.fields("move_file", source="a", destination="b")
    for words in ("Moved back /", "Moved /", "Moved back /"):
        reply = client.fields("undo_change", change_id=reply["change_id"])
        assert reply["summary"].replace(str(root), "/").startswith(words)
