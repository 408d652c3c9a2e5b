"""Holds back the end of a text that is still being written, while more text could make a secret of it.

It finishes the text in each way that a secret can go on, and asks the finders, so that a form that they learn is held
back too.
"""

import re

from bridge.base.redact.finding import find_secrets
from bridge.base.redact.shapes import PREFIXES
from bridge.base.redact.syntax import compile_once
from bridge.base.redact.values import is_common_word

LOOKBACK_CHARS = 4_000
LOOKBACK_PARAGRAPHS = 2  # a label and its value
KEY_LOOKBACK_CHARS = 16_000  # an 8,192-bit RSA key has 6,400
TOKEN_START_CHARS = 200
MIN_WORD_CHARS = 4  # fewer letters read as a word whatever they are the start of

_NOISE = "Q7xK2mZ9" * 12
# Each ending is tried only if its sign is in the text. These make a password of a word.
_WORD_ENDINGS = (("", "qzxv24</"), ("echo ", "qzxv24 | sudo -S"))
_OTHER_ENDINGS = (
    ("", f"{_NOISE}</"),
    ("://", "2@host"),
    ("://", f"{_NOISE}@host"),
    (":", "2@tcp("),
    ("eyJ", f"{_NOISE}.{_NOISE}.{_NOISE}"),
    # The value is whole, but not yet known to be a secret.
    ("<", "</"),
    ("echo ", "| sudo -S"),
)

# Words could start a token too, but hardly any token starts with more than a few letters that read as one.
_LAST_WORDS = re.compile(
    r"(?:(?<=\s)|^)[(`*]*+(?P<first>[A-Z]?[a-z]++)(?:[_/.'’-][a-z]++|[A-Z][a-z]{3,}+)*(?P<mark>[.,:;!?)]*)\Z"
)
_NO_VOWEL = re.compile(r"(?:(?<![A-Za-z'’])[b-df-hj-np-tv-xz]|[B-DF-HJ-NP-TV-XZ])[b-df-hj-np-tv-xz]++(?![a-z])")
_ADDRESS = re.compile(r"://(?:[a-z-]*|[\w.-]+(?::\d{0,5})?[.,)]|[\w.-]+:\d{0,5})\Z")
# The start of a token whose shape is too strict for a made-up ending to fit.
_TOKEN_START = (
    rf"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=[0-9\[][mKG]))"
    rf"(?:{'|'.join(map(re.escape, PREFIXES))})(?=[\w.-]*[A-Z0-9])[\w.+/=-]++\Z"
    r"|(?<![\w-])[MNO][DTjz](?=[\w-]*[A-Z0-9])[\w-]{3,26}+(?:\.[\w-]{0,6}+(?:\.[\w-]*+)?)?\Z"  # Discord
    r"|(?<!\d)\d{8,10}:(?:A[\w-]*+)?\Z|(?<=/bot)\d++\Z"  # Telegram
)
_HALF_MARKUP = re.compile(r"<\Z|(?:\x1b|\\{1,8}(?:u001b|x1b|033))(?:\[[0-9;]{0,40})?\Z|\\{1,8}(?:[ux0][01]{0,3})?\Z")


def without_unfinished_secret(text: str) -> str:
    """Return the text less any ending that more text could turn into a secret. It still needs `redact`."""
    tail = _take_tail(text)
    offset = len(text) - len(tail)
    if half := _HALF_MARKUP.search(tail, max(0, len(tail) - 60)):  # it may stand in the middle of a secret
        tail = tail[: half.start()]
    starts = _find_unfinished(tail)
    return text[: offset + min(starts)] if starts else text


def _take_tail(text: str) -> str:
    if "PRIVATE KEY" in (tail := text[-KEY_LOOKBACK_CHARS:]):
        return tail
    return "\n\n".join(text[-LOOKBACK_CHARS:].split("\n\n")[-LOOKBACK_PARAGRAPHS:])


def _find_unfinished(tail: str) -> list[int]:
    """Return the offsets at which a secret could start if the text went on."""
    near_end = max(0, len(tail) - TOKEN_START_CHARS)
    endings = [ending for sign, ending in _choose_endings(tail, near_end) if sign in tail]
    spans = {span for ending in endings for span in find_secrets(tail + ending)}
    settled = set(find_secrets(tail)) if spans else set()
    starts = [start for start, _ in spans - settled if start < len(tail)]
    token = compile_once(_TOKEN_START).search(tail, near_end)
    return [*starts, token.start()] if token else starts


def _choose_endings(tail: str, near_end: int) -> tuple[tuple[str, str], ...]:
    """Return the made-up endings that are worth trying. With all of them, too much ordinary prose would wait."""
    if _ADDRESS.search(tail, near_end):
        return ()
    words = _LAST_WORDS.search(tail, near_end)
    if not words or _NO_VOWEL.search(words[0]) or "PRIVATE KEY" in tail:
        return _WORD_ENDINGS + _OTHER_ENDINGS
    is_too_short = len(words["first"]) < MIN_WORD_CHARS and words.end("first") == len(tail)
    if is_too_short or tail.startswith(PREFIXES, words.start("first")):
        return _WORD_ENDINGS + _OTHER_ENDINGS
    return () if words["mark"] or is_common_word(words["first"]) else _WORD_ENDINGS
