"""Starts an agent and finds its chat. Each launch is stored, so that a restart neither repeats nor forgets it."""

import asyncio
import contextlib
from typing import TYPE_CHECKING, Self

import msgspec

from bridge.base.model import ChatView
from bridge.daemon.protocols import Order, Start, written_bubbles
from bridge.daemon.store.database import Facts
from bridge.daemon.wording import digest
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App


LAUNCHES = "launches"
MAX_LAUNCHES = 50
LAUNCH_SECONDS = 300

ALREADY_PRESSED = (
    "That has been pressed already, so nothing was done. If no thread came of it, use `/new` or `/continue`."
)
UNSEEN = (
    "❓ The agent was asked to start, but no chat with this prompt has been saved. "
    "If it did start, its thread will appear by itself: look at `/chats` before you try again."
)


class Launch(msgspec.Struct, frozen=True):
    """A request to start a chat. A route may not learn the chat's id, so it is known by its first words and time."""

    words: str  # the hash of its prompt
    at: float
    idempotency_key: str = msgspec.field(default="", name="occasion")  # names the press or message that asked for it
    user_id: int = 0  # who asked, if that is known

    @classmethod
    def of(cls, prompt: str, at: float, idempotency_key: str = "", user_id: int = 0) -> Self:
        """Describe the launch of a chat with this prompt at this time."""
        return cls(digest(*prompt.split()), at, idempotency_key, user_id)

    def matches(self, view: ChatView) -> bool:
        """Return whether the chat's present turn is its first, and was begun by this launch."""
        prompts = [bubble for bubble in written_bubbles(view.entries) if bubble.role == "user"]
        if len(view.prompts) != 1 or not prompts:
            return False
        sent = Launch.of(prompts[0].text, prompts[0].created_at or view.head.updated_at or 0)
        return sent.words == self.words and -1 <= sent.at - self.at < LAUNCH_SECONDS


async def record_launch(facts: Facts, launch: Launch) -> None:
    """Store a launch, and drop the oldest beyond the limit."""
    await facts.change(LAUNCHES, lambda stored: _encode_launches([*_decode_launches(stored), launch][-MAX_LAUNCHES:]))


async def forget_launch(facts: Facts, launch: Launch) -> None:
    """Remove a launch that certainly started no agent, so that it can be tried again."""

    def remove(stored: str) -> str:
        return _encode_launches([each for each in _decode_launches(stored) if each != launch])

    await facts.change(LAUNCHES, remove)


def find_launch(facts: Facts, idempotency_key: str) -> Launch | None:
    """Return the launch that was recorded under this key, if any."""
    launches = _decode_launches(facts.get(LAUNCHES))
    return next((launch for launch in launches if launch.idempotency_key == idempotency_key), None)


def is_being_launched(facts: Facts, prompt: str, now: float) -> bool:
    """Return whether a chat was asked for with this prompt in the last few minutes."""
    recent = [launch for launch in _decode_launches(facts.get(LAUNCHES)) if now - launch.at < LAUNCH_SECONDS]
    return any(launch.words == Launch.of(prompt, now).words for launch in recent)


def was_launched(facts: Facts, view: ChatView) -> bool:
    """Return whether the chat is in its first turn, and was started from Discord."""
    return len(view.prompts) == 1 and any(launch.matches(view) for launch in _decode_launches(facts.get(LAUNCHES)))


def find_launcher(facts: Facts, view: ChatView) -> int:
    """Return the user who started the chat from Discord, if it is in its first turn, and otherwise 0."""
    launches = reversed(_decode_launches(facts.get(LAUNCHES))) if len(view.prompts) == 1 else ()
    return next((launch.user_id for launch in launches if launch.matches(view)), 0)


def _encode_launches(launches: list[Launch]) -> str:
    return msgspec.json.encode(launches).decode()


def _decode_launches(stored: str) -> list[Launch]:
    return msgspec.json.decode(stored or "[]", type=list[Launch])


class UnseenChatError(BridgeError):
    """An agent may have been started. After any other error, none was."""


class ChatLauncher:
    """Starts new chats, for `/new` and for Continue."""

    def __init__(self, app: "App") -> None:
        self._app, self._chats, self._dispatch = app, app.chats, app.dispatch
        self._editor_lock = asyncio.Lock()  # such a route may tell a new chat only by the tab that appears
        self._under_way: set[str] = set()  # idempotency keys

    async def start(self, order: Order, prompt: str, idempotency_key: str) -> str:
        """Start a chat and return its id, at most once for a key, even across a crash.

        A BridgeError says why there is none.
        """
        if idempotency_key in self._under_way or find_launch(self._app.store.facts, idempotency_key):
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
        heads = self._app.directory.heads
        async for _ in self._app.while_saves_lag():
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
        app = self._app
        route, reach = await self._dispatch.choose_start(order)
        if route is None:
            raise BridgeError(f"No agent was started. {reach.obstacle}")
        async with contextlib.nullcontext() if self._dispatch.runs_process(route) else self._editor_lock:
            known = frozenset(chat_id for chat_id, head in app.directory.heads.items() if head.updated_at)
            launch = Launch.of(prompt, app.clock.now(), idempotency_key, order.user_id)
            await record_launch(app.store.facts, launch)  # first, since a short turn can end before Cursor answers
            command = Start(prompt, order.settings, order.in_new_worktree, order.option)
            outcome = await self._dispatch.run(route, order.draft, command)
        if outcome.kind in ("unsent", "refused"):
            await forget_launch(app.store.facts, launch)
            raise BridgeError(f"No agent was started. {outcome.reason}")
        # An old chat's tab can open at that moment.
        reported_id = None if outcome.chat_id in known else outcome.chat_id
        if chat_id := await self.find_launched(launch, known, reported_id):
            return chat_id
        raise UnseenChatError(f"{UNSEEN} {outcome.reason}".strip())
