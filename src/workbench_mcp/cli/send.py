"""Sends a task by hand. The peer's questions go to the terminal."""

import asyncio
import uuid

from workbench_mcp.a2a.delegation import FILES_LIMIT, TASK_LIMIT, Assignment, Delegator
from workbench_mcp.a2a.peers import CardCache, configured_peers
from workbench_mcp.agent.events import Asked, Attempt, FollowUp, Question, ToolRequest
from workbench_mcp.cli.keyboard import Keyboard
from workbench_mcp.cli.peers import named_peer
from workbench_mcp.cli.screen import Screen
from workbench_mcp.cli.terminal import draft_panel, print_error, print_result
from workbench_mcp.errors import SettingsError
from workbench_mcp.settings import Settings


def send_task(settings: Settings, text: str, name: str | None, skill: str | None) -> int:
    """Returns the exit status."""
    if not 0 < len(text.strip()) <= TASK_LIMIT:
        raise SettingsError(f"The task must have from 1 to {TASK_LIMIT:,} characters.")
    peers = [named_peer(settings, name)] if name else configured_peers(settings).values()
    if not peers:
        raise SettingsError("--skill chooses among the peers in config.toml, which has none.")
    delegator = Delegator({peer.name: peer for peer in peers}, CardCache(), by_hand=True)
    screen = Screen()
    keyboard = Keyboard(screen)
    request = ToolRequest(uuid.uuid4().hex, "delegate", {"task": text})
    answered = None
    try:
        while True:
            attempt = Attempt(request.id, False, screen.note, answered)
            outcome = asyncio.run(delegator.run(Assignment(text, skill), attempt))
            if not isinstance(outcome, FollowUp):
                print_result(outcome.answer)
                for file in outcome.files[:FILES_LIMIT]:
                    try:
                        screen.note(f"File saved: {file.save()}")
                    except OSError as error:
                        screen.warn(f"{file.safe_name} could not be saved: {error.strerror}")
                return 0
            if not keyboard.is_terminal:
                screen.show(draft_panel(outcome.question))
                print_error(
                    "Not done, as nobody is here to answer. Run this in a terminal.",
                    f"The task {outcome.state['task_id']} still waits at {outcome.state['peer']}.",
                )
                return 3
            question = Question(request.id, [Asked(request, message=outcome.question)])
            try:
                answered = outcome, keyboard.decide(question)
            except KeyboardInterrupt:
                screen.note(asyncio.run(delegator.abandon(outcome.state)))
                return 130
    except KeyboardInterrupt:
        screen.note("Cancelled.")
        return 130
