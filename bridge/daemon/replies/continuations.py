"""Continue: offers and starts a new chat that carries an old one on, with a stored record that survives a crash."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING

import msgspec

from bridge.base.head import ChatHead
from bridge.daemon.mirror.markdown import escape
from bridge.daemon.mirror.posts import Button, Item, Post, shown
from bridge.daemon.mirror.requests import ask_subject
from bridge.daemon.mirror.takeover import has_provider_failed
from bridge.daemon.replies import states
from bridge.daemon.replies.briefing import write_briefing
from bridge.daemon.replies.new_chats import ALREADY_PRESSED, UnseenChatError, find_launch
from bridge.daemon.replies.notes import CONTINUED_SUFFIX, button_subject, note_for
from bridge.daemon.replies.states import Reply
from bridge.daemon.store.database import HANDOVERS
from bridge.daemon.wording import digest
from bridge.daemon.workers import Workers
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App


MAX_HANDOVERS = 100

LINK_FORWARD = "➡️ Continued in <#{thread}>. Write there from now on."
LINK_BACK = "-# ↩️ Carries on from {old}"
WAS_RUNNING_WARNING = "⚠️ The earlier chat was still running, so two agents may now be changing the same files."
IN_DOUBT = "A new chat was asked for with it, and has not shown up: look at `/chats`."
CHOICE_IS_FOR_ALL = "The messages after it that show ❓ were in that request too, and share your choice."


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
    """Stores handovers, and finishes each in the background: it settles its replies and links the two threads.

    One is stored before anything acts on it, and finished from that record alone, so a crash loses no link.
    """

    def __init__(self, app: "App") -> None:
        self._app, self._store, self._new_chats = app, app.store, app.new_chats
        stored = msgspec.json.decode(self._store.facts.get(HANDOVERS) or "[]", type=list[Handover])
        self._all = {each.idempotency_key: each for each in stored}
        self.workers = Workers("Continuing a chat", self._finish, app.timings.retry_first, app.timings.retry_max)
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
        try:
            await self._put(msgspec.structs.replace(handover, new_id=new_id))
        finally:  # on a full disk too, since the worker tries until there is room
            self.workers.wake(handover.idempotency_key)

    async def give_up(self, handover: Handover, is_in_doubt: bool) -> None:
        """Drop a handover and give its replies back. If that cannot be written, it is done in the background."""
        try:
            await self._drop(handover, is_in_doubt)
        except Exception:
            self._all[handover.idempotency_key] = handover
            self.workers.wake(handover.idempotency_key)
            raise

    async def _drop(self, handover: Handover, is_in_doubt: bool) -> None:
        """Forget a handover, and give its replies back: as unconfirmed, if a new chat may have been started."""

        def give_back(replies: list[Reply]) -> list[Reply]:
            taken = [each for each in replies if each.id in handover.reply_ids and each.state == "continuing"]
            if not is_in_doubt:
                return [states.cancel_continue(each) for each in taken]
            reason = f"{IN_DOUBT} {CHOICE_IS_FOR_ALL}" if len(taken) > 1 else IN_DOUBT
            return [states.mark_unconfirmed(each, reason, can_continue=True) for each in states.join_batch(taken)]

        await self._store.inbox.change_several(handover.chat_id, give_back)
        self._all.pop(handover.idempotency_key, None)
        await self._save()

    async def _finish(self, idempotency_key: str) -> float | None:
        """Take a handover's next step, from its record alone. Return the seconds until another try, if one is due."""
        handover = self._all.get(idempotency_key)
        if handover is None:  # an earlier step has dropped it
            return None
        if not handover.new_id:  # the bridge was interrupted, or the disk was full
            if self._app.directory.awaited_sources:
                return self._app.settings.sync.poll_interval
            launch = find_launch(self._store.facts, idempotency_key)
            if launch and (new_id := await self._new_chats.find_launched(launch)):
                await self.succeed(handover, new_id)
            else:
                await self.give_up(handover, is_in_doubt=launch is not None)
            return None
        await self._change_replies(handover, partial(states.mark_continued, now=self._app.clock.now()))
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
        warning = f"\n{WAS_RUNNING_WARNING}" if handover.was_running else ""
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


SETTLED = "That has been settled already, so nothing was done."
ON_ITS_WAY = "That has just been handed to this chat after all, so no new one was started."
ALREADY_CONTINUED = "This chat has been continued in a new one already, so no other was started."
AGENT_GONE = "That agent is no longer installed, so nothing was done. `/continue agent:` lists those that are."
AUTO_CONTINUE_FAILED = "⚠️ This could not be continued in a new chat. {why}"


class ChatContinuer:
    """Carries a chat on in a new one. Where none is started, a BridgeError says why."""

    def __init__(self, app: "App") -> None:
        self._app, self._store, self._directory = app, app.store, app.directory
        self._chats, self._dispatch, self._new_chats = app.chats, app.dispatch, app.new_chats
        self.handovers = Handovers(app)
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._automatic_presses = Workers(
            "Continuing a chat", self._press_in_background, app.timings.retry_first, app.timings.retry_max
        )
        self._tried_reply_ids: set[int] = set()

    async def press(self, chat_id: str, subject: str, user_id: int = 0) -> str:
        """Handle Continue under a reply, or under a request that needs the desk. Return the new chat's id."""
        async with self._locks[chat_id]:
            self._directory.check_included(chat_id)
            await self._chats.refresh(chat_id)
            chat, idempotency_key = self._directory.find_head(chat_id), f"{chat_id}:{subject}"
            if reply := await self._find_reply_with_button(chat_id, subject):
                if reply.state == "sending":
                    raise BridgeError(ON_ITS_WAY)
                batch = await self._list_batch(reply)
                replies = [*batch, *self._list_waiting(chat_id, behind=batch)]
                return await self._carry_on(chat, idempotency_key, replies, user_id=user_id)
            latest = self._chats.find_latest(chat_id)
            if not (latest and latest[1].waits_on and ask_subject(latest[1].waits_on) == subject):
                raise BridgeError(SETTLED)
            successor = self.handovers.find_successor(chat_id)
            if successor and successor.idempotency_key != idempotency_key:  # as by the Continue under a reply
                raise BridgeError(ALREADY_CONTINUED)
            return await self._carry_on(chat, idempotency_key, self._list_waiting(chat_id), user_id=user_id)

    async def hand_over(self, chat_id: str, subject: str, user_id: int = 0) -> str:
        """Handle Continue with another agent, under the notice of a failed turn. Return the new chat's id."""
        turn_key, _, agent_key = subject.partition(".")
        async with self._locks[chat_id]:
            self._directory.check_included(chat_id)
            await self._chats.refresh(chat_id)
            chat, latest = self._directory.find_head(chat_id), self._chats.find_latest(chat_id)
            if not (latest and has_provider_failed(latest[1]) and digest(latest[1].prompt_id) == turn_key):
                raise BridgeError(SETTLED)
            if self.handovers.find_successor(chat_id):  # by another of these buttons, or by `/continue`
                raise BridgeError(SETTLED)
            others = await self._app.headless.list_others(chat)
            agent = next((name for name in others if digest(name) == agent_key), None)
            if agent is None:
                raise BridgeError(AGENT_GONE)
            # The key leaves the agent out, so that two of the buttons cannot start two agents on the same files.
            return await self._carry_on(
                chat, f"{chat_id}:{turn_key}", self._list_waiting(chat_id), agent=agent, user_id=user_id
            )

    async def carry_on(
        self,
        chat: ChatHead,
        words: str,
        kind_name: str | None,
        idempotency_key: str,
        *,
        agent: str = "",
        user_id: int = 0,
    ) -> str:
        """Handle `/continue` for a chat of any kind, taking its waiting replies along. Return the new chat's id."""
        async with self._locks[chat.id]:
            if await self._chats.refresh(chat.id):
                chat = self._directory.find_head(chat.id)
            if kind_name is None and await self._app.headless.has_only_other_makes():
                kind_name = "headless"
            return await self._carry_on(
                chat, idempotency_key, self._list_waiting(chat.id), words, kind_name, agent, user_id
            )

    def lock(self, chat_id: str) -> asyncio.Lock:
        """Return the lock that a Continue of this chat holds until its new agent has started, and so does a send."""
        return self._locks[chat_id]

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
            if str(error) not in (SETTLED, ON_ITS_WAY) and not isinstance(error, UnseenChatError):
                text = AUTO_CONTINUE_FAILED.format(why=shown(str(error), 1000))
                post = Post(text, pings=True, reply_to=int(subject.partition(".")[0]))
                await self._store.outbox.add(chat_id, Item(f"reply:{subject}:unasked", (post,)))

    async def _find_reply_with_button(self, chat_id: str, subject: str) -> Reply | None:
        """Return the reply whose note has that very Continue button now."""
        reply_id, dot, _ = subject.partition(".")
        reply = await self._store.inbox.find(int(reply_id)) if dot and reply_id.isdecimal() else None
        note = note_for(reply) if reply and reply.chat_id == chat_id else None
        return reply if note and Button("continue", subject) in note.posts[0].buttons else None

    def _list_waiting(self, chat_id: str, behind: Sequence[Reply] = ()) -> list[Reply]:
        """Return the replies ready to go, up to one that waits for the user's choice, which none may overtake.

        `behind` is a batch that Continue takes already. A command is for this chat's own agent, and so is left out.
        """
        taken_ids, waiting = {reply.id for reply in behind}, []
        for reply in takewhile(lambda each: not each.awaits_send, self._store.inbox.open(chat_id)):
            if reply.id in taken_ids or reply.id < min(taken_ids, default=0) or reply.content.is_command:
                continue
            if reply.is_held or reply.state == "unconfirmed":
                break
            if reply.is_ready:
                waiting.append(reply)
        return waiting

    async def _list_batch(self, first: Reply) -> list[Reply]:
        """Return `first`, and the replies that went together with it and are unconfirmed or failed."""
        later = await self._store.inbox.list_after(first)
        others = [each for each in later if each.batch == first.batch and each.state in ("unconfirmed", "failed")]
        return [first, *others]

    async def _carry_on(
        self,
        chat: ChatHead,
        idempotency_key: str,
        replies: list[Reply],
        words: str = "",
        kind_name: str | None = None,
        agent: str = "",
        user_id: int = 0,
    ) -> str:
        """Start a new chat that continues this one. A repeated `idempotency_key` is refused."""
        if idempotency_key in self.handovers:
            raise BridgeError(ALREADY_PRESSED)
        title = (chat.name or "Untitled chat").removesuffix(CONTINUED_SUFFIX)
        renamed = replace(chat, name=shown(title, 80) + CONTINUED_SUFFIX)
        order = await self._dispatch.plan_continuation(renamed, kind_name, agent)
        if obstacle := (await self._dispatch.choose_start(order))[1].obstacle:
            raise BridgeError(f"No agent was started. {obstacle}")
        past, latest = await self._app.history.recall(chat.id), self._chats.find_latest(chat.id)
        turn = latest[1] if latest else None
        is_running, reply_ids = turn is not None and turn.is_under_way, tuple(reply.id for reply in replies)
        handover = Handover(idempotency_key, chat.id, title, turn.prompt_id if turn else "", reply_ids, is_running)
        try:
            taken = await self.handovers.begin(handover)
            if replies and not (taken or words):  # sent or deleted while the chat was being read
                raise BridgeError(SETTLED)
            said = "\n\n".join([*(reply.text for reply in taken), words])
            ask = turn.waits_on.ask if turn and turn.waits_on else None
            undos = "\n".join(self._app.undo.list_notes(chat.id))
            briefing = write_briefing(title, past, said, ask, is_running, undos)
            order = replace(order, user_id=taken[0].author_id if taken and not words else user_id)
            new_id = await self._new_chats.start(order, briefing, idempotency_key)
        except Exception as error:
            is_certain = isinstance(error, BridgeError) and not isinstance(error, UnseenChatError)
            await self.handovers.give_up(handover, is_in_doubt=not is_certain)
            raise
        await self.handovers.succeed(handover, new_id)
        return new_id
