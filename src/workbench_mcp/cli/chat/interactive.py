"""`workbench chat`: reads a line, answers it, and outlives whatever goes wrong."""

import re
from functools import partial

from mcp import MCPError
from rich.text import Text

import workbench_mcp
from workbench_mcp.agent.failures import AgentFailure
from workbench_mcp.cli.chat.keyboard import Keyboard, NobodyToAsk
from workbench_mcp.cli.chat.options import AgentOptions
from workbench_mcp.cli.chat.screen import CUT_SHORT, Screen
from workbench_mcp.cli.chat.session import Session, open_session
from workbench_mcp.cli.chat.slash import SlashCommands
from workbench_mcp.cli.terminal import inert, print_error
from workbench_mcp.errors import SettingsError
from workbench_mcp.settings import Settings

# "/etc/hosts, what is it?" is a question.
_COMMAND = re.compile(r"/(\w*)(?:\s+(.*))?", re.DOTALL)


def run_chat(options: AgentOptions, settings: Settings) -> int:
    screen = Screen()
    keyboard = Keyboard(screen)
    with open_session(options, settings) as session:
        try:
            _greet(session, screen)
        except AgentFailure as failure:
            print_error(str(failure))
            return 1
        say = partial(_say, session, screen, keyboard)
        commands = SlashCommands(session, screen, say)
        while True:
            try:
                line = keyboard.message().strip()
            except EOFError:
                return 0
            except KeyboardInterrupt:
                if not keyboard.is_terminal:
                    raise
                screen.note("Ctrl-D or /quit leaves.")
                continue
            try:
                if command := _COMMAND.fullmatch(line):
                    commands.run(command[1], command[2] or "")
                elif line:
                    say(line)
            except EOFError:
                return 0
            except NobodyToAsk as nobody:
                print_error(str(nobody))
                return 3
            except (AgentFailure, SettingsError, MCPError) as failure:
                print_error(str(failure))
            except KeyboardInterrupt:
                screen.note("Cancelled.")


def _say(session: Session, screen: Screen, keyboard: Keyboard, text: str) -> None:
    with screen.busy("Thinking"):
        answer = session.turn(text, screen.watch, keyboard.decide)
    if not answer.complete:
        raise AgentFailure(CUT_SHORT)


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
        screen.show(Text(inert(problem), "yellow"))
    screen.note("/help lists the commands. Ctrl-C cancels, Ctrl-D leaves.\n")
