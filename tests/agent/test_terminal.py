"""The chat on a terminal, key by key."""

import pytest

from tests.agent.cafe_server import cafe
from tests.agent.calls import write
from tests.support.terminal import at_terminal
from tests.support.wire import Call

pytestmark = pytest.mark.slow

UP, TAB, CTRL_C, CTRL_D = "\x1b[A", "\t", "\x03", "\x04"
READY = "\x1b[?2004h"  # The editor asks for pastes to be bracketed each time that it starts.


def test_a_yes_covers_only_the_version_that_was_shown(model, server, folder):
    (file := folder / "a.txt").write_text("old\n")
    model.will(write(file), write(file))
    model.will(lambda seen: f"Written: **{seen.result['ok']}** \x1b]0;title\x07")
    with at_terminal("chat", "--url", server.url) as chat:
        chat.shows(READY)
        chat.type("Change it\ryes\r")  # Typed ahead, this is the next message.
        chat.shows("Allow?")
        chat.type(CTRL_C)
        chat.shows("+new")
        file.write_text("edited meanwhile\n")
        chat.type("y\r")
        chat.shows("title")
        chat.type("/quit\r")
        assert chat.exit_status() == 0
    assert file.read_text() == "edited meanwhile\n"
    assert model.seen[-1].texts("user") == ["Change it", "yes"]
    assert b"\x1b[1mFalse" in chat.screen
    assert b"\x1b]0;" not in chat.screen


def test_a_paste_is_one_message_and_the_next_chat_recalls_it(model, server):
    model.will("One.", "Two.")
    with at_terminal("chat", "--url", server.url) as chat:
        chat.shows(READY)
        chat.type("\x1b[200~first\r/second\x1b[201~\x1b\rthird\r")
        chat.shows("Tokens:")
        chat.shows(READY)
        chat.type(CTRL_D)
        chat.shows("--resume")
        assert chat.exit_status() == 0
    with at_terminal("chat", "--url", server.url) as chat:
        chat.shows(READY)
        chat.shows(">")
        chat.type(UP)
        chat.shows("third")
        chat.type("\r")
        chat.shows("Tokens:")
    assert [seen.texts("user") for seen in model.seen] == [["first\n/second\nthird"]] * 2


def test_tab_completes_commands_tools_prompts_and_their_arguments(model, server):
    model.will("Done.")
    with at_terminal("chat", "--url", server.url) as chat:
        chat.shows(READY)
        for begun, rest in [("/ca", "ll"), (" run_q", "uery"), (" sq", "l=")]:
            chat.type(begun + TAB)
            chat.shows(rest)
        chat.type("'SELECT 1234 * 2 AS n'\r")
        chat.shows("2468")
        chat.shows(READY)
        for begun, rest in [("/prompt customer_h", "ealth_check"), (" cust", "omer=")]:
            chat.type(begun + TAB)
            chat.shows(rest)
        chat.type("Acme\r")
        chat.shows("Tokens:")
    assert "Acme" in model.seen[0].texts("user")[0]


def test_a_roots_instructions_a_completed_path_and_a_servers_form(model, home, root):
    (root / "AGENTS.md").write_text("Use tabs.")
    (root / "my notes.txt").write_text("Buy rye.")
    model.will(Call("cafe__order"), lambda seen: seen.texts("tool")[-1])
    with cafe(home), at_terminal("chat", "--root", root, "--toolsets=files") as chat:
        chat.shows(READY)
        chat.type("See @my" + TAB)
        chat.shows("notes.txt")
        chat.type("\r")
        chat.shows("Use tabs.")
        steps = {"Accept?": "y", "Allow?": "y", "cafe asks": None, "[n]o:": "y", "coffee]": "tea"}
        for prompt, keys in (steps | {"Cups": "2", "Milk": "", "Note": ""}).items():
            chat.shows(prompt)
            chat.type("" if keys is None else f"{keys}\r")
        chat.shows("Context:")
    assert model.seen[0].system.endswith("Use tabs.")
    assert "Buy rye." in model.seen[0].texts("user")[0]
    assert model.seen[1].result == {"drink": "tea", "cups": 2, "milk": False, "note": ""}
