"""The route of last resort: paste into Cursor's window and press Enter, once every guard agrees."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from bridge import paths
from bridge.desk.platforms.desktop import DesktopError, DesktopWindow, Interrupted
from bridge.desk.platforms.hands import Hands, open_hands
from bridge.desk.platforms.worker import LOCKED, USER_IS_BACK
from bridge.desk.presence import discount_own_keys, presence_through
from bridge.editor.asks import enter_could_approve, find_open_ask
from bridge.editor.call_log import CallLog
from bridge.editor.paste_guard import PasteGuard
from bridge.editor.windows import Companion
from bridge.live import ChatView, Outcome, Presence, Reach
from bridge.model import ChatHead
from bridge.ports import Route, Send
from bridge.routes.paste.aim import NOT_OPENED, Aim, FreshReads
from bridge.routes.paste.clipboard import Clipboard
from bridge.routes.paste.input import MARK, ChatInput, Misplaced, pasteable
from bridge.sync.turn import last_turn, written
from bridge.sync.wording import MENU_GUARD

log = logging.getLogger(__name__)

NO_CURSOR = "No Cursor window is open to paste into. Start Cursor."
UNREADABLE = "This chat cannot be read just now, so it is not known what Enter would do in it."
COULD_APPROVE = "The agent may be waiting for an approval or an answer, which Enter would give. Settle that first."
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

SHORTEST_LOOK, LONGEST_LOOK = 3.0, 30.0  # how long one serves
SETBACK_PAUSE = 20.0
MOST_SETBACKS = 3
CLIPBOARD_LOAN = 60.0  # for a send that is never settled
NOBODY = ""  # the id of no chat
GUARD_POLL = 0.02
ENTER_PAUSE = 0.2  # lets Cursor take the key before it loses the focus


@dataclass(frozen=True, slots=True)
class _Look:
    """The desktop, as seen at `at` (epoch seconds)."""

    at: float
    obstacle: str | None = None
    presence: Presence = Presence()  # noqa: RUF009
    windows: tuple[DesktopWindow, ...] = ()
    same_for: float = 0  # how long looks have followed one another with this obstacle

    def serves(self, now: float, slack: float = 0) -> bool:
        """A look costs a process, and a reply can wait for hours, so they thin out."""
        return 0 <= now - self.at < min(max(self.same_for / 10, SHORTEST_LOOK), LONGEST_LOOK) + slack


@dataclass(frozen=True, slots=True)
class _Setback:
    """A try that took the focus and sent nothing. The next one must wait."""

    reason: str
    until: float
    count: int


class PasteRoute(Route[Send]):
    sources = ("editor",)
    commands = (Send,)

    def __init__(
        self,
        chats: FreshReads,
        companion: Companion,
        submit_key: Literal["enter", "mod+enter"],
        idle_seconds: float = 3.0,
        guard: PasteGuard | None = None,
        has_reply: Callable[[str], bool] = lambda chat_id: False,
    ) -> None:
        self._chats = chats
        self._companion = companion
        self._submit_key = submit_key
        self._idle_seconds = idle_seconds
        self._guard = guard or PasteGuard(time.time)
        self._has_reply = has_reply
        self._keyboard = asyncio.Lock()
        self._looking = asyncio.Lock()
        self._look: _Look | None = None
        self._setbacks: dict[str, _Setback] = {}
        self._clipboard = Clipboard()
        self._borrower: str | None = None
        self._loan: asyncio.Task[None] | None = None

    async def reach(self, chat: ChatHead | None, kind: type[Send] = Send) -> Reach:
        # Enter in a chat that shows a question would answer it blindly.
        return Reach(await self._find_obstacle(chat), survives_lock=False, can_answer_question=False, may_misaim=True)

    async def run(self, chat: ChatHead, command: Send) -> Outcome:
        """Cursor queues or steers as it is set to. To interrupt would take a second Enter, which could approve."""
        opens_menu = command.text.lstrip().startswith(("/", "@"))
        return await self._try_to_send(chat, MENU_GUARD + command.text if opens_menu else command.text)

    async def _find_obstacle(self, chat: ChatHead | None) -> str | None:
        look = await self._recent_look()
        if look.obstacle or chat is None:
            return look.obstacle
        try:
            self._check_setback(chat)
            (await self._aim(chat)).candidates(list(look.windows))
        except DesktopError as error:
            return str(error)
        return USER_IS_BACK if self._is_in_use(look.presence) else None

    async def _try_to_send(self, chat: ChatHead, text: str) -> Outcome:
        if not (text := pasteable(text)):
            return Outcome("refused", NOTHING_TO_PASTE)
        async with self._keyboard:
            try:
                self._check_setback(chat)
                async with open_hands() as hands:
                    return await self._send(hands, chat, text)
            except DesktopError as error:
                return Outcome("unsent", str(error))

    async def settle(self, chat_id: str) -> None:
        if self._borrower == chat_id:
            async with self._keyboard:
                if self._borrower == chat_id:  # or a later paste has taken over the loan
                    await self._return_clipboard()

    async def close(self) -> None:
        if self._loan:
            self._loan.cancel()
        async with self._keyboard:
            await self._return_clipboard()

    async def _send(self, hands: Hands, chat: ChatHead, text: str) -> Outcome:
        """Raises only while nothing on the screen has been touched."""
        look = self._look = await _look_through(hands)
        if look.obstacle:
            raise DesktopError(look.obstacle)
        idle = look.presence.idle_seconds
        if self._is_in_use(look.presence):
            raise DesktopError(USER_IS_BACK)
        if idle is None and self._idle_seconds and not await hands.stays_idle(self._idle_seconds):
            raise DesktopError(USER_IS_BACK)
        await hands.save_clipboard()  # some copies show only when read that they could not be put back
        await hands.prepare_keys()
        aim = await self._aim(chat)
        candidates = aim.candidates(list(look.windows))
        in_front = await hands.active_window()
        window = None
        try:
            window = await aim.raise_window(hands, candidates)
            await aim.focus_input(hands, window)
            await self._clipboard.borrow(hands)
        except DesktopError as error:
            outcome = Outcome("unsent", str(error))
        else:
            self._lend_to(chat.id)
            outcome = await self._paste(hands, aim, window, text)
        if window and in_front and in_front.id != window.id:
            with suppress(DesktopError):
                await _return_focus(hands, window, in_front)
        if hands.last_key_at and idle is not None:
            discount_own_keys(hands.last_key_at, look.at - idle)
        return self._count_setback(chat.id, outcome)

    async def _paste(self, hands: Hands, aim: Aim, window: DesktopWindow, text: str) -> Outcome:
        field = ChatInput(hands, window, self._clipboard, aim.is_in_editor)
        try:
            await field.fill(text)
            if not await aim.is_on_chat():
                raise DesktopError(NOT_OPENED)
            other_tabs = await _check_other_tabs(aim)
            await self._safe_view(aim.chat_id)
            return await self._submit(hands, window, aim.chat_id, text, other_tabs)
        except DesktopError as error:
            await field.clear()
            if field.may_still_paste:  # and would then paste the user's own clipboard, so let the loan run out
                self._lend_to(NOBODY)
            else:
                with suppress(DesktopError):
                    await self._clipboard.give_back(hands)
            if field.stray:
                return Outcome("refused", f"{error} {LEFT_MARK if field.stray == MARK else LEFT_TEXT}")
            return Outcome("refused" if isinstance(error, Misplaced) else "unsent", str(error))

    async def _submit(
        self, hands: Hands, window: DesktopWindow, chat_id: str, text: str, other_tabs: list[ChatView]
    ) -> Outcome:
        """Press Enter, and stay until a prompt hook shows which chat took the text. Raises if Enter was held back."""
        outcome = Outcome("sent")
        idle_chats = {view.head.id for view in other_tabs if _is_idle(view)}
        with self._guard.watch(chat_id, text, idle_chats, self._has_reply) as paste:
            try:
                await hands.press(window, self._submit_key)
            except Interrupted:
                raise
            except DesktopError as error:
                outcome = Outcome("unknown", MAYBE_PRESSED.format(cause=error))
            while self._guard.is_waiting():
                await asyncio.sleep(GUARD_POLL)
        # Cursor can lose a hook's answer, so the reply stays open, and is still looked for in the other chat.
        return Outcome("unknown", WRONG_CHAT) if paste.was_blocked else outcome

    async def _aim(self, chat: ChatHead) -> Aim:
        if (await self._safe_view(chat.id)).draft.strip():
            raise DesktopError(DRAFT)
        aim = await Aim.at(chat, self._chats, self._companion)
        await _check_other_tabs(aim)
        return aim

    async def _safe_view(self, chat_id: str) -> ChatView:
        view = await self._chats.view(chat_id)
        if view is None:
            raise DesktopError(UNREADABLE)
        if enter_could_approve(view):
            raise DesktopError(COULD_APPROVE)
        log = CallLog(str(paths.state_dir()), chat_id)
        if view.status == "running" and await asyncio.to_thread(log.has_unsaved_call):
            raise DesktopError(COULD_APPROVE)
        return view

    def _is_in_use(self, presence: Presence) -> bool:
        return presence.idle_seconds is not None and presence.idle_seconds < self._idle_seconds

    async def _recent_look(self) -> _Look:
        async with self._looking:
            last = self._look
            # In the middle of a paste, the input that a look would see is our own.
            if last and (self._keyboard.locked() or last.serves(time.time())):
                return last
            try:
                async with open_hands() as hands:
                    look = await _look_through(hands)
            except DesktopError as error:
                look = _Look(time.time(), str(error))
            if last and last.obstacle == look.obstacle and last.serves(look.at, slack=2 * SHORTEST_LOOK):
                look = replace(look, same_for=last.same_for + look.at - last.at)
            self._look = look
            return look

    def _check_setback(self, chat: ChatHead) -> None:
        setback = self._setbacks.get(chat.id)
        if setback and time.monotonic() < setback.until:
            raise DesktopError(setback.reason)

    def _count_setback(self, chat_id: str, outcome: Outcome) -> Outcome:
        last = self._setbacks.pop(chat_id, None)
        if outcome.kind != "unsent":
            return outcome
        count = last.count + 1 if last else 1
        if count >= MOST_SETBACKS:
            return Outcome("refused", outcome.reason)
        self._setbacks[chat_id] = _Setback(outcome.reason, time.monotonic() + SETBACK_PAUSE, count)
        return outcome

    def _lend_to(self, chat_id: str) -> None:
        async def expire() -> None:
            await asyncio.sleep(CLIPBOARD_LOAN)
            await self.settle(chat_id)

        if self._loan:
            self._loan.cancel()
        self._borrower, self._loan = chat_id, asyncio.create_task(expire())

    async def _return_clipboard(self) -> None:
        self._borrower = None
        if self._clipboard.is_borrowed:
            try:
                async with open_hands() as hands:
                    await self._clipboard.give_back(hands)
            except DesktopError as error:
                log.warning("The clipboard was not restored. %s", error)


async def _check_other_tabs(aim: Aim) -> list[ChatView]:
    """Return the window's other chats, or raise if one awaits an approval. No hook could take that Enter back."""
    views = await aim.read_other_tabs()
    for view in views:
        answers = [bubble for bubble in written(last_turn(view)) if bubble.role == "assistant"]
        call = find_open_ask(view, answers)
        if call and call.ask and call.ask.kind == "approval":
            raise DesktopError(OTHER_APPROVAL)
    return views


def _is_idle(view: ChatView) -> bool:
    """Return whether a chat has been answered, and holds no prompt that Cursor or the user might be about to send."""
    is_answered = bool(view.entries) and view.entries[-1].role == "assistant"
    return is_answered and view.status != "running" and not view.queued_prompts and not view.draft.strip()


async def _look_through(hands: Hands) -> _Look:
    presence = await presence_through(hands)
    at = time.time()
    windows = tuple(await hands.cursor_windows())
    obstacle = LOCKED if presence.is_locked is not False else None if windows else NO_CURSOR
    if obstacle is None:
        try:
            await hands.check_clipboard()
        except DesktopError as error:
            obstacle = str(error)
    return _Look(at, obstacle, presence, windows)


async def _return_focus(hands: Hands, ours: DesktopWindow, theirs: DesktopWindow) -> None:
    """Or the user's next words would go to the agent."""
    await asyncio.sleep(ENTER_PAUSE)
    active = await hands.active_window()
    if active and active.id == ours.id:
        await hands.activate(theirs)
