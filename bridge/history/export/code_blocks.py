"""Splits a chat's Markdown into lines of prose and blocks of code, in one pass.

It is more forgiving than CommonMark, as agents are: a fence counts at any indent, and one left open ends with the text.
A full parser would take most of an export's time, and quadratic time on some quotes.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_LIST_MARK = re.compile(r"(?:[-+*]|\d{1,9}[.)])(?= |$)")
# The indents, quote marks and list marks that a line starts with.
_MARGIN = re.compile(r"(?>(?:[ \t>]|(?:[-+*]|\d{1,9}[.)])(?=[ \t]|$))*)")
TABLE_RULE = re.compile(r"[ >:|]*+-[ :|-]*+")  # the line under a table's head

_OPENING = re.compile(r"(`{3,}+(?!.*`)|~{3,}+)(.*)")
_INDENT = "    "
_MAX_MARGIN = 60  # a block's margin is repeated on all its lines, so a wider one is dropped


class ProseLine(NamedTuple):
    """A line outside any code block, split after its indents, quote marks and list marks."""

    margin: str  # with no tabs
    text: str


class CodeBlock(NamedTuple):
    """A fenced or indented block of code."""

    margin: str  # of the opening fence, with no tabs
    info: str  # what follows the opening fence
    code: str


def split_code(text: str) -> Iterator[ProseLine | CodeBlock]:
    """Yield the text's lines of prose and blocks of code, in order."""
    lines = text.split("\n")
    at, is_in_list, follows_blank = 0, False, True
    while at < len(lines):
        line = _split_margin(lines[at])
        is_indented = line.margin.startswith(_INDENT) and not is_in_list
        if follows_blank and line.text and not line.margin:
            is_in_list = False
        elif line.margin.strip(" >") and not is_indented:
            is_in_list = True
        if opening := _OPENING.match(line.text):
            code, at = _read_fenced(lines, at + 1, line.margin, opening[1])
            margin = line.margin.lstrip() if is_indented else line.margin
            yield CodeBlock(margin if len(margin) <= _MAX_MARGIN else "", opening[2].strip(), code)
        elif is_indented and follows_blank and line.text:
            code, at = _read_indented(lines, at)
            yield CodeBlock("", "", code)
        else:
            at += 1
            yield line
        follows_blank = not (line.text or line.margin.strip())


def continuation_margin(margin: str) -> str:
    """Return the margin of the lines that go on from one with this margin."""
    return _LIST_MARK.sub(lambda mark: " " * len(mark[0]), margin)


def _split_margin(written: str) -> ProseLine:
    margin = _MARGIN.match(written)
    end = margin.end() if margin else 0
    return ProseLine(written[:end].expandtabs(4), written[end:])


def _read_fenced(lines: list[str], start: int, margin: str, marks: str) -> tuple[str, int]:
    """Return the code, and the number of the line after its closing fence. A fence in a quote ends with the quote."""
    depth, indent = margin.count(">"), len(margin.rpartition(">")[2])
    quotes = re.compile(rf"(?:[ \t]*+>){{{depth}}}")
    code: list[str] = []
    for at in range(start, len(lines)):
        if not (quoted := quotes.match(lines[at])):
            return "\n".join(code), at
        line = lines[at][quoted.end() :]
        words = line.lstrip(" \t")
        lead = line[: len(line) - len(words)].expandtabs(4)
        if words.startswith(marks) and not words.rstrip().strip(marks[0]) and len(lead) < indent + len(_INDENT):
            return "\n".join(code), at + 1
        code.append(line[indent:] if line.startswith(" " * indent) else lead[indent:] + words)
    return "\n".join(code), len(lines)


def _read_indented(lines: list[str], start: int) -> tuple[str, int]:
    end = start + 1
    for at in range(end, len(lines)):
        if lines[at].strip():
            if not lines[at][:4].expandtabs(4).startswith(_INDENT):
                break
            end = at + 1
    return "\n".join(line.expandtabs(4)[len(_INDENT) :] for line in lines[start:end]), end
