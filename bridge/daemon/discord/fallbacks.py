"""What a thread shows in place of a post that Discord refuses, so that it holds up no later one.

Each fallback leaves out something of the post, and so has none of its `CONSENTS`: nobody should approve unread.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bridge.daemon.discord import codes
from bridge.daemon.mirror.markdown import MESSAGE_LIMIT, length
from bridge.daemon.mirror.posts import CONSENTS, Post
from bridge.daemon.project import spool

STAND_IN = "⚠️ Discord has not taken this message yet. The bridge keeps trying."
AS_FILE = "📎 Discord would not take this message as text, so here it is as a file."
REFUSED = "⚠️ Discord refused a message here. You can read it in Cursor."
BLOCKED = "⚠️ This server's AutoMod blocked a message here. You can read it in Cursor."
HARMFUL_LINK = "⚠️ Discord's link filter blocked a message here. You can read it in Cursor."
NO_FILES = "⚠️ A long message is left out here, because {cause}. You can read it in Cursor."
FILE_LEFT_OUT = "-# ⚠️ This file is not here, because {cause}."
LINKS_LEFT_OUT = "-# ⚠️ Discord blocked a link in this message, so its links are left out."

NOT_ALLOWED = "the bot lacks Attach Files"
LOST = "the bridge's copy of it has been deleted"
_CAUSES_BY_CODE = {
    codes.TOO_LARGE: "it is over this server's size limit",
    codes.UPLOADS_LIMITED: "Discord has limited uploads on this server",
}
_URL = re.compile(r"https?://[^\s<>`)]+", re.IGNORECASE)


def list_forms(post: Post, may_attach: bool, refusals: Sequence[int]) -> Iterator[Post]:
    """Yield the post, and then ever plainer forms of it. The caller adds each refusal's code to `refusals`."""
    if post.upload:
        return _list_upload_forms(post, post.upload[0], may_attach, refusals)
    return _list_text_forms(post, may_attach, refusals)


def make_stand_in(post: Post) -> Post:
    """Return a line that keeps the post's place in its thread until the post can be edited in."""
    return _replace_text(post, STAND_IN)


def _list_upload_forms(post: Post, copy: str, may_attach: bool, refusals: Sequence[int]) -> Iterator[Post]:
    """Yield a post with its uploaded file, and then forms that say why the file is missing."""
    if not may_attach:
        cause = NOT_ALLOWED
    elif not spool.has_copy(copy):
        cause = LOST
    else:
        yield post
        cause = _explain_refusal(refusals[-1])
    yield Post(f"{post.text}\n{FILE_LEFT_OUT.format(cause=cause)}")
    yield Post(f"-# ⚠️ A file is not here, because {cause}.")  # its name may be what AutoMod blocks


def _list_text_forms(post: Post, may_attach: bool, refusals: Sequence[int]) -> Iterator[Post]:
    """Yield a text post, then the post as a file, without its file, without links, and last a bare notice."""
    if post.file is None or may_attach:
        yield post
    if may_attach and not {*codes.BLOCKED_TEXT, codes.UPLOADS_LIMITED, codes.TOO_LARGE} & set(refusals):
        yield replace(_replace_text(post, AS_FILE), file="\n\n".join(filter(None, [post.text, post.file])))
    if post.file is not None and not set(codes.BLOCKED_TEXT) & set(refusals):
        cause = _explain_refusal(refusals[-1]) if may_attach else NOT_ALLOWED
        yield from _add_note(replace(post, file=None), FILE_LEFT_OUT.format(cause=cause))
        yield _replace_text(post, NO_FILES.format(cause=cause))
    if codes.HARMFUL_LINK in refusals:
        yield from _add_note(replace(post, text=_URL.sub("(link)", post.text)), LINKS_LEFT_OUT)
        yield _replace_text(post, HARMFUL_LINK)
    yield _replace_text(post, BLOCKED if refusals[-1] in codes.AUTOMOD else REFUSED)


def _explain_refusal(code: int) -> str:
    return _CAUSES_BY_CODE.get(code, f"Discord refused it (error {code})")


def _add_note(post: Post, note: str) -> Iterator[Post]:
    """Yield the post with a note below it, if that fits a message."""
    text = f"{post.text}\n{note}"
    if length(text) <= MESSAGE_LIMIT:
        yield replace(_without_consents(post), text=text)


def _replace_text(post: Post, instead: str) -> Post:
    """Return the post with other text and no file, keeping the mention that makes it a ping."""
    mention = re.match(r"<@\d+> ", post.text) if post.pings else None
    text = f"{mention[0] if mention else ''}{instead}"
    return replace(_without_consents(post), text=text, file=None, upload=None, reply_to=None)


def _without_consents(post: Post) -> Post:
    return replace(post, buttons=tuple(button for button in post.buttons if button.action not in CONSENTS))
