"""Continue: a new chat, in the same folder, that is told of an old one and then given the user's words."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from itertools import takewhile

from bridge.base.model import ChatHead
from bridge.daemon.context import CoreContext
from bridge.daemon.dispatch import Dispatch
from bridge.daemon.mirror.chats import Chats
from bridge.daemon.mirror.posts import Button, Item, Post, shown
from bridge.daemon.mirror.requests import ask_subject
from bridge.daemon.replies.briefing import ChatRecap, write_briefing
from bridge.daemon.replies.handovers import Handover, Handovers
from bridge.daemon.replies.new_chats import ALREADY_PRESSED, ChatLauncher, UnseenChatError
from bridge.daemon.replies.notes import button_subject, note_for
from bridge.daemon.replies.states import Reply
from bridge.daemon.replies.take_backs import CONTINUED
from bridge.daemon.workers import Workers
from bridge.errors import BridgeError

ReadRecap = Callable[[str], Awaitable[ChatRecap]]

SETTLED = "That has been settled already, so nothing was done."
LEFT_OUT = "The config no longer includes this chat's project, so nothing was done."
AUTO_CONTINUE_FAILED = "⚠️ This could not be continued in a new chat. {why}"


class ChatContinuer:
    """Carries a chat on in a new one. Where none is started, a BridgeError says why."""

    def __init__(
        self, context: CoreContext, chats: Chats, dispatch: Dispatch, new_chats: ChatLauncher, read_recap: ReadRecap
    ) -> None:
        self._context, self._store, self._directory = context, context.store, context.directory
        self._chats, self._dispatch, self._new_chats, self._read_recap = chats, dispatch, new_chats, read_recap
        self.handovers = Handovers(context, new_chats)
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._automatic_presses = Workers(
            "Continuing a chat", self._press_in_background, context.timings.retry_first, context.timings.retry_max
        )
        self._tried_reply_ids: set[int] = set()

    async def press(self, chat_id: str, subject: str) -> str:
        """Handle Continue under a reply, or under a request that needs the desk. Return the new chat's id."""
        async with self._locks[chat_id]:
            if not self._directory.includes(chat_id):
                raise BridgeError(LEFT_OUT)
            await self._chats.refresh(chat_id)
            chat, idempotency_key = self._directory.find_head(chat_id), f"{chat_id}:{subject}"
            if reply := await self._find_reply_with_button(chat_id, subject):
                replies = [*self._list_batch(reply), *self._list_waiting(chat_id, after=reply.id)]
                return await self._carry_on(chat, idempotency_key, replies)
            latest = self._chats.find_latest(chat_id)
            if not (latest and latest[1].waits_on and ask_subject(latest[1].waits_on) == subject):
                raise BridgeError(SETTLED)
            return await self._carry_on(chat, idempotency_key, self._list_waiting(chat_id))

    async def carry_on(self, chat: ChatHead, words: str, in_editor: bool | None, idempotency_key: str) -> str:
        """Handle `/continue` for a chat of any kind, taking its waiting replies along. Return the new chat's id."""
        async with self._locks[chat.id]:
            if await self._chats.refresh(chat.id):
                chat = self._directory.find_head(chat.id)
            return await self._carry_on(chat, idempotency_key, self._list_waiting(chat.id), words, in_editor)

    def press_automatically(self, reply: Reply) -> None:
        """Press a reply's Continue in the background, at most once, for `when_unreachable = "continue"`."""
        if reply.id not in self._tried_reply_ids:
            self._tried_reply_ids.add(reply.id)
            self._automatic_presses.wake(f"{reply.chat_id} {button_subject(reply)}")

    async def close(self) -> None:
        """Stop the background work."""
        await self._automatic_presses.close()
        await self.handovers.workers.close()

    async def _press_in_background(self, key: str) -> None:
        chat_id, _, subject = key.rpartition(" ")
        try:
            await self.press(chat_id, subject)
        except BridgeError as error:
            if str(error) != SETTLED and not isinstance(error, UnseenChatError):
                text = AUTO_CONTINUE_FAILED.format(why=shown(str(error), 1000))
                post = Post(text, pings=True, reply_to=int(subject.partition(".")[0]))
                await self._store.outbox.add(chat_id, Item(f"reply:{subject}:unasked", (post,)))

    async def _find_reply_with_button(self, chat_id: str, subject: str) -> Reply | None:
        """Return the reply whose note has that very Continue button now."""
        reply_id, dot, _ = subject.partition(".")
        reply = await self._store.inbox.find(int(reply_id)) if dot and reply_id.isdecimal() else None
        note = note_for(reply) if reply and reply.chat_id == chat_id else None
        return reply if note and Button("continue", subject) in note.posts[0].buttons else None

    def _list_waiting(self, chat_id: str, after: int = 0) -> list[Reply]:
        """Return the replies ready to go, up to a voice note that awaits Send, which none may overtake."""
        replies = takewhile(lambda reply: not reply.awaits_send, self._store.inbox.open(chat_id))
        return [reply for reply in replies if reply.id > after and reply.is_ready]

    def _list_batch(self, first: Reply) -> list[Reply]:
        """Return `first`, and the unconfirmed replies that were sent together with it."""
        later = (each for each in self._store.inbox.open(first.chat_id) if each.id > first.id)
        return [first, *(each for each in later if each.batch == first.batch and each.state == "unconfirmed")]

    async def _carry_on(
        self, chat: ChatHead, idempotency_key: str, replies: list[Reply], words: str = "", in_editor: bool | None = None
    ) -> str:
        if idempotency_key in self.handovers:
            raise BridgeError(ALREADY_PRESSED)
        title = (chat.name or "Untitled chat").removesuffix(CONTINUED)
        order = self._dispatch.plan_continuation(replace(chat, name=shown(title, 80) + CONTINUED), in_editor)
        if obstacle := await self._new_chats.obstacle(order):
            raise BridgeError(f"No agent was started. {obstacle}")
        past, latest = await self._read_recap(chat.id), self._chats.find_latest(chat.id)
        turn = latest[1] if latest else None
        is_running, reply_ids = turn is not None and turn.is_under_way, tuple(reply.id for reply in replies)
        handover = Handover(idempotency_key, chat.id, title, turn.prompt_id if turn else "", reply_ids, is_running)
        try:
            taken = await self.handovers.begin(handover)
            if replies and not (taken or words):  # sent or deleted while the chat was being read
                raise BridgeError(SETTLED)
            said = "\n\n".join([*(reply.text for reply in taken), words])
            ask = turn.waits_on.ask if turn and turn.waits_on else None
            briefing = write_briefing(title, past, said, ask, is_running)
            new_id = await self._new_chats.start(order, briefing, idempotency_key)
        except Exception as error:
            is_certain = isinstance(error, BridgeError) and not isinstance(error, UnseenChatError)
            await self.handovers.give_up(handover, is_in_doubt=not is_certain)
            raise
        await self.handovers.succeed(handover, new_id)
        return new_id
