"""Tells the `*`, `_` and `~` that mark emphasis from those that are text.

Discord pairs any two, across a whole message. CommonMark is stricter, but still reads emphasis into two globs or
`2*3*4`. Where there is doubt a mark is text here, since a mark too many costs less than a character lost.
"""

import re
from dataclasses import dataclass

MAX_LINE_BREAKS = 3  # inside one emphasis or code span, so that new text cannot change what is far above it
MAX_OPEN_MARKS = 8  # opening marks that wait for their partner

_NEVER_OPENS = re.compile(
    r"""[*_~]++(?:\s|$)
    | (?<=[A-Za-z0-9])                      # 2*3
    | (?<=\w)_                              # snake_case in any script
    | (?<=[/\\.])\*(?!\*)                   # src/*test
    | (?<=[/\\.])\*++[/\\.,)]               # src/**/*.js
    | \*(?:[/\\_,)-]|\.(?!\.\.))            # *.js, */, *_test.go, count(*)
    | (?:\*args|\*\*kwargs)[,)]
    | (?<=[*/\\.])_(?<!\*\*_)               # pkg/_private
    """,
    re.VERBOSE,
)
_NEVER_CLOSES = re.compile(
    r"""(?<![^\s(\[{])                      # (*pointer)
    | _++\w
    | (?:\*|[*~]++(?<![:.!?][*~]{2}))[0-9]  # x**2
    | \*\.?[A-Za-z]                         # a*b, *.js
    | (?<=[/\\_-])\*(?!\*)                  # src/*, test_*
    | (?<=[/\\])\*++(?:[/\\]|\.?\w)         # src/**/*.js
    """,
    re.VERBOSE,
)


@dataclass(slots=True)
class MarkRun:
    """One or more of the same mark, and the emphasis that it turns out to open or close."""

    marks: str  # those that are still text
    start: int
    end: int
    line: int
    index: int  # among the pieces of its text
    opens: str = ""
    closes: str = ""


def pair_runs(text: str, runs: list[MarkRun]) -> list[tuple[MarkRun, MarkRun, str]]:
    """Return each opening run with its closing run and their mark in Discord, inner pairs first.

    The marks that a pair uses are taken out of its runs.
    """
    pairs = []
    waiting: list[MarkRun] = []
    for run in runs:
        if len(run.marks) not in {"*": (1, 2, 3), "_": (1,), "~": (2,)}[run.marks[0]]:
            continue
        can_close = bool(waiting) and not _NEVER_CLOSES.match(text, run.start)
        while can_close and (opener := next((each for each in waiting[::-1] if _is_pair(each, run)), None)):
            if text[opener.end] == text[run.start - 1] == "/":  # **/node_modules/**
                waiting.remove(opener)
                break
            size = min(len(opener.marks), len(run.marks))
            pairs.append((opener, run, run.marks[:size].replace("_", "*")))
            opener.marks, run.marks = opener.marks[size:], run.marks[size:]
            waiting = [each for each in waiting if each.marks and each.start <= opener.start]
        if len(run.marks) == run.end - run.start and not _NEVER_OPENS.match(text, run.start):
            waiting = [*waiting[1 - MAX_OPEN_MARKS :], run]
    return pairs


def _is_pair(opener: MarkRun, closer: MarkRun) -> bool:
    if opener.marks[0] != closer.marks[:1] or closer.line - opener.line > MAX_LINE_BREAKS:
        return False
    return {len(opener.marks), len(closer.marks)} != {1, 2}
