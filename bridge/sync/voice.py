"""A voice note is a queued reply that is held until its writer has read the transcript and pressed Send.

unheard -> shown -> approved      from there on it is like any typed reply
             |-> shown            Edit
"""

import re
from dataclasses import replace

from bridge.errors import BridgeError
from bridge.redact import MARK, redact, split_at_secrets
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
HIDDEN = "-# The agent gets the words that are redacted here as you spoke them."
UNKNOWN_MARK = f"The transcript stays as it was: a {MARK} mark was changed or added. Keep each whole, or delete it."
WOULD_EXPOSE = (
    f"The transcript stays as it was: after that edit, what {MARK} stands for would be posted in plain text. "
    "Keep the words that lead up to it, or delete it."
)
EDIT_TOO_LONG = f"The transcript stays as it was: it would be over {LONGEST_TRANSCRIPT:,} characters."

_ANY_MARK = re.compile(r"\[?REDACTED(?: \d+)?\]?|(?i:\[redacted(?: \d+)?\])")


def is_unheard(reply: Reply) -> bool:
    return reply.state == "queued" and reply.voice == "unheard"


def is_shown(reply: Reply) -> bool:
    return reply.state == "queued" and reply.voice == "shown"


def heard(reply: Reply, words: str, now: float) -> Reply:
    if not is_unheard(reply):
        return reply
    if _is_too_long(words):
        return inbox.failed(reply, TOO_WORDY, now)
    return replace(reply, voice="shown", text=words, wait=None, reason="", can_continue=False)


def corrected(reply: Reply, words: str) -> Reply:
    """Its writer is looking at the thread, so the new transcript does not ping."""
    return replace(reply, text=words, is_quiet=True) if is_shown(reply) and words != reply.text else reply


def hide_secrets(words: str) -> tuple[str, dict[str, str]]:
    """Return the words with a mark for each secret, and the secrets by their marks. Several marks are numbered."""
    pieces = split_at_secrets(words)
    secrets = {}
    for number, place in enumerate(range(1, len(pieces), 2), 1):
        mark = MARK if len(pieces) == 3 else f"[REDACTED {number}]"
        secrets[mark], pieces[place] = pieces[place], mark
    return "".join(pieces), secrets


def restore_secrets(spoken: str, edited: str) -> str:
    """Return the words from the Edit form with each mark turned back into its secret. A BridgeError says why not."""
    shown, secrets = hide_secrets(spoken)
    marks = set(_ANY_MARK.findall(edited))
    if secrets and not marks.issubset(_ANY_MARK.findall(shown)):
        raise BridgeError(UNKNOWN_MARK)
    words = _ANY_MARK.sub(lambda found: secrets.get(found[0], found[0]), edited)
    # The transcript, and later an export of the chat, can hide a secret only where they recognise it.
    for posted in (redact(words), hide_secrets(words)[0]):
        if any(posted.count(secrets[mark]) > edited.count(secrets[mark]) for mark in marks & secrets.keys()):
            raise BridgeError(WOULD_EXPOSE)
    if _is_too_long(words):
        raise BridgeError(EDIT_TOO_LONG)
    return words


def pressed(reply: Reply, button: Button, now: float) -> Reply:
    """Send or Discard. One that stood under other words does nothing."""
    if not is_shown(reply) or button.subject != name_words(reply):
        return reply
    if button.action == "send_words":
        return inbox.confirmed(replace(reply, voice="approved"), now)
    return inbox.withdrawn(reply, now)


def transcript_for(reply: Reply) -> Item | None:
    """It stays after Send, as the thread's only record of what was said.

    It is in a code block, so that but for its secrets it is the very text that Send sends.
    """
    if reply.voice not in ("shown", "approved") or reply.state == "withdrawn":
        return None
    is_open, subject = is_shown(reply), name_words(reply)
    words = redact(reply.text)
    posts = [Post(part, reply_to=reply.id) for part in split(code_block(words), LONGEST_PART)]
    heading = CHECK if is_open else RECORD
    if is_open and words != reply.text:
        heading += f"\n{HIDDEN}"
    posts[0] = replace(posts[0], text=f"{heading}\n{posts[0].text}", pings=is_open and not reply.is_quiet)
    if is_open:
        whole = words if len(posts) > 1 else None  # Discord may refuse an earlier post
        posts[-1] = replace(posts[-1], buttons=tuple(Button(action, subject) for action in ACTIONS), file=whole)
    return Item(f"reply:{subject}:transcript", tuple(posts))


def _is_too_long(words: str) -> bool:
    """A mark can be longer than its secret, and the form must hold it."""
    return length(words) > LONGEST_TRANSCRIPT or length(hide_secrets(words)[0]) > LONGEST_TRANSCRIPT


def name_words(reply: Reply) -> str:
    """Return what ties a button or a form to the reply as it reads now."""
    return f"{reply.id}.{digest(reply.text)}"
