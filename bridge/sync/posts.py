"""What goes into a thread. An item is one thing said; it takes one post, or several when long."""

from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal

from bridge.redact import redact, without_unfinished_secret
from bridge.sync.markdown import MESSAGE_LIMIT, clip, cut_parts, reflow_start, split, take_ending

MOST_POSTS = 4  # a longer answer reads better as a file
MOST_REDACTED = 16_000  # characters of a text of which one line is shown
MOST_FILE_CHARACTERS = 2_500_000  # under Discord's 10 MiB at four bytes each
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
    action: Action
    subject: str  # names one turn, tool call or reply, so that a late press cannot hit another
    label: str = field(default="", repr=False)  # in place of the action's own; the subject already implies it


@dataclass(frozen=True, slots=True)
class Post:
    text: str
    file: str | None = None  # the text of an attachment
    buttons: tuple[Button, ...] = ()
    pings: bool = False
    reply_to: int | None = None
    is_progress: bool = False
    upload: tuple[str, str] | None = field(default=None, repr=False)  # a file's copy and name, which its key implies
    # Left out of the digest, so that a post from an earlier release is not edited for their sake.
    is_prose: bool = field(default=False, repr=False)  # the agent's own, which can share a message with more of it
    is_question: bool = field(default=False, repr=False)  # it is never edited into a message, where it could be missed
    is_settled_request: bool = field(default=False, repr=False)  # the turn's progress can go on below it


@dataclass(frozen=True, slots=True)
class Item:
    key: str  # unique in its thread: putting the same key again edits, and never doubles
    posts: tuple[Post, ...]
    digest: str = ""  # of the source, to spare rendering it again
    bubble_id: str | None = None
    position: int | None = None
    is_last: bool = False  # nothing was said after it, so it can move to a new message if it outgrows its own


@dataclass(frozen=True, slots=True)
class Known:
    """An item that the store already has."""

    digest: str
    post_count: int
    bubble_id: str | None
    position: int | None
    is_gone: bool = False


def shown(text: str, limit: int) -> str:
    """Redacted before it is cut, which could leave a secret too short to recognise."""
    if len(text) > MOST_REDACTED:
        text = f"{without_unfinished_secret(text[:MOST_REDACTED])}…"
    return clip(" ".join(redact(text).split()), limit)


def hold_back_ending(text: str) -> str:
    """A text that is still being written, with an ellipsis in place of an ending that could be half a secret."""
    safe = without_unfinished_secret(text)
    return text if safe == text else f"{safe}…"


def note(key: str, text: str) -> Item:
    return Item(key, (Post(redact(text)),))


def retired(post: Post) -> Post:
    """The post, once what it offers or reports is over."""
    return replace(post, text="⏹️ This turn has ended." if post.is_progress else post.text, buttons=(), pings=False)


def posts_for(source: str, had: int = 0, can_grow: bool = True) -> tuple[Post, ...]:
    """`source` as posts or, if it is too long for that, as its start, its ending and a file.

    Where it had some posts already and later ones follow, it must make do with as many.
    """
    source = redact(source)
    text, is_whole = reflow_start(source)
    most = MOST_POSTS if can_grow or not had else had
    parts = list(islice(cut_parts(text), most + 1))
    if is_whole and len(parts) <= most:
        return tuple(map(Post, parts))
    closing = text if is_whole else reflow_start(take_ending(source, 4 * ENDING_ROOM))[0]
    if most > 1:
        *first, last = *parts[: max(had - 1, 1)], _word_ending(closing)
    else:
        first, last = [], abridge(text, closing)
    if len(source) > MOST_FILE_CHARACTERS:
        source = source[:MOST_FILE_CHARACTERS] + "\n\n[Too long for Discord. The rest is in Cursor.]"
    return (*map(Post, first), Post(last, file=source))


def abridge(opening: str, closing: str) -> str:
    """The start of one text and the ending of another, as a message whose file has the whole."""
    return "\n".join([*islice(cut_parts(opening, MESSAGE_LIMIT // 2), 1), _word_ending(closing)])


def _word_ending(text: str) -> str:
    return "".join(f"{LEFT_OUT}\n{part}" for part in split(take_ending(text, ENDING_ROOM))[-1:]) or ONLY_IN_FILE
