"""Packs a backlog of short posts into full messages, since Discord takes only five messages in five seconds."""

import re
from collections.abc import Sequence

from bridge.sync.markdown import MESSAGE_LIMIT, length, split
from bridge.sync.posts import Post
from bridge.sync.wording import likeness

BURST = 5  # so many posts go out at once, and need no packing
SEPARATOR = "\n\n"


def is_plain(post: Post) -> bool:
    """Whether it can share a message: nothing about it but its text matters."""
    return post.file is None and not (post.buttons or post.pings or post.reply_to)


def count_fitting(posts: Sequence[Post]) -> int:
    """How many of the first posts make one message. The first always does."""
    room = MESSAGE_LIMIT + len(SEPARATOR)
    for count, post in enumerate(posts):
        room -= length(post.text) + len(SEPARATOR)
        if room < 0 or not is_plain(post):
            return max(count, 1)
    return len(posts)


def join_posts(posts: Sequence[Post]) -> Post:
    """The message that shows these posts. If an edit has made them too long for it, the rest is attached."""
    if len(posts) == 1:
        return posts[0]
    text, overflow = SEPARATOR.join(post.text for post in posts), []
    if length(text) > MESSAGE_LIMIT:
        text, *overflow = split(text)
    file = SEPARATOR.join([*overflow, *(post.file for post in posts if post.file)])
    return Post(text, file or None, tuple(button for post in posts for button in post.buttons))


def ending_likenesses(text: str) -> list[str]:
    """The likeness of each post that a message of ours could end with."""
    return [likeness(text[start:]) for start in (0, *(gap.end() for gap in re.finditer(SEPARATOR, text)))]
