"""Runs every finder over a text, and puts a mark in the place of what they find."""

import re
from bisect import bisect_right
from itertools import accumulate

from bridge.base.redact.columns import find_in_columns
from bridge.base.redact.forms import find_named
from bridge.base.redact.places import find_placed
from bridge.base.redact.shapes import PREFIXES, find_shaped
from bridge.base.redact.syntax import MARK, Span, fold_text

MAX_PASSES = 6  # ordinary text is stable after one or two

# A terminal's codes, as they are and as JSON, a repr or a script spells them. None ends in the R that starts a mark.
_SPELLED_ESCAPE = re.compile(r"\\(?:u001[bB]|x1[bB]|033|e\[)")
_TERMINAL_CODE = re.compile(
    r"((?:\x1b|\\(?<!\\\\)\\*+(?:u001[bB]|x1[bB]|033|e))(?:\[[0-9;:?]{0,64}+[A-HJKSTfhlm]|\(B)|\x9b[0-9;:]{0,64}+[Km])"
)
_JSON_NUMBER = re.compile(r"""(\\{0,7}"): ?-?[\d.eE+-]++\Z""")


def redact(text: str) -> str:
    """Return the text with each secret replaced by `[REDACTED]`."""
    # A mark can expose a neighbour that the secret hid, so look again after a change.
    for _ in range(MAX_PASSES):
        if not (spans := find_secrets(text)):
            return text
        text = _blank_out(text, spans)
    return MARK  # Only a text made for it gets here, and it would cost a pass for each of its secrets.


def split_at_secrets(text: str) -> list[str]:
    """Return the text in pieces, of which the second, the fourth and so on are secrets."""
    pieces: list[str] = []
    done = 0
    for start, end in sorted(find_secrets(text)):
        if start > done or not pieces:
            pieces += text[done:start], ""
            done = start
        pieces[-1] += text[done:end]
        done = max(done, end)
    pieces.append(text[done:])
    if find_secrets(MARK.join(pieces[::2])):  # a mark has exposed a neighbour
        return ["", text, ""]
    return pieces


def find_secrets(text: str) -> list[Span]:
    """Return the spans of the secrets in a text, in no order. They may overlap."""
    has_escape = "\x1b" in text or "\x9b" in text or ("\\" in text and _SPELLED_ESCAPE.search(text))
    if has_escape and len(pieces := _TERMINAL_CODE.split(text)) > 1:
        return _find_among_codes(pieces[::2], pieces[1::2])
    return _find_in_plain(text)


def _find_in_plain(plain: str) -> list[Span]:
    text = fold_text(plain)
    return [*find_shaped(plain), *find_placed(text), *find_named(text), *find_in_columns(text)]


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
