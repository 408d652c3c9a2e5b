"""Finds the secrets in a column of a Markdown table or an SQL `INSERT`, where only the heading says what they are."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from bridge.base.redact.names import NAME_CHARS, SecretName, classify_name
from bridge.base.redact.syntax import (
    GAP,
    IN_CELL,
    LINE_END,
    MARGIN,
    SPACE,
    FoldedText,
    Span,
    compile_once,
    locate_value,
    read_value,
)
from bridge.base.redact.values import ValueContext, is_secret

HEADING_CHARS = 1_000  # how long a row of headings may be


class TableSyntax(NamedTuple):
    """The patterns that read one kind of table."""

    head: str  # ends where the first row is about to start
    read_headings: Callable[[FoldedText, re.Match[str]], list[str]]
    row: str  # from the end of a row's last cell to the next row
    cell: str  # its value starts after its group


def _read_table_headings(text: FoldedText, rule: re.Match[str]) -> list[str]:
    before = text.raw[max(0, rule.start() - HEADING_CHARS) : rule.start()]
    line_end = max(0, before.rfind("\n"), before.rfind("\\n"))
    return before[:line_end].split("|")[-rule[0].count("|") : -1]


_TABLE = TableSyntax(
    head=rf"\|(?>(?: ?:?-++:? ?\|){{1,40}})(?={SPACE}{LINE_END})",
    read_headings=_read_table_headings,
    row=rf"{SPACE}{LINE_END}{MARGIN}(?=\|)",
    cell=r"\|( *+)(?>(?:[^|\r\n\\]|\\++(?![nr]))*)",
)
_INSERT = TableSyntax(
    head=rf"insert into [^\s(]{{1,100}}+{GAP}\(([^()]{{1,{HEADING_CHARS}}}+)\){GAP}values",
    read_headings=lambda _, insert: insert[1].split(","),
    row=rf"(?:\),)?{GAP}(?=\()",
    cell=rf"[(,]({GAP})(?:'[^'\n]{{0,300}}+'?|[\w.$:?%-]{{1,80}}+(?:\([^()\n]{{0,300}}+\))?){GAP}",
)


def find_in_columns(text: FoldedText) -> Iterator[Span]:
    """Yield the span of each secret in a column whose heading names one."""
    for sign, syntax in (("|", _TABLE), ("insert into ", _INSERT)):
        if sign in text.folded:
            yield from _find_in_tables(text, syntax)


def _find_in_tables(text: FoldedText, syntax: TableSyntax) -> Iterator[Span]:
    done = 0
    while head := compile_once(syntax.head).search(text.folded, done):
        headings = syntax.read_headings(text, head)
        names = {column: name for column, each in enumerate(headings) if (name := classify_name(each[-NAME_CHARS:]))}
        done = head.end()
        while names and (row := compile_once(syntax.row).match(text.folded, done)):
            done, column = row.end(), 0
            while cell := compile_once(syntax.cell).match(text.folded, done):
                done = cell.end()
                if column in names and (span := _find_in_cell(text, cell.end(1), names[column])):
                    done = max(done, span[1])  # an unclosed quote runs past its cell
                    yield span
                column += 1
            if not column:
                break


def _find_in_cell(text: FoldedText, at: int, name: SecretName) -> Span | None:
    value = read_value(text, at, IN_CELL)
    if value is None:
        return None
    context = ValueContext.ALONE if value.is_alone or value.quote else ValueContext.PROSE
    return locate_value(text, value) if is_secret(name, value.head, context, is_quoted=bool(value.quote)) else None
