import pytest
from mcp import MCPError
from mcp_types import ResourceTemplateReference

from tests.support.trees import make


def test_the_list_pages_through_every_text_file_once(connect, root, tmp_path):
    files = [f"root/{folder}f{n}.md" for folder in ("", "a/", "a/b/", "a-b/") for n in range(120)]
    files += ["second/z 100%.txt"]
    make(tmp_path, dict.fromkeys(files, "text") | {"root/blob": bytes(99), "root/.env": "x"})
    client = connect(files={"roots": [root, tmp_path / "second"]}, toolsets=["files", "sql"])
    pages = [client.request("list_resources")]
    while pages[-1].next_cursor:
        pages.append(client.request("list_resources", cursor=pages[-1].next_cursor))
    listed = [resource.uri for page in pages for resource in page.resources]
    assert len(pages) == 3
    assert sorted(listed) == sorted(
        ["db://schema", *((tmp_path / file).as_uri() for file in files)]
    )
    assert client.request("read_resource", listed[-1]).contents[0].text == "text"


def test_a_long_file_is_cut_and_says_how_to_continue(client, root):
    make(root, {"a": "line\n" * 20_000})
    (content,) = client.request("read_resource", (root / "a").as_uri()).contents
    assert len(content.text) <= 40_000
    assert content.text.endswith("continue with start_line=7401, using read_file]")


def test_a_binary_file_and_a_false_cursor_are_refused(client, root):
    make(root, {"blob": bytes(99)})
    with pytest.raises(MCPError, match="binary"):
        client.request("read_resource", (root / "blob").as_uri())
    with pytest.raises(MCPError, match="not a cursor"):
        client.request("list_resources", cursor="nonsense")


def test_paths_complete(client, root):
    make(root, {"notes/a.md": "", "Novel.txt": "", "other": ""})

    def complete(value):
        template = ResourceTemplateReference(uri="file://{+path}")
        return client.request(
            "complete", template, {"name": "path", "value": value}
        ).completion.values

    assert complete("") == [f"{root}/"]
    assert complete(f"{root}/no") == [f"{root}/notes/", f"{root}/Novel.txt"]
    assert complete("notes/") == ["notes/a.md"]
