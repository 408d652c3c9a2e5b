"""The stored record of each Continue, and what remains to do once its new chat has been asked for.

A handover is stored before anything acts on it, and finished from that record alone, so a crash loses no link.
"""

from collections.abc import Callable
from functools import partial

import msgspec

from bridge.daemon.context import CoreContext
from bridge.daemon.mirror.markdown import escape
from bridge.daemon.mirror.posts import Item, Post, shown
from bridge.daemon.replies import states
from bridge.daemon.replies.launches import find_launch
from bridge.daemon.replies.new_chats import ChatLauncher
from bridge.daemon.replies.states import Reply
from bridge.daemon.store.facts import HANDOVERS
from bridge.daemon.workers import Workers

MAX_HANDOVERS = 100

LINK_FORWARD = "➡️ Continued in <#{thread}>. Write there from now on."
LINK_BACK = "-# ↩️ Carries on from {old}"
STILL_RUNS = "⚠️ The earlier chat was still running, so two agents may now be changing the same files."
IN_DOUBT = "A new chat was asked for with it, and has not shown up: look at `/chats`."


class Handover(msgspec.Struct, frozen=True):
    """One Continue: the old chat, the replies that it takes along, and the new chat once there is one."""

    idempotency_key: str = msgspec.field(name="occasion")
    chat_id: str
    title: str
    prompt_id: str  # the old chat's last
    reply_ids: tuple[int, ...]
    was_running: bool
    new_id: str = ""
    is_linked: bool = False  # each thread has a post that points to the other


class Handovers:
    """Stores handovers, and finishes each in the background: it settles its replies and links the two threads."""

    def __init__(self, context: CoreContext, new_chats: ChatLauncher) -> None:
        self._context, self._store, self._new_chats = context, context.store, new_chats
        stored = msgspec.json.decode(self._store.facts.get(HANDOVERS) or "[]", type=list[Handover])
        self._all = {each.idempotency_key: each for each in stored}
        self.workers = Workers(
            "Continuing a chat", self._finish, context.timings.retry_first, context.timings.retry_max
        )
        self._store.listeners.append(self._wake_for_thread)
        for handover in self._all.values():
            if not handover.is_linked:
                self.workers.wake(handover.idempotency_key)

    def __contains__(self, idempotency_key: str) -> bool:
        return idempotency_key in self._all

    def find_successor(self, chat_id: str) -> Handover | None:
        """Return the handover that carried this chat on, unless it has had a turn since or the new thread is gone."""
        bindings = self._store.bindings
        for handover in reversed(self._all.values()):
            is_current = (
                handover.chat_id == chat_id and handover.prompt_id == bindings[chat_id].mirror.position.prompt_id
            )
            if is_current and (not handover.is_linked or bindings.get_bound(handover.new_id)):
                return handover
        return None

    async def begin(self, handover: Handover) -> list[Reply]:
        """Store a handover, and return those of its replies that it could take, which no route will send now."""
        await self._put(handover)
        return await self._change_replies(handover, states.mark_continuing)

    async def succeed(self, handover: Handover, new_id: str) -> None:
        """Record a handover's new chat, and have the rest finished in the background."""
        await self._put(msgspec.structs.replace(handover, new_id=new_id))
        self.workers.wake(handover.idempotency_key)

    async def give_up(self, handover: Handover, is_in_doubt: bool) -> None:
        """Drop a handover and give its replies back: as unconfirmed, if a new chat may have been started."""

        def give_back(reply: Reply) -> Reply:
            if is_in_doubt and reply.state == "continuing":
                return states.mark_unconfirmed(reply, IN_DOUBT, can_continue=True)
            return states.cancel_continue(reply)

        await self._change_replies(handover, give_back)
        del self._all[handover.idempotency_key]
        await self._save()

    async def _finish(self, idempotency_key: str) -> float | None:
        """Take a handover's next step, from its record alone. Return the seconds until another try, if one is due."""
        handover = self._all[idempotency_key]
        if not handover.new_id:  # the bridge was interrupted
            if self._context.directory.awaited_sources:
                return self._context.settings.sync.poll_interval
            launch = find_launch(self._store.facts, idempotency_key)
            if launch and (new_id := await self._new_chats.find_launched(launch)):
                await self.succeed(handover, new_id)
            else:
                await self.give_up(handover, is_in_doubt=launch is not None)
            return None
        await self._change_replies(handover, partial(states.mark_continued, now=self._context.clock.now()))
        new = self._store.bindings.get_bound(handover.new_id)
        if new and new.thread_id and not handover.is_linked:
            await self._link(handover, new.thread_id)
            await self._put(msgspec.structs.replace(handover, is_linked=True))
        return None

    async def _link(self, handover: Handover, new_thread_id: int) -> None:
        """Post in each of the two threads where the other is."""
        old, key = self._store.bindings.get_bound(handover.chat_id), f"continued:{handover.idempotency_key}"
        title = self._store.bindings.screen_title(handover.chat_id, handover.title)
        name = f"<#{old.thread_id}>" if old and old.thread_id else f"**{escape(shown(title, 100))}**"
        warning = f"\n{STILL_RUNS}" if handover.was_running else ""
        await self._store.outbox.add(handover.new_id, Item(key, (Post(LINK_BACK.format(old=name) + warning),)))
        if old:
            post = Post(
                LINK_FORWARD.format(thread=new_thread_id) + warning, reply_to=next(iter(handover.reply_ids), None)
            )
            await self._store.outbox.add(old.chat_id, Item(key, (post,)))

    def _wake_for_thread(self, chat_id: str) -> None:
        for handover in self._all.values():
            if handover.new_id == chat_id and not handover.is_linked:
                self.workers.wake(handover.idempotency_key)

    async def _change_replies(self, handover: Handover, change: Callable[[Reply], Reply]) -> list[Reply]:
        changed = [await self._store.inbox.change(reply_id, change) for reply_id in handover.reply_ids]
        return list(filter(None, changed))

    async def _put(self, handover: Handover) -> None:
        self._all[handover.idempotency_key] = handover
        for idempotency_key in list(self._all)[:-MAX_HANDOVERS]:
            del self._all[idempotency_key]
        await self._save()

    async def _save(self) -> None:
        await self._store.facts.change(HANDOVERS, lambda _: msgspec.json.encode(list(self._all.values())).decode())
