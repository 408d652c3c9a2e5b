"""A voice note is a queued reply that is held until its writer has read the transcript and pressed Send.

unheard -> shown -> approved      from there on it is like any typed reply
             |-> shown            Edit
"""

import re
from dataclasses import replace

from bridge.base.redact import MARK, redact, split_at_secrets
from bridge.daemon.mirror.markdown import code_block, length, split
from bridge.daemon.mirror.posts import Action, Button, Item, Post
from bridge.daemon.replies import states
from bridge.daemon.replies.states import Reply
from bridge.daemon.wording import digest
from bridge.errors import BridgeError

MAX_TRANSCRIPT_LENGTH = 4000  # what a form's field holds
MAX_TRANSCRIPT_PART = 1850  # of a post, which leaves room for the heading
TRANSCRIPT_ACTIONS: tuple[Action, ...] = ("send_words", "edit_words", "drop_words")

CHECK_TRANSCRIPT = "🎙️ Check these words. They go to the agent only when you press Send."
SENT_TRANSCRIPT = "🎙️ Your voice note:"
TRANSCRIPT_TOO_LONG = (
    f"Its transcript is longer than the limit of {MAX_TRANSCRIPT_LENGTH:,} characters. Send it in shorter parts."
)
REDACTED_HINT = "-# The agent gets the words that are redacted here as you spoke them."
UNKNOWN_MARK = f"The transcript stays as it was: a {MARK} mark was changed or added. Keep each whole, or delete it."
WOULD_EXPOSE = (
    f"The transcript stays as it was: after that edit, what {MARK} stands for would be posted in plain text. "
    "Keep the words that lead up to it, or delete it."
)
EDIT_TOO_LONG = f"The transcript stays as it was: it would be over {MAX_TRANSCRIPT_LENGTH:,} characters."

_ANY_MARK = re.compile(r"\[?REDACTED(?: \d+)?\]?|(?i:\[redacted(?: \d+)?\])")


def needs_transcript(reply: Reply) -> bool:
    """Return whether the reply is a voice note that waits to be transcribed."""
    return reply.state == "queued" and reply.content.voice == "unheard"


def is_transcript_shown(reply: Reply) -> bool:
    """Return whether the reply is a voice note whose transcript waits for Send, Edit or Discard."""
    return reply.state == "queued" and reply.content.voice == "shown"


def add_transcript(reply: Reply, words: str, now: float) -> Reply:
    """Give a voice note its transcript, for the user to check. One that is too long fails the note."""
    if not needs_transcript(reply):
        return reply
    if _is_too_long(words):
        return states.fail(reply, TRANSCRIPT_TOO_LONG, now)
    return reply.with_content(voice="shown", text=words).with_hold(kind=None).with_note(reason="", can_continue=False)


def correct_transcript(reply: Reply, words: str) -> Reply:
    """Replace a transcript with the user's edit. They are looking at the thread, so the new one does not ping."""
    if not is_transcript_shown(reply) or words == reply.text:
        return reply
    return reply.with_content(text=words).with_note(is_quiet=True)


def hide_secrets(words: str) -> tuple[str, dict[str, str]]:
    """Return the words with a mark for each secret, and the secrets by their marks. Several marks are numbered."""
    pieces = split_at_secrets(words)
    secrets = {}
    places = range(1, len(pieces), 2)
    for number, place in enumerate(places, 1):
        mark = MARK if len(places) == 1 else f"[REDACTED {number}]"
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


def apply_transcript_button(reply: Reply, button: Button, now: float) -> Reply:
    """Approve a transcript for Send, or withdraw it for Discard. A button under other words does nothing."""
    if not is_transcript_shown(reply) or button.subject != transcript_subject(reply):
        return reply
    if button.action == "send_words":
        return states.confirm(reply.with_content(voice="approved"), now)
    return states.withdraw(reply, now)


def transcript_for(reply: Reply) -> Item | None:
    """Return the posts that show a voice note's transcript, or None if it has none.

    They stay after Send, as the thread's only record of what was said. The transcript is in a code block, so that but
    for its secrets it is the very text that Send sends.
    """
    if reply.content.voice not in ("shown", "approved") or reply.state == "withdrawn":
        return None
    is_open, subject = is_transcript_shown(reply), transcript_subject(reply)
    words = redact(reply.text)
    posts = [Post(part, reply_to=reply.id) for part in split(code_block(words), MAX_TRANSCRIPT_PART)]
    heading = CHECK_TRANSCRIPT if is_open else SENT_TRANSCRIPT
    if is_open and words != reply.text:
        heading += f"\n{REDACTED_HINT}"
    posts[0] = replace(posts[0], text=f"{heading}\n{posts[0].text}", pings=is_open and not reply.note.is_quiet)
    if is_open:
        whole = words if len(posts) > 1 else None  # Discord may refuse an earlier post
        buttons = tuple(Button(action, subject) for action in TRANSCRIPT_ACTIONS)
        posts[-1] = replace(posts[-1], buttons=buttons, file=whole)
    return Item(f"reply:{subject}:transcript", tuple(posts))


def _is_too_long(words: str) -> bool:
    """Return whether the Edit form could not hold the words, counting marks, which can be longer than their secrets."""
    return length(words) > MAX_TRANSCRIPT_LENGTH or length(hide_secrets(words)[0]) > MAX_TRANSCRIPT_LENGTH


def transcript_subject(reply: Reply) -> str:
    """Return what ties a button or a form to the reply as it reads now."""
    return f"{reply.id}.{digest(reply.text)}"
