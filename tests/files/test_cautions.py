"""Which files are other people's text, and which changes no standing yes covers."""

import os
import sys

import pytest

from tests.support.trees import make
from workbench_mcp.calls import PREVIEW_KEY, UNTRUSTED_KEY

IMAGE = "![](https://example.com/p.png?d=secret)"


def is_marked(client, tool, **arguments):
    return UNTRUSTED_KEY in (client.call(tool, **arguments).meta or {})


def preview(client, tool, **arguments):
    return client.request("call_tool", tool, arguments, meta={PREVIEW_KEY: True}).structured_content


def cautions(client, tool, **arguments):
    return " ".join(preview(client, tool, **arguments).get("cautions", ()))


def on_write(client, path, content="x", **more):
    return cautions(
        client, "write_file", path=path, content=content, create_directories=True, **more
    )


def test_downloads_and_mail_are_other_peoples_text_however_they_are_read(client, root):
    foreign = ["Downloads/a/b.txt", "x/downloads/c", "m.eml", "in.mbox", "Mail/cur/1", "Inbox"]
    make(root, dict.fromkeys([*foreign, "own.txt", "new/own"], "Subject: word\n\nword\n"))
    make(root, dict.fromkeys(["Mail/new/2", "Mail/tmp/3", "Inbox.msf"], ""))
    if sys.platform != "win32":  # There a link needs a privilege.
        (root / "link").symlink_to(root / foreign[0])
        foreign.append("link")
    for path in [*foreign, "own.txt", "new/own"]:
        marks = {
            is_marked(client, "read_file", path=path),
            is_marked(client, "read_file", path="own.txt", also=[path]),
            is_marked(client, "search_files", base_path=path, content_query="word"),
        }
        assert marks == {path in foreign}, path

    path, swap = foreign[0], {"old_text": "Subject", "new_text": "Title"}
    steps = [{"action": "replace", "path": "Downloads", "pattern": "*", **swap}]
    assert is_marked(client, "change_files", steps=steps, dry_run=True)
    assert is_marked(client, "edit_file", path=path, edits=[swap])
    change = client.fields("delete_file", path=path)["change_id"]
    assert is_marked(client, "list_changes", change_id=change)
    assert is_marked(client, "undo_change", change_id=change, dry_run=True)


def test_so_are_their_rows(connect, root):
    make(root, dict.fromkeys(["Downloads/a.csv", "a.csv"], "name,count\nword,1\n"))
    client, query = connect(toolsets=["sql"]), {"sql": "SELECT * FROM a"}
    assert not is_marked(client, "run_query", **query, database="a.csv")
    assert is_marked(client, "run_query", **query, tables=[{"name": "a", "source": "*/a.csv"}])
    assert is_marked(client, "run_query", **query, database="Downloads/a.csv")
    assert is_marked(client, "describe_schema", database="Downloads")


def test_tidying_downloads_reads_nobodys_text(client, root):
    make(root, {"Downloads/a.txt": "word"})
    assert not is_marked(client, "list_files", path="Downloads")
    assert not is_marked(client, "search_files", content_query="absent")
    assert not is_marked(client, "move_file", source="Downloads/a.txt", destination="a.txt")


def test_a_file_stays_other_peoples_wherever_it_is_moved_or_copied(client, connect, root):
    files = ["Downloads/a", "Downloads/kit/deep/b", "Downloads/c", "m.eml", "own", "mine/own"]
    make(root, dict.fromkeys(files, "Subject: word\n\nword\n"))

    def marked(client=client):
        paths = (each.relative_to(root).as_posix() for each in root.rglob("*") if each.is_file())
        return {path for path in paths if is_marked(client, "read_file", path=path)}

    def move(*pairs):
        steps = [{"action": "move", "path": path, "to": to} for path, to in pairs]
        return client.fields("change_files", steps=steps)["change_id"]

    client.fields("copy_file", source="Downloads/a", destination="copy")
    move(("Downloads/a", "mine/a"), ("Downloads/kit", "kit"), ("m.eml", "m.txt"))
    change = move(("mine", "old"), ("Downloads", "In"), ("copy", "own"), ("own", "copy"))
    assert marked(connect()) == {"own", "old/a", "kit/deep/b", "m.txt", "In/c"}

    client.fields("undo_change", change_id=change)
    change = client.fields("delete_file", path="kit", recursive=True)["change_id"]
    client.fields("undo_change", change_id=change)
    client.fields("delete_file", path="m.txt")
    client.fields("write_file", path="m.txt", content="My own.")
    assert marked() == {"copy", "mine/a", "kit/deep/b", "Downloads/c"}
    assert is_marked(client, "search_files", base_path="kit", content_query="word")


@pytest.mark.skipif(sys.platform != "linux", reason="sets the mark as Linux keeps it")
def test_a_browsers_mark_goes_with_the_file(client, root):
    make(root, {"a": "word", "b": "word", "b:Zone.Identifier": "[ZoneTransfer]"})
    assert is_marked(client, "read_file", path="b")
    try:
        os.setxattr(root / "a", "user.xdg.origin.url", b"https://example.com/a")
    except OSError:
        return  # This disk keeps no attributes.
    client.fields("move_file", source="a", destination="c")
    assert is_marked(client, "read_file", path="c")


def test_what_leaves_the_machine_or_is_run_says_so(client, root):
    make(root, {"tool": "", "notes.txt": "", "Shared/.stfolder": ""})
    for name in ("tool", "notes.txt"):
        (root / name).chmod(0o755)
    expected = {
        "synced folder": "Dropbox/a|OneDrive - Acme/b/a|Library/Mobile Documents/a"
        "|My Drive/a|Shared/a",
        "is a program": "Makefile|p/package.json|t/CONFTEST.py|.github/workflows/ci.yml|a.pth|a.sh"
        "|.husky/pre-commit|compose.yaml" + "|tool" * (sys.platform != "win32"),
        "instructions": "AGENTS.md|p/CLAUDE.md|.cursor/rules/a|.github/copilot-instructions.md",
    }
    for reason, paths in expected.items():
        for path in paths.split("|"):
            assert reason in on_write(client, path), path
    assert "is a script" in on_write(client, "job", "#!/bin/sh\n")
    for path in ("notes.txt", "src/main.py", "example.com/index.md", "Dropbox notes.md"):
        assert not on_write(client, path, "See [this](https://example.com). ![](a.png)"), path


def test_nor_can_it_be_prepared_under_another_name_or_in_pieces(client, root):
    make(
        root,
        {"a": "all:", "d/conftest.py": "", "half.md": "![](ht", "old.md": f"{IMAGE}\n\nText\n"},
    )
    assert "Makefile" in cautions(client, "move_file", source="a", destination="Makefile")
    assert "e/conftest.py" in cautions(client, "copy_file", source="d", destination="e")
    assert "remote image" in on_write(client, "half.md", "tps://example.com/x)", append=True)
    assert "remote image" in on_write(client, "wide.md", IMAGE, encoding="utf-16")

    def on_edit(old, new):
        return cautions(
            client, "edit_file", path="old.md", edits=[{"old_text": old, "new_text": new}]
        )

    assert ("d=more" in on_edit("secret", "more"), on_edit("Text", "Words")) == (True, "")


def test_a_rule_answers_for_the_place_that_it_names_and_not_for_what_is_put_there(connect, root):
    by_path = connect(rules=[{"path": str(root / "Dropbox"), "action": "allow"}])
    by_tool = connect(rules=[{"tool": "write_file", "action": "allow"}])
    (root / "Dropbox").mkdir()
    assert preview(by_path, "write_file", path="Dropbox/a.md", content="x")["allowed"]
    assert "allowed" not in preview(by_tool, "write_file", path="Dropbox/a.md", content="x")
    assert "allowed" not in preview(by_path, "write_file", path="Dropbox/a.md", content=IMAGE)
    assert "allowed" not in preview(by_path, "write_file", path="Dropbox/AGENTS.md", content="x")
