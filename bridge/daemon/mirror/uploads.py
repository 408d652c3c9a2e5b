"""Which pictures a text names, and the posts that carry a file."""

import re
from urllib.parse import unquote

from bridge.daemon.mirror.markdown import inline_code
from bridge.daemon.mirror.posts import Item, Post
from bridge.daemon.wording import digest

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


def list_pictures(text: str) -> list[str]:
    """Return the paths of the pictures on this machine that `text` embeds or links, each once and in order."""
    if not _ANY_PICTURE.search(text):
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
