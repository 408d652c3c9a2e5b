"""Literal matching without regard to case, in any script."""

from collections.abc import Iterator
from typing import NamedTuple


class LineMatch(NamedTuple):
    """A line that holds a match, with the lines around it."""

    line: str
    offset: int  # in the whole content
    before: list[str]
    after: list[str]


def fold_case(text: str) -> str:
    """Return the text in a form that compares equal whatever its case."""
    # Folding turns "İ" into "i" and a combining dot, which would keep "istanbul" from matching.
    return text.replace("İ", "i").casefold()


def match_spans(text: str, needle: str) -> Iterator[tuple[int, int]]:
    """Yield where the case-folded `needle` is in `text`, whose length folding may change ("ß" becomes "ss")."""
    folded = fold_case(text)
    at = folded.find(needle)
    if at < 0:
        return
    is_aligned = len(folded) == len(text)
    origin = range(len(text)) if is_aligned else [n for n, char in enumerate(text) for _ in fold_case(char)]
    while at >= 0:
        yield origin[at], origin[at + len(needle) - 1] + 1
        at = folded.find(needle, at + len(needle))


def matching_lines(content: str, needle: str, context: int) -> Iterator[LineMatch]:
    """Yield each line in which a match starts, with `context` lines on each side."""
    lines: list[str] = []
    number, line_end = -1, -1
    for start, _ in match_spans(content, needle):
        if start <= line_end:
            continue
        lines = lines or content.split("\n")
        while start > line_end:
            number += 1
            line_end += len(lines[number]) + 1
        before = list(map(_strip_cr, lines[max(0, number - context) : number])) if context else []
        after = list(map(_strip_cr, lines[number + 1 : number + 1 + context])) if context else []
        yield LineMatch(_strip_cr(lines[number]), start, before, after)


def _strip_cr(line: str) -> str:
    return line.removesuffix("\r")
