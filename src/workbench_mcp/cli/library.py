"""The chat's commands for prompts and resources, of Workbench's server and of the others."""

import shlex
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from mcp import Client, MCPError
from mcp_types import GetPromptResult, Prompt, TextContent, TextResourceContents

from workbench_mcp.agent.events import AgentFailure, block_text
from workbench_mcp.calls import UNTRUSTED_KEY
from workbench_mcp.cli.screen import Screen
from workbench_mcp.cli.session import Session
from workbench_mcp.cli.terminal import print_result
from workbench_mcp.cli.tools import parse_pairs
from workbench_mcp.errors import SettingsError
from workbench_mcp.text import stripped

T = TypeVar("T")

_RESOURCES_SHOWN = 40
_PAGES_OF_PROMPTS = 20


class Library:
    """Another server's prompt is `SERVER__NAME`, and its resource `SERVER:URI`."""

    def __init__(
        self, session: Session, screen: Screen, say: Callable[[str, str | None], None]
    ) -> None:
        """`say` sends a text to the model, with its source if that is untrusted."""
        self._session = session
        self._screen = screen
        self._say = say
        self.known_prompts: dict[str, Prompt] = {}
        """As last listed, for completion."""
        with suppress(AgentFailure, MCPError):
            self._prompts_of(None)

    def prompts(self, _: str) -> None:
        listed = {
            name: p for found in self._from_each(self._prompts_of) for name, p in found.items()
        }
        self._screen.rows(
            (_usage(name, each), each.description or "") for name, each in listed.items()
        )

    def prompt(self, rest: str) -> None:
        name, *pairs = split_words(rest)
        arguments = parse_pairs(pairs, {})
        server = next((s for s in self._session.other_servers if name.startswith(f"{s}__")), None)
        if (prompt := self._prompts_of(server).get(name)) is None:
            raise SettingsError(f"There is no prompt {name!r}. /prompts lists them.")
        known = {argument.name: argument.required for argument in prompt.arguments or ()}
        if arguments.keys() - known or any(known[key] for key in known.keys() - arguments):
            raise SettingsError(f"Write it as: /prompt {_usage(name, prompt)}")
        filled = self._request(server, lambda client: client.get_prompt(prompt.name, arguments))
        text = "\n\n".join(block_text(message.content) for message in filled.messages)
        text = stripped(text) if server else text
        try:
            self._session.model()
        except (AgentFailure, SettingsError):
            print_result(text)
            self._screen.note("There is no model to send this to.")
        else:
            self._screen.note(text)
            self._say(
                text, f"the prompt {name}" if server or _brings_outside_text(filled) else None
            )

    def resources(self, _: str) -> None:
        found = list(self._from_each(self._resources_of))
        self._screen.rows(row for rows, _ in found for row in rows)
        if any(has_more for _, has_more in found):
            self._screen.note(
                f"These are the first {_RESOURCES_SHOWN}. /resource shows any of them."
            )

    def resource(self, name: str) -> None:
        server, uri = self._session.place_of_resource(name)
        for content in self._request(server, lambda client: client.read_resource(uri)).contents:
            if isinstance(content, TextResourceContents):
                print_result(content.text)
            else:
                self._screen.note(f"{content.uri} is not text.")

    def _from_each(self, find: Callable[[str | None], T]) -> Iterator[T]:
        yield find(None)
        for server in self._session.other_servers:
            try:
                yield find(server)
            except AgentFailure as failure:
                self._screen.warn(str(failure))

    def _prompts_of(self, server: str | None) -> dict[str, Prompt]:
        async def listed(client: Client) -> list[Prompt]:
            prompts, cursor = [], None
            for _ in range(_PAGES_OF_PROMPTS if client.server_capabilities.prompts else 0):
                page = await client.list_prompts(cursor=cursor)
                prompts += page.prompts
                if not (cursor := page.next_cursor):
                    break
            return prompts

        prefix = f"{server}__" if server else ""
        found = {prefix + prompt.name: prompt for prompt in self._request(server, listed)}
        self.known_prompts |= found
        return found

    def _resources_of(self, server: str | None) -> tuple[list[tuple[str, str]], bool]:
        """The rows, and whether there are more."""

        async def listed(client: Client) -> tuple[list[tuple[str, str]], bool]:
            if not client.server_capabilities.resources:
                return [], False
            page = await client.list_resources()
            rows = [(each.uri, each.description) for each in page.resources[:_RESOURCES_SHOWN]]
            with suppress(MCPError):  # Many servers have no such method.
                templates = (await client.list_resource_templates()).resource_templates
                rows += [(each.uri_template, each.description) for each in templates]
            prefix = f"{server}:" if server else ""
            has_more = bool(page.next_cursor or page.resources[_RESOURCES_SHOWN:])
            return [(prefix + uri, about or "") for uri, about in rows], has_more

        return self._request(server, listed)

    def _request(self, server: str | None, send: Callable[[Client], Awaitable[T]]) -> T:
        with self._screen.busy("Running"):
            return self._session.request(server, send)


def _brings_outside_text(prompt: GetPromptResult) -> bool:
    """An embedded resource does not say whose text it is, so it counts."""
    is_plain = all(isinstance(message.content, TextContent) for message in prompt.messages)
    return not is_plain or bool((prompt.meta or {}).get(UNTRUSTED_KEY))


def _usage(name: str, prompt: Prompt) -> str:
    pairs = (
        f"{each.name}=…" if each.required else f"[{each.name}=…]" for each in prompt.arguments or ()
    )
    return " ".join([name, *pairs])


def split_words(text: str) -> list[str]:
    """Quotes work as in a shell, but a backslash is itself, as Windows paths need."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return list(lexer)
    except ValueError:
        raise SettingsError("A quote is not closed. Put the whole value in quotes.") from None
