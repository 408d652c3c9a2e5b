"""Says under a reply why it is stuck, and offers Continue where a new chat could take it."""

from typing import TYPE_CHECKING

from bridge.base.head import ChatHead
from bridge.daemon.protocols import Asking
from bridge.daemon.replies import states
from bridge.daemon.replies.states import HoldKind, Reply
from bridge.daemon.settings import CURSOR

if TYPE_CHECKING:
    from bridge.daemon.app import App


CONTINUED_IN = "This chat has been continued in <#{thread}>, so write there."
NO_CONTINUE = "It cannot go on in a new chat either."
GOES_TO = "Continue takes this to a new chat with `{agent}`."
NEW_AGENT = "The new chat's agent would be `{agent}`."
STILL_RUNS = "The agent is still running, so a new chat would work on the same files beside it."
# One of each of these two groups makes the one sentence under a reply that no route can carry.
OUT_OF_REACH = "this chat is out of reach"
AT_A_CARD = "the agent's question can be answered only at the desk"
AT_AN_APPROVAL = "the agent waits for an approval that needs the desk"
CAN_CONTINUE = ", but Continue takes this to a new chat."
CAN_CONTINUE_BESIDE = ", but Continue takes this to a new chat, beside the agent that is still running."
CANNOT_CONTINUE = ", and `/status` says what to set up."


class Obstacles:
    """Explains why replies are stuck, once an obstacle has lasted a few seconds, since most go by themselves."""

    def __init__(self, app: "App") -> None:
        self._app, self._store = app, app.store
        self._chats, self._dispatch, self._continuations = app.chats, app.dispatch, app.continuations
        self._blocked_since: dict[str, float] = {}

    def clear(self, chat_id: str) -> None:
        """Forget that the chat was blocked, so that its next obstacle is timed afresh."""
        self._blocked_since.pop(chat_id, None)

    async def explain(self, reply: Reply, why: str, is_dead_end: bool = True) -> None:
        """Say under the reply why it has not gone. At a dead end, also offer Continue if that could work."""
        if not await self._should_explain(reply.chat_id, is_dead_end):
            return
        can_continue = False
        if is_dead_end:
            why, can_continue = await self.offer_continue(reply.chat_id, why)
        await self._set_hold(reply, "obstacle", why, can_continue)

    async def explain_approval(self, reply: Reply, asking: Asking) -> None:
        """Say that the reply waits behind a request for approval, and offer to reject that."""
        if await self._should_explain(reply.chat_id, is_dead_end=False):
            await self._store.inbox.change(reply.id, lambda latest: states.hold_for_approval(latest, asking))

    async def explain_unreachable(self, reply: Reply, cause: str, details: list[str]) -> None:
        """Say that no route can carry the reply. `details` are the routes' own reasons, which only `/status` shows."""
        if await self._should_explain(reply.chat_id, is_dead_end=True):
            chat = self._app.directory.find_head(reply.chat_id)
            if obstacle := await self._find_continue_obstacle(chat):
                ending, details = CANNOT_CONTINUE, [*details, f"A new chat: {obstacle}"]
            else:
                ending = CAN_CONTINUE_BESIDE if self._is_running(reply.chat_id) else CAN_CONTINUE
                if agent := await self._find_other_agent(chat):
                    ending += f" {NEW_AGENT.format(agent=agent)}"
            await self._set_hold(reply, "unreachable", cause + ending, not obstacle, tuple(details))

    async def offer_continue(self, chat_id: str, why: str) -> tuple[str, bool]:
        """Return `why` with what to know before a Continue, and whether a Continue could work."""
        chat = self._app.directory.find_head(chat_id)
        if obstacle := await self._find_continue_obstacle(chat):
            if not self._app.directory.runs_process(chat):
                why += f"\n-# {NO_CONTINUE} {obstacle}"
            return why, False
        if self._is_running(chat_id):
            why += f" {STILL_RUNS}"
        if agent := await self._find_other_agent(chat):
            why += f" {GOES_TO.format(agent=agent)}"
        return why, True

    async def _find_other_agent(self, chat: ChatHead) -> str:
        """Return the agent to which Continue would hand the chat, or "" if it would stay with its own."""
        order, headless = await self._dispatch.plan_continuation(chat), self._app.headless
        route, _ = await self._dispatch.choose_start(order)
        if route is None:
            return ""
        agent = (order.draft.agent or headless.roster.default) if self._dispatch.runs_process(route) else CURSOR
        is_own = agent == (chat.agent or CURSOR) and not (chat.agent and await headless.has_lost_agent(chat))
        return "" if is_own else agent

    def continue_automatically(self, reply_id: int, chat: ChatHead) -> None:
        """Move the reply to a new chat, if `when_unreachable` says so.

        Not if the reply is stale, if the old chat is running, or if the new chat would be in the editor.
        Nor is a chat sent unasked to another maker's agent that merely happens to be installed.
        """
        reply, delivery = self._store.inbox.get(reply_id), self._app.settings.delivery
        is_wanted = delivery.when_unreachable == "continue" and self._app.headless.roster.is_default_chosen
        if is_wanted and reply and reply.note.can_continue:
            is_stale = states.is_too_old(reply, delivery.max_age_minutes, self._app.clock.now())
            if not (is_stale or self._is_running(chat.id) or self._app.directory.runs_process(chat)):
                self._continuations.press_automatically(reply)

    async def _should_explain(self, chat_id: str, is_dead_end: bool) -> bool:
        """Return whether the obstacle has lasted long enough to report.

        At a dead end in a chat that has been continued, fail its replies instead, and point to the new thread.
        """
        now = self._app.clock.monotonic()
        if now - self._blocked_since.setdefault(chat_id, now) < self._app.timings.explain_after:
            return False
        successor = self._continuations.handovers.find_successor(chat_id) if is_dead_end else None
        # Left to wait, it would one day reach the old chat, after the user had written it again in the new one.
        if successor and successor.is_linked:
            thread_id = self._store.bindings[successor.new_id].thread_id
            await self._store.inbox.fail_all(chat_id, CONTINUED_IN.format(thread=thread_id))
        return successor is None

    async def _set_hold(
        self, reply: Reply, kind: HoldKind, why: str, can_continue: bool, details: tuple[str, ...] = ()
    ) -> None:
        await self._store.inbox.change(
            reply.id, lambda latest: states.set_hold(latest, kind, why, can_continue, details)
        )

    async def _find_continue_obstacle(self, chat: ChatHead) -> str | None:
        reach = await self._dispatch.reach_by_continuing(chat)
        return None if reach.should_retry else reach.obstacle

    def _is_running(self, chat_id: str) -> bool:
        latest = self._chats.find_latest(chat_id)
        return latest is not None and latest[1].is_under_way
