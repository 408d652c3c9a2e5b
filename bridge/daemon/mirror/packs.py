"""Which posts share a message.

A turn's prose runs on in one message, with its progress at the foot. And a backlog of any short posts is packed into
full messages, since Discord takes only five messages in five seconds.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, takewhile

from bridge.daemon.mirror.markdown import MESSAGE_LIMIT, guard_underscores, length
from bridge.daemon.mirror.posts import Post, abridge
from bridge.daemon.wording import hash_message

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
