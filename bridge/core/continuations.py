"""Continue: a new chat, in the same folder, that is told of an old one and then given the user's words."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from itertools import takewhile

from bridge.core.chats import Chats
from bridge.core.context import CoreContext
from bridge.core.dispatch import Dispatch
from bridge.core.handovers import Handover, Handovers
from bridge.core.new_chats import ALREADY, NewChats, UnseenChatError
from bridge.errors import BridgeError
from bridge.model import ChatHead
from bridge.sync.briefing import Recollection, write_briefing
from bridge.sync.inbox import Reply
from bridge.sync.posts import Button, Item, Post, shown
from bridge.sync.reply_notes import button_subject, note_for
from bridge.sync.requests import ask_subject
from bridge.sync.take_backs import CONTINUED
from bridge.workers import Workers

Recall = Callable[[str], Awaitable[Recollection]]

SETTLED = "That has been settled already, so nothing was done."
LEFT_OUT = "The config no longer includes this chat's project, so nothing was done."
UNASKED_FAILED = "⚠️ This could not be continued in a new chat. {why}"


class Continuations:
    """Each method returns the new chat's id. A BridgeError says why there is none."""

    def __init__(
        self, context: CoreContext, chats: Chats, dispatch: Dispatch, new_chats: NewChats, recall: Recall
    ) -> None:
        self._context, self._store, self._directory = context, context.store, context.directory
        self._chats, self._dispatch, self._new_chats, self._recall = chats, dispatch, new_chats, recall
        self.handovers = Handovers(context, new_chats)
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._unasked = Workers(
            "Continuing a chat", self._press_for_user, context.timings.retry_first, context.timings.retry_most
        )
        self._tried_unasked: set[int] = set()

    async def press(self, chat_id: str, subject: str) -> str:
        """The button under a reply, or under a request that needs the desk."""
        async with self._locks[chat_id]:
            if not self._directory.includes(chat_id):
                raise BridgeError(LEFT_OUT)
            await self._chats.refresh(chat_id)
            chat, occasion = self._directory.find_head(chat_id), f"{chat_id}:{subject}"
            if reply := await self._find_offering(chat_id, subject):
                replies = [*self._list_batch(reply), *self._list_waiting(chat_id, after=reply.id)]
                return await self._carry_on(chat, occasion, replies)
            latest = self._chats.find_latest(chat_id)
            if not (latest and latest[1].waits_on and ask_subject(latest[1].waits_on) == subject):
                raise BridgeError(SETTLED)
            return await self._carry_on(chat, occasion, self._list_waiting(chat_id))

    async def carry_on(self, chat: ChatHead, words: str, in_editor: bool | None, occasion: str) -> str:
        """`/continue`, for a chat of any kind. It takes the thread's waiting replies along."""
        async with self._locks[chat.id]:
            if await self._chats.refresh(chat.id):
                chat = self._directory.find_head(chat.id)
            return await self._carry_on(chat, occasion, self._list_waiting(chat.id), words, in_editor)

    def press_for_user(self, reply: Reply) -> None:
        """What `when_unreachable = "continue"` does, once for a reply."""
        if reply.id not in self._tried_unasked:
            self._tried_unasked.add(reply.id)
            self._unasked.wake(f"{reply.chat_id} {button_subject(reply)}")

    async def close(self) -> None:
        await self._unasked.close()
        await self.handovers.workers.close()

    async def _press_for_user(self, key: str) -> None:
        chat_id, _, subject = key.rpartition(" ")
        try:
            await self.press(chat_id, subject)
        except BridgeError as error:
            if str(error) != SETTLED and not isinstance(error, UnseenChatError):
                text, reply_id = UNASKED_FAILED.format(why=shown(str(error), 1000)), int(subject.partition(".")[0])
                await self._store.outbox.add(
                    chat_id, Item(f"reply:{subject}:unasked", (Post(text, pings=True, reply_to=reply_id),))
                )

    async def _find_offering(self, chat_id: str, subject: str) -> Reply | None:
        """The reply whose note has that very button now."""
        reply_id, dot, _ = subject.partition(".")
        reply = await self._store.inbox.find(int(reply_id)) if dot and reply_id.isdecimal() else None
        note = note_for(reply) if reply and reply.chat_id == chat_id else None
        return reply if note and Button("continue", subject) in note.posts[0].buttons else None

    def _list_waiting(self, chat_id: str, after: int = 0) -> list[Reply]:
        """Up to a voice note that awaits Send, which the later ones must not overtake."""
        replies = takewhile(lambda reply: not reply.awaits_send, self._store.inbox.open(chat_id))
        return [reply for reply in replies if reply.id > after and reply.state == "queued" and not reply.is_held]

    def _list_batch(self, first: Reply) -> list[Reply]:
        replies = self._store.inbox.open(first.chat_id)
        return [
            first,
            *(
                each
                for each in replies
                if each.id > first.id and each.batch == first.batch and each.state == "unconfirmed"
            ),
        ]

    async def _carry_on(
        self, chat: ChatHead, occasion: str, replies: list[Reply], words: str = "", in_editor: bool | None = None
    ) -> str:
        if occasion in self.handovers:
            raise BridgeError(ALREADY)
        title = (chat.name or "Untitled chat").removesuffix(CONTINUED)
        order = self._dispatch.plan_continuation(replace(chat, name=shown(title, 80) + CONTINUED), in_editor)
        if obstacle := await self._new_chats.obstacle(order):
            raise BridgeError(f"No agent was started. {obstacle}")
        past, latest = await self._recall(chat.id), self._chats.find_latest(chat.id)
        turn = latest[1] if latest else None
        is_running, reply_ids = turn is not None and turn.is_under_way, tuple(reply.id for reply in replies)
        handover = Handover(occasion, chat.id, title, turn.prompt_id if turn else "", reply_ids, is_running)
        try:
            taken = await self.handovers.begin(handover)
            if replies and not (taken or words):  # sent or deleted while the chat was being read
                raise BridgeError(SETTLED)
            said = "\n\n".join([*(reply.text for reply in taken), words])
            ask = turn.waits_on.ask if turn and turn.waits_on else None
            new_id = await self._new_chats.start(order, write_briefing(title, past, said, ask, is_running), occasion)
        except Exception as error:
            is_certain = isinstance(error, BridgeError) and not isinstance(error, UnseenChatError)
            await self.handovers.give_up(handover, is_in_doubt=not is_certain)
            raise
        await self.handovers.succeed(handover, new_id)
        return new_id
