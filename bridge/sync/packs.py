"""Packs a backlog of short posts into full messages, since Discord takes only five messages in five seconds."""

import re
from collections.abc import Sequence
from itertools import accumulate, takewhile

from bridge.sync.markdown import MESSAGE_LIMIT, guard_underscores, length, split
from bridge.sync.posts import Post
from bridge.sync.wording import likeness

BURST = 5  # so many posts go out at once, and need no packing
SEPARATOR = "\n\n"


def is_plain(post: Post) -> bool:
    """Whether it can share a message: nothing about it but its text matters."""
    return post.file is None and not (post.buttons or post.pings or post.reply_to or post.upload)


def count_fitting(posts: Sequence[Post]) -> int:
    """How many of the first posts make one message. The first always does."""
    plain = list(takewhile(is_plain, posts))
    sizes = accumulate(length(post.text) + len(SEPARATOR) for post in plain)
    count = sum(size - len(SEPARATOR) <= MESSAGE_LIMIT for size in sizes)
    while count > 1 and length(_join_texts(plain[:count])) > MESSAGE_LIMIT:
        count -= 1
    return max(count, 1)


def _join_texts(posts: Sequence[Post]) -> str:
    # Discord would take an underscore in one post and another in the next for italics.
    return guard_underscores(SEPARATOR.join(post.text for post in posts))


def join_posts(posts: Sequence[Post]) -> Post:
    """The message that shows these posts. If an edit has made them too long for it, the rest is attached."""
    if len(posts) == 1:
        return posts[0]
    text, overflow = _join_texts(posts), []
    if length(text) > MESSAGE_LIMIT:
        text, *overflow = split(text)
    file = SEPARATOR.join([*overflow, *(post.file for post in posts if post.file)])
    return Post(text, file or None, tuple(button for post in posts for button in post.buttons))


def ending_likenesses(text: str) -> list[str]:
    """The likeness of each post that a message of ours could end with."""
    return [likeness(text[start:]) for start in (0, *(gap.end() for gap in re.finditer(SEPARATOR, text)))]
