"""Turns text and queries into words and terms. Anything is a query: only quotes have a meaning."""

import logging
import re
import sqlite3
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from functools import lru_cache
from itertools import accumulate, pairwise

import msgspec

from bridge.history.export.text import fold_case

log = logging.getLogger(__name__)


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


MAX_QUERY_LENGTH = 1000  # characters
_MAX_SPLIT_LENGTH = 16
_PIECE = re.compile(r'"([^"]*)"|([^\s"]+)')
_QUOTES = str.maketrans(dict.fromkeys("“”„«»", '"'))  # a phone types these
# The grammar of a remembered sentence, which says nothing of the chat.
_STOP_WORDS = frozenset(
    """a about an and are as at be been but by did do does for from had has have how i in into is it its me my of on
    or our so that the their them then there this to was we were what when where which who why with you""".split()  # noqa: SIM905
)


class Term(msgspec.Struct, frozen=True):
    """One thing that a chat should have: a word, a name of several parts, or a phrase."""

    typed: str
    spellings: tuple[tuple[str, ...], ...]  # each a run of words; any will do
    is_quoted: bool = False


def parse_query(query: str) -> list[Term]:
    """Return a query's distinct terms, less stop words unless it has nothing else."""
    if len(query) > MAX_QUERY_LENGTH:
        log.warning("Only the first %d characters of the query are used.", MAX_QUERY_LENGTH)
    text = unicodedata.normalize("NFC", query[:MAX_QUERY_LENGTH]).translate(_QUOTES)
    parsed = (_to_term(phrase or word, is_quoted=not word) for phrase, word in _PIECE.findall(text))
    terms = {term.spellings: term for term in parsed if term}
    meaningful = [term for term in terms.values() if term.is_quoted or term.typed.lower() not in _STOP_WORDS]
    return meaningful or list(terms.values())


def _to_term(typed: str, is_quoted: bool) -> Term | None:
    folded = fold_text(typed)
    whole, parts = split_words(folded), split_words(CAMEL_BOUNDARY.sub(" ", folded))
    spellings = [whole, parts]
    if not is_quoted and folded.isascii():
        spellings.append(("".join(whole),))  # `user_id` finds `userid`
    return Term(typed, tuple(dict.fromkeys(spellings)), is_quoted) if whole else None


def split_in_two(term: Term) -> list[tuple[str, str]]:
    """Return each way to read a word as two, since one person's "cleanup" is another's "clean up" or "clean-up"."""
    word = term.typed.lower()
    is_plain = not term.is_quoted and word.isascii() and word.isalpha() and len(word) <= _MAX_SPLIT_LENGTH
    return [(word[:at], word[at:]) for at in range(3, len(word) - 1)] if is_plain else []


def split_unspaced(term: Term) -> Iterator[Term]:
    """Yield the likely words of a term in an unspaced script: each pair of characters, and any word in between."""
    words = term.spellings[0]
    if term.is_quoted or len(words) < 3 or not any(map(is_unspaced, words)):
        yield term
        return
    yield from (Term(word, ((word,),)) for word in words if not is_unspaced(word))
    yield from (Term("".join(pair), (pair,)) for pair in pairwise(words) if all(map(is_unspaced, pair)))


_ENDING = re.compile(r"(?<=....)(?:ing|ed|es|e|s)$")


def find_forms(words: Collection[str], other_words: Callable[[str, str], list[str]]) -> dict[str, list[str]]:
    """Map each word to itself and its other forms. `other_words` gives those that share a prefix with a word."""
    stem_of = _stems([word for word in words if _is_english(word)])
    near = {
        word: list(filter(_is_english, other_words(word, _common_prefix(word, stem)))) for word, stem in stem_of.items()
    }
    stem_of |= _stems({other for others in near.values() for other in others if other not in stem_of})

    def is_form(other: str, word: str) -> bool:
        # Porter parts some plain inflections: "rebalances" becomes "rebal", and "rebalancing" "rebalanc".
        return stem_of[other] == stem_of[word] or _ENDING.sub("", other) == _ENDING.sub("", word)

    return {word: [word, *(other for other in near.get(word, ()) if is_form(other, word))] for word in words}


def _is_english(word: str) -> bool:
    return word.isascii() and word.isalpha() and 2 < len(word) < 40


def _stems(words: Collection[str]) -> dict[str, str]:
    """Map each word to its stem, by SQLite's own Porter stemmer."""
    listed = list(words)
    if not listed:
        return {}
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE words USING fts5(text, tokenize = 'porter ascii')")
        db.execute("CREATE VIRTUAL TABLE stems USING fts5vocab(words, instance)")
        db.execute("INSERT INTO words VALUES (?)", (" ".join(listed),))
        return {listed[place]: stem for place, stem in db.execute("SELECT offset, term FROM stems")}


def _common_prefix(word: str, stem: str) -> str:
    """Return what every word with this stem starts with. Stemming can add an "e", "i" or "l" that some lack."""
    return stem[:-1] if not word.startswith(stem) or (len(stem) > 3 and stem[-1] in "eil") else stem
