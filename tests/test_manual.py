"""The manual says what the code does, and its examples run."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from docs.generate import pages
from tests.support.processes import workbench
from tests.support.scripted_model import scripted_model
from workbench_mcp import Settings
from workbench_mcp.cli.main import _build_app
from workbench_mcp.settings.model import VARIABLES

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md"))]

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def commands(page):
    for block in blocks(page, "sh"):
        for line in re.findall(r"(?:^|\| |uv run |=\$\()workbench (.*)", block, re.M):
            yield shlex.split(re.split(r" [>|] | &$|\)$", line)[0], comments=True)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_is_what_the_code_generates():
    for file, text in pages().items():
        assert file.read_text("utf-8") == text, "Run: python docs/generate.py"


def test_the_readme_lists_every_page_and_the_example_every_variable():
    readme = PAGES[0].read_text("utf-8")
    names = [page.relative_to(PROJECT).as_posix() for page in PAGES[1:]]
    assert [name for name in names if f"({name})" not in readme] == []
    example = (PROJECT / ".env.example").read_text("utf-8")
    assert {*re.findall(r"^(\w+)=", example, re.M)} == {*VARIABLES}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_example_of_a_config_loads(home):
    examples = [block for page in PAGES for block in blocks(page, "toml")]
    assert examples
    for example in examples:
        (home / "config.toml").write_text(example, "utf-8")
        variables = dict.fromkeys(re.findall(r"\$\{(\w+)\}", example), "https://example.com")
        Settings(home=home, environ=variables)


def test_every_command_shown_is_one_that_the_program_takes():
    shown = [words for page in PAGES for words in commands(page)]
    assert len(shown) > 20
    for words in shown:
        command = typer.main.get_command(_build_app())
        rest = ["chat", *words] if words[0].startswith("-") else words
        while hasattr(command, "commands"):
            command, rest = command.commands[rest[0]], rest[1:]
        command.make_context(shlex.join(words), rest)


@pytest.mark.slow
def test_the_readmes_commands_run_in_order(tmp_path, monkeypatch):
    for folder in ("Documents", "Downloads"):
        (tmp_path / folder).mkdir()
    for name in ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    printed = {}
    with scripted_model() as model:
        monkeypatch.setenv("OLLAMA_HOST", model.url)
        for words in commands(PAGES[0]):
            if words == ["demo"]:  # It has a test of its own.
                continue
            done = workbench(*(word.replace("~", str(tmp_path)) for word in words), cwd=tmp_path)
            assert done.returncode == 0, done.stdout + done.stderr
            printed[" ".join(words[:2])] = done.stdout

    assert "todo.md" in printed["changes"]
    assert not (tmp_path / "Documents" / "todo.md").exists()
    assert "host claude-desktop: The entry" in printed["doctor"]
