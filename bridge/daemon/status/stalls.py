"""Notices posts and replies that make no progress while nothing says why, whatever has gone wrong with their worker."""

import time
from collections.abc import Callable, Collection, Iterator

from bridge.daemon.discord.context import Context
from bridge.daemon.mirror.archive import next_step
from bridge.daemon.replies.notes import needs_reaction
from bridge.daemon.replies.states import Reply
from bridge.daemon.status.problems import Problem
from bridge.daemon.wording import duration
from bridge.daemon.workers import Workers

CHECKS_PER_LIMIT = 12
STALLED = "{what} made no progress for {time}, and the bridge cannot tell why. If this stays, restart it."

Waiting = tuple[str, str, object, float]  # what waits, its chat, a value that changes with progress, and extra time


class Stalls:
    """Reports a problem for each chat whose posts or replies have waited too long with no known cause."""

    def __init__(self, context: Context, delivery: Workers, list_unread: Callable[[], Collection[str]]) -> None:
        self._context, self._delivery, self._list_unread = context, delivery, list_unread
        self._since: dict[Waiting, float] = {}
        self._checked_at = float("-inf")
        context.problems.watch(self._find_problems)

    async def look(self) -> None:
        """Note what is waiting, and since when. Call it at each heartbeat: it works only every few seconds."""
        context, now = self._context, time.monotonic()
        if now - self._checked_at < context.timings.no_progress / CHECKS_PER_LIMIT:
            return
        self._checked_at = now
        waiting: list[Waiting] = []
        if not context.link.detail:  # trouble with the connection explains every wait
            waiting += self._find_waiting_threads(await context.store.outbox.count_pending())
            waiting += self._find_waiting_replies()
        self._since = {each: self._since.get(each, now) for each in waiting}

    def _find_problems(self) -> list[Problem]:
        context, now = self._context, time.monotonic()
        limit = context.timings.no_progress
        stalled = [(what, chat) for (what, chat, _, extra), since in self._since.items() if now - since > limit + extra]
        for workers in context.all_workers:
            stalled += [(f"{workers.name} has", key) for key in workers.stuck(limit) if not self._awaits_thread(key)]
        stalled += [("A reply has", key) for key in self._delivery.stuck(limit)]
        # One line a chat, since a stuck step and the posts behind it are the same fault.
        by_chat = {chat_id: what for what, chat_id in reversed(stalled)}
        return [self._describe(what, chat_id) for chat_id, what in by_chat.items()]

    def _awaits_thread(self, chat_id: str) -> bool:
        binding = self._context.store.bindings.get(chat_id)
        return binding is not None and binding.thread_id is None

    def _describe(self, what: str, chat_id: str) -> Problem:
        binding = self._context.store.bindings.get(chat_id)
        text = STALLED.format(what=what, time=duration(self._context.timings.no_progress).removesuffix(" 0s"))
        if binding is None:
            return Problem(text, "stalled", stops_mirroring=True)
        # The notice gives no title, which could neither be taken back nor be kept to its own channel's readers.
        notice = f"<#{binding.thread_id}>: {text}" if binding.thread_id else text
        return Problem(f"“{binding.title}”: {text}", "stalled", notice, stops_mirroring=True)

    def _is_held(self, chat_id: str) -> bool:
        """Return whether posting to the chat's channel is on hold."""
        context = self._context
        return context.link.is_up and bool(context.link.find_hold(context.store.bindings[chat_id].channel_id))

    def _is_explained(self, chat_id: str, *topics: str) -> bool:
        """Return whether a failing worker, or a problem on one of these topics, accounts for the chat's wait."""
        context = self._context
        is_failing = any(chat_id in workers.failures for workers in (*context.all_workers, self._delivery))
        return is_failing or any(f"{topic}:{chat_id}" in context.problems for topic in topics)

    def _find_waiting_threads(self, backlog: Collection[str]) -> Iterator[Waiting]:
        store = self._context.store
        threads = sum(binding.thread_id is not None for binding in store.bindings.all()) if backlog else 0
        unmarked = [reply for reply in store.inbox.alive() if needs_reaction(reply)]
        for chat_id in {*backlog, *(reply.chat_id for reply in unmarked)}:
            binding = store.bindings[chat_id]
            is_put_away = binding.is_unbound or next_step(binding.state, has_work=True) == "idle"
            if is_put_away or not self._context.agents.includes(chat_id) or self._is_held(chat_id):
                continue
            if self._is_explained(chat_id, "thread", "send", "edit"):
                continue
            if binding.thread_id is None:  # new threads queue behind one another
                yield "Making its thread has", chat_id, threads, 0
            elif chat_id in backlog:
                yield "Posts have", chat_id, store.outbox.moves[chat_id], 0
            elif not self._is_explained(chat_id, "react"):
                yield "A reaction has", chat_id, tuple(reply.id for reply in unmarked if reply.chat_id == chat_id), 0

    def _find_waiting_replies(self) -> Iterator[Waiting]:
        store = self._context.store
        for chat_id in self._list_unread():
            if not self._is_explained(chat_id, "intake"):
                yield "Reading a reply has", chat_id, store.bindings[chat_id].read_up_to, 0
        oldest_by_chat = {reply.chat_id: reply for reply in reversed(store.inbox.open())}
        for chat_id, reply in oldest_by_chat.items():
            if not (self._shows_reason(reply) or self._is_explained(chat_id, "intake") or self._is_held(chat_id)):
                extra = self._context.timings.receipt_wait if reply.state == "sending" else 0
                yield "A reply has", chat_id, (reply.id, reply.state, reply.hold.kind), extra

    def _shows_reason(self, reply: Reply) -> bool:
        """Return whether the thread already shows why the reply waits."""
        if reply.hold.kind == "turn":  # true only while there is a turn
            return self._context.store.bindings[reply.chat_id].mirror.phase in ("running", "stalled")
        has_note = reply.hold.kind is not None or reply.awaits_send
        return reply.state in ("unconfirmed", "continuing") or (reply.state == "queued" and has_note)
