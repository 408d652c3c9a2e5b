"""Looks a query's terms up in the index, in every form that they may take there."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice, product

from bridge.history.find.index import Phrase, WordIndex
from bridge.history.find.passages import KIND_SHIFT
from bridge.history.find.query import Term, split_in_two
from bridge.history.find.stemming import find_forms
from bridge.history.find.words import CAMEL_BOUNDARY, SEPARATOR, Span

_BY_STEM, _BY_PREFIX = 0.9, 0.6  # what such a match is weight, beside one with the very word
_MIN_PREFIX_LENGTH = 2
_MAX_FORMS = 24  # of one spelling; a phrase has one for each choice of its words' forms
# Where a word, or a part of a name in camelCase, can start or end.
_EDGE = re.compile(rf"(?<={SEPARATOR})|(?={SEPARATOR})|\A|\Z|{CAMEL_BOUNDARY.pattern}")

BlockScore = tuple[float, int]  # how well a block has a term, from 0 to 1, and the block's id


class TermLookup:
    """One term of a query, and the blocks that have it."""

    def __init__(self, term: Term, forms: dict[str, list[str]], index: WordIndex) -> None:
        self.term = term
        self._forms = forms
        self._is_prefix = not term.is_quoted and len(term.spellings[0][-1]) >= _MIN_PREFIX_LENGTH
        self._found: list[tuple[str, ...]] = []  # the spellings that some chat has
        self.hits: dict[int, BlockScore] = {}  # the best of each chat and kind, by the part of its id that says those
        for spelling in term.spellings:
            if sum(self._add_hits(index.look_up(phrase), weight) for phrase, weight in self._variants(spelling, index)):
                self._found.append(spelling)
        for halves in split_in_two(term):
            if self._add_hits(index.look_up(Phrase(halves)), _BY_STEM):
                self._found.append(halves)

    def _variants(self, spelling: tuple[str, ...], index: WordIndex) -> Iterator[tuple[Phrase, float]]:
        for words in islice(product(*(self._forms[word] for word in spelling)), _MAX_FORMS):
            yield Phrase(words), 1 if words == spelling else _BY_STEM
        known = self._forms[spelling[-1]]
        if self._is_prefix and set(index.words_from(spelling[-1], len(known) + 1)).difference(known):
            yield Phrase(spelling, is_prefix=True), _BY_PREFIX

    def _add_hits(self, blocks: list[tuple[int, float]], weight: float) -> int:
        """Keep the best of the blocks for each chat and kind, and return how many there were."""
        hits = self.hits
        for block_id, density in blocks:
            key, hit = block_id >> KIND_SHIFT, (weight * (1 + density) / 2, block_id)
            if hit > hits.get(key, (0, 0)):
                hits[key] = hit
        return len(blocks)

    @property
    def loose_phrase(self) -> Phrase:
        """One phrase for most forms of the term, where FTS5 takes no choice of them. Only for a term with hits."""
        *first, last = self._found[0]
        while not all(form.startswith(last) for form in self._forms.get(self._found[0][-1], ())):
            last = last[:-1]
        return Phrase((*first, last), is_prefix=len(last) > _MIN_PREFIX_LENGTH or last != self._found[0][-1])

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        def any_form(word: str) -> str:
            longest_first = sorted(self._forms.get(word, [word]), key=len, reverse=True)
            return f"(?:{'|'.join(longest_first)})"  # a word has no punctuation to escape

        return re.compile("|".join(f"{SEPARATOR}*".join(map(any_form, words)) for words in self._found))

    def spans(self, folded: str, lowered: str) -> Iterator[Span]:
        """Yield where a passage has the term. `lowered` is `folded` in lower case."""
        for found in self._pattern.finditer(lowered):
            start, end = found.span()
            if not _EDGE.match(folded, start):
                continue
            edge = _EDGE.search(folded, end) if self._is_prefix else _EDGE.match(folded, end)
            if edge:
                yield start, edge.start()


def look_up_terms(terms: Sequence[Term], index: WordIndex) -> list[TermLookup]:
    """Look each term up in the index, with its other forms."""
    forms = find_forms({word for term in terms for spelling in term.spellings for word in spelling}, index.words_from)
    return [TermLookup(term, forms, index) for term in terms]
