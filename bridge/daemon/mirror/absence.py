"""What is done because the user is not at the desk: a note to the agent, and a last call before a chat is lost."""

from bridge.daemon.context import CoreContext
from bridge.daemon.dispatch import Dispatch
from bridge.daemon.mirror.markdown import escape
from bridge.daemon.mirror.posts import Item, Post
from bridge.daemon.mirror.situations import Situations
from bridge.daemon.protocols import Send
from bridge.daemon.replies.launches import is_being_launched

LAST_CALL = "<@{owner}> ⏰ **{title}** still waits for your answer, and goes out of reach <t:{until}:R>.\n> {gist}"


class Absence:
    """Tells the agent that the user is on a phone, and warns the user before a waiting chat goes out of reach."""

    def __init__(self, context: CoreContext, dispatch: Dispatch, situations: Situations) -> None:
        self._context, self._store, self._dispatch, self._situations = context, context.store, dispatch, situations

    def wants_note(self, chat_id: str, prompt: str | None) -> bool:
        """Return whether a chat's agent should be told that the user is on a phone.

        It does no I/O, since a hook waits.
        """
        context = self._context
        if not context.settings.delivery.tell_agent:
            return False
        if prompt is not None:
            is_reply = any(reply.state == "sending" for reply in self._store.inbox.open(chat_id))
            if is_reply or is_being_launched(self._store.facts, prompt, context.clock.now()):
                return True
        is_new = chat_id not in context.directory.heads and prompt is not None
        is_mirrored = context.directory.includes(chat_id) if is_new else context.directory.could_get_reply(chat_id)
        return is_mirrored and self._situations.seems_away()

    async def give_last_call(self, chat_id: str, until: float) -> None:
        """Warn once for each question that its chat goes out of reach at `until`, unless another route stays."""
        binding, fact = self._store.bindings.get_bound(chat_id), f"last call:{chat_id}"
        if binding is None or not binding.mirror.asked:
            return
        asked = binding.mirror.asked[-1]
        if asked.settled_at or self._store.facts.get(fact) == asked.key:
            return
        if binding.state.closed_by or self._store.inbox.open(chat_id) or not self._context.directory.includes(chat_id):
            return
        reaches = (await self._dispatch.list_reaches(self._context.directory.find_head(chat_id), Send)).values()
        if not any(each.obstacle is None and each.survives_lock and each.until is None for each in reaches):
            owner, title = self._context.settings.owner_id, escape(binding.title)
            text = LAST_CALL.format(owner=owner, title=title, until=int(until), gist=asked.gist)
            await self._store.outbox.add(chat_id, Item(f"last call:{asked.key}", (Post(text, pings=True),)))
        await self._store.facts.set(fact, asked.key)
