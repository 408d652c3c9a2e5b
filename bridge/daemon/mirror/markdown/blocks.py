"""Finds a text's blocks with markdown-it, adjusted so that it drops no word and takes linear time.

Its rules for HTML and link definitions are off, so those stay text. So is the one for underlined headings.
"""

import re
from bisect import bisect_right
from dataclasses import dataclass, field

from markdown_it import MarkdownIt, rules_block
from markdown_it.rules_block import StateBlock
from markdown_it.rules_block.table import getLine
from markdown_it.token import Token

MAX_NESTING = 20  # a quote takes one level and a list two; marks nested deeper are text

_LEAVES = ("paragraph_open", "heading_open", "hr", "fence", "code_block", "table")
_PARAGRAPH_STOP = re.compile(r"[ \t>]*+```++[^`]*+$|-# ")


@dataclass(frozen=True, slots=True)
class Block:
    """A block that holds no other. The marks of the lists and quotes around it are its margin."""

    kind: str  # one of markdown-it's token types
    start: int  # its first line
    end: int  # the line after its last
    margin: str  # of its first line
    content: str
    markup: str
    info: str


@dataclass(slots=True)
class _ParseState:
    """What the rules below share during one parse."""

    max_tokens: float
    end: int  # the first line that was not read
    stops: list[int]  # the lines at which a paragraph must end
    offsets: dict[int, int] = field(default_factory=dict)  # where in the text a line's innermost block begins


def find_blocks(lines: list[str], max_tokens: float) -> tuple[list[Block], int]:
    """Return the blocks in order, and the number of lines read, which is all of them unless `max_tokens` ran out."""
    text = "\n".join(lines) + "\n"
    stops = [
        number for number, line in enumerate(lines) if _PARAGRAPH_STOP.match(line) or lines[number - 1][:3] == "-# "
    ]
    shared = _ParseState(max_tokens, len(lines), [*stops, len(lines)])
    tokens: list[Token] = []
    _PARSER.block.parse(text, _PARSER, {"shared": shared}, tokens)
    blocks = []
    for index, token in enumerate(tokens):
        if token.type in _LEAVES and token.map:
            start, end = token.map
            offset = shared.offsets[start]
            margin = text[text.rfind("\n", 0, offset) + 1 : offset]
            content = tokens[index + 1].content if token.type == "heading_open" else token.content
            blocks.append(Block(token.type, start, end, margin, content, token.markup, token.info))
    return blocks, shared.end


def _begin_block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Record where each block begins, and enforce the limits on tokens and nesting. It runs before every block."""
    shared: _ParseState = state.env["shared"]
    if len(state.tokens) > shared.max_tokens:
        shared.end = min(shared.end, start)
        state.line = end
        return True
    shared.offsets[start] = state.bMarks[start] + state.tShift[start]
    if state.level < MAX_NESTING:
        return False
    # At its own limit, markdown-it would skip all that follows.
    state.line = start + 1
    state.push("paragraph_open", "p", 0).map = [start, state.line]
    return True


def _end_quote(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """End a quote at a line without `>`, as Discord does. Looking past such lines can take quadratic time."""
    return silent and state.parentType == "blockquote"


def _end_list(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """End a list once the tokens run out. An empty item begins no block, so `_begin_block` would never see that."""
    return silent and len(state.tokens) > state.env["shared"].max_tokens


def _read_table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Read a table as whole lines. markdown-it would drop a long row's last cells, and pad out every short row."""
    is_table = rules_block.table(state, start, end, True)
    if silent or not is_table:
        return is_table
    parent, state.parentType = state.parentType, "table"
    state.line = start + 2
    while state.line < end and _is_row(state, state.line, end):
        state.line += 1
    state.parentType = parent
    token = state.push("table", "table", 0)
    token.map = [start, state.line]
    token.content = "\n".join(getLine(state, line) for line in range(start, state.line))
    return True


def _is_row(state: StateBlock, line: int, end: int) -> bool:
    if state.sCount[line] < state.blkIndent or "|" not in getLine(state, line):
        return False
    return not any(rule(state, line, end, True) for rule in state.md.block.ruler.getRules("blockquote"))


def _read_indented_fence(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Read a fence that is indented further than CommonMark allows, as agents often write one."""
    if state.sCount[start] - state.blkIndent < 4 or not getLine(state, start).startswith("```"):
        return False
    indent, state.blkIndent = state.blkIndent, state.sCount[start] - 3
    is_fence = rules_block.fence(state, start, end, silent)
    state.blkIndent = indent
    return is_fence


def _read_paragraph(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Read a paragraph, ending it also at an indented fence, and on both sides of a line of small text."""
    stops = state.env["shared"].stops
    last, state.lineMax = state.lineMax, min(state.lineMax, stops[bisect_right(stops, start)])
    rules_block.paragraph(state, start, end, silent)
    state.lineMax = last
    return True


def _build_parser() -> MarkdownIt:
    parser = MarkdownIt("zero", {"maxNesting": MAX_NESTING + 3})
    parser.enable(["table", "code", "fence", "blockquote", "hr", "list", "heading"])
    rules = parser.block.ruler
    rules.at("table", _read_table, {"alt": ["paragraph"]})
    rules.at("paragraph", _read_paragraph)
    rules.before("table", "begin_block", _begin_block)
    rules.before("code", "indented_fence", _read_indented_fence)
    rules.push("end_quote", _end_quote, {"alt": ["blockquote"]})
    rules.push("end_list", _end_list, {"alt": ["list"]})
    for chain in ("", "paragraph", "blockquote", "list"):
        rules.getRules(chain)  # compiled now, so that two threads cannot meet a half-built cache
    return parser


_PARSER = _build_parser()
