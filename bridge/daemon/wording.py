"""Small pieces of text that several rules share."""

import hashlib
import operator
import re
import unicodedata

from bridge.base.head import Placed, find_project_of
from bridge.base.model import Excerpt

# A leading / or @ opens a menu in Cursor's input, where Enter would pick an item.
MENU_GUARD = "Message: "
ENDED_ANYWAY = "🏁 The turn ended by itself before the stop took effect."
STOPPED_PASTE = "cursor-bridge pasted this here by mistake, and stopped it before the agent saw it."
ATTACHED = "Attached file: "  # begins the line of a reply that gives a file's path
NOTE_OPENING = "[Note from cursor-bridge:"  # of what the bridge adds to a prompt

_EDGE_CHARACTERS = 500  # characters at a text's end that settle most comparisons
_SLASH_COMMAND = re.compile(r"/\w[\w:.-]*(?:\s|$)")
_INVISIBLE = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b\ufeff]")


def digest(*parts: object) -> str:
    """Return a short hash of these values' text, which is the same in every process."""
    return hashlib.blake2s("\0".join(map(str, parts)).encode(errors="replace"), digest_size=10).hexdigest()


def _split_words(text: str) -> list[str]:
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).removeprefix(MENU_GUARD).split()


def same_words(first: str, second: str) -> bool:
    """Return whether two texts are equal but for white space, control characters and Unicode form.

    An input box changes those.
    """
    if isinstance(first, Excerpt) and isinstance(second, Excerpt):
        # Neither is a reply, so no receipt rests on this: it is one prompt as a hook and the disk report it, or two.
        return _start_alike(first, second) and _end_alike(first, second)
    first, second = (text.whole if isinstance(text, Excerpt) else text for text in (first, second))
    if first == second:
        return True
    return _start_alike(first, second) and _end_alike(first, second) and _split_words(first) == _split_words(second)


def _start_alike(first: str, second: str) -> bool:
    """Compare the words at the start of two texts, leaving out the last, which may be cut."""
    return all(
        map(operator.eq, _split_words(first[:_EDGE_CHARACTERS])[:-1], _split_words(second[:_EDGE_CHARACTERS])[:-1])
    )


def _end_alike(first: str, second: str) -> bool:
    return all(
        map(
            operator.eq, _split_words(first[-_EDGE_CHARACTERS:])[:0:-1], _split_words(second[-_EDGE_CHARACTERS:])[:0:-1]
        )
    )


def is_slash_command(text: str) -> bool:
    """Return whether a prompt is a command of the agent's, such as `/compact`, which works only when sent alone."""
    return bool(_SLASH_COMMAND.match(text))


def hash_message(text: str) -> str:
    """Hash only a text's letters and digits.

    That recognises a message of ours in a thread's history, where Discord may have dropped odd characters.
    """
    return digest(re.sub(r"[\W_]+", "", text))


def project_name(workspace: str | None) -> str:
    """Return the last part of a path, as a project's or file's name for the user."""
    name = re.split(r"[/\\]", (workspace or "").rstrip("/\\"))[-1].removesuffix(".code-workspace")
    return name or "no project"


def place_name(chat: Placed) -> str:
    """Return the name of a chat's project, and for a worktree also its branch."""
    name = project_name(find_project_of(chat))
    return f"{name} · {chat.worktree.branch or project_name(chat.workspace)}" if chat.worktree else name


def duration(seconds: float) -> str:
    """Format seconds as "1h 2m", "2m 3s" or "3s"."""
    minutes, seconds = divmod(max(round(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes}m"
    return f"{minutes}m {seconds}s" if minutes else f"{seconds}s"


def counted(number: int, noun: str) -> str:
    """Format a number with its noun, as in "1 chat" or "2 chats"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"
