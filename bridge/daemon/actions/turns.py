"""Stop, Approve and Reject.

Cursor's commands name a chat, not a turn or a call, and its disk lags by up to half a minute. So a press is checked
against a fresh read, and recorded before it acts: the disk alone would let a second press hit whatever came next.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator

from bridge.daemon.cursor_side import CursorSide
from bridge.editor.windows import Action, EditorWindow
from bridge.errors import BridgeError
from bridge.model import ChatView, Outcome, ToolUse
from bridge.settings import Settings
from bridge.store.store import Store
from bridge.sync.markdown import inline_code
from bridge.sync.notices import NEEDS_DESK, ask_subject
from bridge.sync.posts import note, shown
from bridge.sync.timings import Timings
from bridge.sync.turn import Turn, last_turn, written
from bridge.sync.wording import digest

UNREADABLE = "This chat cannot be read from Cursor's database now, so nothing was done. Try again in a moment."
LEFT_OUT = "The config no longer includes this chat's project, so nothing was done."
NOT_DONE = "Nothing was done. {reason}"
NOT_RUNNING = "The agent is not running, so nothing was done."
TURN_OVER = "That turn is over, so nothing was done."
STOP_SENT = "This turn has been told to stop already, so nothing was done."
STOPPED = "⏹️ Stopped."
ENDED_ANYWAY = "🏁 The turn ended by itself before the stop took effect."
NEXT_TURN = "⏹️ That turn is over, and another has begun. `/stop` ends that one too."
STILL_RUNNING = (
    "❓ Cursor was told to stop, but the turn still shows as running. "
    "If it runs in another window, such as the Agents window, this needs the desk."
)
NOT_WAITING = "The agent is no longer waiting on that command, so nothing was done."
ANSWERED = "That command has been answered already, so nothing was done."
MOVED_ON = (
    "The agent seems to have gone past this command, so nothing was done. "
    "If its buttons are still here in a minute, it is waiting after all: press then."
)
SEVERAL = (
    "Several commands show as waiting, and Cursor cannot be told which is meant, so nothing was done. "
    "If one has just been answered, press again in a minute. Otherwise this needs the desk."
)
STILL_WAITING = (
    f"❓ Cursor was told, but the command still shows as waiting. It is not told twice, since that could answer the "
    f"next command instead. {NEEDS_DESK}"
)
OVERTAKEN = "⚠️ Cursor shows {command} as {state} instead, so something else settled it first. Look at what ran next."


class Turns:
    def __init__(self, settings: Settings, store: Store, cursor: CursorSide, timings: Timings) -> None:
        self._settings, self._store, self._cursor, self._timings = settings, store, cursor, timings
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def stop(self, chat_id: str, subject: str | None) -> str:
        async with self._locks[chat_id]:
            window, view, turn = await self._look(chat_id, "cancel")
            if subject and (subject != digest(turn.prompt_id) or turn.is_ahead or not _is_running(view, turn)):
                return TURN_OVER
            if not _is_running(view, turn):
                return NOT_RUNNING
            if self._is_stopping(chat_id, turn):
                return STOP_SENT
            record = f"{digest(turn.prompt_id, turn.is_ahead)} {time.time()}"
            await self._once(f"stopped:{chat_id}", record, window, "cancel", chat_id)
        async for _ in self._while_the_disk_lags():
            later_view, latest = await self._cursor.tracker.refresh(chat_id), self._cursor.tracker.latest(chat_id)
            if later_view and latest:
                later = latest[1]
                if later.prompt_id != turn.prompt_id and not turn.is_ahead:
                    return NEXT_TURN
                if not _is_running(later_view, later):
                    return STOPPED if later.phase in ("stopped", "failed") else ENDED_ANYWAY
        return STILL_RUNNING

    async def decide(self, chat_id: str, subject: str, approves: bool) -> str:
        action: Action = "accept" if approves else "reject"
        fact = f"answered:{chat_id}"
        async with self._locks[chat_id]:
            if self._store.facts.get(fact) == subject:
                return ANSWERED
            window, view, turn = await self._look(chat_id, action)
            call = turn.waits_on
            if call is None or call.ask is None or ask_subject(call) != subject or self._is_stopping(chat_id, turn):
                return NOT_WAITING
            if view.is_partial or view.entries[-1].bubble is None:
                return UNREADABLE
            waiting = [c for c in _calls(view) if c.ask and c.ask.kind == "approval" and c.ask.is_open]
            if waiting != [call]:
                return SEVERAL if call in waiting else NOT_WAITING
            if await self._may_be_settled(view, call.call_id, call.ask.text):
                return MOVED_ON
            await self._once(fact, subject, window, action, chat_id)
        command = inline_code(shown(call.ask.text, 200))
        pressed = f"-# {'👍 Approve' if approves else '👎 Reject'} was pressed for {command}"
        await self._store.outbox.add(chat_id, note(f"pressed:{subject}", pressed))
        return await self._verify(view, call, command, approves)

    async def _verify(self, before: ChatView, call: ToolUse, command: str, approves: bool) -> str:
        async for _ in self._while_the_disk_lags():
            view = await self._cursor.source.view(before.head.id, before.start)
            calls = (tool for bubble in written(view.entries if view else ()) for tool in bubble.tools)
            later = next((tool for tool in calls if tool.call_id == call.call_id), None)
            if later and not (later.ask and later.ask.is_open):
                was_rejected = later.ask is not None and later.ask.was_rejected
                state = "rejected" if was_rejected else "cancelled" if later.status == "cancelled" else "approved"
                if approves != (state == "approved"):
                    return OVERTAKEN.format(command=command, state=state)
                return f"{'✅ Approved' if approves else '🚫 Rejected'} {command}"
        return STILL_WAITING

    async def _look(self, chat_id: str, action: Action) -> tuple[EditorWindow | Outcome, ChatView, Turn]:
        tracker = self._cursor.tracker
        places = (known.workspace for known in (tracker.heads.get(chat_id), self._store.bindings.get(chat_id)) if known)
        workspace = next(filter(None, places), None)
        if not self._settings.mirrors(workspace):
            raise BridgeError(LEFT_OUT)
        # Before the read, which would go stale while a busy window takes its seconds to answer.
        window = await self._cursor.companion.window_for(workspace, action)
        view, latest = await tracker.refresh(chat_id), tracker.latest(chat_id)
        if view is None or latest is None or not view.prompts or latest[1].prompt_id != view.prompts[-1][1]:
            raise BridgeError(UNREADABLE)
        return window, view, latest[1]

    async def _may_be_settled(self, view: ChatView, call_id: str, command: str) -> bool:
        """A call that was settled at the desk still shows as waiting, but a hook or a later bubble gives it away."""
        bubbles = written(last_turn(view))
        asked_at = next(bubble.created_at for bubble in bubbles for tool in bubble.tools if tool.call_id == call_id)
        since, cursor = max(asked_at or 0, time.time() - self._timings.gap_wait), self._cursor
        return await cursor.source.has_bubble_beyond(view, since) or cursor.hook.has_run(view.head.id, command, since)

    def _is_stopping(self, chat_id: str, turn: Turn) -> bool:
        """Once the disk has had its time, a turn that still runs was not stopped, or was resumed."""
        stopped, _, at = self._store.facts.get(f"stopped:{chat_id}").partition(" ")
        return stopped == digest(turn.prompt_id, turn.is_ahead) and time.time() - float(at) < self._timings.gap_wait

    async def _once(self, fact: str, record: str, window: EditorWindow | Outcome, action: Action, chat_id: str) -> None:
        if isinstance(window, Outcome):
            raise BridgeError(NOT_DONE.format(reason=window.reason))
        before = self._store.facts.get(fact)
        await self._store.facts.set(fact, record)
        outcome = await self._cursor.companion.act_on(window, action, chat_id)
        if outcome.kind in ("unsent", "refused"):
            await self._store.facts.set(fact, before)
            raise BridgeError(NOT_DONE.format(reason=outcome.reason))

    async def _while_the_disk_lags(self) -> AsyncIterator[None]:
        deadline = time.monotonic() + self._timings.gap_wait
        yield
        while time.monotonic() < deadline:
            await asyncio.sleep(min(self._settings.sync.poll_interval, 1))
            yield


def _is_running(view: ChatView, turn: Turn) -> bool:
    if turn.waits_on and turn.waits_on.ask:  # a plan or a question can outlast its turn
        return turn.waits_on.ask.kind == "approval" or view.status == "running"
    return turn.phase in ("running", "stalled")


def _calls(view: ChatView) -> list[ToolUse]:
    return [tool for bubble in written(last_turn(view)) for tool in bubble.tools]
