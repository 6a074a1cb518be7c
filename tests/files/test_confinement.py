import os
import sys
import threading
from pathlib import Path

import pytest
from mcp import MCPError
from mcp_types import ResourceTemplateReference

import workbench_mcp
from tests.support.trees import body, make, picture, posix_only, results
from workbench_mcp import system

pytestmark = posix_only

EDITS = [{"old_text": "S", "new_text": "s"}]


@pytest.fixture
def toolsets():
    return ["files", "sql"]


@pytest.fixture(params=["descriptors", "paths"])
def either_way(request, monkeypatch):
    """Also takes the way that Windows does, which has no folder descriptors."""
    monkeypatch.setattr(system, "HAS_DIR_FD", request.param == "descriptors")


def refusals(client, file, folder):
    """What each tool and the resource say to these paths."""
    yield client.failure("read_file", path=file)
    yield client.failure("write_file", path=file, content="x", create_directories=True)
    yield client.failure("write_file", path=file, content="x", append=True)
    yield client.failure("edit_file", path=file, edits=EDITS, dry_run=True)
    yield client.failure("copy_file", source=file, destination="stolen")
    yield client.failure("search_files", base_path=file, content_query="SECRET")
    yield client.failure("list_changes", path=file)
    yield client.failure("run_query", database=file, sql="SELECT 1")
    if folder:
        yield client.failure("list_directory", path=folder)
        yield client.failure("list_files", path=folder)
        yield client.failure("search_files", base_path=folder, name_pattern="*")
        yield client.failure("move_file", source=f"{folder}/s.txt", destination="stolen")
        yield client.failure("move_file", source="mine", destination=f"{folder}/new")
        yield client.failure("copy_file", source="mine", destination=f"{folder}/new")
        yield client.failure("delete_file", path=f"{folder}/s.txt")
    with pytest.raises(MCPError) as refused:
        client.request("read_resource", f"file://{file}")
    yield str(refused.value)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    "way", ["../outside", "{tmp}/outside", "{tmp}/root-sibling", "link", "link/../outside", "hop"]
)
def test_no_tool_or_resource_gets_outside(client, root, tmp_path, way):
    make(tmp_path, {"outside/s.txt": "SECRET", "root-sibling/s.txt": "SECRET", "root/mine": "x"})
    (root / "link").symlink_to(tmp_path / "outside")
    (root / "hop").symlink_to("link")
    before = picture(tmp_path / "outside"), picture(tmp_path / "root-sibling"), picture(root)
    folder = way.format(tmp=tmp_path)
    for refusal in refusals(client, f"{folder}/s.txt", folder):
        assert "outside the allowed roots" in refusal
    assert before == (
        picture(tmp_path / "outside"),
        picture(tmp_path / "root-sibling"),
        picture(root),
    )


@pytest.mark.usefixtures("either_way")
def test_walks_do_not_follow_links_out(client, root, tmp_path):
    make(tmp_path, {"outside/s.txt": "SECRET"})
    (root / "folder").symlink_to(tmp_path / "outside")
    (root / "file").symlink_to(tmp_path / "outside/s.txt")
    (root / "dangling").symlink_to(tmp_path / "outside/new")
    for path in ("file", "dangling"):
        assert all("outside the allowed roots" in text for text in refusals(client, path, None))
    assert results(client.text("search_files", content_query="SECRET")) == []
    assert results(client.text("search_files", name_pattern="s.txt")) == []
    assert "s.txt" not in client.text("list_files", path=".", recursive=True)
    assert "s.txt" not in client.text("list_directory", path=".", depth=5)
    assert "file:" not in str(client.request("list_resources"))


@pytest.mark.usefixtures("either_way")
def test_links_that_stay_inside_work(client, root):
    make(root, {"real/a.txt": "old"})
    (root / "alias").symlink_to("real")
    (root / "a").symlink_to(root / "real/a.txt")
    (root / "loop").symlink_to("loop")
    assert body(client.text("read_file", path="alias/../real/a.txt")) == "old"
    client.fields("write_file", path="a", content="new")
    assert ((root / "a").is_symlink(), (root / "real/a.txt").read_text()) == (True, "new")
    assert "alias -> real" in client.text("list_directory", path=".")
    assert "loop of links" in client.failure("read_file", path="loop")


def test_a_relative_path_starts_at_the_first_root_not_the_working_directory(
    client, root, tmp_path, monkeypatch
):
    make(tmp_path, {"a": "outside", "root/a": "inside"})
    monkeypatch.chdir(tmp_path)
    assert body(client.text("read_file", path="a")) == "inside"


@pytest.mark.slow
def test_a_folder_swapped_for_a_link_never_leaks(client, root, tmp_path):
    make(tmp_path, {"outside/a": "SECRET", "root/real/a": "harmless"})
    (root / "link").symlink_to(tmp_path / "outside")
    done = threading.Event()

    def swap():
        while not done.is_set():
            for name in ("real", "link"):
                os.rename(root / name, root / "d")
                os.rename(root / "d", root / name)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        replies = [client.call("read_file", path="d/a") for _ in range(600)]
        replies += (client.call("search_files", content_query="E") for _ in range(60))
    finally:
        done.set()
        swapper.join()
    texts = [reply.content[0].text for reply in replies]
    assert any("harmless" in text for text in texts)
    assert not any("SECRET" in text or "unexpectedly" in text for text in texts)


@pytest.mark.parametrize(
    "name",
    [
        ".env",
        "app/.ENV.local",
        ".ssh/known_hosts",
        "id_ed25519",
        ".env-prod",
        "tls/site.key",
        ".aws/credentials",
        "a.secret",
    ],
)
def test_secrets_are_hidden_from_everything(connect, root, name):
    client = connect(files={"deny": ["*.secret"]})
    make(root, {name: "SECRET"})
    (root / "innocent").symlink_to(root / name)
    for path in (name, "innocent"):
        assert all("deny list" in text for text in refusals(client, path, None))
    assert "deny list" in client.failure("delete_file", path=name)
    assert "deny list" in client.failure("move_file", source=name, destination="plain")
    seen = [
        client.text("search_files", content_query="SECRET", include_ignored=True),
        client.text("search_files", name_pattern="*", include_ignored=True),
        client.text("list_files", path=".", recursive=True, include_ignored=True),
        client.text("list_directory", path=".", depth=9),
        client.failure("read_file", path=f"{Path(name).parent}/x/../{Path(name).name[1:]}x"),
        str(client.request("list_resources")),
    ]
    assert not any(Path(name).name in text or "SECRET" in text for text in seen)
    assert "Skipped 1 on the deny list" in seen[0]
    template = ResourceTemplateReference(uri="file://{+path}")
    typed = {"name": "path", "value": f"{root / name}"[:-1]}
    assert client.request("complete", template, typed).completion.values == []


def test_examples_public_keys_and_the_users_exceptions_are_visible(connect, root):
    files = [".env.example", "id_rsa.pub", "talk.key", "environment.md"]
    make(root, dict.fromkeys([*files, "other.key"], "x"))
    client = connect(files={"allow": ["talk.key"]})
    assert results(client.text("list_directory", path=".")) == sorted(files)


def test_a_users_pattern_is_not_matched_against_folders_above_the_root(connect, root):
    make(root, {"a": "x", "private/b": "x", "deep/private/b": "x"})
    client = connect(files={"deny": [root.parent.name, "private/"]})
    assert results(client.text("list_directory", path=".", depth=3)) == ["deep/", "a"]


def test_a_denied_path_may_be_given_through_a_link(connect, root, tmp_path):
    make(root, {"private/a": "x", "tax/a.txt": "x", "tax/b.md": "x"})
    (tmp_path / "alias").symlink_to(root)
    client = connect(files={"deny": [f"{tmp_path}/alias/private", f"{tmp_path}/alias/tax/*.txt"]})
    assert results(client.text("list_directory", path=".", depth=2)) == ["tax/", "  b.md"]


def test_workbenchs_own_files_are_hidden_even_from_allow(connect, tmp_path, home):
    make(tmp_path, {"home/config.toml": "", "elsewhere.toml": ""})
    files = {"roots": [tmp_path], "allow": ["*"]}
    client = connect(files=files, config_file=tmp_path / "elsewhere.toml")
    client.fields("write_file", path="a", content="x")
    for path in ("home/config.toml", "home/state/workbench.sqlite", "elsewhere.toml"):
        assert "deny list" in client.failure("read_file", path=path)
    assert results(client.text("list_directory", path=".")) == ["root/", "a"]


@pytest.mark.parametrize(
    "name",
    [
        ".git/hooks/pre-commit",
        "sub/.GIT/config",
        ".bashrc",
        ".cursor/mcp.json",
        ".codex/config.toml",
    ],
)
def test_files_that_run_code_can_be_read_but_not_changed(client, root, name):
    make(root, {"mine": "x"})
    assert "run code" in client.failure(
        "write_file", path=name, content="x", create_directories=True
    )
    assert "run code" in client.failure("copy_file", source="mine", destination=name)
    assert "run code" in client.failure("move_file", source="mine", destination=name)
    make(root, {name: "S"})
    (root / "alias").symlink_to(root / name)
    assert "run code" in client.failure("edit_file", path="alias", edits=EDITS)
    assert "run code" in client.failure("delete_file", path=name)
    assert body(client.text("read_file", path=name)) == "S"


def test_workbenchs_installation_cannot_be_changed(connect):
    package = Path(workbench_mcp.__file__).parent
    client = connect(files={"roots": [package, sys.prefix]})
    for path in (
        package / "new.py",
        Path(os.__file__).with_name("x"),
        Path(sys.executable).with_name("x"),
    ):
        # A preview, so that a broken guard could still do no harm.
        arguments = {"path": str(path), "content": ""}
        result = client.request(
            "call_tool", "write_file", arguments, meta={"workbench/preview": True}
        )
        assert result.is_error


def test_a_dotfile_kept_under_another_name_is_still_guarded(connect, root, monkeypatch):
    make(root, {"dotfiles/bashrc": "S", "dotfiles/keys/config": "SECRET"})
    (root / ".bashrc").symlink_to("dotfiles/bashrc")
    (root / ".ssh").symlink_to("dotfiles/keys")
    monkeypatch.setenv("HOME", str(root))
    client = connect()
    assert "run code" in client.failure("edit_file", path="dotfiles/bashrc", edits=EDITS)
    assert results(client.text("search_files", content_query="SECRET")) == []


@pytest.mark.parametrize("inside", ["deep/.env", ".git/HEAD", ".npmrc"])
@pytest.mark.parametrize("rules", [{}, {"deny": ["some/where"]}], ids=["by name", "by place"])
def test_a_folder_takes_its_guarded_files_along_and_they_stay_guarded(connect, root, inside, rules):
    make(root, {f"project/{inside}": "SECRET", "project/a": "x"})
    client, before = connect(files=rules), picture(root)
    assert "deny list" in client.failure("copy_file", source="project", destination="b")

    moved = client.fields("move_file", source="project", destination="old/b")
    assert "deny list" in client.failure("write_file", path=f"old/b/{inside}", content="x")
    deleted = client.fields("delete_file", path="old/b", recursive=True)

    shown = str(client.fields("list_changes", change_id=deleted["change_id"]))
    assert ("SECRET" in shown, ".env" in shown, ".npmrc" in shown) == (False, False, False)
    client.fields("undo_change", change_id=moved["change_id"], and_later=True)
    assert picture(root) == before


def test_a_folder_cannot_carry_a_file_out_of_the_place_that_guards_it(connect, root):
    make(root, {"tax/2026/a.txt": "SECRET", "project/.env": "SECRET", "x/.vscode/tasks.json": "S"})
    client = connect(files={"deny": [f"{root}/tax/**/*.txt"], "allow": [f"{root}/public/**"]})
    before = picture(root)
    for source, destination in (("tax", "b"), ("project", "public/p"), ("x/.vscode", ".vscode")):
        assert "deny list" in client.failure("move_file", source=source, destination=destination)
    assert picture(root) == before
    client.fields("move_file", source="tax/2026", destination="tax/old")


def test_a_keynote_deck_is_not_a_private_key(client, root):
    deck = b"PK\x03\x04 Index/Document.iwa"
    make(root, {"talk.key": deck, "old.key/Index.zip": deck, "server.key": "-----BEGIN SECRET"})
    before = picture(root)
    assert results(client.text("list_directory", path=".")) == ["old.key/", "talk.key"]
    assert "deny list" in client.failure("move_file", source="server.key", destination="a.key")
    assert "deny list" in client.failure("write_file", path="new.key", content="PK\x03\x04")

    steps = [{"action": "move", "path": ".", "pattern": "./*.key", "to": "Talks/{name}"}]
    first = client.fields("change_files", steps=steps)
    client.fields("move_file", source="old.key", destination="Talks/old.key")
    client.fields("delete_file", path="Talks/talk.key")
    client.fields("undo_change", change_id=first["change_id"], and_later=True)
    assert (first["count"], picture(root)) == (1, before)


def test_a_rename_cannot_carry_a_file_into_or_out_of_a_guarded_place(client, root):
    make(root, {"draft/config.toml": "x", ".docker/config.json": "SECRET"})
    (root / "alias").symlink_to("draft")
    assert "deny list" in client.failure("move_file", source="draft", destination=".codex")
    assert "deny list" in client.failure("move_file", source="alias", destination=".codex")
    assert "deny list" in client.failure("move_file", source=".docker", destination="plain")


def test_undo_obeys_todays_deny_list(connect, root):
    make(root, {"d/a.secret": "SECRET", "b.secret": "SECRET"})
    lax, strict = connect(), connect(files={"deny": ["*.secret"]})
    folder = lax.fields("delete_file", path="d", recursive=True)["change_id"]
    file = lax.fields("delete_file", path="b.secret")["change_id"]
    assert "no change" in strict.failure("undo_change", change_id=file)
    assert [change["id"] for change in strict.fields("list_changes")["changes"]] == [folder]
    strict.fields("undo_change", change_id=folder)
    assert "deny list" in strict.failure("read_file", path="d/a.secret")
    assert not (root / "b.secret").exists()


def test_a_read_only_root_is_read_and_copied_from_but_never_changed(connect, root):
    make(root, {"above/docs/a": "S", "mine": "x"})
    earlier = connect().fields("write_file", path="above/docs/b", content="x")["change_id"]
    client = connect(files={"read_only_roots": [root / "above/docs"]})
    before = picture(root)
    for refusal in (
        client.failure("write_file", path="above/docs/new", content="x"),
        client.failure("write_file", path="above/DOCS/new", content="x", create_directories=True),
        client.failure("edit_file", path="above/docs/a", edits=EDITS),
        client.failure("move_file", source="above/docs/a", destination="b"),
        client.failure("move_file", source="mine", destination="above/docs/c"),
        client.failure("undo_change", change_id=earlier),
    ):
        assert "read-only root" in refusal
    assert "holds one" in client.failure("delete_file", path="above", recursive=True)
    assert "is a root" in client.failure("delete_file", path=".", recursive=True)
    assert picture(root) == before
    client.fields("copy_file", source="above/docs/a", destination="copy")
    assert "(read-only)" in client.text("list_directory")
