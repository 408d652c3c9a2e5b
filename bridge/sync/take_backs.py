"""What becomes of words that their writer deletes or edits out: no post of ours repeats them, or goes on showing them.

The bridge shows a user's words in a voice note's transcript, and as the first prompt and the title of a chat that was
begun with them. `store/take_backs.py` applies these rules there.
"""

from collections.abc import Iterable
from dataclasses import replace

from bridge.sync import inbox
from bridge.sync.inbox import Reply
from bridge.sync.markdown import escape
from bridge.sync.posts import Post
from bridge.sync.wording import digest

HIDDEN_PROMPT = Post("-# 🧑 This chat began with a message that you have since edited or deleted.")
CONTINUED = " (continued)"  # ends the title that a chat inherits from the one it carries on
TITLE_START = 40  # characters, in which titles that are made from the same prompt agree


def deleted(reply: Reply, now: float) -> Reply:
    """Return the reply without its transcript or a Continue button, and without its text unless a receipt needs it."""
    reply = replace(inbox.deleted(reply, now), voice=None, can_continue=False)
    if reply.is_open or reply.prompts_before is not None:
        return reply
    return replace(reply, text="", next_text=None)


def edited(reply: Reply, text: str, at: float) -> Reply:
    """Return the reply after an edit. One that failed takes the new text too, since Continue may still send it."""
    if reply.state == "failed":
        return replace(reply, text=text, edited_at=at)
    return inbox.edited(reply, text, at)


def is_taken_back(reply: Reply) -> bool:
    """Return whether its message no longer has the words that were handed on."""
    return reply.is_withdrawn or reply.next_text is not None or not reply.text


def hash_title(title: str) -> str:
    return digest(title.removesuffix(CONTINUED)[:TITLE_START])


def replace_titles(text: str, old_titles: Iterable[str], title: str) -> str:
    """Return a post's text with the chat's present title wherever a notice names it by an old one."""
    for old in old_titles:
        text = text.replace(f"**{escape(old)}**", f"**{escape(title)}**")
    return text
