"""Lays styled text out in rows for a terminal, in linear time.

Rich writes the rows, and so decides on colours. Its own layout takes seconds for each megabyte.
"""

from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

Row = list[Segment]

DIM = Style(dim=True)
_MIN_WIDTH = 8  # cells of text in a row, whatever its margin
_GAP = "  "
_ROWS_AT_ONCE = 100


def print_rows(console: Console, rows: Iterator[Row]) -> None:
    """Print rows in batches, as they come."""
    line_break = Segment.line()
    while batch := list(islice(rows, _ROWS_AT_ONCE)):
        console.print(Segments(part for row in batch for part in (*row, line_break) if part.text), crop=False, end="")


def wrap(line: Row, width: int, margin: str = "", later_margin: str | None = None) -> Iterator[Row]:
    """Break a line into rows, after spaces where it can. `later_margin` is for all rows but the first."""
    words = "".join(segment.text for segment in line)
    room = max(width - len(margin), _MIN_WIDTH)
    if len(words) <= room and words.isascii():
        yield [Segment(margin), *line]
        return
    row, used = [Segment(margin)], 0
    lengths = _row_lengths(words, room)
    length = next(lengths, 0)
    for text, style, _ in line:
        start = 0
        while len(text) - start > length - used:
            end = start + length - used
            yield [*row, Segment(text[start:end], style)]
            row, used, start = [Segment(margin if later_margin is None else later_margin)], 0, end
            length = next(lengths)
        row.append(Segment(text[start:], style))
        used += len(text) - start
    yield row


def _row_lengths(words: str, room: int) -> Iterator[int]:
    start = 0
    while start < len(words):
        fitting = words[start : start + room]
        if not fitting.isascii() and cell_len(fitting) > room:
            fitting = chop_cells(fitting, room)[0]
        length = len(fitting)
        if start + length < len(words) and fitting.strip().count(" "):
            length = fitting.rindex(" ") + 1
        yield length
        start += length


def table_rows(cells: list[list[Row]], width: int, margin: str) -> Iterator[Row]:
    """Lay out a table that fits the width, with a rule under its first row. The widest columns give way and wrap."""
    wanted = [max(map(_row_width, column)) for column in zip_longest(*cells, fillvalue=[])]
    widths = _fit_widths(wanted, width - len(margin) - len(_GAP) * (len(wanted) - 1))
    for number, record in enumerate(cells):
        wrapped = (list(wrap(cell, room)) for cell, room in zip(record, widths, strict=False))
        for parts in zip_longest(*wrapped, fillvalue=[]):
            row = [Segment(margin)]
            for part, room in zip(parts[:-1], widths, strict=False):
                row += [*part, Segment(" " * (room - _row_width(part)) + _GAP)]
            yield row + parts[-1]
        if number == 0:
            yield [Segment(margin), Segment(_GAP.join("─" * room for room in widths), DIM)]


def _fit_widths(wanted: list[int], room: int) -> list[int]:
    """Narrow the widest columns until all fit in `room`."""
    for number, width in enumerate(sorted(wanted)):
        share = room // (len(wanted) - number)
        if width > share:
            return [min(each, max(share, _MIN_WIDTH)) for each in wanted]
        room -= width
    return wanted


def _row_width(row: Iterable[Segment]) -> int:
    words = "".join(segment.text for segment in row)
    return len(words) if words.isascii() else cell_len(words)
