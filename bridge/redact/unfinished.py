"""Holds back the end of a text that is still being written, while more text could make a secret of it.

It has no patterns for secrets of its own. It finishes the text in each way that a secret can go on, and asks the
redactor, so a form that the redactor learns is held back too.
"""

import re

from bridge.redact.finding import find_secrets

LOOKBACK_CHARS = 4_000
KEY_LOOKBACK_CHARS = 16_000  # an 8,192-bit RSA key has 6,400

_BODY = "Q7xK2mZ9" * 12
_ENDINGS = (
    _BODY,
    "3f9a0c7e" * 8,
    "Q7XK2MZ4" * 8,
    f"{_BODY}.{_BODY}.{_BODY}",
    f"{_BODY}@host",
)
# Starts that too many words share for an ending to tell: of an AWS key id, a Discord token and a Telegram token.
_TELLING_START = re.compile(
    r"(?<![\w-])(?:A[KS]IA[A-Z0-9]{1,15}|[MNO](?=[\w-]*?(?:\d|[A-Z][a-z]?[A-Z]))[\w-]{5,27}(?:\.[\w-]{0,6}(?:\.[\w-]*)?)?"
    r"|\d{8,10}:(?:A[\w-]*)?|SG\.[\w.-]+)\Z",
    re.ASCII,
)
_HOST = re.compile(r"://(?:[a-z-]*|[\w.-]+:\d{0,5}[.,)]?)\Z")


def without_unfinished_secret(text: str) -> str:
    """`text`, less an ending that more text could turn into a secret. The result still needs `redact`."""
    has_key = "PRIVATE KEY" in text[-KEY_LOOKBACK_CHARS:]
    tail = text[-(KEY_LOOKBACK_CHARS if has_key else LOOKBACK_CHARS) :]
    if _HOST.search(tail):
        return text
    starts = [start for ending in _ENDINGS for start, end in find_secrets(tail + ending) if start < len(tail) < end]
    if found := _TELLING_START.search(tail, max(0, len(tail) - 100)):
        starts.append(found.start())
    return text[: len(text) - len(tail) + min(starts, default=len(tail))]
