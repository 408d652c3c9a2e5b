"""Widens an English word to its other forms: those that the index has, and that share its stem."""

import re
import sqlite3
from collections.abc import Callable, Collection
from contextlib import closing

_ENDING = re.compile(r"(?<=....)(?:ing|ed|es|e|s)$")


def find_forms(words: Collection[str], words_from: Callable[[str], list[str]]) -> dict[str, list[str]]:
    """Map each word to itself and its other forms. `words_from` gives the indexed words that have a prefix."""
    stem_of = _stems([word for word in words if _is_english(word)])
    near = {word: list(filter(_is_english, words_from(_common_prefix(word, stem)))) for word, stem in stem_of.items()}
    stem_of |= _stems({other for others in near.values() for other in others})

    def is_form(other: str, word: str) -> bool:
        # Porter parts some plain inflections: "rebalances" becomes "rebal", and "rebalancing" "rebalanc".
        return other != word and (stem_of[other] == stem_of[word] or _ENDING.sub("", other) == _ENDING.sub("", word))

    return {word: [word, *(other for other in near.get(word, ()) if is_form(other, word))] for word in words}


def _is_english(word: str) -> bool:
    return word.isascii() and word.isalpha() and 2 < len(word) < 40


def _stems(words: Collection[str]) -> dict[str, str]:
    """Map each word to its stem, by SQLite's own Porter stemmer."""
    listed = list(words)
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE words USING fts5(text, tokenize = 'porter ascii')")
        db.execute("CREATE VIRTUAL TABLE stems USING fts5vocab(words, instance)")
        db.execute("INSERT INTO words VALUES (?)", (" ".join(listed),))
        return {listed[place]: stem for place, stem in db.execute("SELECT offset, term FROM stems")}


def _common_prefix(word: str, stem: str) -> str:
    """Return what every word with this stem starts with. Stemming can add an "e", "i" or "l" that some lack."""
    return stem[:-1] if not word.startswith(stem) or (len(stem) > 3 and stem[-1] in "eil") else stem
