"""The chat's own commands. They never ask the model, except to send it a prompt."""

import shlex
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

from mcp import Client, MCPError
from mcp_types import GetPromptResult, Prompt, TextContent, TextResourceContents

from workbench_mcp.agent.failures import AgentFailure
from workbench_mcp.agent.results import block_text
from workbench_mcp.calls import UNTRUSTED_KEY
from workbench_mcp.cli.chat.saved import SavedCommands
from workbench_mcp.cli.chat.screen import Screen
from workbench_mcp.cli.chat.session import Session
from workbench_mcp.cli.chat.turns import Turns
from workbench_mcp.cli.pairs import parse_pairs
from workbench_mcp.cli.results import show_result, tool_table
from workbench_mcp.cli.terminal import print_result
from workbench_mcp.errors import SettingsError, nearest

T = TypeVar("T")

_RESOURCES_SHOWN = 40


class SlashCommands:
    def __init__(self, session: Session, screen: Screen, turns: Turns) -> None:
        self._session = session
        self._screen = screen
        self._turns = turns
        self._saved = saved = SavedCommands(session, screen)
        self._known_prompts: list[Prompt] = []
        with suppress(AgentFailure, MCPError):  # They are only for completion.
            self._list_prompts()
        self._commands: dict[str, tuple[str, str, Callable[[str], None]]] = {
            "tools": ("[NAME]", "List the tools, or those that begin so", self._tools),
            "call": ("TOOL k=v", "Call a tool yourself", self._call),
            "prompts": ("", "List the server's prompts", self._prompts),
            "prompt": ("NAME k=v", "Send one to the model", self._prompt),
            "resources": ("", "List the resources", self._resources),
            "resource": ("URI", "Show one", self._resource),
            "graph": ("", "Show the agent's graph", self._graph),
            "changes": ("", "List the newest changes", saved.changes),
            "undo": ("[ID]", "Take back the last turn's changes, or this one", saved.undo),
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
            meant = nearest(name, self._commands, cutoff=0.6)
            way_on = f"Did you mean /{meant}?" if meant else "/help lists them."
            raise SettingsError(f"There is no command /{name}. {way_on}")
        takes, _, command = self._commands[name]
        if bool(takes) != bool(rest) and not takes.startswith("["):
            raise SettingsError(f"Write it as: /{name} {takes}".rstrip())
        command(rest)
        self._screen.show("")

    def choices(self, words: Sequence[str]) -> Iterable[tuple[str, str]]:
        tools = self._session.tools
        prompts = {prompt.name: prompt for prompt in self._known_prompts}
        match words:
            case []:
                return [(f"/{name}", does) for name, (_, does, _) in self._commands.items()]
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

    def _tools(self, prefix: str) -> None:
        self._turns.open_outside()
        tools = [tool for name, tool in self._session.tools.items() if name.startswith(prefix)]
        self._screen.out.print(tool_table(tools) if tools else "There are none.")

    def _call(self, rest: str) -> None:
        name, *pairs = _words(rest)
        tools = self._session.tools
        arguments = parse_pairs(pairs, tools[name].input_schema if name in tools else {})
        if owner := next((each for each in self._session.outside if name in each.tools), None):
            result = self._turns.call_outside(owner, name, arguments)
        else:
            with self._screen.busy("Running"):
                result = self._session.wait(self._session.server.call(name, arguments))
        show_result(result)

    def _prompts(self, _: str) -> None:
        prompts = self._list_prompts()
        self._screen.rows((_usage(prompt), prompt.description or "") for prompt in prompts)

    def _prompt(self, rest: str) -> None:
        name, *pairs = _words(rest)
        arguments = parse_pairs(pairs, {})
        listed = self._list_prompts()
        prompt = next((each for each in listed if each.name == name), None)
        if prompt is None:
            raise SettingsError(f"There is no prompt {name!r}. /prompts lists them.")
        known = {argument.name: argument.required for argument in prompt.arguments or ()}
        if arguments.keys() - known or any(known[key] for key in known.keys() - arguments):
            raise SettingsError(f"Write it as: /prompt {_usage(prompt)}")
        filled = self._request(lambda client: client.get_prompt(name, arguments))
        text = "\n\n".join(block_text(message.content) for message in filled.messages)
        try:
            self._session.model()
        except (AgentFailure, SettingsError):
            print_result(text)
            self._screen.note("There is no model to send this to.")
        else:
            self._screen.note(text)
            self._turns.say(text, f"the prompt {name}" if _brings_outside_text(filled) else None)

    def _list_prompts(self) -> list[Prompt]:
        self._known_prompts = self._request(lambda client: client.list_prompts()).prompts
        return self._known_prompts

    def _resources(self, _: str) -> None:
        page = self._request(lambda client: client.list_resources())
        templates = self._request(lambda client: client.list_resource_templates())
        shown = page.resources[:_RESOURCES_SHOWN]
        rows = [(each.uri, each.description or "") for each in shown]
        rows += [(t.uri_template, t.description or "") for t in templates.resource_templates]
        self._screen.rows(rows)
        if page.next_cursor or len(page.resources) > len(shown):
            self._screen.note(f"These are the first {len(shown)}. /resource shows any of them.")

    def _resource(self, uri: str) -> None:
        for content in self._request(lambda client: client.read_resource(uri)).contents:
            if isinstance(content, TextResourceContents):
                print_result(content.text)
            else:
                self._screen.note(f"{content.uri} is not text.")

    def _graph(self, _: str) -> None:
        from workbench_mcp.agent.graph import build_graph

        targets: dict[str, list[str]] = {}
        for edge in build_graph(prebuilt=self._session.options.prebuilt).get_graph().edges:
            targets.setdefault(edge.source.strip("_"), []).append(edge.target.strip("_"))
        self._screen.rows(
            (node, f"→ {' | '.join(following)}") for node, following in targets.items()
        )

    def _resume(self, prefix: str) -> None:
        self._session.switch_to(self._session.saved.find(prefix).id)
        self._turns.resume()

    def _new(self, _: str) -> None:
        self._session.switch_to(None)
        self._screen.note("New conversation.")

    def _help(self, _: str) -> None:
        commands = self._commands.items()
        self._screen.rows((f"/{name} {takes}", does) for name, (takes, does, _) in commands)

    def _quit(self, _: str) -> None:
        raise EOFError

    def _request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        with self._screen.busy("Running"):
            return self._session.wait(self._session.server.request(send))


def _brings_outside_text(prompt: GetPromptResult) -> bool:
    """An embedded resource does not say whose text it is, so it counts."""
    is_plain = all(isinstance(message.content, TextContent) for message in prompt.messages)
    return not is_plain or bool((prompt.meta or {}).get(UNTRUSTED_KEY))


def _usage(prompt: Prompt) -> str:
    pairs = (
        f"{each.name}=…" if each.required else f"[{each.name}=…]" for each in prompt.arguments or ()
    )
    return " ".join([prompt.name, *pairs])


def _words(text: str) -> list[str]:
    """Quotes work as in a shell, but a backslash is itself, as Windows paths need."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return list(lexer)
    except ValueError:
        raise SettingsError("A quote is not closed. Put the whole value in quotes.") from None
