"""Where posting goes on when a chat and its thread no longer agree: after a rewind, an older copy or a lost store."""

from dataclasses import replace

from bridge.base.live import ChatView
from bridge.base.model import Bubble
from bridge.daemon.mirror.binding import Mirror, backfill_start
from bridge.daemon.mirror.bubbles import list_passages, prompt_key
from bridge.daemon.mirror.plan import Plan, ShownItems
from bridge.daemon.mirror.posts import note
from bridge.daemon.turn import last_turn, written_bubbles
from bridge.daemon.wording import hash_message

REWOUND = "⏪ This chat was rewound in Cursor. Some of the messages above are no longer part of it."
ADOPTED = (
    "🔗 The bridge lost its records and has picked this thread up again. "
    "A reply above that has no ✅ will not be sent: write it again if you still want it."
)


def is_older_copy(view: ChatView, mirror: Mirror) -> bool:
    """Return whether the view is an older copy of the chat.

    A rewind also drops turns, but moves the chat's time forward.
    """
    is_older = 0 < (view.head.updated_at or 0) < mirror.position.updated_at
    if not is_older or view.is_partial:
        return False
    return all(prompt_id != mirror.position.prompt_id for _, prompt_id in view.prompts)


def resume_adopted(plan: Plan, view: ChatView) -> None:
    """Move the floor past the last bubble that an adopted thread already shows, and say that it was adopted."""
    recovered_post_hashes = plan.position.recovered_post_hashes
    if recovered_post_hashes is None:
        return
    floor = backfill_start(view)
    for position, entry in enumerate(view.entries, view.start):
        if entry.bubble is None:
            continue
        for passage in list_passages(entry.bubble, "normal", True):
            if any(hash_message(post.text) in recovered_post_hashes for post in passage.render()):
                floor = position + 1
    plan.position = replace(plan.position, floor=floor, recovered_post_hashes=None)
    plan.items.append(note("adopted", ADOPTED))


def follow_rewind(plan: Plan, view: ChatView, shown: ShownItems, is_trusted: bool) -> None:
    """Forget the posts whose bubbles have left the chat. Only in a trusted view is that announced as a rewind."""
    if view.is_partial:
        return
    standing = {key: known for key, known in shown.known.items() if known.bubble_id and not known.is_gone}
    present = {entry.id: entry.bubble for entry in view.entries}
    dropped = [
        known.position or 0
        for key, known in standing.items()
        if known.bubble_id not in present or _is_reworded(key, present[known.bubble_id])
    ]
    if dropped:
        # An edited prompt reaches the disk before the list is cut, so all that follows it goes with it.
        cut = min(dropped)
        plan.gone = [key for key, known in standing.items() if (known.position or 0) >= cut]
        if is_trusted:
            _announce_rewind(plan, view, cut)
    if view.end < plan.position.floor:  # it has shrunk where the store knows of no post
        plan.position = replace(plan.position, floor=_last_prompt_position(view) if is_trusted else view.end)


def _is_reworded(key: str, bubble: Bubble | None) -> bool:
    return bool(bubble and bubble.role == "user" and bubble.text.strip() and not key.startswith(prompt_key(bubble)))


def _announce_rewind(plan: Plan, view: ChatView, cut: int) -> None:
    # A turn below the floor is posted only if it is new: an old one may have been posted, and forgotten since.
    newest = max((bubble.created_at or 0 for bubble in written_bubbles(last_turn(view))), default=0)
    start = _last_prompt_position(view) if view.status == "running" or newest > plan.position.updated_at else view.end
    plan.position = replace(
        plan.position, rewinds=plan.position.rewinds + 1, floor=min(plan.position.floor, cut, start)
    )
    # Sent again, perhaps unchanged. A prompt that is stopped at once is only taken back.
    plan.has_desk_prompt = view.status == "running" or view.end > cut
    plan.items.append(note(f"rewound:{plan.position.rewinds}", REWOUND))


def _last_prompt_position(view: ChatView) -> int:
    return view.prompts[-1][0] if view.prompts else 0
