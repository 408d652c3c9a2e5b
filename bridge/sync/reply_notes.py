"""How a reply's state shows in its thread: a reaction, and a note where the user should know or choose."""

from bridge.redact import redact
from bridge.sync.inbox import Reply, State
from bridge.sync.markdown import clip
from bridge.sync.posts import Action, Button, Item, Post

QUEUED, DELIVERED, UNCONFIRMED, FAILED = "⏳", "✅", "❓", "❌"
_REACTIONS: dict[State, str] = {
    "queued": QUEUED,
    "sending": QUEUED,
    "delivered": DELIVERED,
    "unconfirmed": UNCONFIRMED,
    "skipped": UNCONFIRMED,
    "failed": FAILED,
    "withdrawn": FAILED,
}
_NOTES: dict[str, tuple[str, tuple[Action, ...]]] = {
    "turn": ("⏳ The agent is working, so this goes when the turn ends. You can edit or delete it.", ("send_now",)),
    "obstacle": ("⏳ Not sent yet. {reason}", ("discard",)),
    "old": ("⏳ Not sent: this was written a while ago, and may be out of date.", ("send_anyway", "discard")),
    "interrupted": ("⏳ Not sent: the turn that this waited for was stopped or failed.", ("send_anyway", "discard")),
    "unconfirmed": (
        "❓ This may not have arrived. {reason} It will not be sent again by itself, and later replies wait for your "
        "choice.",
        ("retry", "skip"),
    ),
    "failed": ("❌ Not delivered. {reason}", ()),
}
_PINGING = ("old", "interrupted", "unconfirmed", "failed")


def reaction_for(reply: Reply) -> str:
    return _REACTIONS[reply.state]


def outdated_reactions(reply: Reply) -> list[str]:
    """All that it can have had, since a crash may have kept one from being recorded."""
    earlier = [QUEUED, UNCONFIRMED] if reply.doubts else [QUEUED]
    return [reaction for reaction in earlier if reaction != reaction_for(reply)]


def button_subject(reply: Reply) -> str:
    """Differs from one doubt to the next, so that a second press of Retry cannot send a third copy."""
    return f"{reply.id}.{reply.doubts}"


def note_for(reply: Reply) -> Item | None:
    kind = reply.wait or reply.state
    if kind not in _NOTES:
        return None
    text, actions = _NOTES[kind]
    buttons = tuple(Button(action, button_subject(reply)) for action in actions)
    text = clip(redact(text.format(reason=reply.reason)), 1900)
    post = Post(text, buttons=buttons, pings=kind in _PINGING and not reply.is_quiet, reply_to=reply.id)
    return Item(f"reply:{button_subject(reply)}:{reply.confirmed_at}:{kind}", (post,))
