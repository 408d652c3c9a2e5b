"""Keeps a queued reply from answering a question that its writer had not seen."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from bridge.daemon.mirror import requests
from bridge.daemon.protocols import Answer, Choose, Reject, Turn
from bridge.daemon.replies import questions, states
from bridge.daemon.replies.states import MAX_QUEUED_REPLIES, Reply
from bridge.daemon.store.database import LAST_PRESS

if TYPE_CHECKING:
    from bridge.daemon.app import App


class QuestionGuard:
    """Checks queued replies against the chat's turn and its questions, so that none answers the wrong one."""

    def __init__(self, app: "App") -> None:
        self._app, self._store, self._clock = app, app.store, app.clock

    async def apply_turn(self, chat_id: str, turn: Turn) -> bool:
        """Update the chat's open replies with what its turn is doing and asking. Return whether that changed any."""
        replies = self._store.inbox.open(chat_id)
        track = partial(states.track_turn, turn=turn)
        changes: list[tuple[Reply, Callable[[Reply], Reply]]] = [(reply, track) for reply in replies]
        for reply in replies:
            if reply.hold.question_seen is None:
                changes.append((reply, partial(Reply.with_hold, question_seen=await self._find_question_seen(reply))))
        is_sure = self._clock.now() >= turn.unsure_until
        if is_sure and replies and replies[0].hold.question_seen is not None:  # the others are judged in their turn
            changes.append((replies[0], await self._prepare_question_check(replies[0], turn)))
        changing = [(reply, change) for reply, change in changes if change(reply) != reply]
        for reply, change in changing:
            await self._store.inbox.change(reply.id, change)
        return bool(changing)

    async def list_batch(self, first: Reply, turn: Turn) -> set[int]:
        """Return the ids of `first` and of the replies behind it, up to one that could not go by itself now."""
        effect = find_effect_on_request(first, first.text, turn)
        if isinstance(effect, Choose) or (isinstance(effect, Answer) and effect.responses[0].picks):
            return {first.id}  # with more words, it would no longer name an option
        batch, max_age = [first], self._app.settings.delivery.max_age_minutes
        for reply in (each for each in self._store.inbox.open(first.chat_id) if each.id > first.id):
            check = await self._prepare_question_check(reply, turn)
            if not states.can_join_batch(reply, batch, max_age, self._clock.now()) or check(reply) != reply:
                break
            batch.append(reply)
        return {reply.id for reply in batch}

    async def _find_question_seen(self, reply: Reply) -> str | None:
        """Return the key of the question that the reply's writer saw open, unless a button had answered it.

        Return None while an open question's post is being sent, since it may be above the reply or below it.
        """
        being_sent = set(await self._store.outbox.list_items_being_sent(reply.chat_id))  # first, or one could slip by
        shown = await self._store.outbox.list_items_shown_before(reply.chat_id, reply.id)
        asked = self._store.bindings[reply.chat_id].mirror.asked
        for each in asked:
            if not each.settled_at and being_sent.intersection(each.items) and set(shown).isdisjoint(each.items):
                return None
        key = questions.find_question_seen(asked, shown, reply.written_at, self._clock.now(), self._app.timings)
        pressed_key, _, pressed_at = self._store.facts.get(LAST_PRESS + reply.chat_id).partition(" ")
        was_answered_by_button = key and key == pressed_key and float(pressed_at) <= reply.written_at
        return "" if was_answered_by_button else key

    async def _prepare_question_check(self, reply: Reply, turn: Turn) -> Callable[[Reply], Reply]:
        """Return `check_questions`, with the chat's questions and their answers so far filled in."""
        store = self._store
        earlier = []
        if reply.hold.question_seen:
            earlier = await store.inbox.last_delivered(reply.chat_id, MAX_QUEUED_REPLIES)
        answered = {each.hold.question_seen or "" for each in earlier}
        asked = store.bindings[reply.chat_id].mirror.asked
        return partial(states.check_questions, turn=turn, asked=asked, answered=answered)


def find_effect_on_request(reply: Reply, words: str, turn: Turn) -> Reject | Choose | Answer | None:
    """Return what words do to the held request that their reply was written at: they answer it, or else reject it."""
    ask = turn.waits_on.ask if turn.waits_on else None
    if ask is None or not states.is_at_held_request(reply, turn):
        return None
    if reply.hold.rejects_request or reply.content.is_command:
        return Reject(ask.id)
    if (place := requests.read_written_choice(ask, words)) is not None:
        return Choose(ask.id, place)
    if response := requests.read_written_answer(ask, words):
        return Answer(ask.id, (response,))
    return Reject(ask.id)
