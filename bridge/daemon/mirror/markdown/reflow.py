"""Rewrites an agent's Markdown, block by block, in the dialect that Discord renders.

The bridge's own framing passes through: a mention that opens the text, and small text at its top or bottom.
"""

import math
import re
from typing import TYPE_CHECKING

from bridge.daemon.mirror.markdown import LANGUAGE, ZERO_WIDTH, clip, code_block, inline_code, match_text
from bridge.daemon.mirror.markdown.inline import escape_line, render_inline, strip_markup

if TYPE_CHECKING:
    from bridge.daemon.mirror.markdown.blocks import Block

GRID_WIDTH = 38  # columns of code that a phone shows without wrapping
MAX_LABEL_LENGTH = 60  # a longer heading is given once, and not on every row
SHORT_LABEL_LENGTH = 20

_PIPE = re.compile(r"(?<!\\)\|")
_CODE = re.compile(r"`[^`]*+`")
_CODE_OR_BREAK = re.compile(r"(`[^`]*+`)|<br ?/?>")

RULE = "─" * 12

# How much `reflow_start` reads. Each is at least twice what four posts of real text need.
MAX_REFLOW_CHARACTERS = 80_000
MAX_VISIBLE_CHARACTERS = 16_000  # those that are neither white space nor an inline image's data
MAX_REFLOW_TOKENS = 6_000  # markdown-it's; a list item takes five

_START = re.compile(rf"(?>(?:\s*+(?:;base64,[A-Za-z0-9+/=]*+|\S)){{0,{MAX_VISIBLE_CHARACTERS}}})\s*+")
_MENTION = re.compile(r"<@\d+> |-# 🧑 <@\d+>, ")  # as a ping or a prompt's heading opens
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
        shown = shown.replace("\\<@", "<@", 1)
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
            table = _render_table(block.content.split("\n"), is_quoted)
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


# Discord renders no table, so a narrow one becomes a grid in a code block, and a wide one a list.


def _render_table(lines: list[str], is_quoted: bool) -> str:
    """Render a table as a grid if it is narrow, else as a list. A grid would leave a quote, so none goes in one."""
    rule = _read_cells(lines[1], len(lines[1]))
    header, *rows = (_read_cells(line, len(rule)) for line in [lines[0], *lines[2:]])
    grid = None if is_quoted else _draw_grid(header, rule, rows)
    return grid or _list_rows(header, rows)


def _read_cells(line: str, max_cells: int) -> list[str]:
    """Split a row into cells. If it has too many, a pipe was left unescaped: in code, or else in the last cell."""
    line = line.strip().removeprefix("|")
    if line.endswith("|") and not line.endswith("\\|"):
        line = line[:-1]
    if len(_PIPE.findall(line)) >= max_cells:
        line = _CODE.sub(lambda code: _PIPE.sub(r"\\|", code[0]), line)
    cells = _PIPE.split(line, max_cells - 1) if max_cells > 1 else [line]
    return [_CODE_OR_BREAK.sub(lambda found: found[1] or "; ", cell).replace("\\|", "|").strip() for cell in cells]


def _draw_grid(header: list[str], rule: list[str], rows: list[list[str]]) -> str | None:
    """Draw a table in a code block, or return None if that would wrap, or hide a link."""
    from rich.cells import cell_len  # loaded by the first table, which spares every command's start

    table: list[list[str]] = []
    widths = [0] * len(rule)
    for row in [header, *rows]:
        table.append([strip_markup(cell) for cell in row])
        for column, cell in enumerate(table[-1]):
            widths[column] = max(widths[column], cell_len(cell))
        if sum(widths) + 2 * (len(widths) - 1) > GRID_WIDTH or any("](" in cell for cell in row):
            return None
    table.insert(1, ["-" * width for width in widths])

    def pad(cell: str, width: int, dashes: str) -> str:
        padding = " " * (width - cell_len(cell))
        return padding + cell if dashes.endswith(":") and not dashes.startswith(":") else cell + padding

    return code_block("\n".join("  ".join(map(pad, row, widths, rule)).rstrip() for row in table))


def _list_rows(header: list[str], rows: list[list[str]]) -> str:
    rows = [row for row in rows if any(row)]
    headings = " · ".join(filter(None, map(render_inline, header)))
    if not rows:
        return headings
    is_pairs = len(header) <= 2
    used = {0} | {column for row in rows for column, cell in enumerate(row) if cell}
    is_unsaid = any(len(name) > MAX_LABEL_LENGTH or (name and column not in used) for column, name in enumerate(header))
    lines = [f"-# {headings}"] if headings and (is_pairs or is_unsaid) else []
    labels = [_make_label(name) for name in header]
    for first, *rest in rows:
        title = render_inline(first, is_bold=True) or "—"
        if is_pairs:
            lines.append(f"- {title}" + "".join(f": {render_inline(cell)}" for cell in rest if cell))
        else:
            lines.append(f"- {labels[0]}{title}")
            lines += (f"  - {labels[column]}{render_inline(cell)}" for column, cell in enumerate(rest, 1) if cell)
    return "\n".join(lines)


def _make_label(heading: str) -> str:
    if len(heading) > MAX_LABEL_LENGTH:
        return escape_line(clip(strip_markup(heading), SHORT_LABEL_LENGTH)) + ": "
    return f"{render_inline(heading)}: " if heading else ""
