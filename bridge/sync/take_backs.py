"""What becomes of words that their writer deletes or edits out: no post of ours repeats them, or goes on showing them.

The bridge shows a user's words in a voice note's transcript, as the first prompt and the title of a chat that was
begun with them, and in the history commands. `store/take_backs.py` and `discord/history/screened.py` apply these rules.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile

from bridge.redact import redact
from bridge.sync import inbox
from bridge.sync.briefing import find_own_words
from bridge.sync.inbox import Reply
from bridge.sync.markdown import escape
from bridge.sync.posts import Item, Post
from bridge.sync.wording import MENU_GUARD, digest, likeness

LEFT_OUT = "[A message that was edited or deleted in Discord]"
SUMMARY_LEFT_OUT = "[A summary of the earlier chat]"
EDIT_NOT_READ = "⚠️ Your edit could not be read, so this message will not be sent again. {reason}"
HIDDEN_REPLY = Post("-# 🧑 A message that you have since edited or deleted.")
HIDDEN_PROMPT = Post("-# 🧑 This chat began with a message that you have since edited or deleted.")
CONTINUED = " (continued)"  # ends the title that a chat inherits from the one it carries on
TITLE_START = 40  # characters, in which titles that are made from the same prompt agree


@dataclass(frozen=True, slots=True)
class TakenBack:
    """All that has been taken back, as ids and hashes, for a process that has no store."""

    first_prompts: frozenset[str] = frozenset()  # the ids of the chats
    replies: Mapping[str, frozenset[str]] = field(default_factory=dict)  # by chat, from `identify_prompt`
    titles: Mapping[str, str] = field(default_factory=dict)  # the title to show instead, by `find_title_key`

    def describe(self, chat_id: str) -> str:
        """Return a text that changes whenever more of a chat's prompts are taken back, and is empty while none is."""
        first = ["first"] if chat_id in self.first_prompts else []
        return " ".join([*first, *sorted(self.replies.get(chat_id, ()))])

    def screen_title(self, chat_id: str, title: str) -> str:
        return self.titles.get(find_title_key(chat_id, title), title)

    def screen_prompt(self, chat_id: str, prompt_id: str, text: str, is_first: bool) -> str:
        """Return a prompt as Discord may see it. Continue's summary is always left out: it quotes other prompts."""
        if is_first and chat_id in self.first_prompts:
            return LEFT_OUT
        known = self.replies.get(chat_id)
        if known and (prompt_id in known or _hash_words(text) in known):
            return LEFT_OUT
        if words := find_own_words(text):
            return f"{SUMMARY_LEFT_OUT}\n\n{words}"
        return text


def identify_prompt(first: Reply) -> set[str]:
    """Return the id or the hashes by which to know the prompt that a batch became, given its first reply."""
    found = {first.receipt} if first.receipt else set()
    if first.prompt and (first.doubts or not first.receipt):  # a copy may be in the chat under an unknown id
        found |= {digest(first.prompt), _hash_words(first.prompt)}  # the first is in the key of a prompt's post
    return found


def _hash_words(text: str) -> str:
    """Hash a prompt so that what an input box does to it makes no difference."""
    return likeness(text.removeprefix(MENU_GUARD))


def quotes(reply: Reply, words: str) -> bool:
    """Return whether a reply begins by quoting a line of those words, as one made with Discord's Reply does."""
    lines = [line.strip() for line in words.splitlines()]
    for quoted in takewhile(lambda line: line.startswith(">"), reply.text.splitlines()):
        quoted = quoted.removeprefix(">").strip()
        is_cut = len(quoted) > 1 and quoted.endswith("…")
        if quoted and (quoted in lines or (is_cut and any(line.startswith(quoted[:-1]) for line in lines))):
            return True
    return False


def deleted(reply: Reply, now: float) -> Reply:
    """Return the reply without its transcript or a Continue button, and without its text unless a receipt needs it."""
    reply = replace(inbox.deleted(reply, now), voice=None, can_continue=False)
    if reply.is_open or inbox.expects_receipt(reply, now):
        return reply
    return replace(reply, text="", next_text=None)


def edited(reply: Reply, text: str, at: float) -> Reply:
    """Return the reply after an edit. One that failed takes the new text too, since Continue may still send it."""
    if reply.state == "failed":
        return replace(reply, text=text, edited_at=at)
    return inbox.edited(reply, text, at)


def edited_unreadably(reply: Reply, reason: str, at: float, now: float) -> tuple[Reply, Item | None]:
    """Return the reply after an edit whose text could not be made, and a note if its new state gives none.

    Its earlier words are never sent after that.
    """
    reply = replace(reply, edited_at=at, can_continue=False, voice=None)
    if not reply.is_open:
        return edited(reply, "", at), None
    if reply.state == "queued" and reply.prompts_before is None:
        return replace(inbox.failed(reply, reason, now), text="", is_quiet=False), None
    post = Post(EDIT_NOT_READ.format(reason=redact(reason)), pings=True, reply_to=reply.id)
    return inbox.withdrawn(reply, now), Item(f"reply:{reply.id}:unread_edit", (post,))


def is_taken_back(reply: Reply) -> bool:
    """Return whether its message no longer has the words that were handed on."""
    return reply.is_withdrawn or reply.next_text is not None or not reply.text


def hash_title(title: str) -> str:
    return digest(" ".join(title.removesuffix(CONTINUED).split())[:TITLE_START])


def make_title_key(scope: str, title_hash: str) -> str:
    """Return the key under which a title's replacement is kept. `scope` is a chat's id, or CONTINUED."""
    return f"{scope}:{title_hash}"


def find_title_key(chat_id: str, title: str) -> str:
    return make_title_key(CONTINUED if title.endswith(CONTINUED) else chat_id, hash_title(title))


def replace_titles(text: str, old_titles: Iterable[str], title: str) -> str:
    """Return a post's text with the chat's present title wherever a notice names it by an old one."""
    for old in old_titles:
        text = text.replace(f"**{escape(old)}**", f"**{escape(title)}**")
    return text
