"""Looks a query's terms up in the index, in every form that they may take there."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice, product

from bridge.history.find.index import WordIndex
from bridge.history.find.passages import KIND_SHIFT
from bridge.history.find.query import Term
from bridge.history.find.words import HUMP, SEPARATOR, Span

_BY_STEM, _BY_PREFIX = 0.9, 0.6  # what such a match is worth, beside one with the very word
_SHORTEST_PREFIX = 2
_MOST_FORMS = 24  # of one spelling; a phrase has one for each choice of its words' forms

Hit = tuple[float, int]  # how well a block has a term, from 0 to 1, and the block's id


class Lookup:
    """One term, and where it is."""

    def __init__(self, term: Term, forms: dict[str, list[str]], index: WordIndex) -> None:
        self.term = term
        self._forms = forms
        self._is_prefix = not term.is_quoted and len(term.spellings[0][-1]) >= _SHORTEST_PREFIX
        self.hits: dict[int, Hit] = {}  # the best of each chat and kind, by the part of its id that says those
        for words, is_prefix, worth in self._variants(index):
            for block_id, density in index.look_up(words, is_prefix):
                hit = (worth * (1 + density) / 2, block_id)
                if hit > self.hits.get(key := block_id >> KIND_SHIFT, (0, 0)):
                    self.hits[key] = hit

    def _variants(self, index: WordIndex) -> Iterator[tuple[Sequence[str], bool, float]]:
        for spelling in self.term.spellings:
            for words in islice(product(*(self._forms[word] for word in spelling)), _MOST_FORMS):
                yield words, False, 1 if words == spelling else _BY_STEM
            if self._is_prefix and index.has_other_completions(spelling[-1], self._forms[spelling[-1]]):
                yield spelling, True, _BY_PREFIX

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        def any_form(word: str) -> str:
            return f"(?:{'|'.join(sorted(self._forms[word], key=len, reverse=True))})"  # a word has no punctuation

        return re.compile("|".join(f"{SEPARATOR}*".join(map(any_form, words)) for words in self.term.spellings))

    def spans(self, folded: str, lowered: str) -> Iterator[Span]:
        """Where a passage has the term. `lowered` is `folded` in lower case."""
        for found in self._pattern.finditer(lowered):
            start, end = found.span()
            if _is_edge(folded, start) and (self._is_prefix or _is_edge(folded, end)):
                while not _is_edge(folded, end):
                    end += 1
                yield start, end


def _is_edge(folded: str, at: int) -> bool:
    """Whether a word, or a part of a name in camelCase, can start or end here."""
    if at in (0, len(folded)):
        return True
    return any(char.isascii() and not char.isalnum() for char in folded[at - 1 : at + 1]) or bool(
        HUMP.match(folded, at)
    )


def look_up(terms: Sequence[Term], index: WordIndex) -> list[Lookup]:
    forms = index.forms({word for term in terms for spelling in term.spellings for word in spelling})
    return [Lookup(term, forms, index) for term in terms]
