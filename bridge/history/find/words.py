"""What counts as a word. Text and queries are folded here, and SQLite only splits them at ASCII punctuation."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate

from bridge.history.matching import fold_case

Span = tuple[int, int]

SEPARATOR = r"[\x00-/:-@\[-`{-\x7f]"
_SEPARATORS = re.compile(f"{SEPARATOR}+")
_NOT_ASCII = re.compile(r"([^\x00-\x7f][^\x00-\x7f]*)")  # a pattern that opens with a plain set is found faster
CAMEL_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z][a-z])")
_FROM_INNER_CAPITAL = re.compile(r"[A-Z](?<=[A-Za-z0-9].)\S*")
_BREAK = " \x80 "  # a word that no query can have, so that no phrase runs across it
# Thai and Lao, Tibetan, Myanmar, Khmer, then Chinese, Japanese and Korean, which glues particles to its words.
_UNSPACED = ((0xE00, 0x109F), (0x1780, 0x17FF), (0x2E80, 0xA4CF), (0xAC00, 0xD7AF), (0x20000, 0x3FFFF))
_ACCENTS = ((0x300, 0x36F), (0x591, 0x5C7), (0x64B, 0x65F), (0xFE00, 0xFE0F))  # with Hebrew's and Arabic's vowels
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i"})


def _is_among(char: str, ranges: Iterable[Span]) -> bool:
    return any(first <= ord(char) <= last for first, last in ranges)


def is_unspaced(word: str) -> bool:
    """Return whether the word is one character of a script that puts no spaces between words."""
    return len(word) == 1 and _is_among(word, _UNSPACED)


@lru_cache(maxsize=20_000)
def _fold_character(char: str) -> str:
    if char.isascii():
        return char
    category = unicodedata.category(char)
    if category == "So" and not "\u2500" <= char <= "\u259f":  # an emoji is a word, and a drawn box is not
        return f" {char} "
    if category[0] not in "LNM":
        return " "
    if is_unspaced(usual := unicodedata.normalize("NFKC", char)):
        return f" {usual} "
    bare = (part for part in unicodedata.normalize("NFKD", fold_case(usual)) if not _is_among(part, _ACCENTS))
    return "".join(bare).lower().translate(_STROKED)


@lru_cache(maxsize=20_000)
def _fold_run(run: str) -> str:
    return "".join(map(_fold_character, run))


def fold_text(text: str) -> str:
    """Strip accents, and make a word of each character of an unspaced script. Only ASCII keeps its case."""
    if text.isascii():
        return text
    runs = _NOT_ASCII.split(text)
    runs[1::2] = map(_fold_run, runs[1::2])
    return "".join(runs)


def unfold_spans(text: str, spans: Iterable[Span]) -> list[Span]:
    """Map spans of a text's folded form back to the text."""
    if text.isascii():
        return list(spans)
    ends = list(accumulate(map(len, map(_fold_character, text))))
    return [(bisect_right(ends, start), bisect_right(ends, end - 1) + 1) for start, end in spans]


def split_words(folded: str) -> tuple[str, ...]:
    """Split folded text into words, as SQLite does."""
    return tuple(filter(None, _SEPARATORS.split(folded.lower())))


def to_indexed(passages: Iterable[str]) -> str:
    """Return the text for SQLite to index. A camelCase name is in it whole and in parts, so that either finds it."""
    folded = _BREAK.join(map(fold_text, passages))
    names = "\n".join(dict.fromkeys(_mixed_case_names(folded)))
    pairs = zip(names.split("\n"), CAMEL_BOUNDARY.sub(" ", names).split("\n"), strict=True)
    return _BREAK.join([folded, *(parts for whole, parts in pairs if parts != whole)])


def _mixed_case_names(folded: str) -> Iterator[str]:
    """Yield each run without spaces that has a capital inside it."""
    done = 0
    for rest in _FROM_INNER_CAPITAL.finditer(folded):
        yield folded[done : rest.end()].rsplit(maxsplit=1)[-1]
        done = rest.end()
