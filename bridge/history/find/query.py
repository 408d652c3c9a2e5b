"""Reads what the user typed. Anything is a query: only quotes have a meaning, and an odd one is passed over."""

import logging
import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from bridge.history.find.words import HUMP, fold, is_unspaced, split

log = logging.getLogger(__name__)

LONGEST_QUERY = 1000  # characters
_LONGEST_HALVED = 16
_PIECE = re.compile(r'"([^"]*)"|([^\s"]+)')
_QUOTES = str.maketrans(dict.fromkeys("“”„«»", '"'))  # a phone types these
# The grammar of a remembered sentence, which says nothing of the chat.
_FILLERS = frozenset(
    """a about an and are as at be been but by did do does for from had has have how i in into is it its me my of on
    or our so that the their them then there this to was we were what when where which who why with you""".split()  # noqa: SIM905
)


class Term(NamedTuple):
    """One thing that a chat should have: a word, a name of several parts, or a phrase."""

    typed: str
    spellings: tuple[tuple[str, ...], ...]  # each a run of words; any will do
    is_quoted: bool = False


def parse(query: str) -> list[Term]:
    if len(query) > LONGEST_QUERY:
        log.warning("Only the first %d characters of the query are used.", LONGEST_QUERY)
    text = unicodedata.normalize("NFC", query[:LONGEST_QUERY]).translate(_QUOTES)
    terms = {term.spellings: term for phrase, word in _PIECE.findall(text) if (term := _term(phrase or word, not word))}
    telling = [term for term in terms.values() if term.is_quoted or term.typed.lower() not in _FILLERS]
    return telling or list(terms.values())


def _term(typed: str, is_quoted: bool) -> Term | None:
    folded = fold(typed)
    whole, parts = split(folded), split(HUMP.sub(" ", folded))
    spellings = [whole, parts]
    if not is_quoted and folded.isascii():
        spellings.append(("".join(whole),))  # `user_id` finds `userid`
    return Term(typed, tuple(dict.fromkeys(spellings)), is_quoted) if whole else None


def halvings(term: Term) -> list[tuple[str, str]]:
    """Each way to read a word as two, since one person's "cleanup" is another's "clean up" or "clean-up"."""
    word = term.typed.lower()
    is_plain = not term.is_quoted and word.isascii() and word.isalpha() and len(word) <= _LONGEST_HALVED
    return [(word[:at], word[at:]) for at in range(3, len(word) - 1)] if is_plain else []


def loosened(term: Term) -> Iterator[Term]:
    """The likely words of a sentence in an unspaced script: each pair of characters, and any word in between."""
    words = term.spellings[0]
    if term.is_quoted or len(words) < 3 or not any(map(is_unspaced, words)):
        yield term
        return
    yield from (Term(word, ((word,),)) for word in words if not is_unspaced(word))
    yield from (Term("".join(pair), (pair,)) for pair in pairwise(words) if all(map(is_unspaced, pair)))
