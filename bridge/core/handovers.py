"""The stored record of each Continue, and what remains to do once its new chat has been asked for.

A handover is stored before anything acts on it, and finished from that record alone, so a crash loses no link.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import msgspec

from bridge.core.context import CoreContext
from bridge.core.launches import find_launch
from bridge.core.new_chats import NewChats
from bridge.store.facts import HANDOVERS
from bridge.sync import inbox
from bridge.sync.inbox import Reply
from bridge.sync.markdown import escape
from bridge.sync.posts import Item, Post, shown
from bridge.workers import Workers

MOST_HANDOVERS = 100

FORWARD = "➡️ Continued in <#{thread}>. Write there from now on."
BACKWARD = "-# ↩️ Carries on from {old}"
STILL_RUNS = "⚠️ The earlier chat was still running, so two agents may now be changing the same files."
IN_DOUBT = "A new chat was asked for with it, and has not shown up: look at `/chats`."


@dataclass(frozen=True, slots=True)
class Handover:
    occasion: str
    chat_id: str
    title: str
    prompt_id: str  # the old chat's last
    reply_ids: tuple[int, ...]
    was_running: bool
    new_id: str = ""
    is_linked: bool = False


class Handovers:
    def __init__(self, context: CoreContext, new_chats: NewChats) -> None:
        self._context, self._store, self._new_chats = context, context.store, new_chats
        self._all = {
            each.occasion: each
            for each in msgspec.json.decode(self._store.facts.get(HANDOVERS) or "[]", type=list[Handover])
        }
        self.workers = Workers(
            "Continuing a chat", self._finish, context.timings.retry_first, context.timings.retry_most
        )
        self._store.listeners.append(self._wake_for_thread)
        for handover in self._all.values():
            if not handover.is_linked:
                self.workers.wake(handover.occasion)

    def __contains__(self, occasion: str) -> bool:
        return occasion in self._all

    def find_successor(self, chat_id: str) -> Handover | None:
        """What has carried this chat on, unless it has had a turn since, or that thread is deleted."""
        bindings = self._store.bindings
        own = (
            each
            for each in reversed(self._all.values())
            if (each.chat_id, each.prompt_id) == (chat_id, bindings[chat_id].mirror.prompt_id)
        )
        return next((each for each in own if not each.is_linked or bindings.get_bound(each.new_id)), None)

    async def begin(self, handover: Handover) -> list[Reply]:
        """Returns those of its replies that it could take, which no route will send now."""
        await self._keep(handover)
        return await self._change_replies(handover, inbox.continuing)

    async def succeed(self, handover: Handover, new_id: str) -> None:
        await self._keep(replace(handover, new_id=new_id))
        self.workers.wake(handover.occasion)

    async def give_up(self, handover: Handover, is_in_doubt: bool) -> None:
        change = partial(inbox.unconfirmed, reason=IN_DOUBT, can_continue=True) if is_in_doubt else inbox.not_continued
        await self._change_replies(handover, lambda reply: change(reply) if reply.state == "continuing" else reply)
        del self._all[handover.occasion]
        await self._save()

    async def _finish(self, occasion: str) -> float | None:
        handover = self._all[occasion]
        if not handover.new_id:  # the bridge was interrupted
            if self._context.directory.awaited_sources:
                return self._context.settings.sync.poll_interval
            launch = find_launch(self._store.facts, occasion)
            if launch and (new_id := await self._new_chats.find_launched(launch)):
                await self.succeed(handover, new_id)
            else:
                await self.give_up(handover, is_in_doubt=launch is not None)
            return None
        await self._change_replies(handover, partial(inbox.continued, now=self._context.clock.now()))
        if (new := self._store.bindings.get_bound(handover.new_id)) and new.thread_id and not handover.is_linked:
            await self._link(handover, new.thread_id)
            await self._keep(replace(handover, is_linked=True))
        return None

    async def _link(self, handover: Handover, new_thread_id: int) -> None:
        old, key = self._store.bindings.get_bound(handover.chat_id), f"continued:{handover.occasion}"
        title = self._store.bindings.screen_title(handover.chat_id, handover.title)
        name = f"<#{old.thread_id}>" if old and old.thread_id else f"**{escape(shown(title, 100))}**"
        warning = f"\n{STILL_RUNS}" * handover.was_running
        await self._store.outbox.add(handover.new_id, Item(key, (Post(BACKWARD.format(old=name) + warning),)))
        if old:
            post = Post(FORWARD.format(thread=new_thread_id) + warning, reply_to=next(iter(handover.reply_ids), None))
            await self._store.outbox.add(old.chat_id, Item(key, (post,)))

    def _wake_for_thread(self, chat_id: str) -> None:
        for handover in self._all.values():
            if handover.new_id == chat_id and not handover.is_linked:
                self.workers.wake(handover.occasion)

    async def _change_replies(self, handover: Handover, change: Callable[[Reply], Reply]) -> list[Reply]:
        changed = [await self._store.inbox.change(reply_id, change) for reply_id in handover.reply_ids]
        return list(filter(None, changed))

    async def _keep(self, handover: Handover) -> None:
        self._all[handover.occasion] = handover
        for occasion in list(self._all)[:-MOST_HANDOVERS]:
            del self._all[occasion]
        await self._save()

    async def _save(self) -> None:
        await self._store.facts.change(HANDOVERS, lambda _: msgspec.json.encode(list(self._all.values())).decode())
