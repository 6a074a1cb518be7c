"""`workbench chat`: reads a line, answers it, and outlives whatever goes wrong."""

import re
from collections.abc import Callable
from functools import partial

from mcp import MCPError
from rich.text import Text

import workbench_mcp
from workbench_mcp.agent.failures import AgentFailure
from workbench_mcp.cli.chat.keyboard import Keyboard, NobodyToAsk
from workbench_mcp.cli.chat.options import AgentOptions
from workbench_mcp.cli.chat.screen import Screen
from workbench_mcp.cli.chat.session import SHORT_ID, Session, open_session
from workbench_mcp.cli.chat.slash import SlashCommands
from workbench_mcp.cli.chat.turns import Turns
from workbench_mcp.cli.terminal import inert, print_error
from workbench_mcp.errors import SettingsError, ToolFailure
from workbench_mcp.settings import Settings

# "/etc/hosts, what is it?" is a question.
_COMMAND = re.compile(r"/(\w*)(?:\s+(.*))?", re.DOTALL)


def run_chat(options: AgentOptions, settings: Settings) -> int:
    screen = Screen()
    keyboard = Keyboard(screen)
    confirm = keyboard.confirm if keyboard.is_terminal else None
    with open_session(options, settings, confirm) as session:
        turns = Turns(session, screen, keyboard)
        try:
            _greet(session, screen)
            turns.open_outside()
        except AgentFailure as failure:
            print_error(str(failure))
            return 1
        commands = SlashCommands(session, screen, turns)
        keyboard.set_up_editing(session.saved, commands.choices)

        status = _outlive(turns.resume, screen) if session.conversation_id else None
        while status is None:
            try:
                line = keyboard.message().strip()
            except EOFError:
                status = 0
            except KeyboardInterrupt:
                if not keyboard.is_terminal:
                    raise
                screen.note("Ctrl-D or /quit leaves.")
            else:
                if command := _COMMAND.fullmatch(line):
                    status = _outlive(partial(commands.run, command[1], command[2] or ""), screen)
                elif line:
                    status = _outlive(partial(turns.say, line), screen)
        if keyboard.is_terminal and (key := session.resumable_id):
            screen.note(f"To carry on, add: --resume {key[:SHORT_ID]}")
        return status


def _outlive(work: Callable[[], None], screen: Screen) -> int | None:
    """The exit status, if the chat is to end."""
    try:
        work()
    except EOFError:
        return 0
    except NobodyToAsk as nobody:
        print_error(str(nobody))
        return 3
    except (AgentFailure, SettingsError, ToolFailure, MCPError) as failure:
        print_error(str(failure))
    except KeyboardInterrupt:
        screen.note("Cancelled.")
    return None


def _greet(session: Session, screen: Screen) -> None:
    with screen.busy("Starting"):
        session.wait(session.server.connect())
        try:
            model, problem = session.model().name, ""
        except (AgentFailure, SettingsError) as failure:
            model, problem = "no model", f"{failure} The slash commands work without one."
    facts = [inert(model), f"{len(session.server.tools)} tools"]
    facts += ["changes are made without asking"] if session.options.accept_changes else []
    title = f"Workbench {workbench_mcp.__version__}"
    screen.show(Text.assemble((title, "bold"), "".join(f" · {fact}" for fact in facts)))
    if problem:
        screen.warn(problem)
    screen.note("/help lists the commands. Ctrl-C cancels, Ctrl-D leaves.\n")
