"""What becomes of words that their writer deletes or edits out: no post of ours repeats them, or goes on showing them.

The bridge shows a user's words in a voice note's transcript, as the first prompt and the title of a chat that was
begun with them, and in the history commands. The store and the screening of history apply these rules.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import takewhile

from bridge.base.redact import redact
from bridge.daemon.mirror.markdown import escape
from bridge.daemon.mirror.posts import Item, Post
from bridge.daemon.replies import states
from bridge.daemon.replies.briefing import find_own_words
from bridge.daemon.replies.states import Reply
from bridge.daemon.wording import MENU_GUARD, digest, hash_message

LEFT_OUT = "[A message that was edited or deleted in Discord]"
SUMMARY_LEFT_OUT = "[A summary of the earlier chat]"
EDIT_NOT_READ = "⚠️ Your edit could not be read, so this message will not be sent again. {reason}"
HIDDEN_REPLY = Post("-# 🧑 A message that you have since edited or deleted.")
HIDDEN_PROMPT = Post("-# 🧑 This chat began with a message that you have since edited or deleted.")
CONTINUED = " (continued)"  # ends the title that a chat inherits from the one it carries on
TITLE_HASH_CHARACTERS = 40  # in which titles that are made from the same prompt agree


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
        """Return a chat's title as Discord may see it: its replacement, if it was made from words taken back."""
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
    receipt = first.attempt.receipt
    found = {receipt} if receipt else set()
    may_have_unknown_copy = first.attempt.unconfirmed_count or not receipt
    if first.prompt and may_have_unknown_copy:
        found |= {digest(first.prompt), _hash_words(first.prompt)}  # the first is in the key of a prompt's post
    return found


def _hash_words(text: str) -> str:
    """Hash a prompt so that what an input box does to it makes no difference."""
    return hash_message(text.removeprefix(MENU_GUARD))


def begins_with_quote(reply: Reply, words: str) -> bool:
    """Return whether a reply begins by quoting a line of those words, as one made with Discord's Reply does."""
    lines = [line.strip() for line in words.splitlines()]
    for quoted in takewhile(lambda line: line.startswith(">"), reply.text.splitlines()):
        quoted = quoted.removeprefix(">").strip()
        is_cut = len(quoted) > 1 and quoted.endswith("…")
        if quoted and (quoted in lines or (is_cut and any(line.startswith(quoted[:-1]) for line in lines))):
            return True
    return False


def erase_deleted(reply: Reply, now: float) -> Reply:
    """Return a deleted reply with no transcript or Continue button, and with no text unless a receipt needs it."""
    reply = states.apply_deletion(reply, now).with_content(voice=None).with_note(can_continue=False)
    if reply.is_open or states.expects_receipt(reply, now):
        return reply
    return reply.with_content(text="", late_edit=None)


def replace_edited(reply: Reply, text: str, at: float) -> Reply:
    """Return the reply after an edit. One that failed takes the new text too, since Continue may still send it."""
    if reply.state == "failed":
        return reply.with_content(text=text, edited_at=at)
    return states.apply_edit(reply, text, at)


def erase_unreadable_edit(reply: Reply, reason: str, at: float, now: float) -> tuple[Reply, Item | None]:
    """Return the reply after an edit whose text could not be made, and a note if its new state gives none.

    Its earlier words are never sent after that.
    """
    reply = reply.with_content(edited_at=at, voice=None).with_note(can_continue=False)
    if not reply.is_open:
        return replace_edited(reply, "", at), None
    if reply.state == "queued" and reply.attempt.prompts_before is None:
        return states.fail(reply, reason, now).with_content(text="").with_note(is_quiet=False), None
    post = Post(EDIT_NOT_READ.format(reason=redact(reason)), pings=True, reply_to=reply.id)
    return states.withdraw(reply, now), Item(f"reply:{reply.id}:unread_edit", (post,))


def is_taken_back(reply: Reply) -> bool:
    """Return whether its message no longer has the words that were handed on."""
    return reply.content.is_withdrawn or reply.content.late_edit is not None or not reply.text


def hash_title(title: str) -> str:
    """Hash the start of a title, so that titles made from the same prompt have the same hash."""
    return digest(" ".join(title.removesuffix(CONTINUED).split())[:TITLE_HASH_CHARACTERS])


def make_title_key(scope: str, title_hash: str) -> str:
    """Return the key under which a title's replacement is kept. `scope` is a chat's id, or CONTINUED."""
    return f"{scope}:{title_hash}"


def find_title_key(chat_id: str, title: str) -> str:
    """Return the key under which the replacement for this title of this chat would be kept."""
    return make_title_key(CONTINUED if title.endswith(CONTINUED) else chat_id, hash_title(title))


def replace_titles(text: str, old_titles: Iterable[str], title: str) -> str:
    """Return a post's text with the chat's present title wherever a notice names it by an old one."""
    for old in old_titles:
        text = text.replace(f"**{escape(old)}**", f"**{escape(title)}**")
    return text
