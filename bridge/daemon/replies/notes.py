"""How a reply's state shows in its thread, and what becomes of words that their writer deletes or edits out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import takewhile

from bridge.base.head import find_shared_id
from bridge.base.redact import redact
from bridge.daemon.mirror.markdown import clip, escape
from bridge.daemon.mirror.posts import Action, Button, Item, Post
from bridge.daemon.replies import states
from bridge.daemon.replies.briefing import find_own_words
from bridge.daemon.replies.states import Reply, ReplyState
from bridge.daemon.wording import MENU_GUARD, NOTE_OPENING, digest, hash_message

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
_COMMAND_WAITS = "⏳ The agent is working, so this goes when the turn ends."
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
    if kind == "turn" and reply.content.is_command:
        text, actions = _COMMAND_WAITS, (*actions, "discard")
    can_continue = reply.note.can_continue and not reply.content.is_command
    if can_continue and kind in ("obstacle", "unreachable", "unconfirmed", "failed"):
        actions = ("continue", *actions)
    buttons = tuple(Button(action, button_subject(reply)) for action in actions)
    text = text.format(reason=redact(reply.note.reason))
    has_only_notes = reply.attempt.joined_text.startswith(f"{reply.text}\n\n{NOTE_OPENING}")
    if kind == "unconfirmed" and reply.attempt.joined_text and not has_only_notes:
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


# What becomes of words that their writer deletes or edits out: no post of ours repeats them, or goes on showing
# them.
# The bridge shows a user's words in a voice note's transcript, as the first prompt and the title of a chat that was
# begun with them, and in the history commands. The store and the screening of history apply these rules.

LEFT_OUT = "[A message that was edited or deleted in Discord]"
SUMMARY_LEFT_OUT = "[A summary of the earlier chat]"
EDIT_NOT_READ = "⚠️ Your edit could not be read, so this message will not be sent again. {reason}"
HIDDEN_REPLY = Post("-# 🧑 A message that you have since edited or deleted.")
HIDDEN_PROMPT = Post("-# 🧑 This chat began with a message that you have since edited or deleted.")
CONTINUED_SUFFIX = " (continued)"  # ends the title that a chat inherits from the one it carries on
TITLE_HASH_CHARACTERS = 40  # in which titles that are made from the same prompt agree


@dataclass(frozen=True, slots=True)
class TakenBack:
    """All that has been taken back, as ids and hashes, for a process that has no store.

    It also covers the other copies of a chat that history lists, such as `ID~transcript`.
    """

    first_prompts: frozenset[str] = frozenset()  # the ids of the chats
    replies: Mapping[str, frozenset[str]] = field(default_factory=dict)  # by chat, from `identify_prompt`
    titles: Mapping[str, str] = field(default_factory=dict)  # the title to show instead, by `find_title_key`

    def describe(self, chat_id: str) -> str:
        """Return a text that changes whenever more of a chat's prompts are taken back, and is empty while none is."""
        original = find_shared_id(chat_id)
        first = ["first"] if original in self.first_prompts else []
        return " ".join([*first, *sorted(self.replies.get(original, ()))])

    def screen_title(self, chat_id: str, title: str) -> str:
        """Return a chat's title as Discord may see it: its replacement, if it was made from words taken back."""
        return self.titles.get(find_title_key(find_shared_id(chat_id), title), title)

    def screen_prompt(self, chat_id: str, prompt_id: str, text: str, is_first: bool) -> str:
        """Return a prompt as Discord may see it. Continue's summary is always left out: it quotes other prompts."""
        original = find_shared_id(chat_id)
        if is_first and original in self.first_prompts:
            return LEFT_OUT
        known = self.replies.get(original)
        is_copy = chat_id != original  # its prompts have other ids, so any of them could be the one
        if known and (is_copy or prompt_id in known or _hash_words(text) in known):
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


def pass_on_continue(erased: Reply, later: Iterable[Reply]) -> Reply | None:
    """Return the next reply of a failed batch with the Continue button that `erased` had, or None if none is left."""
    rest = (each for each in later if each.batch == erased.batch and each.state == "failed")
    heir = next((each for each in rest if not (is_taken_back(each) or each.content.is_command)), None)
    return heir and heir.with_note(reason=erased.note.reason, can_continue=True)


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
    return digest(" ".join(title.removesuffix(CONTINUED_SUFFIX).split())[:TITLE_HASH_CHARACTERS])


def make_title_key(scope: str, title_hash: str) -> str:
    """Return the key under which a title's replacement is kept. `scope` is a chat's id, or CONTINUED_SUFFIX."""
    return f"{scope}:{title_hash}"


def find_title_key(chat_id: str, title: str) -> str:
    """Return the key under which the replacement for this title of this chat would be kept."""
    return make_title_key(CONTINUED_SUFFIX if title.endswith(CONTINUED_SUFFIX) else chat_id, hash_title(title))


def replace_titles(text: str, old_titles: Iterable[str], title: str) -> str:
    """Return a post's text with the chat's present title wherever a notice names it by an old one."""
    for old in old_titles:
        text = text.replace(f"**{escape(old)}**", f"**{escape(title)}**")
    return text
