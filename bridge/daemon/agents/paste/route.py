"""The route of last resort: paste into Cursor's window and press Enter, once every guard agrees."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from bridge.base import paths
from bridge.base.head import ChatHead
from bridge.base.model import ChatView
from bridge.daemon.agents.editor.companion import Companion
from bridge.daemon.agents.editor.hooks.hook import DISK_LAG_SECONDS, CallLog
from bridge.daemon.agents.editor.hooks.state import PasteGuard
from bridge.daemon.agents.editor.inference import enter_could_approve, find_open_ask
from bridge.daemon.agents.paste.desktop.client import DesktopClient, connect_desktop
from bridge.daemon.agents.paste.desktop.protocol import DesktopError, DesktopWindow, Interrupted
from bridge.daemon.agents.paste.desktop.worker import LOCKED, USER_IS_BACK
from bridge.daemon.agents.paste.input import (
    MARK,
    NOT_OPENED,
    BorrowedClipboard,
    ChatInput,
    FreshChatReader,
    PasteTarget,
    WrongInput,
    make_pasteable,
)
from bridge.daemon.agents.remote.connection import HostError
from bridge.daemon.agents.remote.hosts import Hosts
from bridge.daemon.machine import discount_own_keys, read_presence_from
from bridge.daemon.protocols import Outcome, Presence, Reach, Route, Send, last_turn, written_bubbles
from bridge.daemon.wording import MENU_GUARD

log = logging.getLogger(__name__)

NO_CURSOR = "No Cursor window is open to paste into. Start Cursor."
UNREADABLE = "This chat cannot be read just now, so it is not known what Enter would do in it."
COULD_APPROVE = "The agent may be waiting for an approval or an answer, which Enter would give. Settle that first."
NO_CALL_LOG = "It is not known whether the agent waits for an approval, which Enter would give. {cause}"
OTHER_APPROVAL = (
    "Another chat in that Cursor window waits for an approval, which Enter would give if the focus slipped. "
    "Settle that, or close its tab."
)
DRAFT = "The chat's input holds a draft, which would be sent along. Send or clear it at the desk."
NOTHING_TO_PASTE = "The message has no text that can be pasted."
MAYBE_PRESSED = "The text was pasted, but it is not known whether Enter was pressed. {cause}"
WRONG_CHAT = "Cursor left the focus in another chat, so it was pasted there, and Cursor was told not to submit it."
LEFT_TEXT = "The text may still be in Cursor, unsent."
LEFT_MARK = f'A stray "{MARK}" may be left in Cursor.'

MIN_STATE_LIFETIME, MAX_STATE_LIFETIME = 3.0, 30.0  # seconds for which a desktop state is reused
BACKOFF_SECONDS = 20.0
MAX_UNSENT_TRIES = 3
CLIPBOARD_RESTORE_TIMEOUT = 60.0  # for a send that is never settled
NO_CHAT_ID = ""  # the id of no chat
GUARD_POLL = 0.02
ENTER_PAUSE = 0.2  # lets Cursor take the key before it loses the focus


@dataclass(frozen=True, slots=True)
class _DesktopState:
    """The desktop, as seen at `at` (epoch seconds)."""

    at: float
    obstacle: str | None = None
    presence: Presence = Presence()  # noqa: RUF009
    windows: tuple[DesktopWindow, ...] = ()
    same_for: float = 0  # seconds for which successive reads have found this obstacle

    def is_fresh(self, now: float, slack: float = 0) -> bool:
        """Whether this state can be reused. A read costs a process, so a lasting obstacle is checked less often."""
        lifetime = min(max(self.same_for / 10, MIN_STATE_LIFETIME), MAX_STATE_LIFETIME)
        return 0 <= now - self.at < lifetime + slack


@dataclass(frozen=True, slots=True)
class _PasteBackoff:
    """The wait after a try that took the focus and sent nothing."""

    reason: str
    until: float
    count: int


class PasteRoute(Route[Send]):
    """Sends a reply by pasting it into the chat's input and pressing Enter, one reply at a time."""

    commands = (Send,)
    survives_lock = False
    can_answer_question = False
    may_misaim = True

    def __init__(
        self,
        chats: FreshChatReader,
        companion: Companion,
        submit_key: Literal["enter", "mod+enter"],
        idle_seconds: float = 3.0,
        guard: PasteGuard | None = None,
        has_reply: Callable[[str], bool] = lambda chat_id: False,
        hosts: Hosts | None = None,
    ) -> None:
        self._chats = chats
        self._companion = companion
        self._submit_key = submit_key
        self._idle_seconds = idle_seconds
        self._guard = guard or PasteGuard(time.time)
        self._has_reply = has_reply
        self._hosts = hosts
        self._keyboard = asyncio.Lock()
        self._reading_state = asyncio.Lock()
        self._state: _DesktopState | None = None
        self._backoffs: dict[str, _PasteBackoff] = {}
        self._clipboard = BorrowedClipboard()
        self._borrower: str | None = None
        self._restore_timer: asyncio.Task[None] | None = None

    async def reach(self, chat: ChatHead | None, kind: type[Send] = Send) -> Reach:
        # Enter in a chat that shows a question would answer it blindly.
        return Reach(await self._find_obstacle(chat))

    async def run(self, chat: ChatHead, command: Send) -> Outcome:
        """Paste and submit a reply, which Cursor queues or steers as it is set to.

        It never interrupts: that would take a second Enter, which could approve a call.
        """
        opens_menu = command.text.lstrip().startswith(("/", "@"))
        return await self._try_to_send(chat, MENU_GUARD + command.text if opens_menu else command.text)

    async def _find_obstacle(self, chat: ChatHead | None) -> str | None:
        state = await self._get_recent_state()
        if state.obstacle or chat is None:
            return state.obstacle
        try:
            self._check_backoff(chat)
            (await self._find_target(chat)).candidates(list(state.windows))
        except DesktopError as error:
            return str(error)
        return USER_IS_BACK if self._is_in_use(state.presence) else None

    async def _try_to_send(self, chat: ChatHead, text: str) -> Outcome:
        if not (text := make_pasteable(text)):
            return Outcome("refused", NOTHING_TO_PASTE)
        async with self._keyboard:
            try:
                self._check_backoff(chat)
                async with connect_desktop() as desktop:
                    return await self._send(desktop, chat, text)
            except DesktopError as error:
                return Outcome("unsent", str(error))

    async def settle(self, chat_id: str) -> None:
        """Give the clipboard back, if it was last borrowed for this chat."""
        if self._borrower == chat_id:
            async with self._keyboard:
                if self._borrower == chat_id:  # or a later paste has borrowed the clipboard since
                    await self._return_clipboard()

    async def close(self) -> None:
        """Give the clipboard back, once any paste has ended."""
        if self._restore_timer:
            self._restore_timer.cancel()
        async with self._keyboard:
            await self._return_clipboard()

    async def _send(self, desktop: DesktopClient, chat: ChatHead, text: str) -> Outcome:
        """Check the desktop, raise the chat's window and paste. Raises only before the screen is touched."""
        state = self._state = await _read_desktop_state(desktop)
        if state.obstacle:
            raise DesktopError(state.obstacle)
        idle = state.presence.idle_seconds
        if self._is_in_use(state.presence):
            raise DesktopError(USER_IS_BACK)
        if idle is None and self._idle_seconds and not await desktop.stays_idle(self._idle_seconds):
            raise DesktopError(USER_IS_BACK)
        await desktop.save_clipboard()  # some copies show only when read that they could not be put back
        await desktop.prepare_keys()
        target = await self._find_target(chat)
        candidates = target.candidates(list(state.windows))
        in_front = await desktop.active_window()
        window = None
        try:
            window = await target.raise_window(desktop, candidates)
            await target.focus_input(desktop, window)
            await self._clipboard.borrow(desktop)
        except DesktopError as error:
            outcome = Outcome("unsent", str(error))
        else:
            self._hold_clipboard_for(chat.id)
            outcome = await self._paste(desktop, target, window, text)
        if window and in_front and in_front.id != window.id:
            with suppress(DesktopError):
                await _return_focus(desktop, window, in_front)
        if desktop.last_key_at and idle is not None:
            discount_own_keys(desktop.last_key_at, state.at - idle)
        return self._update_backoff(chat.id, outcome)

    async def _paste(self, desktop: DesktopClient, target: PasteTarget, window: DesktopWindow, text: str) -> Outcome:
        field = ChatInput(desktop, window, self._clipboard, target.is_in_editor)
        try:
            await field.fill(text)
            if not await target.is_on_chat():
                raise DesktopError(NOT_OPENED)
            other_tabs = await _check_other_tabs(target)
            await self._safe_view(target.chat_id, target.workspace)
            return await self._submit(desktop, window, target.chat_id, text, other_tabs)
        except DesktopError as error:
            await field.clear()
            if (
                field.may_still_paste
            ):  # and would then paste the user's own clipboard, so restore that only at the timeout
                self._hold_clipboard_for(NO_CHAT_ID)
            else:
                with suppress(DesktopError):
                    await self._clipboard.give_back(desktop)
            if field.stray:
                return Outcome("refused", f"{error} {LEFT_MARK if field.stray == MARK else LEFT_TEXT}")
            return Outcome("refused" if isinstance(error, WrongInput) else "unsent", str(error))

    async def _submit(
        self, desktop: DesktopClient, window: DesktopWindow, chat_id: str, text: str, other_tabs: list[ChatView]
    ) -> Outcome:
        """Press Enter, and stay until a prompt hook shows which chat took the text. Raises if Enter was held back."""
        outcome = Outcome("sent")
        idle_chats = {view.head.id for view in other_tabs if _is_idle(view)}
        with self._guard.watch(chat_id, text, idle_chats, self._has_reply) as paste:
            try:
                await desktop.press(window, self._submit_key)
            except Interrupted:
                raise
            except DesktopError as error:
                outcome = Outcome("unknown", MAYBE_PRESSED.format(cause=error))
            while self._guard.is_waiting():
                await asyncio.sleep(GUARD_POLL)
        # Cursor can lose a hook's answer, so the reply stays open, and is still looked for in the other chat.
        return Outcome("unknown", WRONG_CHAT) if paste.was_blocked else outcome

    async def _find_target(self, chat: ChatHead) -> PasteTarget:
        """Return the paste target for a chat. Raises if it has a draft, or Enter could approve something."""
        if (await self._safe_view(chat.id, chat.workspace)).draft.strip():
            raise DesktopError(DRAFT)
        target = await PasteTarget.at(chat, self._chats, self._companion)
        await _check_other_tabs(target)
        return target

    async def _safe_view(self, chat_id: str, workspace: str | None = None) -> ChatView:
        """Return the chat as it is stored now. Raises if it is unreadable, or Enter could approve something in it."""
        view = await self._chats.view(chat_id)
        if view is None:
            raise DesktopError(UNREADABLE)
        if enter_could_approve(view):
            raise DesktopError(COULD_APPROVE)
        if view.status == "running" and await self._has_unsaved_call(chat_id, workspace):
            raise DesktopError(COULD_APPROVE)
        return view

    async def _has_unsaved_call(self, chat_id: str, workspace: str | None) -> bool:
        """Return whether a call is open that the disk may lack. A remote chat's hooks log its calls on its host."""
        host = self._hosts.find(workspace) if self._hosts else None
        if host is None:
            return await asyncio.to_thread(CallLog(str(paths.state_dir()), chat_id).has_unsaved_call)
        try:
            calls = await host.list_calls(chat_id, hold=False)
        except HostError as error:
            raise DesktopError(NO_CALL_LOG.format(cause=error)) from None
        return any(is_open and age < DISK_LAG_SECONDS for _, is_open, age in calls)

    def _is_in_use(self, presence: Presence) -> bool:
        return presence.idle_seconds is not None and presence.idle_seconds < self._idle_seconds

    async def _get_recent_state(self) -> _DesktopState:
        async with self._reading_state:
            last = self._state
            # In the middle of a paste, the input that a read would see is our own.
            if last and (self._keyboard.locked() or last.is_fresh(time.time())):
                return last
            try:
                async with connect_desktop() as desktop:
                    state = await _read_desktop_state(desktop)
            except DesktopError as error:
                state = _DesktopState(time.time(), str(error))
            if last and last.obstacle == state.obstacle and last.is_fresh(state.at, slack=2 * MIN_STATE_LIFETIME):
                state = replace(state, same_for=last.same_for + state.at - last.at)
            self._state = state
            return state

    def _check_backoff(self, chat: ChatHead) -> None:
        backoff = self._backoffs.get(chat.id)
        if backoff and time.monotonic() < backoff.until:
            raise DesktopError(backoff.reason)

    def _update_backoff(self, chat_id: str, outcome: Outcome) -> Outcome:
        """Start a backoff after an unsent try, and return the outcome, or a refusal once too many have failed."""
        last = self._backoffs.pop(chat_id, None)
        if outcome.kind != "unsent":
            return outcome
        count = last.count + 1 if last else 1
        if count >= MAX_UNSENT_TRIES:
            return Outcome("refused", outcome.reason)
        self._backoffs[chat_id] = _PasteBackoff(outcome.reason, time.monotonic() + BACKOFF_SECONDS, count)
        return outcome

    def _hold_clipboard_for(self, chat_id: str) -> None:
        """Keep the clipboard borrowed until this chat's send is settled, or `CLIPBOARD_RESTORE_TIMEOUT` has passed."""

        async def expire() -> None:
            await asyncio.sleep(CLIPBOARD_RESTORE_TIMEOUT)
            await self.settle(chat_id)

        if self._restore_timer:
            self._restore_timer.cancel()
        self._borrower, self._restore_timer = chat_id, asyncio.create_task(expire())

    async def _return_clipboard(self) -> None:
        self._borrower = None
        if self._clipboard.is_borrowed:
            try:
                async with connect_desktop() as desktop:
                    await self._clipboard.give_back(desktop)
            except DesktopError as error:
                log.warning("The clipboard was not restored. %s", error)


async def _check_other_tabs(target: PasteTarget) -> list[ChatView]:
    """Return the window's other chats, or raise if one awaits an approval. No hook could take that Enter back."""
    views = await target.read_other_tabs()
    for view in views:
        answers = [bubble for bubble in written_bubbles(last_turn(view)) if bubble.role == "assistant"]
        call = find_open_ask(view, answers)
        if call and call.ask and call.ask.kind == "approval":
            raise DesktopError(OTHER_APPROVAL)
    return views


def _is_idle(view: ChatView) -> bool:
    """Return whether a chat has been answered, and holds no prompt that Cursor or the user might be about to send."""
    is_answered = bool(view.entries) and view.entries[-1].role == "assistant"
    return is_answered and view.status != "running" and not view.queued_prompts and not view.draft.strip()


async def _read_desktop_state(desktop: DesktopClient) -> _DesktopState:
    presence = await read_presence_from(desktop)
    at = time.time()
    windows = tuple(await desktop.cursor_windows())
    obstacle = None
    if presence.is_locked is not False:
        obstacle = LOCKED
    elif not windows:
        obstacle = NO_CURSOR
    else:
        try:
            await desktop.check_clipboard()
        except DesktopError as error:
            obstacle = str(error)
    return _DesktopState(at, obstacle, presence, windows)


async def _return_focus(desktop: DesktopClient, ours: DesktopWindow, theirs: DesktopWindow) -> None:
    """Give the focus back to the user's window, or their next words would go to the agent."""
    await asyncio.sleep(ENTER_PAUSE)
    active = await desktop.active_window()
    if active and active.id == ours.id:
        await desktop.activate(theirs)
