"""No tool changes a file that `[servers.*]` names."""

import os

import pytest

from tests.support.trees import body, make, picture, posix_only

pytestmark = posix_only

EDITS = [{"old_text": "1", "new_text": "2"}]


@pytest.fixture
def naming(connect, root, monkeypatch):
    """A client of a server whose config, in the root, has this command line."""
    monkeypatch.setenv("HOME", str(root))
    make(root, {"workbench.toml": ""})

    def start(*words, **server):
        command, *args = (word.replace("ROOT", str(root)) for word in words)
        return connect(
            files={"allow": ["*.py"]},
            config_file=root / "workbench.toml",
            servers={"other": {"command": command, "args": args, **server}},
        )

    return start


@pytest.mark.parametrize(
    "words",
    [
        ["ROOT/tools/run.py"],
        ["~/tools/run.py"],
        ["python", "-u", "ROOT/tools/run.py"],
        ["python", "tools/../tools/run.py"],
        ["runner", "--script=~/tools/run.py"],
        ["runner", "--import", "file://ROOT/tools/r%75n.py"],
        ["fastmcp", "run", "tools/run.py:app"],
        ["uv", "--directory", "ROOT/tools", "run", "run.py"],
        ["uv", "--directory=ROOT/tools", "run", "run.py"],
        ["sh", "-c", "cd tools && exec python 'run.py'"],
    ],
)
def test_a_named_script_is_read_but_never_changed(naming, root, words):
    make(root, {"tools/run.py": "1", "mine": "x"})
    client, before = naming(*words), picture(root)
    for refusal in (
        client.failure("write_file", path="tools/run.py", content="x"),
        client.failure("write_file", path="tools/RUN.py", content="x", append=True),
        client.failure("edit_file", path="tools/run.py", edits=EDITS),
        client.failure("move_file", source="tools/run.py", destination="away"),
        client.failure("move_file", source="tools", destination="away"),
        client.failure("delete_file", path="tools/run.py"),
        client.failure("delete_file", path="tools", recursive=True),
    ):
        assert "deny list for changes" in refusal
    assert picture(root) == before
    assert "1" in body(client.text("read_file", path="tools/run.py"))
    client.fields("copy_file", source="tools/run.py", destination="run.py.old")
    client.fields("write_file", path="tools/notes.txt", content="x")


def test_a_missing_script_cannot_be_supplied(naming, connect, root):
    make(root, {"tools/run.py": "1", "mine/run.py": "x"})
    (root / "link").symlink_to("mine")
    deleted = connect().fields("delete_file", path="tools", recursive=True)["change_id"]
    client, before = naming("runner", "tools/run.py"), picture(root)
    for refusal in (
        client.failure("write_file", path="tools/run.py", content="x", create_directories=True),
        client.failure("write_file", path="tools/run.py/a", content="x", create_directories=True),
        client.failure("copy_file", source="mine", destination="tools"),
        client.failure("move_file", source="mine", destination="tools"),
        client.failure("move_file", source="link", destination="tools"),
        client.failure("undo_change", change_id=deleted),
    ):
        assert "deny list" in refusal
    assert picture(root) == before


def test_a_script_is_guarded_under_every_name(naming, connect, root):
    make(root, {"v1.0/run.py": "0"})
    written = connect().fields("write_file", path="v1.0/run.py", content="1")["change_id"]
    (root / "stable").symlink_to("v1.0")
    (root / "current").symlink_to("stable")
    os.link(root / "v1.0/run.py", root / "twin")
    client, before = naming("python", "current/run.py"), picture(root)
    for refusal in (
        client.failure("write_file", path="v1.0/run.py", content="x"),
        client.failure("write_file", path="twin", content="x"),
        client.failure("delete_file", path="current"),
        client.failure("move_file", source="stable", destination="away"),
        client.failure("undo_change", change_id=written),
    ):
        assert "deny list" in refusal
    assert picture(root) == before
    client.fields("write_file", path="current/notes.txt", content="x")


@pytest.mark.parametrize("whose", ["ours", "its own"])
def test_a_command_on_the_path_is_neither_changed_nor_shadowed(naming, root, monkeypatch, whose):
    make(root, {"first/other": "", "second/tool": "1"})
    path = f"{root}/first:{root}/second"
    if whose == "ours":
        monkeypatch.setenv("PATH", path)
    client = naming("tool", env={} if whose == "ours" else {"PATH": path})
    for file in ("first/tool", "second/tool"):
        assert "deny list" in client.failure("write_file", path=file, content="x")
    client.fields("write_file", path="first/other", content="x")


@pytest.mark.parametrize(("command", "entry"), [("python3", "__main__.py"), ("node", "index.js")])
def test_a_folder_that_is_run_keeps_its_entry_point(naming, root, command, entry):
    make(root, {f"app/{entry}": "1"})
    assert "deny list" in naming(command, "app").failure("delete_file", path=f"app/{entry}")


def test_a_folder_of_data_stays_writable(naming, root):
    make(root, {"notes.d/a": "1"})
    client = naming("npx", "-y", "@example/files", "ROOT", "~/notes.d", "--also=ROOT/later")
    for path in ("a", "notes.d/a", "notes.d/index.js", "later/a"):
        client.fields("write_file", path=path, content="x", create_directories=True)
    client.fields("move_file", source="notes.d", destination="renamed")
