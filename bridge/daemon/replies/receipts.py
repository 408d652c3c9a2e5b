"""Where a reply gets its ✅: its words have turned up as a new prompt in its own chat."""

import logging
from functools import partial

from bridge.base.live import ChatView
from bridge.daemon.context import CoreContext
from bridge.daemon.mirror.posts import Item, Post
from bridge.daemon.protocols import Turn, last_turn, written_bubbles
from bridge.daemon.replies import states
from bridge.daemon.store.database import PASTE_PAUSED
from bridge.daemon.wording import STOPPED_PASTE

log = logging.getLogger(__name__)

_PASTE_IS_PAUSED = "Pasting is paused until you use `/resume`."
WENT_ASTRAY = f"It was pasted into another chat by mistake{{where}}{{ending}}. {_PASTE_IS_PAUSED}"
WAS_STOPPED = ", and stopped before that agent saw it"
CAME_ASTRAY = (
    "<@{owner}> ⚠️ The last prompt here was meant for <#{thread}>, and was pasted here by mistake. " + _PASTE_IS_PAUSED
)


async def record_receipts(context: CoreContext, view: ChatView) -> set[str]:
    """Mark as delivered the replies that this view proves. Return the ids of the chat's prompts from Discord."""
    store, now = context.store, context.clock.now()
    claimed = await store.inbox.receipts(view.head.id)
    for reply, bubble_id in states.match_receipts(store.inbox.alive(view.head.id), view, claimed, now):
        if await store.inbox.change_batch(reply, partial(states.mark_delivered, bubble_id=bubble_id, now=now)):
            claimed = claimed | {bubble_id}
    return claimed


async def report_stray_paste(context: CoreContext, view: ChatView, turn: Turn, claimed: set[str]) -> None:
    """If a paste has landed in this chat instead of its own, say so in both threads and stop pasting."""
    store = context.store
    reply = states.find_stray_paste(store.inbox.open(), view, turn, claimed)
    if reply is None:
        return
    log.error("Reply %s was meant for chat %s, and turned up in %s.", reply.id, reply.chat_id, view.head.id)
    await store.facts.set(PASTE_PAUSED, "yes")
    here = store.bindings.get_bound(view.head.id)
    if here:
        text = CAME_ASTRAY.format(owner=context.settings.owner_id, thread=store.bindings[reply.chat_id].thread_id)
        await store.outbox.add(view.head.id, Item(f"stray:{reply.id}", (Post(text, pings=True),)))
    where = f", <#{here.thread_id}>" if here and here.thread_id else ""
    was_stopped = any(STOPPED_PASTE in (bubble.error or "") for bubble in written_bubbles(last_turn(view)))
    why = WENT_ASTRAY.format(where=where, ending=WAS_STOPPED if was_stopped else "")
    await store.inbox.change_batch(reply, lambda latest: states.fail_sent(latest, why, context.clock.now()))
