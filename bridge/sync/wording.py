"""Small pieces of text that several rules share."""

import hashlib
import re
import unicodedata

from bridge.model import ChatHead

# A leading / or @ opens a menu in Cursor's input, where Enter would pick an item.
MENU_GUARD = "Message: "

_INVISIBLE = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b\ufeff]")


def digest(*parts: object) -> str:
    return hashlib.blake2s("\0".join(map(str, parts)).encode(errors="replace"), digest_size=10).hexdigest()


def _words(text: str) -> list[str]:
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).removeprefix(MENU_GUARD).split()


def same_words(first: str, second: str) -> bool:
    """Equal but for what an input box changes: white space, control characters and Unicode form."""
    return _words(first) == _words(second)


def likeness(text: str) -> str:
    """Recognises a message of ours in a thread's history, where Discord may have dropped odd characters."""
    return digest(re.sub(r"[\W_]+", "", text))


def project_name(workspace: str | None) -> str:
    name = re.split(r"[/\\]", (workspace or "").rstrip("/\\"))[-1].removesuffix(".code-workspace")
    return name or "no project"


def title_of(head: ChatHead, first_prompt: str = "") -> str:
    return " ".join((head.name or first_prompt).split()) or "Untitled chat"


def duration(seconds: float) -> str:
    minutes, rest = divmod(max(round(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h {minutes}m" if hours else f"{minutes}m {rest}s" if minutes else f"{rest}s"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
