"""`workbench chat`: its turns, its slash commands, and the loop that reads them."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import Any, get_args

from mcp import MCPError
from mcp_types import CallToolResult
from rich.text import Text

import workbench_mcp
from workbench_mcp.agent.events import (
    AgentFailure,
    Answer,
    Asked,
    Attempt,
    FollowUp,
    OutsideTools,
    Question,
    Terms,
    ToolRequest,
)
from workbench_mcp.calls import FOR_PERSON_KEY
from workbench_mcp.cli.attachments import attachments_in, path_choices
from workbench_mcp.cli.forms import Forms
from workbench_mcp.cli.keyboard import COMMAND, CommandTyped, Keyboard, NobodyToAsk
from workbench_mcp.cli.library import Library, split_words
from workbench_mcp.cli.options import AgentOptions
from workbench_mcp.cli.remembered import reach_of
from workbench_mcp.cli.results import tool_table
from workbench_mcp.cli.screen import CUT_SHORT, Screen, error_of, recap_warnings
from workbench_mcp.cli.session import SHORT_ID, Session, open_session
from workbench_mcp.cli.terminal import inert, print_error
from workbench_mcp.cli.tools import parse_pairs
from workbench_mcp.cli.undoing import Undoing
from workbench_mcp.cli.views import is_for_person, show_result
from workbench_mcp.errors import SettingsError, ToolFailure, correction
from workbench_mcp.settings import Settings
from workbench_mcp.settings.sections import Provider
from workbench_mcp.text import shorten

_RECAP_LIMIT = 600

_LISTED = 20


class Turns:
    """The chat's turns: a new one, one that was left waiting, or a call that the user makes."""

    def __init__(self, session: Session, screen: Screen, keyboard: Keyboard) -> None:
        self._session = session
        self._screen = screen
        self._keyboard = keyboard

    def say(self, text: str, untrusted: str | None = None) -> None:
        with self._screen.turn("Thinking"):
            watch, decide = self._screen.watch, self._keyboard.decide
            _require_whole(self._session.turn(text, watch, decide, untrusted=untrusted))

    def say_typed(self, text: str) -> None:
        """What the user has typed may attach files."""
        with self._screen.turn("Thinking"):
            attached = attachments_in(text, self._session, self._screen)
            watch, decide = self._screen.watch, self._keyboard.decide
            _require_whole(self._session.turn(text, watch, decide, attachments=attached))

    def retry(self, _: str) -> None:
        with self._screen.turn("Thinking"):
            _require_whole(self._session.retry(self._screen.watch, self._keyboard.decide))

    def compact(self, focus: str) -> None:
        with self._screen.turn("Summarising"):
            self._session.wait(self._session.conversation().compact(focus, self._screen.watch))
            self._session.withdraw_question()

    def resume(self) -> None:
        """Asks a question that was left open. A turn that was cut off is not carried on."""
        session = self._session
        found = session.saved.find(str(session.conversation_id))
        self._screen.note(f"Carrying on {found.id[:SHORT_ID]}: {found.title}")
        saved = session.saved_conversation()
        recap = session.wait(saved.recap())
        if answer := recap.answer:
            self._screen.note(f"The last answer was: {shorten(answer, _RECAP_LIMIT)}")
        for warning in recap_warnings(recap):
            self._screen.warn(warning)
        self.ask_again()

    def ask_again(self) -> None:
        session = self._session
        if session.resumable_id and (
            question := session.wait(session.saved_conversation().pending())
        ):
            with self._screen.turn("Thinking"):
                _require_whole(session.finish(question, self._screen.watch, self._keyboard.decide))

    def open_outside(self) -> None:
        for source in self._session.outside:
            with self._screen.busy("Starting"):
                notes = self._session.wait(source.open())
            for note in notes:
                self._screen.warn(note)

    def call_outside(
        self, owner: OutsideTools, name: str, arguments: dict[str, Any]
    ) -> CallToolResult:
        """Typing the call is the yes to it. Whatever it goes on to ask is asked."""
        request = ToolRequest(uuid.uuid4().hex, name, arguments)
        with self._screen.busy("Running"):
            terms = self._session.wait(owner.terms(request, marked=False))
            if not isinstance(terms, Terms):
                return terms
            answered = None
            while True:
                attempt = Attempt(
                    request.id, False, lambda _: None, answered, approved=terms.question
                )
                result = self._session.wait(owner.call(request, attempt))
                if not isinstance(result, FollowUp):
                    return result
                question = Question(request.id, [Asked(request, message=result.question)])
                answered = result, self._keyboard.decide(question)


def _require_whole(answer: Answer) -> None:
    if not answer.complete:
        raise AgentFailure(CUT_SHORT)


class SavedCommands:
    """The chat's commands that look back: at conversations, and at the changes that were made."""

    def __init__(self, session: Session, screen: Screen) -> None:
        self._session = session
        self._screen = screen

    def conversations(self, limit: int = _LISTED) -> list[tuple[str, str]]:
        rows = []
        for each in self._session.saved.listed(limit):
            when = datetime.fromtimestamp(each.updated, self._session.settings.zone)
            this = "  (this one)" if each.id == self._session.conversation_id else ""
            rows.append((each.id[:SHORT_ID], f"{when:%Y-%m-%d %H:%M}  {each.title}{this}"))
        return rows

    def history(self, count: str) -> None:
        if count and not (count.isdecimal() and len(count) < 7 and int(count)):
            raise SettingsError("Write it as: /history [HOW MANY]")
        limit = int(count or _LISTED)
        rows = self.conversations(limit + 1)
        self._screen.rows(rows[:limit])
        if rows[limit:]:
            self._screen.note(f"There are older ones: /history {limit + _LISTED}")

    def forget(self, prefix: str) -> None:
        found = self._session.saved.find(prefix)
        self._session.saved.delete(found.id)
        self._session.questions.withdraw(found.id)
        if found.id == self._session.conversation_id:
            self._session.switch_to(None)
        self._screen.note(f"Deleted: {found.title}")

    def changes(self, _: str) -> None:
        page = self._call("list_changes", limit=_LISTED)
        self._screen.rows((change["id"], _described(change)) for change in page["changes"])
        if page["truncated"]:
            self._screen.note("There are older ones; `workbench changes --limit N` lists them.")

    def _call(self, tool: str, **arguments: Any) -> dict[str, Any]:
        if tool not in self._session.server.tools:
            raise SettingsError(f"This server does not offer {tool}.")
        with self._screen.busy("Running"):
            result = self._session.wait(self._session.server.call(tool, arguments))
        if result.is_error:
            raise AgentFailure(error_of(result))
        return dict(result.structured_content or {})


def _described(change: dict[str, Any]) -> str:
    state = "  (undone)" if change["undone"] else "" if change["undoable"] else "  (not undoable)"
    return f"{change['time'][:16].replace('T', ' ')}  {change['tool']}  {change['target']}{state}"


class SlashCommands:
    """The chat's own commands. Only /prompt, /retry and /compact ask the model."""

    def __init__(self, session: Session, screen: Screen, turns: Turns, undoing: Undoing) -> None:
        self._session = session
        self._screen = screen
        self._turns = turns
        self._saved = saved = SavedCommands(session, screen)
        self._library = library = Library(session, screen, turns.say)
        self._commands: dict[str, tuple[str, str, Callable[[str], None]]] = {
            "model": ("[PROVIDER] [NAME]", "Show the model, or go on with another", self._model),
            "retry": ("", "Ask the model again, after an error or for another answer", turns.retry),
            "compact": (
                "[WHAT TO KEEP]",
                "Summarise the conversation, to make room",
                turns.compact,
            ),
            "tools": ("[NAME]", "List the tools, or those that begin so", self._tools),
            "call": ("TOOL k=v", "Call a tool yourself", self._call),
            "prompts": ("", "List the servers' prompts", library.prompts),
            "prompt": ("NAME k=v", "Send one to the model", library.prompt),
            "resources": ("", "List the resources", library.resources),
            "resource": ("URI", "Show one", library.resource),
            "graph": ("", "Show the agent's graph", self._graph),
            "changes": ("", "List the newest changes", saved.changes),
            "undo": ("[ID]", "Take back the last turn's changes, or this one", undoing.undo),
            "always": ("[off]", "Say whether changes ask, or make them ask again", self._always),
            "history": ("[HOW MANY]", "List the saved conversations", saved.history),
            "resume": ("ID", "Carry one on", self._resume),
            "forget": ("ID", "Delete one", saved.forget),
            "new": ("", "Start a new conversation", self._new),
            "help": ("", "Show this list", self._help),
            "quit": ("", "Leave, as Ctrl-D does", self._quit),
        }

    def run(self, name: str, rest: str) -> None:
        """Raises EOFError if the user wants to leave."""
        name = {"": "help", "exit": "quit"}.get(name, name)
        if name not in self._commands:
            meant = correction(name, self._commands)
            way_on = f"Did you mean /{meant}?" if meant else "/help lists them."
            raise SettingsError(f"There is no command /{name}. {way_on}")
        takes, _, command = self._commands[name]
        if bool(takes) != bool(rest) and not takes.startswith("["):
            raise SettingsError(f"Write it as: /{name} {takes}".rstrip())
        command(rest)
        self._screen.show("")

    def choices(self, words: Sequence[str]) -> Iterable[tuple[str, str]]:
        tools = self._session.tools
        prompts = self._library.known_prompts
        match words:
            case []:
                return [(f"/{name}", does) for name, (_, does, _) in self._commands.items()]
            case ["@", begun]:
                return path_choices(begun, self._session)
            case ["/model"]:
                return [(provider, "") for provider in get_args(Provider)]
            case ["/call" | "/tools"]:
                return [(name, tool.description or "") for name, tool in tools.items()]
            case ["/call", name, *_] if name in tools:
                return [(f"{key}=", "") for key in tools[name].input_schema.get("properties", ())]
            case ["/prompt"]:
                return [(name, prompt.description or "") for name, prompt in prompts.items()]
            case ["/prompt", name, *_] if name in prompts:
                return [(f"{each.name}=", "") for each in prompts[name].arguments or ()]
            case ["/resume" | "/forget"]:
                return self._saved.conversations()
        return []

    def _model(self, rest: str) -> None:
        words = rest.split()
        provider: Any = words.pop(0) if words and words[0] in get_args(Provider) else None
        if words[1:]:
            providers = ", ".join(get_args(Provider))
            raise SettingsError(f"Write it as: /model [PROVIDER] [NAME], with one of {providers}.")
        with self._screen.busy("Starting"):
            if rest:
                self._session.switch_model(provider, "".join(words))
            model = self._session.model()
        self._screen.note(f"{model.author}, with a window of {model.window:,} tokens.")

    def _tools(self, prefix: str) -> None:
        self._turns.open_outside()
        tools = [tool for name, tool in self._session.tools.items() if name.startswith(prefix)]
        self._screen.out.print(tool_table(tools) if tools else "There are none.")

    def _call(self, rest: str) -> None:
        name, *pairs = split_words(rest)
        tools = self._session.tools
        arguments = parse_pairs(pairs, tools[name].input_schema if name in tools else {})
        if owner := next((each for each in self._session.outside if name in each.tools), None):
            result = self._turns.call_outside(owner, name, arguments)
        else:
            meta = {FOR_PERSON_KEY: is_for_person()}
            with self._screen.busy("Running"):
                result = self._session.wait(self._session.server.call(name, arguments, meta))
        show_result(name, result)

    def _graph(self, _: str) -> None:
        from workbench_mcp.agent.graph import Loop

        targets: dict[str, list[str]] = {}
        for edge in Loop(None, self._session.settings.agent).edges():
            targets.setdefault(edge.source.strip("_"), []).append(edge.target.strip("_"))
        self._screen.rows(
            (node, f"→ {' | '.join(following)}") for node, following in targets.items()
        )

    def _resume(self, prefix: str) -> None:
        before = self._session.options
        self._session.switch_to(self._session.saved.find(prefix).id)
        if self._session.options != before:
            _banner(self._session, self._screen)
            self._turns.open_outside()
        self._turns.resume()

    def _always(self, word: str) -> None:
        if word not in {"", "off"}:
            raise SettingsError("Write it as: /always off")
        if word:
            self._session.withdraw_always()
        if self._session.has_standing_yes():
            self._screen.note("Changes are made without asking. /always off ends that.")
        else:
            self._screen.note("Changes ask first.")

    def _new(self, _: str) -> None:
        self._session.switch_to(None)
        self._screen.note("New conversation.")

    def _help(self, _: str) -> None:
        commands = self._commands.items()
        self._screen.rows((f"/{name} {takes}", does) for name, (takes, does, _) in commands)

    def _quit(self, _: str) -> None:
        raise EOFError


def run_chat(options: AgentOptions, settings: Settings) -> int:
    """`workbench chat`: reads a line, answers it, and outlives whatever goes wrong."""
    screen = Screen()
    keyboard = Keyboard(screen)
    confirm = keyboard.confirm if keyboard.is_terminal else None
    with open_session(options, settings, confirm, Forms(screen, keyboard).fill) as session:
        turns = Turns(session, screen, keyboard)
        try:
            _banner(session, screen)
            screen.note("/help lists the commands. Ctrl-C cancels, Ctrl-D leaves.\n")
            turns.open_outside()
        except AgentFailure as failure:
            print_error(str(failure))
            return 1
        commands = SlashCommands(session, screen, turns, Undoing(session, screen, keyboard))
        keyboard.set_up_editing(session.saved, commands.choices)

        def outlive(work: Callable[[], None]) -> int | None:
            """A command that is typed at a question runs, and then the question is put again."""
            is_asking = False
            while True:
                try:
                    if (status := _outlive(work, screen)) is not None or not is_asking:
                        return status
                    work, is_asking = turns.ask_again, False
                except CommandTyped as typed:
                    work, is_asking = partial(take, str(typed)), True

        def take(line: str) -> None:
            if command := COMMAND.fullmatch(line):
                commands.run(command[1], command[2] or "")
            elif line:
                turns.say_typed(line)

        status = outlive(turns.resume) if session.conversation_id else None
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
                status = outlive(partial(take, line))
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


def _banner(session: Session, screen: Screen) -> None:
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
    screen.note(reach_of(session.options, session.settings))
    if problem:
        screen.warn(problem)
