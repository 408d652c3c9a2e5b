"""Looks a query's terms up in the index, in every form that they may take there."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice, product

from bridge.history.find.index import Phrase, WordIndex
from bridge.history.find.passages import KIND_SHIFT
from bridge.history.find.query import Term, halvings
from bridge.history.find.stemming import find_forms
from bridge.history.find.words import HUMP, SEPARATOR, Span

_BY_STEM, _BY_PREFIX = 0.9, 0.6  # what such a match is worth, beside one with the very word
_SHORTEST_PREFIX = 2
_MOST_FORMS = 24  # of one spelling; a phrase has one for each choice of its words' forms
# Where a word, or a part of a name in camelCase, can start or end.
_EDGE = re.compile(rf"(?<={SEPARATOR})|(?={SEPARATOR})|\A|\Z|{HUMP.pattern}")

Hit = tuple[float, int]  # how well a block has a term, from 0 to 1, and the block's id


class Lookup:
    """One term, and where it is."""

    def __init__(self, term: Term, forms: dict[str, list[str]], index: WordIndex) -> None:
        self.term = term
        self._forms = forms
        self._is_prefix = not term.is_quoted and len(term.spellings[0][-1]) >= _SHORTEST_PREFIX
        self._found: list[tuple[str, ...]] = []  # the spellings that some chat has
        self.hits: dict[int, Hit] = {}  # the best of each chat and kind, by the part of its id that says those
        for spelling in term.spellings:
            if sum(self._note(index.look_up(phrase), worth) for phrase, worth in self._variants(spelling, index)):
                self._found.append(spelling)
        for halves in halvings(term):
            if self._note(index.look_up(Phrase(halves)), _BY_STEM):
                self._found.append(halves)

    def _variants(self, spelling: tuple[str, ...], index: WordIndex) -> Iterator[tuple[Phrase, float]]:
        for words in islice(product(*(self._forms[word] for word in spelling)), _MOST_FORMS):
            yield Phrase(words), 1 if words == spelling else _BY_STEM
        known = self._forms[spelling[-1]]
        if self._is_prefix and set(index.words_from(spelling[-1], len(known) + 1)).difference(known):
            yield Phrase(spelling, is_prefix=True), _BY_PREFIX

    def _note(self, blocks: list[tuple[int, float]], worth: float) -> int:
        hits = self.hits
        for block_id, density in blocks:
            hit = (worth * (1 + density) / 2, block_id)
            if hit > hits.get(key := block_id >> KIND_SHIFT, (0, 0)):
                hits[key] = hit
        return len(blocks)

    @property
    def loose_phrase(self) -> Phrase:
        """One phrase for most forms of the term, where FTS5 takes no choice of them. Only for a term with hits."""
        *first, last = self._found[0]
        while not all(form.startswith(last) for form in self._forms.get(self._found[0][-1], ())):
            last = last[:-1]
        return Phrase((*first, last), is_prefix=len(last) > _SHORTEST_PREFIX or last != self._found[0][-1])

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        def any_form(word: str) -> str:
            longest_first = sorted(self._forms.get(word, [word]), key=len, reverse=True)
            return f"(?:{'|'.join(longest_first)})"  # a word has no punctuation to escape

        return re.compile("|".join(f"{SEPARATOR}*".join(map(any_form, words)) for words in self._found))

    def spans(self, folded: str, lowered: str) -> Iterator[Span]:
        """Where a passage has the term. `lowered` is `folded` in lower case."""
        for found in self._pattern.finditer(lowered):
            start, end = found.span()
            if _EDGE.match(folded, start) and (edge := (_EDGE.search if self._is_prefix else _EDGE.match)(folded, end)):
                yield start, edge.start()


def look_up(terms: Sequence[Term], index: WordIndex) -> list[Lookup]:
    forms = find_forms({word for term in terms for spelling in term.spellings for word in spelling}, index.words_from)
    return [Lookup(term, forms, index) for term in terms]
