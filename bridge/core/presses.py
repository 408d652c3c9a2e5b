"""Stop, Approve, Reject, and the other presses that act on a chat.

Cursor's commands name a chat, not a turn or a call, and its disk lags by up to half a minute. So a press is checked
against a fresh read, and recorded before it acts: the disk alone would let a second press hit whatever came next.
"""

import asyncio
from collections import defaultdict
from dataclasses import dataclass

from bridge.core.chats import Chats
from bridge.core.context import CoreContext
from bridge.core.dispatch import Dispatch
from bridge.errors import BridgeError, StopEndsReachError
from bridge.live import ChatView, Setting
from bridge.model import Ask, ChatHead, ToolUse
from bridge.ports import Answer, Approve, Command, Configure, Reject, Stop
from bridge.store import facts
from bridge.sync.markdown import escape, inline_code
from bridge.sync.notices import ask_subject
from bridge.sync.posts import Button, Item, Post, note, shown
from bridge.sync.requests import NEEDS_DESK
from bridge.sync.turn import Turn, last_turn, written
from bridge.sync.wording import digest

UNREADABLE = "This chat cannot be read from Cursor's database now, so nothing was done. Try again in a moment."
LEFT_OUT = "The config no longer includes this chat's project, so nothing was done."
NOT_DONE = "Nothing was done. {reason}"
NOT_RUNNING = "The agent is not running, so nothing was done."
TURN_OVER = "That turn is over, so nothing was done."
STOP_SENT = "This turn has been told to stop already, so nothing was done."
STOPPED = "⏹️ Stopped."
STOPPED_EARLY = "⏹️ Stopped before the agent had been given your reply."
ENDED_ANYWAY = "🏁 The turn ended by itself before the stop took effect."
ASKED_TO_STOP = "✋ The agent has been asked to stop. It learns of that at its next tool call."
NO_CALL_TO_DENY = f"The agent is waiting for you, so it cannot be asked to stop. {NEEDS_DESK}"
ENDS_REACH = "⚠️ Not stopped yet. This Cursor takes no reply after a Stop, so {rest}."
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
NOT_ASKING = "The agent is no longer asking that, so nothing was done."
NOT_CONFIGURABLE = "This chat's {setting} can be chosen only at the desk. `/continue` carries it on as a headless chat."
OVERTAKEN = "⚠️ Cursor shows {command} as {state} instead, so something else settled it first. Look at what ran next."


@dataclass(frozen=True, slots=True)
class _Aim:
    """The route that would carry a command, or else why none would."""

    chat: ChatHead
    route: str | None
    obstacle: str | None
    is_request: bool


class Presses:
    """Acts on a chat's running turn, at most once a press. Each method returns what happened, for the user."""

    def __init__(self, context: CoreContext, chats: Chats, dispatch: Dispatch) -> None:
        self._context, self._store, self._chats, self._dispatch = context, context.store, chats, dispatch
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def stop(self, chat_id: str, subject: str | None, is_warned: bool = False) -> str:
        async with self._locks[chat_id]:
            aim, view, turn = await self._look(chat_id, Stop)
            if subject and (subject != digest(turn.prompt_id) or turn.is_ahead or not _is_running(view, turn)):
                return TURN_OVER
            if not _is_running(view, turn):
                return STOPPED_EARLY if await self._stop_starting(aim) else NOT_RUNNING
            if self._is_stopping(chat_id, turn):
                return STOP_SENT
            if aim.is_request and turn.waits_on:
                raise BridgeError(NOT_DONE.format(reason=NO_CALL_TO_DENY))
            if aim.route and not (aim.is_request or is_warned) and await self._dispatch.would_stop_end_reach(aim.chat):
                raise StopEndsReachError(await self._word_warning(aim.chat), digest(turn.prompt_id))
            record = f"{digest(turn.prompt_id, turn.is_ahead)} {self._context.clock.now()}"
            await self._run_once(aim, Stop(), f"stopped:{chat_id}", record)
            if was_asked := aim.is_request or await self._ask_as_well(aim.chat):
                await self._store.facts.set(facts.ASKED_TO_STOP + chat_id, turn.prompt_id)
        if aim.is_request:
            return ASKED_TO_STOP
        async for _ in self._context.while_saves_lag():
            later_view, latest = await self._chats.refresh(chat_id), self._chats.find_latest(chat_id)
            if later_view and latest:
                later = latest[1]
                if later.prompt_id != turn.prompt_id and not turn.is_ahead:
                    return NEXT_TURN
                if not _is_running(later_view, later):
                    return STOPPED if later.phase in ("stopped", "failed") else ENDED_ANYWAY
        return ASKED_TO_STOP if was_asked else STILL_RUNNING

    async def _ask_as_well(self, chat: ChatHead) -> bool:
        """A window that has the chat's project cannot stop a turn that another window runs, and does not say so."""
        for route, reach in (await self._dispatch.list_reaches(chat, Stop)).items():
            if reach.is_request and reach.obstacle is None:
                return (await self._dispatch.run(route, chat, Stop())).kind == "sent"
        return False

    async def _word_warning(self, chat: ChatHead) -> str:
        needs_desk = (await self._dispatch.reach_by_continuing(chat)).obstacle
        return ENDS_REACH.format(rest="going on would need the desk" if needs_desk else "you would go on in a new chat")

    async def _stop_starting(self, aim: _Aim) -> bool:
        """A headless agent takes seconds to wake for a reply, in which there is no turn yet."""
        if not (aim.route and aim.chat.is_headless):
            return False
        return (await self._dispatch.run(aim.route, aim.chat, Stop())).kind == "sent"

    async def decide(self, chat_id: str, subject: str, approves: bool, always: bool = False) -> str:
        fact = f"answered:{chat_id}"
        async with self._locks[chat_id]:
            if self._store.facts.get(fact) == subject:
                return ANSWERED
            aim, view, turn = await self._look(chat_id, Approve if approves else Reject)
            call = turn.waits_on
            if call is None or call.ask is None or ask_subject(call) != subject or self._is_stopping(chat_id, turn):
                return NOT_WAITING
            if not call.ask.is_held and (doubt := await self._find_doubt(view, call)):
                return doubt
            await self._run_once(
                aim, Approve(call.call_id, always) if approves else Reject(call.call_id), fact, subject
            )
        command = "the plan" if call.ask.kind == "plan" else inline_code(shown(call.ask.text, 200))
        consent = "Always allow" if always else "Build" if call.ask.kind == "plan" else "Approve"
        pressed, key = f"{consent if approves else 'Reject'} was pressed for {command}", f"pressed:{subject}"
        await self._store.outbox.add(chat_id, note(key, f"-# ❓ {pressed}, and Cursor has yet to confirm it."))
        is_done, result = await self._verify(view, call, command, approves)
        if is_done:
            await self._store.outbox.add(chat_id, note(key, f"-# {'👍' if approves else '👎'} {pressed}"))
        else:
            await self._tell_of_failure(aim.chat, subject, pressed, result)
        return result

    async def _tell_of_failure(self, chat: ChatHead, subject: str, pressed: str, result: str) -> None:
        """In a post that pings, since whoever pressed has long put the phone away."""
        can_continue = result == STILL_WAITING and not (await self._dispatch.reach_by_continuing(chat)).obstacle
        text = f"<@{self._context.settings.owner_id}> {result}\n-# {pressed}"
        post = Post(text, buttons=(Button("continue", subject),) * can_continue, pings=True)
        await self._store.outbox.add(chat.id, Item(f"unheeded:{subject}", (post,)))
        await self._store.outbox.add(chat.id, Item(f"pressed:{subject}", ()))

    def find_question(self, chat_id: str, subject: str) -> Ask:
        """As last seen, since a form must open at once."""
        latest = self._chats.find_latest(chat_id)
        call = latest[1].waits_on if latest and self._context.directory.includes(chat_id) else None
        if call is None or call.ask is None or ask_subject(call) != subject:
            raise BridgeError(NOT_ASKING)
        return call.ask

    async def answer(self, chat_id: str, subject: str, picks: tuple[tuple[int, ...], ...]) -> str:
        async with self._locks[chat_id]:
            aim, _, turn = await self._look(chat_id, Answer)
            questions = self.find_question(chat_id, subject).questions
            assert turn.waits_on
            await self._run_once(aim, Answer(turn.waits_on.call_id, picks), f"answered:{chat_id}", subject)
        words = "; ".join(
            ", ".join(each.options[at] for at in places) for each, places in zip(questions, picks, strict=True)
        )
        answered = f"Answered: {escape(shown(words, 300))}"
        await self._store.outbox.add(chat_id, note(f"picked:{subject}", f"-# 👉 {answered}"))
        return f"✅ {answered}"

    async def configure(self, chat_id: str, setting: Setting, typed: str | None) -> str:
        """With nothing `typed`, it only says what is chosen."""
        aim, *_ = await self._look(chat_id, Configure)
        if aim.route is None:
            return NOT_CONFIGURABLE.format(setting=setting)
        if typed is None:
            name = next((each.name for each in self._dispatch.list_choices(chat_id, setting) if each.is_current), None)
            return f"The {setting} is **{escape(shown(name, 100))}**." if name else f"This agent names no {setting}."
        outcome = await self._dispatch.run(aim.route, aim.chat, Configure(setting, typed))
        if outcome.kind != "sent":
            raise BridgeError(NOT_DONE.format(reason=outcome.reason))
        return f"✅ The {setting} is now **{escape(shown(outcome.reason, 100))}**."

    async def _find_doubt(self, view: ChatView, call: ToolUse) -> str | None:
        """Why a command that names only the chat might settle another call than this."""
        if view.is_partial or view.entries[-1].bubble is None:
            return UNREADABLE
        waiting = [c for c in _calls(view) if c.ask and c.ask.kind == "approval" and c.ask.is_open]
        if waiting != [call]:
            return SEVERAL if call in waiting else NOT_WAITING
        source = self._chats.find_source(view.head.id)
        return MOVED_ON if source and await source.has_moved_past(view, call) else None

    async def _verify(self, before: ChatView, call: ToolUse, command: str, approves: bool) -> tuple[bool, str]:
        async for _ in self._context.while_saves_lag():
            view = await self._chats.refresh(before.head.id, before.start)
            calls = (tool for bubble in written(view.entries if view else ()) for tool in bubble.tools)
            later = next((tool for tool in calls if tool.call_id == call.call_id), None)
            if later and not (later.ask and later.ask.is_open):
                was_rejected = later.ask is not None and later.ask.was_rejected
                state = "rejected" if was_rejected else "cancelled" if later.status == "cancelled" else "approved"
                if approves != (state == "approved"):
                    return False, OVERTAKEN.format(command=command, state=state)
                return True, f"{'✅ Approved' if approves else '🚫 Rejected'} {command}"
        return False, STILL_WAITING

    async def _look(self, chat_id: str, kind: type[Command]) -> tuple[_Aim, ChatView, Turn]:
        directory = self._context.directory
        if not directory.includes(chat_id):
            raise BridgeError(LEFT_OUT)
        chat = directory.find_head(chat_id)
        # Before the read, which would go stale while a busy window takes its seconds to answer.
        route, reach = await self._dispatch.choose(chat, kind)
        view, latest = await self._chats.refresh(chat_id), self._chats.find_latest(chat_id)
        if view is None or latest is None or not view.prompts or latest[1].prompt_id != view.prompts[-1][1]:
            raise BridgeError(UNREADABLE)
        return _Aim(chat, route, reach.obstacle, reach.is_request), view, latest[1]

    def _is_stopping(self, chat_id: str, turn: Turn) -> bool:
        """Once the disk has had its time, a turn that still runs was not stopped, or was resumed."""
        stopped, _, at = self._store.facts.get(f"stopped:{chat_id}").partition(" ")
        is_this_turn = stopped == digest(turn.prompt_id, turn.is_ahead)
        return is_this_turn and self._context.clock.now() - float(at) < self._context.timings.gap_wait

    async def _run_once(self, aim: _Aim, command: Command, fact: str, record: str) -> None:
        if aim.route is None:
            raise BridgeError(NOT_DONE.format(reason=aim.obstacle))
        before = self._store.facts.get(fact)
        await self._store.facts.set(fact, record)
        outcome = await self._dispatch.run(aim.route, aim.chat, command)
        if outcome.kind in ("unsent", "refused"):
            await self._store.facts.set(fact, before)
            raise BridgeError(NOT_DONE.format(reason=outcome.reason))


def _is_running(view: ChatView, turn: Turn) -> bool:
    if turn.waits_on and turn.waits_on.ask:  # a plan or a question can outlast its turn
        return turn.waits_on.ask.kind == "approval" or view.status == "running"
    return turn.phase in ("running", "stalled")


def _calls(view: ChatView) -> list[ToolUse]:
    return [tool for bubble in written(last_turn(view)) for tool in bubble.tools]
