"""Stop, Approve, Reject, and the other presses that act on a chat.

Cursor's commands name a chat, not a turn or a call, and its disk lags by up to half a minute. So a press is checked
against a fresh read, and recorded before it acts: the disk alone would let a second press hit whatever came next.
Stop alone goes ahead when nothing can be recorded, since the agent may be what is filling the disk.
"""

import asyncio
import contextlib
import sqlite3
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from bridge.base.head import ChatHead
from bridge.base.model import Ask, ChatView, Response, ToolUse
from bridge.daemon.mirror import requests
from bridge.daemon.mirror.markdown import escape, inline_code
from bridge.daemon.mirror.posts import Button, Item, Post, shown
from bridge.daemon.mirror.requests import NEEDS_DESK, ask_key, ask_subject
from bridge.daemon.protocols import (
    Answer,
    Approve,
    Choose,
    Command,
    Configure,
    Decision,
    Reject,
    Send,
    Setting,
    Stop,
    Turn,
    last_turn,
    written_bubbles,
)
from bridge.daemon.replies import states
from bridge.daemon.replies.notes import button_subject
from bridge.daemon.replies.states import Reply
from bridge.daemon.store import database
from bridge.daemon.wording import ENDED_ANYWAY, digest
from bridge.errors import BridgeError, StopEndsReachError

if TYPE_CHECKING:
    from bridge.daemon.app import App


UNREADABLE = "This chat cannot be read now, so nothing was done. Try again in a moment."
NOT_DONE = "Nothing was done. {reason}"
NOT_RUNNING = "The agent is not running, so nothing was done."
TURN_OVER = "That turn is over, so nothing was done."
STOP_SENT = "This turn has been told to stop already, so nothing was done."
STOPPED = "⏹️ Stopped."
PRESSED_STOP = "told the agent to stop."
ASKED_TO_STOP = "✋ The agent has been asked to stop. It learns of that at its next tool call."
NO_CALL_TO_DENY = f"The agent is waiting for you, so it cannot be asked to stop. {NEEDS_DESK}"
ENDS_REACH = "⚠️ Not stopped yet. This Cursor takes no reply after a Stop, so {rest}."
NEXT_TURN = "⏹️ That turn is over, and another has begun. `/stop` ends that one too."
STILL_RUNNING = (
    "❓ Cursor was told to stop, but the turn still shows as running. "
    "If it runs in another window, such as the Agents window, this needs the desk."
)
NOT_WAITING = "The agent is no longer waiting on that request, so nothing was done."
ANSWERED = "That request has been answered already, so nothing was done."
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
REDIRECTING = "🚫 The request is being rejected, and your words go next."
RESUMED = "▶️ Resumed."
CARRIED_ON = "This chat has been carried on in a new one, so nothing was done."
NOT_CONFIGURABLE = "This chat's {setting} can be chosen only at the desk. `/continue` carries it on as a headless chat."
OVERTAKEN = "⚠️ Cursor shows {command} as {state} instead, so something else settled it first. Look at what ran next."


@dataclass(frozen=True, slots=True)
class _RouteChoice:
    """The route that would carry a command, or else why none would."""

    chat: ChatHead
    route: str | None
    obstacle: str | None
    is_request: bool


class Presses:
    """Acts on a chat's running turn, at most once a press. Each method returns what happened, for the user.

    `user_id` is who pressed. Where several people are allowed, the thread names them once the press has been sent.
    """

    def __init__(self, app: "App") -> None:
        self._app, self._store, self._chats, self._dispatch = app, app.store, app.chats, app.dispatch
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._stops: dict[str, str] = {}  # by chat, as in the store, which may have no room for them

    async def stop(self, chat_id: str, subject: str | None, is_warned: bool = False, user_id: int = 0) -> str:
        """End the turn that `subject` names, or with None whichever runs.

        Unless `is_warned`, raise StopEndsReachError if no reply could reach the chat after that.
        """
        choice = await self._choose_route(chat_id, Stop)
        if choice.route and self._app.directory.runs_process(choice.chat):
            # Its route knows what runs, with no read and no record.
            outcome = await self._dispatch.run(choice.route, choice.chat, Stop(subject or ""))
            if outcome.kind == "sent":
                await self._app.teammates.announce(chat_id, user_id, PRESSED_STOP)
                return outcome.reason or STOPPED
            return TURN_OVER if subject else NOT_RUNNING
        async with self._locks[chat_id]:
            latest = await self._peek(chat_id)
            if latest is None:
                raise BridgeError(UNREADABLE)
            view, turn = latest
            if subject and (subject != digest(turn.prompt_id) or turn.is_ahead or not _is_running(view, turn)):
                return TURN_OVER
            if not _is_running(view, turn):
                return NOT_RUNNING
            if self._is_stopping(chat_id, turn):
                return STOP_SENT
            if choice.route is None:
                raise BridgeError(NOT_DONE.format(reason=choice.obstacle))
            if choice.is_request and turn.waits_on:
                raise BridgeError(NOT_DONE.format(reason=NO_CALL_TO_DENY))
            if not (choice.is_request or is_warned) and await self._dispatch.would_stop_end_reach(choice.chat):
                raise StopEndsReachError(await self._write_stop_warning(choice.chat), digest(turn.prompt_id))
            await self._send_stop(choice.route, choice.chat, turn)
            await self._app.teammates.announce(chat_id, user_id, PRESSED_STOP)
            was_asked = choice.is_request or await self._also_ask_to_stop(choice.chat)
            if was_asked:
                with contextlib.suppress(sqlite3.OperationalError):
                    await self._store.facts.set(database.ASKED_TO_STOP + chat_id, turn.prompt_id)
        if choice.is_request:
            return ASKED_TO_STOP
        return await self._await_stop(chat_id, turn) or (ASKED_TO_STOP if was_asked else STILL_RUNNING)

    async def _send_stop(self, route: str, chat: ChatHead, turn: Turn) -> None:
        await self._record_stop(chat.id, f"{digest(turn.prompt_id, turn.is_ahead)} {self._app.clock.now()}")
        outcome = await self._dispatch.run(route, chat, Stop())
        if outcome.kind in ("unsent", "refused"):
            await self._record_stop(chat.id, "")
            raise BridgeError(NOT_DONE.format(reason=outcome.reason))

    async def _record_stop(self, chat_id: str, record: str) -> None:
        self._stops[chat_id] = record
        with contextlib.suppress(sqlite3.OperationalError):
            await self._store.facts.set(f"stopped:{chat_id}", record)

    async def _await_stop(self, chat_id: str, turn: Turn) -> str | None:
        """Say how the turn ended, or return None if it still runs when Cursor has had its time to save."""
        async for _ in self._app.while_saves_lag():
            if latest := await self._peek(chat_id):
                view, later = latest
                if later.prompt_id != turn.prompt_id and not turn.is_ahead:
                    return NEXT_TURN
                if not _is_running(view, later):
                    return STOPPED if later.phase in ("stopped", "failed") else ENDED_ANYWAY
        return None

    async def _peek(self, chat_id: str) -> tuple[ChatView, Turn] | None:
        """Read a chat without updating its thread, which takes a write."""
        source = self._chats.find_source(chat_id)
        snapshot = await source.read(chat_id) if source else None
        if source is None or snapshot is None or not snapshot.view.prompts:
            return None
        source.hint(chat_id)
        return snapshot.view, snapshot.turn

    async def _also_ask_to_stop(self, chat: ChatHead) -> bool:
        """Ask the agent itself to stop too, if a route can. Return whether it was asked.

        A window that has the chat's project cannot stop a turn that another window runs, and does not say so.
        """
        for route, reach in (await self._dispatch.list_reaches(chat, Stop)).items():
            if self._dispatch.is_request(route, Stop) and reach.obstacle is None:
                return (await self._dispatch.run(route, chat, Stop())).kind == "sent"
        return False

    async def _write_stop_warning(self, chat: ChatHead) -> str:
        needs_desk = (await self._dispatch.reach_by_continuing(chat)).obstacle
        return ENDS_REACH.format(rest="going on would need the desk" if needs_desk else "you would go on in a new chat")

    async def resume(self, chat_id: str, subject: str, user_id: int = 0) -> str:
        """Have the agent finish the turn that `subject` names, if it was cut off and is still the chat's last."""
        async with self._app.continuations.lock(chat_id):  # or two agents could take up the same work
            choice, *_ = await self._read_fresh(chat_id, Send)
            if self._app.continuations.handovers.find_successor(chat_id):
                return CARRIED_ON
            if choice.route is None:
                raise BridgeError(NOT_DONE.format(reason=choice.obstacle))
            outcome = await self._dispatch.run(choice.route, choice.chat, Send("", resumes=subject))
        if outcome.kind != "sent":
            raise BridgeError(NOT_DONE.format(reason=outcome.reason))
        await self._app.teammates.announce(chat_id, user_id, "pressed **Resume**")
        return RESUMED

    async def decide(self, chat_id: str, subject: str, approves: bool, user_id: int = 0) -> str:
        """Approve or reject the request that `subject` names."""
        kind = Approve if approves else Reject
        return await self._settle_request(chat_id, subject, user_id, kind, lambda call: kind(_request_id(call)))

    async def pick(self, chat_id: str, subject: str, place: int, user_id: int = 0) -> str:
        """Choose one of a request's own options, or one answer to its only question."""
        if self.find_question(chat_id, subject).questions:
            return await self.answer(chat_id, subject, (Response((place,)),), user_id)
        return await self._settle_request(
            chat_id, subject, user_id, Choose, lambda call: Choose(_request_id(call), place)
        )

    async def answer(self, chat_id: str, subject: str, responses: tuple[Response, ...], user_id: int = 0) -> str:
        """Answer the questions that `subject` names."""
        self.find_question(chat_id, subject)
        return await self._settle_request(
            chat_id, subject, user_id, Answer, lambda call: Answer(_request_id(call), responses)
        )

    async def redirect(self, chat_id: str, subject: str, user_id: int = 0) -> str:
        """Reject the request that a reply waits behind, and let the reply go next. `subject` names the reply."""
        replies = self._store.inbox.open(chat_id)
        latest = self._chats.find_latest(chat_id)
        if not (replies and replies[0].hold.kind == "approval" and button_subject(replies[0]) == subject and latest):
            return NOT_WAITING
        head, turn = latest
        key = replies[0].hold.question_offered
        if not (turn.waits_on and turn.waits_on.ask and ask_key(turn.prompt_id, turn.waits_on) == key):
            return NOT_WAITING

        async def release(question: str, is_urgent: bool) -> None:
            def change(alive: list[Reply]) -> list[Reply]:
                waiting = [reply for reply in alive if reply.is_open]
                return states.release_after_rejection(waiting, question, self._app.clock.now(), is_urgent)

            await self._store.inbox.change_several(chat_id, change)

        if turn.waits_on.ask.id:  # sending the reply rejects it, so that the agent does nothing in between
            await release(key, is_urgent=False)
            await self._app.teammates.announce(chat_id, user_id, f"rejected {_name_request(turn.waits_on.ask)}")
            return REDIRECTING
        can_hurry = await self._dispatch.can_hurry(head)
        return await self._settle_request(
            chat_id,
            ask_subject(turn.waits_on),
            user_id,
            Reject,
            lambda call: Reject(call.call_id),
            lambda: release("", can_hurry),
        )

    def find_question(self, chat_id: str, subject: str) -> Ask:
        """Return the request that `subject` names, as last seen, since a form must open at once."""
        latest = self._chats.find_latest(chat_id)
        call = latest[1].waits_on if latest and self._app.directory.includes(chat_id) else None
        if call is None or call.ask is None or ask_subject(call) != subject:
            raise BridgeError(NOT_ASKING)
        return call.ask

    async def _settle_request(
        self,
        chat_id: str,
        subject: str,
        user_id: int,
        kind: type[Decision],
        make_command: Callable[[ToolUse], Decision],
        on_sent: Callable[[], Awaitable[None]] | None = None,
    ) -> str:
        """Answer the request that `subject` names, if the chat still waits on it, and say what came of that."""
        fact = f"answered:{chat_id}"
        async with self._locks[chat_id]:
            if self._store.facts.get(fact) == subject:
                return ANSWERED
            choice, view, turn = await self._read_fresh(chat_id, kind)
            call = turn.waits_on
            if call is None or call.ask is None or ask_subject(call) != subject or self._is_stopping(chat_id, turn):
                return NOT_WAITING
            if not call.ask.id and (ambiguity := await self._find_ambiguity(view, call)):
                return ambiguity
            command, key = make_command(call), ask_key(turn.prompt_id, call)
            outcome = await self._run_once(choice, command, fact, subject)
            if call.ask.id:  # or a reply written just now would be checked against a request that is no longer open
                await self._chats.refresh(chat_id)
            await self._store.facts.set(database.LAST_PRESS + chat_id, f"{key} {self._app.clock.now()}")
            if on_sent:
                await on_sent()
            await self._app.teammates.announce(chat_id, user_id, _describe_press(command, call.ask, outcome))
        if call.ask.id:  # the mirror edits its post
            return _describe_decision(command, call.ask, outcome)
        return await self._await_confirmation(view, call, key, command, user_id)

    async def _await_confirmation(
        self, view: ChatView, call: ToolUse, key: str, command: Decision, user_id: int
    ) -> str:
        """Wait for Cursor to save what became of a press, and keep the request's post true meanwhile."""
        assert call.ask
        chat, approves = view.head, isinstance(command, Approve)
        label, name = "Approve" if approves else "Reject", _name_request(call.ask)

        async def show(outcome: str) -> None:
            post = requests.settled_request_post(outcome, call, chat.workspace)
            await self._store.outbox.add(chat.id, Item(key, (post,)))

        await show(f"❓ **{label}** was pressed, and Cursor has yet to confirm it.")
        later = await self._await_decision(view, call)
        if later is None:
            result = STILL_WAITING
        else:
            await show(requests.describe_outcome(later))
            if later.ask and later.ask.was_rejected:
                state = "rejected"
            else:
                state = "cancelled" if later.status == "cancelled" else "approved"
            if approves == (state == "approved"):
                return _describe_decision(command, call.ask, "")
            result = OVERTAKEN.format(command=name, state=state)
        await self._report_failure(chat, ask_subject(call), f"{label} was pressed for {name}", result, user_id)
        return result

    async def _report_failure(self, chat: ChatHead, subject: str, pressed: str, result: str, user_id: int) -> None:
        """Post that a press did not take effect, with a ping, since whoever pressed has long put the phone away."""
        can_continue = result == STILL_WAITING and not (await self._dispatch.reach_by_continuing(chat)).obstacle
        text = f"<@{user_id or self._app.settings.owner_id}> {result}\n-# {pressed}"
        post = Post(text, buttons=(Button("continue", subject),) if can_continue else (), pings=True)
        await self._store.outbox.add(chat.id, Item(f"unheeded:{subject}", (post,)))

    async def configure(self, chat_id: str, setting: Setting, typed: str | None, user_id: int = 0) -> str:
        """Set the chat's model or mode to the one `typed`. With nothing typed, only say which is chosen."""
        choice, *_ = await self._read_fresh(chat_id, Configure)
        if choice.route is None:
            return NOT_CONFIGURABLE.format(setting=setting)
        if typed is None:
            name = next((each.name for each in self._dispatch.list_choices(chat_id, setting) if each.is_current), None)
            return f"The {setting} is **{escape(shown(name, 100))}**." if name else f"This agent names no {setting}."
        outcome = await self._dispatch.run(choice.route, choice.chat, Configure(setting, typed))
        if outcome.kind != "sent":
            raise BridgeError(NOT_DONE.format(reason=outcome.reason))
        chosen = f"**{escape(shown(outcome.reason, 100))}**"
        await self._app.teammates.announce(chat_id, user_id, f"set the {setting} to {chosen}.")
        return f"✅ The {setting} is now {chosen}."

    async def _find_ambiguity(self, view: ChatView, call: ToolUse) -> str | None:
        """Return why a command that names only the chat might settle another call than this, or None."""
        if view.is_partial or view.entries[-1].bubble is None:
            return UNREADABLE
        waiting = [c for c in _list_last_calls(view) if c.ask and c.ask.kind == "approval" and c.ask.is_open]
        if waiting != [call]:
            return SEVERAL if call in waiting else NOT_WAITING
        source = self._chats.find_source(view.head.id)
        return MOVED_ON if source and await source.has_moved_past(view, call) else None

    async def _await_decision(self, before: ChatView, call: ToolUse) -> ToolUse | None:
        """Return the call once Cursor has saved it as settled, or None if it has had its time and has not."""
        async for _ in self._app.while_saves_lag():
            view = await self._chats.refresh(before.head.id, before.start)
            calls = (tool for bubble in written_bubbles(view.entries if view else ()) for tool in bubble.tools)
            later = next((tool for tool in calls if tool.call_id == call.call_id), None)
            if later and not (later.ask and later.ask.is_open):
                assert call.ask
                return replace(later, ask=later.ask or replace(call.ask, is_open=False))
        return None

    async def _choose_route(self, chat_id: str, kind: type[Command]) -> _RouteChoice:
        directory = self._app.directory
        directory.check_included(chat_id)
        chat = directory.find_head(chat_id)
        route, reach = await self._dispatch.choose(chat, kind)
        return _RouteChoice(chat, route, reach.obstacle, self._dispatch.is_request(route, kind))

    async def _read_fresh(self, chat_id: str, kind: type[Command]) -> tuple[_RouteChoice, ChatView, Turn]:
        """Choose a route for the command, and then read the chat as it is now."""
        # Before the read, which would go stale while a busy window takes its seconds to answer.
        choice = await self._choose_route(chat_id, kind)
        view, latest = await self._chats.refresh(chat_id), self._chats.find_latest(chat_id)
        if view is None or latest is None or not view.prompts or latest[1].prompt_id != view.prompts[-1][1]:
            raise BridgeError(UNREADABLE)
        return choice, view, latest[1]

    def _is_stopping(self, chat_id: str, turn: Turn) -> bool:
        """Return whether this turn was told to stop a moment ago.

        Once the disk has had its time, a turn that still runs was not stopped, or was resumed.
        """
        stopped, _, at = self._stops.get(chat_id, self._store.facts.get(f"stopped:{chat_id}")).partition(" ")
        is_this_turn = stopped == digest(turn.prompt_id, turn.is_ahead)
        return is_this_turn and self._app.clock.now() - float(at) < self._app.timings.gap_wait

    async def _run_once(self, choice: _RouteChoice, command: Command, fact: str, record: str) -> str:
        """Record a press and then carry it out. Return the route's words for what it did."""
        if choice.route is None:
            raise BridgeError(NOT_DONE.format(reason=choice.obstacle))
        before = self._store.facts.get(fact)
        await self._store.facts.set(fact, record)
        outcome = await self._dispatch.run(choice.route, choice.chat, command)
        if outcome.kind in ("unsent", "refused"):
            await self._store.facts.set(fact, before)
            raise BridgeError(NOT_DONE.format(reason=outcome.reason))
        return outcome.reason


def _request_id(call: ToolUse) -> str:
    return call.ask.id if call.ask and call.ask.id else call.call_id


def _name_request(ask: Ask) -> str:
    if ask.kind == "approval":
        return inline_code(shown(requests.summarize_request(ask), 200))
    return f"the {ask.kind}"


def _describe_decision(command: Decision, ask: Ask, answer: str) -> str:
    """Say what a press has done. `answer` is the route's name for what was chosen."""
    match command:
        case Approve():
            return f"✅ Approved {_name_request(ask)}"
        case Reject():
            return f"🚫 Rejected {_name_request(ask)}"
        case Choose():
            return f"✅ Chosen: {escape(shown(answer, 300))}"
        case Answer():
            return f"✅ Answered: {escape(shown(answer, 300))}"


def _describe_press(command: Decision, ask: Ask, answer: str) -> str:
    """Say what someone has done with a press, in the words that follow their name."""
    match command:
        case Approve():
            return f"approved {_name_request(ask)}"
        case Reject():
            return f"rejected {_name_request(ask)}"
        case Choose():
            return f"chose **{escape(shown(answer, 100))}** for {_name_request(ask)}"
        case Answer():
            return f"answered {_name_request(ask)}"


def _is_running(view: ChatView, turn: Turn) -> bool:
    if turn.waits_on and turn.waits_on.ask:  # a plan or a question can outlast its turn
        return turn.waits_on.ask.kind == "approval" or view.status == "running"
    return turn.phase in ("running", "stalled")


def _list_last_calls(view: ChatView) -> list[ToolUse]:
    return [tool for bubble in written_bubbles(last_turn(view)) for tool in bubble.tools]
