"""A voice note is a queued reply that is held until its writer has read the transcript and pressed Send.

unheard -> shown -> approved      from there on it is like any typed reply
             |-> shown            Edit
"""

from dataclasses import replace

from bridge.sync import inbox
from bridge.sync.inbox import Reply
from bridge.sync.markdown import code_block, length, split
from bridge.sync.posts import Action, Button, Item, Post
from bridge.sync.wording import digest

LONGEST_TRANSCRIPT = 4000  # what a form's field holds
LONGEST_PART = 1850  # of a post, which leaves room for the heading
ACTIONS: tuple[Action, ...] = ("send_words", "edit_words", "drop_words")

CHECK = "🎙️ Check these words. They go to the agent only when you press Send."
RECORD = "🎙️ Your voice note:"
TOO_WORDY = f"Its transcript is longer than the limit of {LONGEST_TRANSCRIPT:,} characters. Send it in shorter parts."


def is_unheard(reply: Reply) -> bool:
    return reply.state == "queued" and reply.voice == "unheard"


def is_shown(reply: Reply) -> bool:
    return reply.state == "queued" and reply.voice == "shown"


def heard(reply: Reply, words: str, now: float) -> Reply:
    if not is_unheard(reply):
        return reply
    if length(words) > LONGEST_TRANSCRIPT:
        return inbox.failed(reply, TOO_WORDY, now)
    return replace(reply, voice="shown", text=words, wait=None, reason="", can_continue=False)


def corrected(reply: Reply, words: str) -> Reply:
    """Its writer is looking at the thread, so the new transcript does not ping."""
    return replace(reply, text=words, is_quiet=True) if is_shown(reply) and words != reply.text else reply


def pressed(reply: Reply, button: Button, now: float) -> Reply:
    """Send or Discard. One that stood under other words does nothing."""
    if not is_shown(reply) or button.subject != _name_words(reply):
        return reply
    if button.action == "send_words":
        return inbox.confirmed(replace(reply, voice="approved"), now)
    return inbox.withdrawn(reply, now)


def transcript_for(reply: Reply) -> Item | None:
    """It stays after Send, as the thread's only record of what was said.

    It is in a code block and unredacted, so that it is the very text that Send sends. Discord has the audio anyway.
    """
    if reply.voice not in ("shown", "approved") or reply.state == "withdrawn":
        return None
    is_open, subject = is_shown(reply), _name_words(reply)
    posts = [Post(part, reply_to=reply.id) for part in split(code_block(reply.text), LONGEST_PART)]
    heading = CHECK if is_open else RECORD
    posts[0] = replace(posts[0], text=f"{heading}\n{posts[0].text}", pings=is_open and not reply.is_quiet)
    if is_open:
        whole = reply.text if len(posts) > 1 else None  # Discord may refuse an earlier post
        posts[-1] = replace(posts[-1], buttons=tuple(Button(action, subject) for action in ACTIONS), file=whole)
    return Item(f"reply:{subject}:transcript", tuple(posts))


def _name_words(reply: Reply) -> str:
    return f"{reply.id}.{digest(reply.text)}"
