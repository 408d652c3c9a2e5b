"""Reads what the user typed. Anything is a query: only quotes have a meaning, and an odd one is passed over."""

import logging
import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from bridge.history.find.words import CAMEL_BOUNDARY, fold_text, is_unspaced, split_words

log = logging.getLogger(__name__)

MAX_QUERY_LENGTH = 1000  # characters
_MAX_SPLIT_LENGTH = 16
_PIECE = re.compile(r'"([^"]*)"|([^\s"]+)')
_QUOTES = str.maketrans(dict.fromkeys("“”„«»", '"'))  # a phone types these
# The grammar of a remembered sentence, which says nothing of the chat.
_STOP_WORDS = frozenset(
    """a about an and are as at be been but by did do does for from had has have how i in into is it its me my of on
    or our so that the their them then there this to was we were what when where which who why with you""".split()  # noqa: SIM905
)


class Term(NamedTuple):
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
