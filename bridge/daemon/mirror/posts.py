"""What goes into a thread: items, the posts that carry them and their files, and which posts share a message."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice, takewhile
from typing import Literal, get_args
from urllib.parse import unquote

from bridge.base.redact import redact, without_unfinished_secret
from bridge.daemon.mirror.markdown import (
    MESSAGE_LIMIT,
    clip,
    cut_parts,
    guard_underscores,
    inline_code,
    length,
    split,
    take_ending,
)
from bridge.daemon.mirror.markdown.reflow import reflow_start
from bridge.daemon.wording import digest, hash_message

MAX_POSTS = 4  # a longer answer reads better as a file
MAX_REDACTED_CHARACTERS = 16_000  # characters of a text of which one line is shown
MAX_FILE_CHARACTERS = 2_500_000  # under Discord's 10 MiB at four bytes each
ONLY_IN_FILE = "-# The text is in the file."
LEFT_OUT = "-# ⋯ The file has the whole text. It ends:"
ENDING_ROOM = 900  # characters of a long text's end that stay in view

# "pick", "always" and "decline" are options in the agent's own words, which differ in their colour.
TurnAction = Literal[
    "stop", "approve", "build", "reject", "pick", "always", "decline", "form", "redirect", "continue", "resume",
    "take_over",
]  # fmt: skip
VoiceAction = Literal["send_words", "edit_words", "drop_words"]
ShipAction = Literal["commit", "merge", "push", "open_pr", "remove"]
ProjectAction = Literal["stop_run", "to_agent", ShipAction]
ReplyAction = Literal["send_now", "send_anyway", "discard", "retry", "skip"]
Action = TurnAction | ReplyAction | VoiceAction | ProjectAction | Literal["redo"]
# Nobody should press one of these unread.
CONSENTS: tuple[Action, ...] = ("approve", "build", "pick", "always", "send_words", "to_agent", *get_args(ShipAction))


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
        source = source[:MAX_FILE_CHARACTERS] + "\n\n[Too long for Discord. The rest is at the desk.]"
    return (*map(Post, first), Post(last, file=source))


def abridge(opening: str, closing: str) -> str:
    """Join the start of one text and the ending of another, as a message whose file has the whole."""
    return "\n".join([*islice(cut_parts(opening, MESSAGE_LIMIT // 2), 1), _format_ending(closing)])


def _format_ending(text: str) -> str:
    parts = split(take_ending(text, ENDING_ROOM))
    return f"{LEFT_OUT}\n{parts[-1]}" if parts else ONLY_IN_FILE


# Which posts share a message.
# A turn's prose runs on in one message, with its progress at the foot. And a backlog of any short posts is packed into
# full messages, since Discord takes only five messages in five seconds.

BURST = 5  # so many posts go out at once, and need no packing
SEPARATOR = "\n\n"
RUNNING_ROOM = 1400  # characters of prose that run on; the rest is for progress, and for text that is saved late
PROSE_ROOM = MESSAGE_LIMIT - 150  # which still leaves room for the first line of progress
MAX_POSTS_PER_MESSAGE = 50


def count_running_on(above: Sequence[Post], posts: Sequence[Post]) -> int:
    """Count how many of the first posts can be edited into the message that shows `above`."""
    takes_progress = bool(above) and above[-1].is_settled_request

    def can_follow(post: Post) -> bool:
        return (post.is_prose and not post.is_question) or (post.is_progress and takes_progress)

    if not takes_progress and any(post.is_progress for post in posts):  # which begins a message
        return 0
    followers = list(takewhile(can_follow, posts[:MAX_POSTS_PER_MESSAGE]))
    return _count_sharing(above, followers)


def count_starting(posts: Sequence[Post]) -> int:
    """Count how many of the first posts begin a turn's message together, which is at least one."""
    return max(_count_sharing([], posts[:MAX_POSTS_PER_MESSAGE]), 1)


def _count_sharing(above: Sequence[Post], posts: Sequence[Post]) -> int:
    for count in range(len(posts)):
        if not _can_share([*above, *posts[: count + 1]]):
            return count
    return len(posts)


def _can_share(posts: Sequence[Post]) -> bool:
    prose = [post for post in posts if not post.is_progress]
    is_all_prose = all(post.is_prose and is_plain(post) for post in prose) and len(posts) - len(prose) <= 1
    room = RUNNING_ROOM if prose[1:] else PROSE_ROOM
    return is_all_prose and len(posts) <= MAX_POSTS_PER_MESSAGE and length(_join_texts(prose)) <= room


def is_overfull(posts: Sequence[Post]) -> bool:
    """Return whether posts that share a message have grown too long for that."""
    prose = [post for post in posts if not post.is_progress]
    return len(prose) > 1 and (length(_join_texts(prose)) > PROSE_ROOM or prose[-1].file is not None)


def is_plain(post: Post) -> bool:
    """Return whether a post is only text, and so can share a message."""
    return post.file is None and not (post.buttons or post.pings or post.reply_to or post.upload)


def count_fitting(posts: Sequence[Post]) -> int:
    """Count how many of the first posts of a backlog fit one message, which is at least one."""
    plain = list(takewhile(is_plain, posts))
    sizes = accumulate(length(post.text) + len(SEPARATOR) for post in plain)
    count = sum(size - len(SEPARATOR) <= MESSAGE_LIMIT for size in sizes)
    while count > 1 and length(_join_texts(plain[:count])) > MESSAGE_LIMIT:
        count -= 1
    return max(count, 1)


def _join_texts(posts: Sequence[Post]) -> str:
    # Discord would take an underscore in one post and another in the next for italics.
    return guard_underscores(SEPARATOR.join(post.text for post in posts if post.text))


def join_posts(posts: Sequence[Post]) -> Post:
    """Join posts into the message that shows them. If an edit has made them too long for it, the whole is attached."""
    if len(posts) == 1:
        return posts[0]
    posts = _with_progress_last(posts)
    text, overflow = _join_texts(posts), []
    while posts[-1].is_progress and posts[-1].text and length(text) > MESSAGE_LIMIT:  # it gives way to the agent
        posts = [*posts[:-1], replace(posts[-1], text=posts[-1].text.rpartition("\n")[0])]
        text = _join_texts(posts)
    if length(text) > MESSAGE_LIMIT:
        text, overflow = abridge(text, text), [text]
    file = SEPARATOR.join([*overflow, *(post.file for post in posts if post.file)])
    return Post(text, file or None, tuple(button for post in posts for button in post.buttons))


def _with_progress_last(posts: Sequence[Post]) -> list[Post]:
    """Move a turn's progress, which is queued ahead of its prose, below that prose."""
    ordered: list[Post] = []
    for post in posts:
        is_behind_progress = post.is_prose and ordered and ordered[-1].is_progress
        ordered.insert(len(ordered) - bool(is_behind_progress), post)
    return ordered


def list_ending_hashes(text: str) -> list[str]:
    """Return the hash of each post that a message of ours could end with, above its progress or not."""
    hashes = []
    for body in filter(None, (text, text.rpartition(SEPARATOR)[0])):
        starts = [0, *(gap.end() for gap in re.finditer(SEPARATOR, body))]
        hashes += [hash_message(body[start:]) for start in starts]
    return hashes


MAX_FILE_BYTES = 24 * 1024 * 1024  # a request holds 25 MiB. Discord says when a server's own limit is lower
MAX_UPLOADS_PER_TURN = 20
TOO_MANY_UPLOADS = f"A turn uploads at most {MAX_UPLOADS_PER_TURN} files. `/file` fetches any other."

_PICTURE_SUFFIX = r"\.(?:png|jpe?g|gif|webp)"
_ANY_PICTURE = re.compile(_PICTURE_SUFFIX, re.IGNORECASE)
# Code is matched so as to be passed over. Agents write spaces and backslashes in a path, which CommonMark would refuse.
_PICTURE_LINK = re.compile(
    rf"""^[ \t>]*+(?P<fence>`{{3}}(?=`*+[^`\n]*+$)|~{{3}})(?s:.*?)(?:^[ \t>]*+(?P=fence)|\Z)
    | (?<!`)(?P<ticks>`{{1,3}}+)[^\n]{{1,500}}?(?<!`)(?P=ticks)(?!`)
    | \]\(<?(?P<linked>(?:[^()<>\n]|\([^()\n]{{0,40}}+\)){{1,500}}?{_PICTURE_SUFFIX})
      (?:[?\#][^\s()]{{0,80}}+)?>?(?:[ ]"[^"\n]{{0,200}}+")?\)
    | <img\s[^<>]{{0,300}}?src=["'](?P<embedded>[^"'<>\n]{{1,500}}?{_PICTURE_SUFFIX})["']
    """,
    re.VERBOSE | re.MULTILINE | re.IGNORECASE,
)
_REMOTE_URL = re.compile(r"(?!file:)[a-z][a-z0-9+.-]+:|//", re.IGNORECASE)
_FILE_URI = re.compile(r"^file:(?://(?:localhost)?)?(?:/(?=[a-z]:))?", re.IGNORECASE)


def may_name_picture(text: str) -> bool:
    """Return whether `list_pictures` could find any, at a fraction of its cost."""
    return bool(_ANY_PICTURE.search(text))


def list_pictures(text: str) -> list[str]:
    """Return the paths of the pictures on this machine that `text` embeds or links, each once and in order."""
    if not may_name_picture(text):
        return []
    targets = ((found["linked"] or found["embedded"] or "").strip() for found in _PICTURE_LINK.finditer(text))
    local = (target for target in targets if target and not _REMOTE_URL.match(target))
    return list(dict.fromkeys(_FILE_URI.sub("", unquote(target)) for target in local))


def upload_prefix(prompt_id: str, rewinds: int) -> str:
    """Return the prefix of the keys of one turn's uploads."""
    return f"upload:{digest(prompt_id, rewinds)}:"


def upload_item(prefix: str, path: str, name: str, copy: str, position: int) -> Item:
    """Return the item that uploads `copy` as `name`.

    The same file has the same key all through a turn, however often it is named or sent, until it changes.
    """
    post = Post(f"-# 📎 {inline_code(path)}", upload=(copy, name))
    return Item(prefix + digest(path, copy), (post,), position=position)


def describe_left_out(path: str, reason: str) -> str:
    """Return the line that says why a file is not uploaded."""
    return f"-# ⚠️ {inline_code(path)} is not uploaded. {reason}"
