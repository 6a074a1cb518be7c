"""The chat's own commands. None of them needs a model."""

import shlex
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from mcp import Client
from mcp_types import Prompt, TextResourceContents
from rich.table import Table

from workbench_mcp.agent.failures import AgentFailure
from workbench_mcp.agent.results import block_text
from workbench_mcp.cli.chat.screen import Screen
from workbench_mcp.cli.chat.session import Session
from workbench_mcp.cli.pairs import parse_pairs
from workbench_mcp.cli.results import show_result, tool_table
from workbench_mcp.cli.terminal import inert, print_result
from workbench_mcp.errors import SettingsError, nearest

T = TypeVar("T")

_RESOURCES_SHOWN = 40


class SlashCommands:
    def __init__(self, session: Session, screen: Screen, say: Callable[[str], None]) -> None:
        self._session = session
        self._screen = screen
        self._say = say
        self._commands: dict[str, tuple[str, str, Callable[[str], None]]] = {
            "tools": ("", "List the tools", self._tools),
            "call": ("TOOL k=v", "Call a tool yourself", self._call),
            "prompts": ("", "List the server's prompts", self._prompts),
            "prompt": ("NAME k=v", "Send one to the model", self._prompt),
            "resources": ("", "List the resources", self._resources),
            "resource": ("URI", "Show one", self._resource),
            "graph": ("", "Show the agent's graph", self._graph),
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
        if bool(takes) != bool(rest):
            raise SettingsError(f"Write it as: /{name} {takes}".rstrip())
        command(rest)
        self._screen.show("")

    def _tools(self, _: str) -> None:
        self._screen.out.print(tool_table(self._session.server.tools.values()))

    def _call(self, rest: str) -> None:
        name, *pairs = _words(rest)
        server = self._session.server
        schema = server.tools[name].input_schema if name in server.tools else {}
        arguments = parse_pairs(pairs, schema)
        with self._screen.busy("Running"):
            result = self._session.wait(server.call(name, arguments))
        show_result(result)

    def _prompts(self, _: str) -> None:
        prompts = self._request(lambda client: client.list_prompts()).prompts
        self._list((_usage(prompt), prompt.description or "") for prompt in prompts)

    def _prompt(self, rest: str) -> None:
        name, *pairs = _words(rest)
        arguments = parse_pairs(pairs, {})
        listed = self._request(lambda client: client.list_prompts()).prompts
        prompt = next((each for each in listed if each.name == name), None)
        if prompt is None:
            raise SettingsError(f"There is no prompt {name!r}. /prompts lists them.")
        known = {argument.name: argument.required for argument in prompt.arguments or ()}
        if arguments.keys() - known or any(known[key] for key in known.keys() - arguments):
            raise SettingsError(f"Write it as: /prompt {_usage(prompt)}")
        messages = self._request(lambda client: client.get_prompt(name, arguments)).messages
        text = "\n\n".join(block_text(message.content) for message in messages)
        try:
            self._session.model()
        except (AgentFailure, SettingsError):
            print_result(text)
            self._screen.note("There is no model to send this to.")
        else:
            self._screen.note(text)
            self._say(text)

    def _resources(self, _: str) -> None:
        page = self._request(lambda client: client.list_resources())
        templates = self._request(lambda client: client.list_resource_templates())
        shown = page.resources[:_RESOURCES_SHOWN]
        rows = [(each.uri, each.description or "") for each in shown]
        rows += [(t.uri_template, t.description or "") for t in templates.resource_templates]
        self._list(rows)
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
        for edge in build_graph().get_graph().edges:
            targets.setdefault(edge.source.strip("_"), []).append(edge.target.strip("_"))
        self._list((node, f"→ {' | '.join(following)}") for node, following in targets.items())

    def _new(self, _: str) -> None:
        self._session.conversation = None
        self._screen.note("New conversation.")

    def _help(self, _: str) -> None:
        commands = self._commands.items()
        self._list((f"/{name} {takes}", does) for name, (takes, does, _) in commands)

    def _quit(self, _: str) -> None:
        raise EOFError

    def _request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        with self._screen.busy("Running"):
            return self._session.wait(self._session.server.request(send))

    def _list(self, rows: Iterable[tuple[str, str]]) -> None:
        table = Table(box=None, pad_edge=False, show_header=False)
        table.add_column(style="cyan", overflow="fold")
        table.add_column(overflow="fold")
        for name, description in rows:
            table.add_row(inert(name), inert(description))
        self._screen.out.print(table if table.rows else "There are none.")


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
