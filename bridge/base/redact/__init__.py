"""Takes secrets out of text before it leaves the machine, and holds back a growing text's end that may become one.

A secret is known by its shape (a provider's prefix), its place (in a URL) or its name (after `PASSWORD=`), never by
looking random alone: hashes and ids look random too. Every pattern either consumes what it scans or scans a bounded
stretch, which keeps the time linear. Groups are atomic, `(?>(?:…)+)`, and never possessive, `(?:…)++`, which Python
gets wrong before 3.11.5.
"""

import re
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate

from bridge.base.redact.forms import find_in_columns, find_named
from bridge.base.redact.shapes import PREFIXES, find_placed, find_shaped
from bridge.base.redact.values import MARK as MARK
from bridge.base.redact.values import Span, compile_once, fold_text, is_common_word

MAX_PASSES = 6  # ordinary text is stable after one or two
MAX_CACHED_CHARS = 300  # titles, paths and commands are shown again at every change to a turn

# A terminal's codes, as they are and as JSON, a repr or a script spells them. None ends in the R that starts a mark.
_SPELLED_ESCAPE = re.compile(r"\\(?:u001[bB]|x1[bB]|033|e\[)")
_TERMINAL_CODE = re.compile(
    r"((?:\x1b|\\(?<!\\\\)\\*+(?:u001[bB]|x1[bB]|033|e))(?:\[[0-9;:?]{0,64}+[A-HJKSTfhlm]|\(B)|\x9b[0-9;:]{0,64}+[Km])"
)
_JSON_NUMBER = re.compile(r"""(\\{0,7}"): ?-?[\d.eE+-]++\Z""")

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

MIN_HIDDEN_CHARS = 8  # a shorter value, such as `true`, is no secret, and would match ordinary text
_hidden: frozenset[str] = frozenset()  # replaced whole, since other threads read it


def hide_value(value: str) -> None:
    """Have this process treat a value as a secret from now on, whatever its shape and wherever it stands."""
    global _hidden
    if len(value) >= MIN_HIDDEN_CHARS and value not in MARK:
        _hidden |= {value}


def list_hidden_values() -> frozenset[str]:
    """Return the values given to `hide_value`, for a worker process that must hide them too."""
    return _hidden


def redact_hidden_values(text: str) -> str:
    """Return the text with only the values given to `hide_value` replaced."""
    return _blank_out(text, _find_hidden(text))


def _find_hidden(text: str) -> list[Span]:
    return [match.span() for value in _hidden if value in text for match in re.finditer(re.escape(value), text)]


def redact(text: str) -> str:
    """Return the text with each secret replaced by `[REDACTED]`."""
    if len(text) <= MAX_CACHED_CHARS:
        return _redact_cached(text)
    return _redact(text)


@lru_cache(maxsize=1024)
def _redact_cached(text: str) -> str:
    return _redact(text)


def _redact(text: str) -> str:
    # A mark can expose a neighbour that the secret hid, so look again after a change.
    for _ in range(MAX_PASSES):
        if not (spans := _find_secrets(text)):
            return text
        text = _blank_out(text, spans)
    return MARK  # Only a text made for it gets here, and it would cost a pass for each of its secrets.


def split_at_secrets(text: str) -> list[str]:
    """Return the text in pieces, of which the second, the fourth and so on are secrets."""
    pieces: list[str] = []
    done = 0
    for start, end in sorted(_find_secrets(text)):
        if start > done or not pieces:
            pieces += text[done:start], ""
            done = start
        pieces[-1] += text[done:end]
        done = max(done, end)
    pieces.append(text[done:])
    if _find_secrets(MARK.join(pieces[::2])):  # a mark has exposed a neighbour
        return ["", text, ""]
    return pieces


def _find_secrets(text: str) -> list[Span]:
    """Return the spans of the secrets in a text, in no order. They may overlap."""
    has_escape = "\x1b" in text or "\x9b" in text or ("\\" in text and _SPELLED_ESCAPE.search(text))
    if has_escape and len(pieces := _TERMINAL_CODE.split(text)) > 1:
        return _find_among_codes(pieces[::2], pieces[1::2])
    return _find_in_plain(text)


def _find_in_plain(plain: str) -> list[Span]:
    text = fold_text(plain)
    return [*find_shaped(plain), *find_placed(text), *find_named(text), *find_in_columns(text), *_find_hidden(plain)]


def _find_among_codes(pieces: list[str], codes: list[str]) -> list[Span]:
    """Find secrets in the text as a terminal shows it.

    A code inside a secret goes with it, and those around it stay.
    """
    code_offsets = list(accumulate(map(len, pieces[:-1])))
    shifts = [0, *accumulate(map(len, codes))]
    spans = [
        (start + shifts[bisect_right(code_offsets, start)], end + shifts[bisect_right(code_offsets, end - 1)])
        for start, end in _find_in_plain("".join(pieces))
    ]
    # A change of colour may be all that parts a token from the word before it.
    for piece, offset, shift in zip(pieces, [0, *code_offsets], shifts, strict=True):
        if piece.startswith(PREFIXES):
            spans += [(offset + shift + start, offset + shift + end) for start, end in find_shaped(piece)]
    return spans


def _blank_out(text: str, spans: list[Span]) -> str:
    """Replace each span with the mark, and spans that touch or overlap with a single one."""
    pieces: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start > done or not pieces:
            number = _JSON_NUMBER.search(text, max(0, start - 10), end) if text[start].isdigit() else None
            quote = number[1] if number else ""  # a mark is no JSON number, so it becomes a string
            pieces += text[done:start], quote, MARK, quote
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def without_unfinished_secret(text: str) -> str:
    """Return the text less any ending that more text could turn into a secret. It still needs `redact`.

    It finishes the text in each way that a secret can go on, and asks the finders, so any new form is held back too.
    """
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
    spans = {span for ending in endings for span in _find_secrets(tail + ending)}
    settled = set(_find_secrets(tail)) if spans else set()
    starts = [start for start, _ in spans - settled if start < len(tail)]
    for value in _hidden:
        starts += [len(tail) - size for size in range(MIN_WORD_CHARS, len(value)) if tail.endswith(value[:size])]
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
