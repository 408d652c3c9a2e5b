"""Discord renders no table, so a narrow one becomes a grid in a code block, and a wide one a list."""

import re

from bridge.daemon.mirror.markdown.inline import escape_line, render_inline, strip_markup
from bridge.daemon.mirror.markdown.text import clip, code_block

GRID_WIDTH = 38  # columns of code that a phone shows without wrapping
MAX_LABEL_LENGTH = 60  # a longer heading is given once, and not on every row
SHORT_LABEL_LENGTH = 20

_PIPE = re.compile(r"(?<!\\)\|")
_CODE = re.compile(r"`[^`]*+`")
_CODE_OR_BREAK = re.compile(r"(`[^`]*+`)|<br ?/?>")


def render_table(lines: list[str], is_quoted: bool) -> str:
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
