"""The `headless` source: the chats of the agents that the bridge runs itself. It sees each turn happen."""

import asyncio
import contextlib
from typing import TYPE_CHECKING, Literal

from bridge.base.head import ChatHead
from bridge.base.model import ChatView, Entry
from bridge.daemon.agents.acp.transcripts import ChatLibrary, SavedChat
from bridge.daemon.agents.acp.worktree_chats import remove_abandoned_worktrees, watch_worktrees
from bridge.daemon.protocols import Emit, Listed, Phase, Snapshot, Source, Turn, Verdict
from bridge.daemon.status.report import describe_own_fault
from bridge.daemon.workers import wait_for_tick
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App


STREAMING_INTERVAL_SECONDS = 1  # between snapshots of a growing answer, each of which is an edit in Discord
_VIEW_STATUSES: dict[str, Literal["running", "completed", "aborted"]] = {"running": "running", "finished": "completed"}


class HeadlessSource(Source):
    """Emits a snapshot of each headless chat that changes, notices stalled turns, and ends idle agents."""

    def __init__(self, app: "App") -> None:
        self._app, self._agents, self._library = app, app.headless, app.headless.library
        self._due: dict[str, float] = {}  # when each changed chat's snapshot is to be emitted
        self._stalled: set[str] = set()
        self._woken = asyncio.Event()
        self._library.on_change = self._note_change
        app.directory.ask_of_unlisted(self._find_by_session)
        app.sleep.on_waking.append(self._reset_stall_timers)

    async def run(self, emit: Emit) -> None:
        are_chats_known = True
        try:
            await self._library.load(self._agents.roster.original)
        except BridgeError as error:
            are_chats_known = False
            self._app.problems.set("transcripts", describe_own_fault(str(error)))
        for chat_id, fingerprint in self._app.directory.list_followed().items():
            if (chat := self._library.chats.get(chat_id)) and str(chat.record.revision) != fingerprint:
                self.hint(chat_id)
        await emit([Listed(chat.record.head) for chat in self._library.chats.values()])
        async with asyncio.TaskGroup() as group:
            group.create_task(self._emit_changes(emit))
            group.create_task(self._watch_sessions())
            group.create_task(watch_worktrees(self._app))
            if are_chats_known:
                group.create_task(remove_abandoned_worktrees(self._app))

    async def read(self, chat_id: str, start: int | None = None) -> Snapshot | None:
        chat = self._library.chats.get(chat_id)
        if chat is None:
            return None
        return _build_headless_snapshot(await self._library.read(chat, start), chat_id in self._stalled, self._library)

    def hint(self, chat_id: str) -> None:
        self._note_change(chat_id, is_text_only=False)

    def find_verdict(self, chat_id: str, prompt: str, since: float) -> Verdict | None:
        chat = self._library.chats[chat_id]
        if chat.is_asking_to_start:
            return "pending"
        if chat.record.status == "running" or (chat.record.head.updated_at or 0) < since:
            return None
        return "refused" if chat.was_refused else "lost"

    def _find_by_session(self, session_id: str) -> ChatHead | None:
        """Return the chat that has this ACP session. An agent's hooks can name it so, and must not be kept waiting."""
        records = (chat.record for chat in self._library.chats.values())
        return next((record.head for record in records if session_id in record.session_ids), None)

    def _note_change(self, chat_id: str, is_text_only: bool) -> None:
        if chat_id in self._library.chats and not (is_text_only and chat_id in self._due):
            delay = STREAMING_INTERVAL_SECONDS if is_text_only else 0
            self._due[chat_id] = self._app.clock.monotonic() + delay
            self._woken.set()

    async def _emit_changes(self, emit: Emit) -> None:
        while True:
            self._woken.clear()
            for chat_id in [each for each, due in self._due.items() if due <= self._app.clock.monotonic()]:
                del self._due[chat_id]
                try:
                    snapshot = await self.read(chat_id)
                except Exception:
                    self.hint(chat_id)  # for when this source has been started again
                    raise
                await emit([snapshot] if snapshot else [])
            pause = min(self._due.values()) - self._app.clock.monotonic() if self._due else None
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._woken.wait()

    async def _watch_sessions(self) -> None:
        while True:
            await wait_for_tick(self._app.settings.sync.poll_interval)
            if self._agents.sessions or self._stalled:
                self._app.sleep.check()
                since = self._app.clock.monotonic() - self._app.timings.stall
                stalled = {each for each, live in self._agents.sessions.items() if live.is_silent_since(since)}
                for chat_id in stalled ^ self._stalled:
                    self.hint(chat_id)
                self._stalled = stalled
                await self._agents.end_idle()

    def _reset_stall_timers(self) -> None:
        """Restart the stall timers after the machine has slept."""
        for session in self._agents.sessions.values():
            if session.is_busy:
                session.last_activity_at = self._app.clock.monotonic()


def _build_headless_snapshot(saved: SavedChat, is_stalled: bool, library: ChatLibrary) -> Snapshot:
    """Build a saved chat's snapshot. A running turn with an open request counts as waiting."""
    chat_record, head = saved.record, saved.record.head
    last_turn = saved.bubbles[saved.prompts[-1] - saved.start :]
    waits_on = next((tool for bubble in last_turn for tool in bubble.tools if tool.ask and tool.ask.is_open), None)
    phase: Phase = chat_record.status
    if phase == "running" and (waits_on or is_stalled):
        phase = "waiting" if waits_on else "stalled"
    view = ChatView(
        head,
        str(chat_record.revision),
        tuple(Entry(bubble.id, bubble.role, bubble) for bubble in saved.bubbles),
        saved.start,
        tuple((position, str(position)) for position in saved.prompts),
        _VIEW_STATUSES.get(chat_record.status, "aborted"),
        usage=chat_record.usage,
        todos=chat_record.todos,
        model=library.name_choice(head.agent, "model", chat_record.settings.get("model", "")),
        mode=library.name_choice(head.agent, "mode", chat_record.settings.get("mode", "")),
    )
    turn = Turn(
        str(saved.prompts[-1]),
        phase,
        head.updated_at or 0,
        waits_on=waits_on,
        reason=chat_record.reason,
        can_resume=chat_record.is_cut_off,
        earlier_prompts=tuple(map(str, saved.prompts[:-1])),
        ended_at=0 if phase in ("running", "waiting") else head.active_at or 0,
    )
    return Snapshot(view, turn, grew_at=head.active_at or 0, changed_at=head.active_at or 0)
