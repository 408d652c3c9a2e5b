"""What goes into a thread. An item is one thing said; it takes one post, or several when long."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from bridge.base.redact import redact, without_unfinished_secret
from bridge.daemon.mirror.markdown import MESSAGE_LIMIT, clip, cut_parts, reflow_start, split, take_ending
from bridge.daemon.wording import digest

MAX_POSTS = 4  # a longer answer reads better as a file
MAX_REDACTED_CHARACTERS = 16_000  # characters of a text of which one line is shown
MAX_FILE_CHARACTERS = 2_500_000  # under Discord's 10 MiB at four bytes each
ONLY_IN_FILE = "-# The text is in the file."
LEFT_OUT = "-# ⋯ The file has the whole text. It ends:"
ENDING_ROOM = 900  # characters of a long text's end that stay in view

# "pick", "always" and "decline" are options in the agent's own words, which differ in their colour.
TurnAction = Literal[
    "stop", "approve", "build", "reject", "pick", "always", "decline", "form", "redirect", "continue"
]  # fmt: skip
VoiceAction = Literal["send_words", "edit_words", "drop_words"]
Action = TurnAction | Literal["send_now", "send_anyway", "discard", "retry", "skip"] | VoiceAction
# Nobody should press one of these unread.
CONSENTS: tuple[Action, ...] = ("approve", "build", "pick", "always", "send_words")


@dataclass(frozen=True, slots=True)
class Button:
    """A button under a post."""

    action: Action
    subject: str  # names one turn, tool call or reply, so that a late press cannot hit another
    label: str = ""  # in place of the action's own; the subject already implies it


@dataclass(frozen=True, slots=True)
class Post:
    """The content of one Discord message, or of a part of one. Stored by field name."""

    text: str
    file: str | None = None  # the text of an attachment
    buttons: tuple[Button, ...] = ()
    pings: bool = False
    reply_to: int | None = None
    is_progress: bool = False
    upload: tuple[str, str] | None = None  # a file's copy and name, which its key implies
    is_prose: bool = False  # the agent's own, which can share a message with more of it
    is_question: bool = False  # it is never edited into a message, where it could be missed
    is_settled_request: bool = False  # the turn's progress can go on below it


@dataclass(frozen=True, slots=True)
class Item:
    """One thing said in a thread, such as a prompt, an answer or a note, as the posts that show it."""

    key: str  # unique in its thread: putting the same key again edits, and never doubles
    posts: tuple[Post, ...]
    digest: str = ""  # of the source, to spare rendering it again
    bubble_id: str | None = None
    position: int | None = None
    is_last: bool = False  # nothing was said after it, so it can move to a new message if it outgrows its own


@dataclass(frozen=True, slots=True)
class StoredItem:
    """An item that the store already has."""

    digest: str
    post_count: int
    bubble_id: str | None
    position: int | None
    is_gone: bool = False


def hash_post(post: Post) -> str:
    """Return the hash by which the store tells whether a post's message needs an edit."""
    return digest(_encode_post_v1(post))


def _encode_post_v1(post: Post) -> str:
    """Spell out what a post's hash covers, exactly as every release has.

    Stores keep the hashes of posts whose text they have dropped, so no migration can recompute them, and a change
    to this text would edit old messages. The fields that are left out follow from the others or from the item's key,
    or only decide which message a post goes in. Pinging matters only to the first send, so it always reads False.
    """
    buttons = ", ".join(f"Button(action={button.action!r}, subject={button.subject!r})" for button in post.buttons)
    if len(post.buttons) == 1:
        buttons += ","
    return (
        f"Post(text={post.text!r}, file={post.file!r}, buttons=({buttons}), pings=False, "
        f"reply_to={post.reply_to!r}, is_progress={post.is_progress!r})"
    )


def shown(text: str, limit: int) -> str:
    """Return a text as one redacted line of at most `limit` characters.

    It is redacted before it is cut, which could leave a secret too short to recognise.
    """
    if len(text) > MAX_REDACTED_CHARACTERS:
        text = f"{without_unfinished_secret(text[:MAX_REDACTED_CHARACTERS])}…"
    return clip(" ".join(redact(text).split()), limit)


def hold_back_ending(text: str) -> str:
    """Return an unfinished text, with an ellipsis in place of an ending that could be half a secret."""
    safe = without_unfinished_secret(text)
    return text if safe == text else f"{safe}…"


def note(key: str, text: str) -> Item:
    """Return an item that is one post of redacted text."""
    return Item(key, (Post(redact(text)),))


def retired(post: Post) -> Post:
    """Return the post without its buttons and ping, for when what it offers or reports is over."""
    return replace(post, text="⏹️ This turn has ended." if post.is_progress else post.text, buttons=(), pings=False)


def posts_for(source: str, had: int = 0, can_grow: bool = True) -> tuple[Post, ...]:
    """Split a text into redacted posts or, if it is too long for that, into its start, its ending and a file.

    A text that `had` some posts already must make do with as many, unless it `can_grow` because none follow it.
    """
    source = redact(source)
    text, is_whole = reflow_start(source)
    limit = MAX_POSTS if can_grow or not had else had
    parts = list(islice(cut_parts(text), limit + 1))
    if is_whole and len(parts) <= limit:
        return tuple(map(Post, parts))
    closing = text if is_whole else reflow_start(take_ending(source, 4 * ENDING_ROOM))[0]
    if limit > 1:
        first, last = parts[: max(had - 1, 1)], _format_ending(closing)
    else:
        first, last = [], abridge(text, closing)
    if len(source) > MAX_FILE_CHARACTERS:
        source = source[:MAX_FILE_CHARACTERS] + "\n\n[Too long for Discord. The rest is in Cursor.]"
    return (*map(Post, first), Post(last, file=source))


def abridge(opening: str, closing: str) -> str:
    """Join the start of one text and the ending of another, as a message whose file has the whole."""
    return "\n".join([*islice(cut_parts(opening, MESSAGE_LIMIT // 2), 1), _format_ending(closing)])


def _format_ending(text: str) -> str:
    parts = split(take_ending(text, ENDING_ROOM))
    return f"{LEFT_OUT}\n{parts[-1]}" if parts else ONLY_IN_FILE
