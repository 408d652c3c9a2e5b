"""How a reply's state shows in its thread: a reaction, and a note where the user should know or choose."""

from bridge.base.redact import redact
from bridge.daemon.mirror.markdown import clip
from bridge.daemon.mirror.posts import Action, Button, Item, Post
from bridge.daemon.replies.states import Reply, ReplyState

QUEUED, DELIVERED, UNCONFIRMED, FAILED, CONTINUED = "⏳", "✅", "❓", "❌", "➡️"
_REACTIONS: dict[ReplyState, str] = {
    "queued": QUEUED,
    "sending": QUEUED,
    "delivered": DELIVERED,
    "unconfirmed": UNCONFIRMED,
    "skipped": UNCONFIRMED,
    "failed": FAILED,
    "withdrawn": FAILED,
    "continued": CONTINUED,
}
_NOTES: dict[str, tuple[str, tuple[Action, ...]]] = {
    "turn": ("⏳ The agent is working, so this goes when the turn ends. You can edit or delete it.", ("send_now",)),
    "steering": ("⏳ The agent has been asked to stop at its next tool call, and this goes when it has.", ()),
    "approval": ("⏳ Not sent yet: the agent waits for your approval of this.\n> {reason}", ("redirect", "discard")),
    "unreachable": ("⏳ Not sent yet: {reason}", ("discard",)),
    "obstacle": ("⏳ Not sent yet. {reason}", ("discard",)),
    "old": ("⏳ Not sent: this was written a while ago, and may be out of date.", ("send_anyway", "discard")),
    "interrupted": ("⏳ Not sent: the turn that this waited for was stopped or failed.", ("send_anyway", "discard")),
    "question": (
        "⏳ Not sent: you wrote this before the agent asked the following, and it would be taken as your answer.\n"
        "> {reason}",
        ("send_anyway", "discard"),
    ),
    "settled": (
        "⏳ Not sent: you wrote this at the following, which no longer waits for an answer.\n> {reason}",
        ("send_anyway", "discard"),
    ),
    "unconfirmed": (
        "❓ This may not have arrived. {reason} It will not be sent again by itself, and later replies wait for your "
        "choice.",
        ("retry", "skip"),
    ),
    "continuing": ("⏳ Starting a new chat with this…", ()),
    "failed": ("❌ Not delivered. {reason}", ()),
}
_PINGING_NOTES = ("old", "interrupted", "question", "settled", "unconfirmed", "failed")
_EDITED = "✏️ Your edit came too late: the agent {got} the message as it was before. To change that, write a new one."
_DELETED = "🗑️ It was too late to take back your message of {time}: the agent {got} it. To undo it, write a new one."
_EDITED_IN_DOUBT = "Retry sends it as you have edited it. The first try had it as it was before."
_WHOLE_BATCH = "-# Your choice is also for the messages after it that show ❓, which went with it."


def reaction_for(reply: Reply) -> str:
    """Return the reaction that the reply's message should have. During Continue it keeps the one that it had."""
    if reply.state == "continuing":
        return _REACTIONS[reply.attempt.continued_from or "queued"]
    return _REACTIONS[reply.state]


def needs_reaction(reply: Reply) -> bool:
    """Return whether the reaction on the reply's message is out of date."""
    return reply.reaction != reaction_for(reply)


def outdated_reactions(reply: Reply) -> list[str]:
    """Return the reactions to remove: all that it can have had, since a crash may have kept one from being recorded."""
    earlier = [QUEUED]
    if reply.attempt.unconfirmed_count:
        earlier.append(UNCONFIRMED)
    if reply.attempt.continued_from == "failed":
        earlier.append(FAILED)
    return [reaction for reaction in earlier if reaction != reaction_for(reply)]


def button_subject(reply: Reply) -> str:
    """Return the id that binds a button to the reply's present note.

    It changes with each unconfirmed try and each question, so a late press cannot send a third copy or a wrong answer.
    """
    subject = f"{reply.id}.{reply.attempt.unconfirmed_count}"
    return f"{subject}.{reply.hold.question_count}" if reply.hold.question_count else subject


def note_for(reply: Reply) -> Item | None:
    """Return the note to show under a reply, with its buttons, or None if its state needs none."""
    kind = reply.state if reply.state == "continuing" else reply.hold.kind or reply.state
    if kind not in _NOTES:
        return _note_of_late_change(reply)
    if reply.note.is_shared and kind == "unconfirmed":
        return None
    text, actions = _NOTES[kind]
    if kind == "turn" and reply.note.cannot_hurry:
        actions = ()
    if reply.note.can_continue and kind in ("obstacle", "unreachable", "unconfirmed", "failed"):
        actions = ("continue", *actions)
    buttons = tuple(Button(action, button_subject(reply)) for action in actions)
    text = text.format(reason=redact(reply.note.reason))
    if kind == "unconfirmed" and reply.attempt.joined_text:
        text += f"\n{_WHOLE_BATCH}"
    if kind == "unconfirmed" and reply.content.late_edit is not None:
        text += f"\n{_EDITED_IN_DOUBT}"
    pings = kind in _PINGING_NOTES and not reply.note.is_quiet
    post = Post(clip(text, 1900), buttons=buttons, pings=pings, reply_to=reply.id)
    name = "obstacle" if kind == "unreachable" else kind  # so that one turning into the other is an edit
    return Item(f"reply:{button_subject(reply)}:{reply.hold.confirmed_at}:{name}", (post,))


def _note_of_late_change(reply: Reply) -> Item | None:
    """Say that a change came too late. It never quotes the message, whose words may be a secret that was taken back."""
    if reply.state not in ("delivered", "skipped", "continued"):
        return None
    if reply.content.is_withdrawn:
        change, template = "deleted", _DELETED
    elif reply.content.late_edit is not None:
        change, template = "edited", _EDITED
    else:
        return None
    text = template.format(
        got="may have got" if reply.state == "skipped" else "got", time=f"<t:{int(reply.written_at)}:t>"
    )
    if change == "deleted" and reply.author_id:  # a reply to a deleted message pings nobody
        text = f"<@{reply.author_id}> {text}"
    return Item(f"reply:{reply.id}:{change}", (Post(text, pings=True, reply_to=reply.id),))
