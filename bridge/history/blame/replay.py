"""Replays a file's edits in order, and keeps track of which one wrote each line. It does no I/O.

Between two edits anything may have happened: a person typed, undid an edit, or changed branch. So each text that is
known is aligned with the one before it. A line that is new then is nobody's, unless an edit's lines have come back,
as they do with a branch. An edit that is known to have been undone never gets its lines back.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import compress
from operator import ne
from typing import NamedTuple

Lines = list[bytes]
Owners = list[int | None]  # for each line, the number of the edit that wrote it
Run = tuple[int, int, int]  # equal lines: where they start in the old text and in the new, and how many they are

MIN_EVIDENCE = 24  # characters that must match before a part of an edit is recognised away from its whole
_MIN_KEY_LENGTH = 8  # of a line by which a lost stretch is looked up
_CONTEXT = 3  # lines kept on each side of a lost stretch
_MAX_PAIRS = 40_000  # difflib is quadratic, so a longer stretch with no unique line counts as replaced
_MAX_VERSIONS = 200  # that are recognised whole


class _Fragment(NamedTuple):
    """Consecutive lines of some version of the file, whose place in it is unknown."""

    lines: Lines
    owners: Owners
    replaced: Lines  # what an edit found in their place


class Replay:
    """A file's last known text, and the owner of each of its lines."""

    def __init__(self) -> None:
        self.owners: Owners = []
        self._lines: Lines = []
        self._text = b""
        self._versions: dict[int, Owners] = {}  # by the text's hash
        self._hunks: list[_Fragment] = []  # of the edits since the last known text
        self._lost: dict[bytes, _Fragment] = {}  # owned lines that have left the file, by each of their lines
        self._left_by: dict[Hashable, set[int | None]] = {}  # by author: its edits that had lines after its last
        self._undone: set[int | None] = set()

    def observe(self, text: bytes, writer: int | None = None) -> None:
        """Take in a text that the file had. Lines that no earlier edit accounts for go to `writer`."""
        if text == self._text and not self._hunks:
            return
        lines = split_lines(text)
        owners, new, leaving = self._carry_over(lines, writer)
        if writer is None and (earlier := self._versions.get(hash(text))) is not None:
            owners, new = list(earlier), set()  # an undo, or another branch
        lost = [] if writer is not None else [self._lost.get(lines[at]) for at in sorted(new)]
        if any(lost) or self._hunks:
            finder = _Finder(lines)
            for fragment in {id(each): each for each in lost if each}.values():
                for at, owner in finder.place(fragment):
                    if at in new:
                        owners[at] = owner
            for hunk in self._hunks:
                for at, owner in finder.place(hunk):
                    owners[at] = owner
        for fragment in (*leaving, *self._hunks):
            self._remember(fragment)
        self._hunks = []
        self._move_to(text, lines, owners)

    def apply_texts(self, before: bytes, after: bytes, edit: int, author: Hashable) -> None:
        """Take in an edit whose whole text is known on both sides. An author works on one copy of the file."""
        self.observe(before)
        had_lines = set(self.owners)
        own = self._left_by.get(author, set())
        self._undone |= own - had_lines
        lines = split_lines(after)
        owners, _, leaving = self._carry_over(lines, edit)
        has_lines = set(owners)
        if hash(after) in self._versions:  # this edit puts back an earlier text
            self._undone |= had_lines - has_lines - {None}
        self._left_by[author] = (own | {edit}) & has_lines
        for fragment in leaving:
            self._remember(fragment)
        self._move_to(after, lines, owners)

    def apply_diff(self, diff: str, edit: int) -> None:
        """Take in an edit of which only a unified diff is known. Its hunks are placed in the next known text."""
        for hunk in split_hunks(diff):
            kept = [line for line in hunk if line[:1] != b"-"]
            owners: Owners = [edit if line[:1] == b"+" else None for line in kept]
            replaced = [line[1:] for line in hunk if line[:1] != b"+"]
            lines = [line[1:] for line in kept]
            self._hunks = [each for each in self._hunks if each.lines != replaced or each.replaced != lines]  # reversed
            if edit in owners:
                self._hunks.append(_Fragment(lines, owners, replaced))

    def _carry_over(self, lines: Lines, writer: int | None) -> tuple[Owners, set[int], list[_Fragment]]:
        """Return the owners of a next text's lines, the places of its new ones, and the old ones that it lacks."""
        owners: Owners = [writer] * len(lines)
        new: set[int] = set()
        leaving: list[_Fragment] = []
        old_end = new_end = 0
        for old_start, new_start, length in (*align(self._lines, lines), (len(self._lines), len(lines), 0)):
            if old_start > old_end:
                above = self._lines[max(old_end - _CONTEXT, 0) : old_end]
                below = self._lines[old_start : old_start + _CONTEXT]
                theirs = [*[None] * len(above), *self.owners[old_end:old_start], *[None] * len(below)]
                leaving.append(_Fragment([*above, *self._lines[old_end:old_start], *below], theirs, []))
            new.update(range(new_end, new_start))
            old_end, new_end = old_start + length, new_start + length
            owners[new_start:new_end] = self.owners[old_start:old_end]
        return owners, new, leaving

    def _remember(self, fragment: _Fragment) -> None:
        for line, owner in zip(fragment.lines, fragment.owners, strict=True):
            if owner is not None and len(line.strip()) >= _MIN_KEY_LENGTH:
                self._lost[line] = fragment

    def _move_to(self, text: bytes, lines: Lines, owners: Owners) -> None:
        if self._undone and not self._undone.isdisjoint(owners):
            owners = [None if owner in self._undone else owner for owner in owners]
        self._text, self._lines, self.owners = text, lines, owners
        self._versions.pop(hash(text), None)
        self._versions[hash(text)] = owners
        if len(self._versions) > _MAX_VERSIONS:
            del self._versions[next(iter(self._versions))]


class _Finder:
    """Finds fragments in one text."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._counts = Counter(lines)
        self._places = {line: at for at, line in enumerate(lines)}
        self._joined = _join(lines)

    def place(self, fragment: _Fragment) -> Iterator[tuple[int, int]]:
        """Yield the place and the owner of each of the fragment's owned lines that the text has."""
        for start, text_start, length in self._find_runs(fragment):
            for step, owner in enumerate(fragment.owners[start : start + length]):
                if owner is not None:
                    yield text_start + step, owner

    def _find_runs(self, fragment: _Fragment) -> Iterator[Run]:
        """Yield the one place of the whole fragment, or else the runs around its lines that occur only once."""
        lines, text = fragment.lines, self._lines
        if (at := self._find_only(lines)) is not None:
            yield 0, at, len(lines)
            return
        if _weigh(fragment.replaced) >= MIN_EVIDENCE and self._find_only(fragment.replaced) is not None:
            is_addition_at_an_end = _join(fragment.replaced) in _join(lines)
            if not is_addition_at_an_end:
                return  # the edit was undone
        end = 0
        for anchor, line in enumerate(lines):
            if anchor < end or self._counts[line] != 1:
                continue
            shift = self._places[line] - anchor
            start, floor, end = anchor, max(end, -shift), anchor + 1
            while start > floor and lines[start - 1] == text[start - 1 + shift]:
                start -= 1
            while end < min(len(lines), len(text) - shift) and lines[end] == text[end + shift]:
                end += 1
            if _weigh(lines[start:end]) >= MIN_EVIDENCE:
                yield start, start + shift, end - start

    def _find_only(self, lines: Lines) -> int | None:
        """Return where those lines start, if the text has them exactly once.

        An agent that replaces a string may start within a line, so the first need only be the end of one.
        """
        if not all(map(self._counts.__contains__, lines[1:])) or not _weigh(lines):
            return None
        wanted = _join(lines)
        if wanted not in self._joined and _weigh(lines) >= MIN_EVIDENCE and lines[0][:1].strip():
            wanted = wanted[1:]
        at = self._joined.find(wanted)
        if at < 0 or at != self._joined.rfind(wanted):
            return None
        return self._joined.count(b"\n", 0, at + 1) - 1


def _join(lines: Lines) -> bytes:
    return b"\n".join([b"", *lines, b""])


def _weigh(lines: Lines) -> int:
    return sum(len(line.strip()) for line in lines)


def split_lines(text: bytes) -> Lines:
    """Return a text's lines as git counts them, without their endings or a byte order mark."""
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n")
    lines = text.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    if not lines[-1]:
        lines.pop()
    return lines


def split_hunks(diff: str) -> list[Lines]:
    """Return the lines of each hunk of a unified diff, with their signs."""
    hunks: list[Lines] = []
    for line in split_lines(diff.encode(errors="replace")):
        if line.startswith(b"@@"):
            hunks.append([])
        elif hunks and not line.startswith(b"\\"):
            hunks[-1].append(line)
    return hunks


def align(old: Lines, new: Lines) -> list[Run]:
    """Return the runs of lines that two texts share, in order, by the patience algorithm."""
    runs: list[Run] = []
    gaps = [(0, 0, old, new)]
    while gaps:
        old_at, new_at, old, new = gaps.pop()
        shorter = min(len(old), len(new))
        head = next(compress(range(shorter), map(ne, old, new)), shorter)
        tail = next(compress(range(shorter - head), map(ne, reversed(old), reversed(new))), shorter - head)
        runs += [(old_at, new_at, head), (old_at + len(old) - tail, new_at + len(new) - tail, tail)]
        old_at, new_at, old, new = (
            old_at + head,
            new_at + head,
            old[head : len(old) - tail],
            new[head : len(new) - tail],
        )
        if not old or not new:
            continue
        if anchors := _find_anchors(old, new):
            old_end = new_end = 0
            for old_start, new_start, length in (*anchors, (len(old), len(new), 0)):
                runs.append((old_at + old_start, new_at + new_start, length))
                if old_start > old_end and new_start > new_end:
                    gaps.append((old_at + old_end, new_at + new_end, old[old_end:old_start], new[new_end:new_start]))
                old_end, new_end = old_start + length, new_start + length
        elif len(old) * len(new) <= _MAX_PAIRS:
            blocks = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
            runs += [(old_at + block.a, new_at + block.b, block.size) for block in blocks]
    return sorted(run for run in runs if run[2])


def _find_anchors(old: Lines, new: Lines) -> list[Run]:
    """Return the longest series of lines that each text has once and both have in the same order, as runs."""
    old_counts, new_counts = Counter(old), Counter(new)
    places = dict(zip(new, range(len(new)), strict=True))
    pairs = [(at, places[line]) for at, line in enumerate(old) if old_counts[line] == 1 == new_counts.get(line)]
    runs: list[Run] = []
    for old_at, new_at in _keep_increasing(pairs):
        old_start, new_start, _ = runs[-1] if runs else (0, 0, 0)
        if runs and old[old_start + runs[-1][2] : old_at] == new[new_start + runs[-1][2] : new_at]:
            runs[-1] = old_start, new_start, old_at - old_start + 1
        else:
            runs.append((old_at, new_at, 1))
    return runs


def _keep_increasing(pairs: Sequence[tuple[int, int]]) -> Sequence[tuple[int, int]]:
    """Return the longest subsequence of the pairs in which the second members increase."""
    seconds = [second for _, second in pairs]
    if seconds == sorted(seconds):
        return pairs
    tops: list[int] = []
    depths = []
    for second in seconds:
        depth = bisect_left(tops, second)
        tops[depth : depth + 1] = [second]
        depths.append(depth)
    kept: list[tuple[int, int]] = []
    for pair, depth in zip(reversed(pairs), reversed(depths), strict=True):
        if depth == len(tops) - len(kept) - 1:
            kept.append(pair)
    return kept[::-1]
