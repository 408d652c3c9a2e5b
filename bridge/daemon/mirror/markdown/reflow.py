"""Rewrites an agent's Markdown, block by block, in the dialect that Discord renders.

The bridge's own framing passes through: a mention that opens the text, and small text at its top or bottom.
"""

import math
import re
from typing import TYPE_CHECKING

from bridge.daemon.mirror.markdown.inline import escape_line, render_inline
from bridge.daemon.mirror.markdown.tables import render_table
from bridge.daemon.mirror.markdown.text import LANGUAGE, ZERO_WIDTH, code_block, inline_code, match_text

if TYPE_CHECKING:
    from bridge.daemon.mirror.markdown.blocks import Block

RULE = "─" * 12

# How much `reflow_start` reads. Each is at least twice what four posts of real text need.
MAX_REFLOW_CHARACTERS = 80_000
MAX_VISIBLE_CHARACTERS = 16_000  # those that are neither white space nor an inline image's data
MAX_REFLOW_TOKENS = 6_000  # markdown-it's; a list item takes five

_START = re.compile(rf"(?>(?:\s*+(?:;base64,[A-Za-z0-9+/=]*+|\S)){{0,{MAX_VISIBLE_CHARACTERS}}})\s*+")
_MENTION = re.compile(r"<@\d+> ")
_OUR_SYNTAX = re.compile(r"\A\\|\\(?=<(?:t:|#)\d)")  # the escapes of small text, and of times and channels in it
_CITATION = re.compile(r"(\d+):(\d+):(.+)")
_TASK = re.compile(r"^([ \t]*+(?:[-*+]|\d{1,9}[.)]) )\[([ xX])\] ")
_PLUS_BULLET = re.compile(r"^([ \t]*+)\+ ")


def for_discord(text: str) -> str:
    """Rewrite all of a Markdown text for Discord, in time and space that grow in step with it."""
    return _reflow(text, math.inf)[0]


def reflow_start(text: str) -> tuple[str, bool]:
    """Rewrite as much of a Markdown text as a bounded effort allows. Return that, and whether it is all of it."""
    start = match_text(_START, text[:MAX_REFLOW_CHARACTERS])
    shown, is_whole = _reflow(start, MAX_REFLOW_TOKENS)
    return shown, is_whole and not text[len(start) :].strip()


def _reflow(text: str, max_tokens: float) -> tuple[str, bool]:
    from bridge.daemon.mirror.markdown.blocks import find_blocks  # loads markdown-it, which most commands never need

    lines = text.replace("\r\n", "\n").split("\n")
    blocks, end = find_blocks(lines, max_tokens)
    framing = _find_framing(lines)
    out: list[str] = []
    done = 0
    for block in blocks:
        out += map(_render_margin, lines[done : block.start])
        out.append(_render_block(block, lines[block.start : block.end], block.start in framing))
        done = block.end
    out += map(_render_margin, lines[done:end])
    shown = "\n".join(out)
    if _MENTION.match(text):
        shown = shown.removeprefix("\\")
    return shown, end == len(lines)


def _find_framing(lines: list[str]) -> set[int]:
    """Return the numbers of the lines of small text that nothing else comes before, or after."""
    body = [number for number, line in enumerate(lines) if line.strip() and not line.startswith("-# ")] or [0]
    edges = [*range(body[0]), *range(body[-1], len(lines))]
    return {number for number in edges if lines[number].startswith("-# ")}


def _render_margin(margin: str) -> str:
    """Rewrite the marks of lists and quotes. In Discord, `>>> ` would quote all that follows, and `>` nothing."""
    if not margin:
        return margin
    margin = _PLUS_BULLET.sub(r"\1- ", margin).replace(">>>", "\\>>>", 1)
    return "> " if margin == ">" else margin


def _render_block(block: "Block", lines: list[str], is_framing: bool) -> str:
    margin, is_quoted = _render_margin(block.margin), ">" in block.margin
    match block.kind:
        case "hr":
            return margin + RULE
        case "heading_open":
            return margin + _render_heading(block.markup, block.content)
        case "table":
            table = render_table(block.content.split("\n"), is_quoted)
            if is_quoted:
                table = "> " + table.replace("\n", "\n> ")
            return _add_lead(margin, "", table)
        case "fence" if not (is_quoted and block.markup.startswith("~")):
            caption, language = _read_fence_info(block.info.strip(), bool(block.content.strip()))
            return _add_lead(margin, caption, code_block(block.content, language))
        case "code_block" if not is_quoted:
            return _add_lead(margin, "", code_block(block.content))
        case "fence" | "code_block":  # pasted into a prompt, which stays in its quote
            return "\n".join(_render_margin(marks) + escape_line(line) for marks, line in _split_margins(block, lines))
        case _:
            return _render_paragraph(block, lines, is_framing)


def _split_margins(block: "Block", lines: list[str]) -> list[tuple[str, str]]:
    """Return the margin and the text of each of a block's lines."""
    parted = [(block.margin, lines[0][len(block.margin) :])]
    for line in lines[1:]:
        text = line.split(">", block.margin.count(">"))[-1].lstrip(" \t")
        parted.append((line[: len(line) - len(text)], text))
    return parted


def _render_paragraph(block: "Block", lines: list[str], is_framing: bool) -> str:
    margins, texts = zip(*_split_margins(block, lines), strict=True)
    shown = render_inline("\n".join(texts))
    if is_framing:
        return _OUR_SYNTAX.sub("", shown)
    joined = (_render_margin(margin) + text for margin, text in zip(margins, shown.split("\n"), strict=True))
    return "\n".join(_TASK.sub(lambda task: task[1] + ("☐ " if task[2] == " " else "☑ "), line) for line in joined)


def _render_heading(hashes: str, text: str) -> str:
    if len(hashes) > 3:
        return render_inline(text, is_bold=True) or hashes
    words = render_inline(text)
    # Discord drops the last character of "C#", and makes the next line the text of a heading that has none.
    return f"{hashes} {words}{ZERO_WIDTH * words.endswith('#')}" if words.strip() else f"\\{hashes}"


def _add_lead(margin: str, caption: str, body: str) -> str:
    """Put a list's marker and a caption on a line above code or a table, which must start at the left edge."""
    lead = f"{margin}{caption}".strip() if caption or margin.strip(" \t>") else ""
    return f"{lead}\n{body}" if lead else body


def _read_fence_info(info: str, has_code: bool) -> tuple[str, str]:
    """Return a fence's caption and language. Discord takes only the language, where Cursor also names the file."""
    word, rest = [*info.split(maxsplit=1), "", ""][:2]
    if cited := _CITATION.fullmatch(info) or (LANGUAGE.fullmatch(word) and _CITATION.fullmatch(rest)):
        first, last, path = cited.groups()
        place = f"line {first}" if first == last else f"lines {first}–{last}"
        return f"{inline_code(path)}, {place}", path.rpartition(".")[2] if "." in path else ""
    language, _, path = word.partition(":")
    if has_code and LANGUAGE.fullmatch(language) and (path or not rest):
        return inline_code(f"{path} {rest}"), language
    return inline_code(info), language if rest else ""
