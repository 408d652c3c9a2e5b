"""Starts an agent, and finds the chat that it runs in."""

import asyncio
import contextlib

from bridge.base.live import Choice, Order, Setting
from bridge.daemon.context import CoreContext
from bridge.daemon.dispatch import Dispatch
from bridge.daemon.mirror.chats import Chats
from bridge.daemon.protocols import Start
from bridge.daemon.replies.launches import Launch, find_launch, forget_launch, record_launch
from bridge.errors import BridgeError

ALREADY_PRESSED = (
    "That has been pressed already, so nothing was done. If no thread came of it, use `/new` or `/continue`."
)
UNSEEN = (
    "❓ Cursor was asked to start the agent, but has not saved a chat with this prompt. "
    "If it did start, its thread will appear by itself: look at `/chats` before you try again."
)


class UnseenChatError(BridgeError):
    """An agent may have been started. After any other error, none was."""


class ChatLauncher:
    """Starts new chats, for `/new` and for Continue."""

    def __init__(self, context: CoreContext, chats: Chats, dispatch: Dispatch) -> None:
        self._context, self._chats, self._dispatch = context, chats, dispatch
        self._editor_lock = asyncio.Lock()  # such a route may tell a new chat only by the tab that appears
        self._under_way: set[str] = set()  # idempotency keys

    async def open_projects(self) -> list[str]:
        """Return the projects in which a chat could be started now."""
        return await self._dispatch.list_workspaces()

    async def obstacle(self, order: Order) -> str | None:
        """Return why this chat could not be started now, or None if it could."""
        return (await self._dispatch.choose_start(order))[1].obstacle

    def list_choices(self, chat_id: str | None, setting: Setting) -> list[Choice]:
        """Return the models or modes on offer for a chat, or with None for a new one."""
        return self._dispatch.list_choices(chat_id, setting)

    async def start(self, order: Order, prompt: str, idempotency_key: str) -> str:
        """Start a chat and return its id, at most once for a key, even across a crash.

        A BridgeError says why there is none.
        """
        if idempotency_key in self._under_way or find_launch(self._context.store.facts, idempotency_key):
            raise BridgeError(ALREADY_PRESSED)
        self._under_way.add(idempotency_key)
        try:
            return await self._launch(order, prompt, idempotency_key)
        finally:
            self._under_way.discard(idempotency_key)

    async def find_launched(
        self, launch: Launch, known: frozenset[str] = frozenset(), reported_id: str | None = None
    ) -> str | None:
        """Wait for a launch's chat to show, and return its id, or None if it does not.

        `known` are the chats from before the launch. `reported_id` is the new one's, if a route has given that.
        """
        heads = self._context.directory.heads
        async for _ in self._context.while_saves_lag():
            if reported_id:
                candidates = [reported_id]
            else:
                candidates = [new for new in heads.keys() - known if (heads[new].updated_at or 0) >= launch.at - 1]
            for candidate in candidates:
                view = await self._chats.refresh(candidate)
                if view and view.prompts and (reported_id or launch.matches(view)):
                    return candidate
        return None

    async def _launch(self, order: Order, prompt: str, idempotency_key: str) -> str:
        context = self._context
        route, reach = await self._dispatch.choose_start(order)
        if route is None:
            raise BridgeError(f"No agent was started. {reach.obstacle}")
        async with self._editor_lock if self._dispatch.needs_editor(route) else contextlib.nullcontext():
            known = frozenset(chat_id for chat_id, head in context.directory.heads.items() if head.updated_at)
            launch = Launch.of(prompt, context.clock.now(), idempotency_key)
            await record_launch(context.store.facts, launch)  # first, since a short turn can end before Cursor answers
            outcome = await self._dispatch.run(route, order.draft, Start(prompt, order.settings, order.in_new_worktree))
        if outcome.kind in ("unsent", "refused"):
            await forget_launch(context.store.facts, launch)
            raise BridgeError(f"No agent was started. {outcome.reason}")
        # An old chat's tab can open at that moment.
        reported_id = None if outcome.chat_id in known else outcome.chat_id
        if chat_id := await self.find_launched(launch, known, reported_id):
            return chat_id
        raise UnseenChatError(f"{UNSEEN} {outcome.reason}".strip())
