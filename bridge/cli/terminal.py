"""Lays styled text and Markdown out in rows for a terminal, in linear time. What looks like HTML stays text."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import groupby, islice, zip_longest

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments import lexers
from pygments.lexer import Lexer
from pygments.util import ClassNotFound
from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.syntax import Syntax

from bridge.history.export.prose import (
    TABLE_RULE,
    CodeBlock,
    ProseLine,
    citation,
    continuation_margin,
    file_link,
    split_code,
    with_task_box,
)
from bridge.history.export.text import printable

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


MAX_HIGHLIGHTED = 100_000  # characters of code in one chat; colouring takes several times as long as all the rest
MAX_PARSED_LENGTH = 10_000  # characters of a line; a longer one is shown as it was typed
MAX_COLUMNS = 40  # a wider table is shown as it was typed

_BOLD, _CODE, _LINK = Style(bold=True), Style(color="cyan"), Style(color="blue", underline=True)
_EMPHASES = {"strong": _BOLD, "em": Style(italic=True), "s": Style(strike=True)}
_MARKUP = re.compile(r"[*`\[\\~]|&#?\w+;|(?<!\w)_")
_HEADING = re.compile(r"#{1,6} +(?=\S)")
_RULE = re.compile(r" *([-*_])(?>(?: *\1){2,}) *")
_BULLET = re.compile(r"[-+*](?= )")
_CELL_EDGE = re.compile(r"(?<!\\)\|")


class _Inline(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(file_link(url)) or ":" in url  # so that handlers[0](event) stays as it is

    def normalizeLink(self, url: str) -> str:
        return url


_INLINE = _Inline("zero").enable(["emphasis", "strikethrough", "backticks", "link", "escape", "entity"])


class Prose:
    """Lays out the texts of one chat."""

    def __init__(self, width: int, workspace: str | None) -> None:
        self._width, self._workspace = width, workspace
        self._left_to_highlight = MAX_HIGHLIGHTED

    def rows(self, text: str, style: Style, margin: str = "", *, is_literal: bool = False) -> Iterator[Row]:
        """Lay out Markdown as rows. With `is_literal`, only code blocks count: people seldom mean it in a prompt."""
        for has_bars, blocks in groupby(
            split_code(text), lambda block: isinstance(block, ProseLine) and "|" in block.text
        ):
            if has_bars and not is_literal:
                yield from self._table([block for block in blocks if isinstance(block, ProseLine)], style, margin)
                continue
            for block in blocks:
                if isinstance(block, CodeBlock):
                    yield from self._code(block, margin)
                elif is_literal:
                    yield from wrap([Segment((block.margin + block.text).expandtabs(4), style)], self._width, margin)
                else:
                    yield from self._line(block, style, margin)

    def _line(self, line: ProseLine, style: Style, margin: str) -> Iterator[Row]:
        if _RULE.fullmatch(line.margin + line.text):
            return iter([[Segment(margin + "─" * (self._width - len(margin)), DIM)]])
        text = with_task_box(line.text) if line.margin.strip(" >") else line.text
        if heading := _HEADING.match(text):
            text, style = text[heading.end() :], style + _BOLD
        first = margin + _BULLET.sub("•", line.margin).replace(">", "▌")
        return wrap(self._inline(text, style), self._width, first, margin + self._continued(line.margin))

    def _continued(self, margin: str) -> str:
        return continuation_margin(margin[: self._width // 2]).replace(">", "▌")

    def _table(self, lines: list[ProseLine], style: Style, margin: str) -> Iterator[Row]:
        if (
            len(lines) < 2
            or any(line.text.count("|") > MAX_COLUMNS for line in lines)
            or not TABLE_RULE.fullmatch(lines[1].text)
        ):
            return (row for line in lines for row in self._line(line, style, margin))
        cells = [self._cells(lines[0], style + _BOLD), *(self._cells(line, style) for line in lines[2:])]
        return table_rows(cells, self._width, margin + self._continued(lines[0].margin))

    def _cells(self, line: ProseLine, style: Style) -> list[Row]:
        cells = _CELL_EDGE.split(line.text.strip().removeprefix("|").removesuffix("|"))
        return [self._inline(cell.strip().replace("\\|", "|"), style) for cell in cells]

    def _code(self, block: CodeBlock, margin: str) -> Iterator[Row]:
        if continuation_margin(block.margin) != block.margin:
            yield from self._line(ProseLine(block.margin, ""), DIM, margin)
        margin += self._continued(block.margin) + "  "
        place = citation(block.info)
        language, _, rest = block.info.partition(" ")
        caption = block.info if rest else ""
        if place:
            caption = place.label(self._workspace)
        if caption:
            yield from wrap([Segment(caption, _CODE + _BOLD)], self._width, margin)
        fits = len(block.code) <= self._left_to_highlight
        lexer = _lexer((place.language if place else language).lower()[:40]) if fits else None
        self._left_to_highlight -= len(block.code) if lexer else 0
        for line in _highlighted(block.code.expandtabs(4), lexer):
            yield from wrap(line, self._width, margin)

    def _inline(self, text: str, style: Style) -> Row:
        text = text.expandtabs(4)
        if len(text) > MAX_PARSED_LENGTH or not _MARKUP.search(text):
            return [Segment(text, style)]
        tokens: list[Token] = _INLINE.inline.parse(text, _INLINE, {}, [])
        row: Row = []
        styles, url, link_start = [style], "", 0
        for token in tokens:
            if token.type == "link_open":
                url, link_start = str(token.attrs["href"]), len(row)
            elif token.type == "link_close":
                row[link_start:] = self._link(row[link_start:], printable(url))
            elif token.nesting:
                styles = [*styles, styles[-1] + _EMPHASES[token.tag]] if token.nesting > 0 else styles[:-1]
            else:
                words = printable(token.content).replace("\n", " ")  # an entity can spell a control character
                row.append(Segment(words, styles[-1] + _CODE if token.type == "code_inline" else styles[-1]))
        return row

    def _link(self, label: Row, url: str) -> Row:
        words, place = "".join(segment.text for segment in label), file_link(url)
        target = Segment(printable(place.label(self._workspace)), _CODE) if place else Segment(url, _LINK)
        is_repeat = place.is_named_by(words) if place else words == url
        return [target] if is_repeat else [*label, Segment(" ("), target, Segment(")")]


def _highlighted(code: str, lexer: Lexer | None) -> Iterator[Row]:
    if not lexer:
        return ([Segment(line)] for line in code.split("\n"))
    styled = ((_token_style(kind), text) for _, kind, text in lexer.get_tokens_unprocessed(code + "\n"))
    runs = groupby(styled, lambda token: token[0])
    return iter(Segment.split_lines(Segment("".join(text for _, text in run), style) for style, run in runs))


@lru_cache(maxsize=256)
def _lexer(language: str) -> Lexer | None:
    """Return a lexer for a language's name or a file's extension, or None."""
    try:
        kind: type[Lexer] | None = lexers.find_lexer_class_by_name(language)
    except ClassNotFound:
        kind = lexers.find_lexer_class_for_filename(f"file.{language}") if language else None
    return kind() if kind and "raw" not in language else None


_token_style = cache(Syntax.get_theme("ansi_dark").get_style_for_token)
