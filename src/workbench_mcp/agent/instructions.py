"""The user's standing instructions: `AGENTS.md` in the config folder, and in a root if accepted."""

import asyncio
import difflib
from collections.abc import Sequence
from pathlib import Path

from workbench_mcp import decoding
from workbench_mcp.agent.events import AgentFailure, Confirm, Note, Watcher
from workbench_mcp.agent.storage import Pins
from workbench_mcp.settings import Settings
from workbench_mcp.text import revealed, stripped

_NAME = "AGENTS.md"
_BYTE_LIMIT = 64_000


class StandingInstructions:
    """Read before each turn, so that an edit takes effect at once."""

    def __init__(self, settings: Settings) -> None:
        self._encodings = settings.files.encodings
        self._own = settings.folders.config / _NAME

    async def read(self, watch: Watcher) -> list[str]:
        """Parts for the system prompt."""
        text = await asyncio.to_thread(self._text, self._own)
        return [f"The user's standing instructions:\n{text}"] if text else []

    def _text(self, file: Path) -> str:
        try:
            if not file.is_file():
                return ""
            with file.open("rb") as opened:
                data = opened.read(_BYTE_LIMIT + 1)
        except OSError as error:
            raise AgentFailure(f"{file} cannot be read: {error.strerror}.") from None
        if len(data) > _BYTE_LIMIT:
            raise AgentFailure(f"{file} has over {_BYTE_LIMIT:,} bytes. Shorten it.")
        if not (encoding := decoding.detect(data, self._encodings).encoding):
            raise AgentFailure(f"{file} is not text. Save it as UTF-8.")
        return data.decode(encoding, "replace").lstrip("\ufeff").replace("\r\n", "\n").strip()


class InstructionsWithRoots(StandingInstructions):
    """A folder may have come from anyone, so its file is pinned, as a tool's definition is.

    Without `confirm`, one that is new or changed stays unused.
    """

    def __init__(
        self, settings: Settings, roots: Sequence[Path], pins: Pins, confirm: Confirm | None
    ) -> None:
        super().__init__(settings)
        files = dict.fromkeys(root.resolve() / _NAME for root in roots)
        self._files = [file for file in files if file != self._own]
        self._pins = pins
        self._confirm = confirm
        self._passed_over: set[tuple[Path, str]] = set()
        """Texts and failures that the user has been told of."""

    async def read(self, watch: Watcher) -> list[str]:
        parts = await super().read(watch)
        for file in self._files:
            try:
                text = await asyncio.to_thread(self._text, file)
            except AgentFailure as failure:
                self._pass_over(file, str(failure), f"{failure} It is not used.", watch)
                continue
            if text and await self._is_accepted(file, text, watch):
                parts.append(f"The user's instructions for {file.parent}:\n{stripped(text)}")
        return parts

    async def _is_accepted(self, file: Path, text: str, watch: Watcher) -> bool:
        key = f"file:{file}"
        pinned = await asyncio.to_thread(self._pins.of, key) or {}
        if (old := pinned.get(_NAME, {}).get("text")) == text:
            return True
        if (file, text) in self._passed_over:
            return False
        if self._confirm and self._confirm(_question(file, old, text)):
            await asyncio.to_thread(self._pins.begin, key, {})
            await asyncio.to_thread(self._pins.accept, key, {_NAME: {"text": text}})
            return True
        note = f"{file} is not used, as you have not accepted it as it is now."
        how = " To see it, start `workbench chat` in a terminal and send a message."
        self._pass_over(file, text, note if self._confirm else note + how, watch)
        return False

    def _pass_over(self, file: Path, what: str, note: str, watch: Watcher) -> None:
        if (file, what) not in self._passed_over:
            self._passed_over.add((file, what))
            watch(Note(note))


def _question(file: Path, old: str | None, new: str) -> str:
    effect = "If you accept, the model follows it as if you had written it."
    if old is None:
        return revealed(f"{file} holds instructions for agents. {effect}\n\n{new}")
    lines = list(difflib.unified_diff(old.split("\n"), new.split("\n"), lineterm=""))[2:]
    return revealed("\n".join([f"{file} has changed since you accepted it. {effect}\n", *lines]))
