"""Text as Discord measures and renders it, made to be read on a phone."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

MESSAGE_LIMIT = 2000
GRID_WIDTH = 38  # columns of code that a phone shows without wrapping
ZERO_WIDTH = "\u200b"
RULE = "─" * 12


def length(text: str) -> int:
    """In UTF-16 units, the stricter reading of Discord's limits."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


def clip(text: str, limit: int) -> str:
    """`text`, or as much of it as fits `limit` together with an ellipsis."""
    if _fit(text, 0, limit) == len(text):
        return text
    return text[: _whole_glyphs(text, 0, _fit(text, 0, limit - 1))].rstrip() + "…" if limit > 0 else ""


def code_block(text: str, language: str = "") -> str:
    body = re.sub(r"`{3,}", lambda run: ZERO_WIDTH.join(run[0]), text.strip("\r\n"))
    return f"```{language if _LANGUAGE.fullmatch(language) else ''}\n{body or ZERO_WIDTH}\n```"


def inline_code(text: str) -> str:
    """On one line. Nothing gives nothing, since Discord shows empty backticks as they are."""
    line = " ".join(text.strip().splitlines())
    if "`" not in line:
        return f"`{line}`" if line else ""
    return "`` " + re.sub(r"`(?=`)", "`" + ZERO_WIDTH, line) + " ``"


def escape(text: str) -> str:
    """A title or a name as plain text on one line."""
    line = re.sub(r"[\\*_~`|\[\]<]|^[#>+-]", r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"@(?=everyone|here)", "@" + ZERO_WIDTH, re.sub(r"^(\d+)\. ", r"\1\\. ", line))


def _fit(text: str, start: int, room: int) -> int:
    """The furthest end for which `text[start:end]` is at most `room` long."""
    window = text[start : start + max(room, 0)]
    while window and (excess := length(window) - room) > 0:
        window = window[: -((excess + 1) // 2)]
    return start + len(window)


def _whole_glyphs(text: str, start: int, end: int) -> int:
    """`end`, moved back if it would part an accent or an emoji sequence."""
    for cut in range(end, max(start, end - 16), -1):
        after = text[cut]
        is_tail = unicodedata.category(after)[0] == "M" or after == "\u200d" or "\U0001f3fb" <= after <= "\U0001f3ff"
        if not is_tail and text[cut - 1] != "\u200d":
            return cut
    return end


# Splitting. Here and below, no group is possessive, `(?:…)++`: Python gets those wrong before 3.11.5.

_LANGUAGE = re.compile(r"[\w+#.-]{0,20}", re.ASCII)
_OPENING = re.compile(r"^[ \t]*+(`{3,}+)[^`\n]*+$|^(?>(?:[^`\n]|`{1,2}+(?!`))+)(```)[\w+#.-]*+$", re.MULTILINE)
_CLOSING = re.compile(r"(?<!`)(`{3,}+)(?=[ \t\r]*+$)", re.MULTILINE)
_PROSE_BREAKS = [re.compile(pattern) for pattern in (r"\n[ \t\r]*+\n", r"\n", r"(?<=[.!?]) |(?<=[。！？])", r"[ \t]")]
_CODE_BREAKS = [re.compile(r"\n"), re.compile(r"(?<= )")]


@dataclass(frozen=True, slots=True)
class _Fenced:
    whole: str  # as written, and closed
    opening: str
    body: str
    fence: str


def split(text: str, limit: int = MESSAGE_LIMIT) -> list[str]:
    """Messages of at most `limit`, each of which renders by itself.

    A cut depends only on the text before and just after it, so lines added to `text` change no part but the last.
    """
    if limit < 2:
        raise ValueError("The limit must be at least 2, the length of an emoji.")
    parts: list[str] = []
    current = ""
    for block in _blocks(text):
        if isinstance(block, _Fenced) and length(block.opening) + len(block.fence) + 4 <= limit // 2:
            current = _add_code(parts, current, block, limit)
        else:
            current = _add_prose(parts, current, block if isinstance(block, str) else block.whole, limit)
    return [part for part in map(str.strip, [*parts, current]) if part]


def _blocks(text: str) -> Iterator[str | _Fenced]:
    done = 0
    while opening := _OPENING.search(text, done):
        group = 1 if opening[1] else 2
        start, fence = opening.start(group), opening[group]
        yield text[done:start]
        closing = next((run for run in _CLOSING.finditer(text, opening.end()) if len(run[1]) >= len(fence)), None)
        done = closing.end() if closing else len(text)
        body = text[opening.end() + 1 : closing.start() if closing else done].rstrip(" \t").removesuffix("\n")
        whole = text[start:done] if closing else f"{text[start:].rstrip()}\n{fence}"
        yield _Fenced(whole, text[start : opening.end()], body, fence)
    yield text[done:]


def _add_prose(parts: list[str], current: str, prose: str, limit: int) -> str:
    """Appends the parts that fill up, and returns the one still open."""
    text = (current + prose).lstrip()
    start, end, floor = 0, len(text.rstrip()), len(current.strip())
    while (reach := _fit(text, start, limit)) < end:
        cut, _ = _break(text, start, max(start + (reach - start) // 2, floor), reach, _PROSE_BREAKS)
        parts.append(text[start:cut])
        start = cut
        while text[start].isspace():
            start += 1
    return text[start:]


def _add_code(parts: list[str], current: str, block: _Fenced, limit: int) -> str:
    if length(current) + length(block.whole) <= limit:
        return current + block.whole
    if length(current) > limit // 2:
        parts.append(current)
        return _add_code(parts, "", block, limit)
    body, closing = block.body.rstrip(), f"\n{block.fence}"
    reopening = f"{block.opening.split()[0]}\n"
    head, start = f"{current}{block.opening}\n", 0
    while (reach := _fit(body, start, limit - length(head) - len(closing))) < len(body):
        cut, after = _break(body, start, start + (reach - start) // 4, reach, _CODE_BREAKS)
        if body[start:cut].strip() or head != reopening:
            parts.append(head + body[start:cut] + closing)
        head, start = reopening, after
    return head + body[start:] + closing


def _break(text: str, start: int, floor: int, reach: int, breaks: list[re.Pattern[str]]) -> tuple[int, int]:
    """Where a part ends and the next begins: the last break of the best kind between `floor` and `reach`."""
    for pattern in breaks:
        spans = [found.span() for found in pattern.finditer(text, floor, reach + 1) if start < found.start() <= reach]
        if spans:
            return next((span for span in spans[:-40:-1] if _is_outside_markup(text, start, span[0])), spans[-1])
    cut = _whole_glyphs(text, max(start, floor - 1), reach)
    return cut, cut


def _is_outside_markup(text: str, start: int, cut: int) -> bool:
    line = text[max(start, text.rfind("\n", start, cut)) : cut]
    is_paired = line.count("`") % 2 == 0 and line.count("**") % 2 == 0 and line.count("[") <= line.count("]")
    return is_paired or text[cut] == "\n"


# Rewriting what Discord does not render

_FENCE = re.compile(r"(?P<margin>[ \t]*+(?>(?:(?:[-*+]|\d{1,9}[.)]) ++|> ?)*))(?P<fence>`{3,}+|~{3,}+)(?P<info>[^`]*+)")
_CITATION = re.compile(r"(\d+):(\d+):(.+)")
_HEADING = re.compile(r" {0,3}#{4,6} ++(.+)")
_RULE = re.compile(r" {0,3}([-*_])(?>(?: *+\1){2,}) *+")
_TASK = re.compile(r"^([ \t]*+(?:[-*+]|\d{1,9}[.)]) )\[([ xX])\] ")
_PLUS_BULLET = re.compile(r"^([ \t]*+)\+ ")
_TABLE_RULE = re.compile(r":?-+:?")
_CODE_SPAN = r"(?<!`)(?P<ticks>`{1,3}+)(?!`).{1,1000}?(?<!`)(?P=ticks)(?!`)"
_INLINE = re.compile(
    rf"\\.|{_CODE_SPAN}|https?://[^\s<>]++"
    r"|!?\[(?P<label>(?>(?:[^\[\]]|\[[^\[\]]{0,80}+\]){0,300}))\]"
    r"""\((?P<target><[^<>]{1,500}+>|(?>(?:[^\s()]|\([^\s()]{0,80}+\)){1,2000}))(?: "[^"]{0,200}+")?\)"""
    r"|(?<![\w/.~-])__(?P<bold>[^\s_]{1,80}+ [^_]{1,300}+)__(?!\w)"
    r"|(?<![\w/.~-])(?=[\w/.~-]{0,300}?__)(?P<name>[\w/.~-]++(?:\(\))?)"
)


def for_discord(text: str) -> str:
    """An agent's Markdown in the dialect that Discord renders."""
    lines = text.replace("\r\n", "\n").split("\n")
    out: list[str] = []
    at = 0
    while at < len(lines):
        if opening := _FENCE.fullmatch(lines[at]):
            piece, at = _fenced(lines, at, opening)
        elif _starts_table(lines, at):
            piece, at = _table(lines, at)
        else:
            piece, at = _line(lines[at]), at + 1
        out.append(piece)
    return "\n".join(out)


def _fenced(lines: list[str], at: int, opening: re.Match[str]) -> tuple[str, int]:
    margin, fence = opening["margin"], opening["fence"]
    indent = re.compile(rf"^[ \t{'>' * ('>' in margin)}]{{0,{len(margin)}}}")
    closing = re.compile(rf"[ \t]{{0,3}}{fence[0]}{{{len(fence)},}}+\s*")
    body: list[str] = []
    at += 1
    while at < len(lines) and not closing.fullmatch(line := indent.sub("", lines[at])):
        body.append(line)
        at += 1
    caption, language = _caption(opening["info"].strip())
    lead = f"{margin}{caption}".strip() if caption or margin.strip(" \t>") else ""
    return (f"{lead}\n" if lead else "") + code_block("\n".join(body), language), at + 1


def _caption(info: str) -> tuple[str, str]:
    """Discord takes only a language after a fence, where Cursor also names the file and its lines."""
    words = info.split(maxsplit=1) or [""]
    if cited := _CITATION.fullmatch(info) or _CITATION.fullmatch(words[-1]):
        first, last, path = cited.groups()
        place = f"line {first}" if first == last else f"lines {first}–{last}"
        return f"{inline_code(path)}, {place}", path.rpartition(".")[2] if "." in path else ""
    language, _, path = words[0].partition(":")
    return (inline_code(path), language) if _LANGUAGE.fullmatch(language) else (inline_code(info), "")


def _line(line: str) -> str:
    if _RULE.fullmatch(line):
        return RULE
    if heading := _HEADING.fullmatch(line):
        return _bold(heading[1].rstrip().removesuffix(" ####"))
    line = _PLUS_BULLET.sub(r"\1- ", line)
    return _inline(_TASK.sub(lambda task: task[1] + ("☐ " if task[2] == " " else "☑ "), line))


def _bold(text: str) -> str:
    return f"**{_inline(_outside_code(text, r'[*]{2}'))}**"


def _outside_code(text: str, marks: str) -> str:
    """`text` without the marks that stand outside its code spans."""
    return re.sub(rf"{_CODE_SPAN}|{marks}", lambda found: found[0] if found["ticks"] else "", text)


def _inline(text: str) -> str:
    return _INLINE.sub(_rewrite, text)


def _rewrite(found: re.Match[str]) -> str:
    if found["bold"]:
        return f"**{found['bold']}**"
    if name := found["name"]:
        bare = name.rstrip(".-")
        return inline_code(bare) + name[len(bare) :] if bare.strip("_") else name
    if not found["target"]:
        return found[0]
    label, target = found["label"], found["target"].strip("<>")
    if target.startswith(("http://", "https://")):
        return target if label in ("", target) else f"[{label}]({found['target']})"
    if target.startswith(("#", "data:")):
        return _inline(label)
    if re.match(r"[\w\])]", found.string[max(found.start() - 1, 0) : found.start()]):
        return found[0]  # code, as in handlers[name](event)
    path, bare = target.removeprefix("file://"), label.strip("`")
    is_file_name = bare in path and not re.fullmatch(r"[A-Za-z ]+", bare)
    return inline_code(bare or path) if is_file_name else f"{_inline(label)} ({inline_code(path)})"


def _cells(line: str) -> list[str]:
    cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|"))
    if not cells[-1]:
        cells.pop()
    return [re.sub(r"<br ?/?>", "; ", cell.replace("\\|", "|")).strip() for cell in cells]


def _starts_table(lines: list[str], at: int) -> bool:
    if at + 1 >= len(lines) or "|" not in lines[at] or "|" not in lines[at + 1]:
        return False
    rule = _cells(lines[at + 1])
    return bool(rule) and len(rule) == len(_cells(lines[at])) and all(map(_TABLE_RULE.fullmatch, rule))


def _table(lines: list[str], at: int) -> tuple[str, int]:
    end = at + 2
    while end < len(lines) and "|" in lines[end] and not _FENCE.fullmatch(lines[end]):
        end += 1
    header, rule, *rows = map(_cells, lines[at:end])
    return _grid(header, rule, rows) or _listing(header, rows), end


def _grid(header: list[str], rule: list[str], rows: list[list[str]]) -> str | None:
    """None if it would wrap, or hide a link."""
    if len(header) > GRID_WIDTH // 2 or any(len(row) > len(header) or "](" in "".join(row) for row in rows):
        return None
    table = [[_plain(cell) for cell in row] + [""] * (len(header) - len(row)) for row in [header, *rows]]
    widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
    if sum(widths) + 2 * (len(widths) - 1) > GRID_WIDTH:
        return None
    table.insert(1, ["-" * width for width in widths])
    lines = ("  ".join(map(_padded, row, widths, rule)).rstrip() for row in table)
    return code_block("\n".join(lines))


def _plain(cell: str) -> str:
    return re.sub(_CODE_SPAN, lambda span: span[0].strip("`"), _outside_code(cell, r"[*]{2}|\\(?=[*_])"))


def _padded(cell: str, width: int, rule: str) -> str:
    padding = " " * (width - _width(cell))
    return padding + cell if rule.endswith(":") and not rule.startswith(":") else cell + padding


def _width(text: str) -> int:
    visible = (character for character in text if unicodedata.category(character) not in ("Mn", "Cf"))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in visible)


def _listing(header: list[str], rows: list[list[str]]) -> str:
    labels = [_inline(label) for label in header]
    if not rows:
        return " · ".join(labels)
    lines = [f"-# {' · '.join(filter(None, labels))}"] if len(labels) <= 2 and any(labels) else []
    for first, *rest in filter(any, rows):
        title = _bold(first) if first else "—"
        if len(labels) <= 2:
            lines.append(f"- {title}" + "".join(f": {_inline(cell)}" for cell in rest if cell))
            continue
        lines.append(f"- {labels[0]}: {title}" if labels[0] else f"- {title}")
        for column, cell in enumerate(rest, 1):
            label = labels[column] if column < len(labels) else ""
            if cell:
                lines.append(f"  - {label}: {_inline(cell)}" if label else f"  - {_inline(cell)}")
    return "\n".join(lines)
