"""Where posting goes on when a chat and its thread no longer agree: after a rewind, an older copy or a lost store."""

from dataclasses import replace

from bridge.live import ChatView
from bridge.model import Bubble
from bridge.sync.binding import Mirror, backfill_start
from bridge.sync.plan import Plan, Shown
from bridge.sync.posts import note
from bridge.sync.said import list_said, prompt_key
from bridge.sync.turn import last_turn, written
from bridge.sync.wording import likeness

REWOUND = "⏪ This chat was rewound in Cursor. Some of the messages above are no longer part of it."
ADOPTED = (
    "🔗 The bridge lost its records and has picked this thread up again. "
    "A reply above that has no ✅ will not be sent: write it again if you still want it."
)


def has_gone_back(view: ChatView, mirror: Mirror) -> bool:
    """Whether this is an older copy of the chat. A rewind also drops turns, but moves the chat's time forward."""
    is_older = 0 < (view.head.updated_at or 0) < mirror.updated_at
    return is_older and not view.is_partial and all(prompt_id != mirror.prompt_id for _, prompt_id in view.prompts)


def resume_adopted(plan: Plan, view: ChatView) -> None:
    """Go on after the last bubble that an adopted thread already shows."""
    found = plan.mirror.found
    if found is None:
        return
    floor = backfill_start(view)
    for position, entry in enumerate(view.entries, view.start):
        for said in list_said(entry.bubble, "normal", True) if entry.bubble else ():
            if any(likeness(post.text) in found for post in said.render()):
                floor = position + 1
    plan.mirror = replace(plan.mirror, floor=floor, found=None)
    plan.items.append(note("adopted", ADOPTED))


def follow_rewind(plan: Plan, view: ChatView, shown: Shown, is_trusted: bool) -> None:
    """Forget the posts whose bubbles have left the chat. Only in a trusted view is that the user's doing, and told."""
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
            _tell_of_rewind(plan, view, cut)
    if view.end < plan.mirror.floor:  # it has shrunk where the store knows of no post
        plan.mirror = replace(plan.mirror, floor=_last_prompt(view) if is_trusted else view.end)


def _is_reworded(key: str, bubble: Bubble | None) -> bool:
    return bool(bubble and bubble.role == "user" and bubble.text.strip() and not key.startswith(prompt_key(bubble)))


def _tell_of_rewind(plan: Plan, view: ChatView, cut: int) -> None:
    # A turn below the floor is posted only if it is new: an old one may have been posted, and forgotten since.
    newest = max((bubble.created_at or 0 for bubble in written(last_turn(view))), default=0)
    start = _last_prompt(view) if view.status == "running" or newest > plan.mirror.updated_at else view.end
    plan.mirror = replace(plan.mirror, rewinds=plan.mirror.rewinds + 1, floor=min(plan.mirror.floor, cut, start))
    # Sent again, perhaps unchanged. A prompt that is stopped at once is only taken back.
    plan.has_desk_prompt = view.status == "running" or view.end > cut
    plan.items.append(note(f"rewound:{plan.mirror.rewinds}", REWOUND))


def _last_prompt(view: ChatView) -> int:
    return view.prompts[-1][0] if view.prompts else 0
