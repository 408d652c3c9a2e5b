"""Puts a chat's text into a Markdown file so that it stays text: it holds no HTML, and fetches and swallows nothing.

Renderers disagree about odd input, so nothing odd is passed on. Each code block is written afresh with one margin on
all its lines, and each backtick or link that is not plainly whole within its line is escaped.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from bridge.history.export import text
from bridge.history.export.code_blocks import TABLE_RULE, CodeBlock, ProseLine, continuation_margin, split_code
from bridge.history.export.references import citation, file_link

_OWN_HEADING_LEVELS = 3  # a chat's headings go below the export's

_BACKTICKS = re.compile(r"`+")
_MARKUP = re.compile(r"[\\`*\[\]<>|#&~]|(?<![^\W_])_|_(?![^\W_])")
_HEADING = re.compile(r"#{1,6}(?=[ \t]|$)")
_UNDERLINE = re.compile(r"[ >]*+(?:-++|=++)[ \t]*+")
_SAFE_LINK = re.compile(r"(?:https?://|mailto:|#)[^\\]*", re.IGNORECASE)
_BARE_URL = re.compile(r"(?:://|www\.)\S*$")
_INLINE = re.compile(
    r"""(?=[\\`<!\[\]~])(?:
      (?P<escaped>\\[^<])
    | (?P<span>(?P<ticks>`{1,20}+)(?!`).{1,2000}?(?<!`)(?P=ticks)(?!`))
    | (?P<autolink><https?://[^\s<>`|]{1,2000}+>)
    | (?P<image>!)?\[(?P<label>(?>(?:\\.|[^\[\]\\]){0,500}))\]
      \((?:<(?P<spaced>[^<>`]{1,2000}+)>|(?P<url>(?>(?:[^\s()<`]|\([^\s()<`]{0,200}+\)){1,2000})))
      (?:\ "[^"<`\\]{0,200}+")?\)
    | (?P<tag>\\<|<(?![=-]?\s))
    | `+ | ~{3,} | \][(:]
    )""",
    re.VERBOSE,
)


def escaped_line(value: str) -> str:
    """Return the value as one line of Markdown in which no character has a meaning."""
    return _MARKUP.sub(r"\\\g<0>", text.one_line(value, 1000))


def code_span(value: str) -> str:
    """Return the value as one line of inline code, or "" if it is blank."""
    value = text.one_line(value, 1000)
    ticks, pad = _enclosing_backticks(value, 1), " " if "`" in value else ""
    return f"{ticks}{pad}{value}{pad}{ticks}" if value else ""


def fenced(value: str, language: str = "") -> str:
    """Return the value as a code block, with a fence that nothing in it can close."""
    value = text.printable(value).removesuffix("\n")  # first, or dropping an escape could join two runs of backticks
    ticks = _enclosing_backticks(value, 3)
    return f"{ticks}{language}\n{value}\n{ticks}"


def quoted(value: str, workspace: str | None) -> str:
    """Return a chat's Markdown, made safe, as a block quote."""
    return "> " + safe_markdown(value, workspace).replace("\n", "\n> ")


def safe_markdown(value: str, workspace: str | None) -> str:
    """Make a prompt, reply or thought safe, keeping its emphasis, lists, tables, code and web links."""
    return "\n".join(_safe_lines(text.printable(value).rstrip(), workspace)).strip("\n")


def _safe_lines(value: str, workspace: str | None) -> Iterator[str]:
    is_in_table, is_after_gap = False, True
    for block, following in pairwise([*split_code(value), ProseLine("", "")]):
        if isinstance(block, CodeBlock):
            written = list(_code_block(block, workspace))
            yield from written[1:] if is_after_gap and not written[0] else written
            is_after_gap = False
            continue
        below = following.margin + following.text if isinstance(following, ProseLine) else ""
        is_after_gap = not (block.text or block.margin.strip())
        if is_after_gap:
            is_in_table = False
        elif "|" in block.text and TABLE_RULE.fullmatch(below):
            is_in_table = True
        yield block.margin + _safe_inline(_demote_heading(block.text), workspace, is_in_table)
        if not is_after_gap and _UNDERLINE.fullmatch(below):
            yield ""  # or the dashes would make a heading of this line


def _demote_heading(line: str) -> str:
    if not (heading := _HEADING.match(line)):
        return line
    if not line.strip("# \t"):
        return f"\\{line}"
    return "#" * min(heading.end() + _OWN_HEADING_LEVELS, 6) + line[heading.end() :]


def _code_block(block: CodeBlock, workspace: str | None) -> Iterator[str]:
    margin, place = continuation_margin(block.margin), citation(block.info)
    if margin != block.margin:
        yield from ("", block.margin.rstrip())  # a list item that starts with its code
    elif place:
        yield ""
    if place:
        yield margin + code_span(place.label(workspace))
    if "    " in margin:
        yield ""  # so deep a fence could otherwise go on with the paragraph above
    language = place.language if place else re.sub("[`|]", "", block.info)
    yield margin + fenced(block.code + "\n", language).replace("\n", "\n" + margin)


def _safe_inline(line: str, workspace: str | None, is_in_table: bool) -> str:
    def replace(found: re.Match[str]) -> str:
        if found["escaped"] or found["autolink"]:
            return found[0]
        if found["tag"]:
            return "&lt;"
        if found["span"]:
            return _space_apart(found[0], found)
        if found["label"] is not None:
            return _safe_link(found, _safe_inline(found["label"], workspace, is_in_table), workspace)
        return f"]\\{found[0][1]}" if found[0][0] == "]" else "".join(f"\\{mark}" for mark in found[0])

    def replace_in_cell(found: re.Match[str]) -> str:
        """Also escape bars, since a table is cut into cells before its code spans are read."""
        return re.sub(r"(?<!\\)\|", r"\|", replace(found))

    return _INLINE.sub(replace_in_cell if is_in_table else replace, line)


def _safe_link(found: re.Match[str], label: str, workspace: str | None) -> str:
    """Rewrite a link. One to a file would lead nowhere from the export, so it becomes the file's name."""
    url, lead = found["url"] or found["spaced"].replace(" ", "%20"), "Image: " if found["image"] else ""
    if _SAFE_LINK.fullmatch(url):
        return f"{lead}[{label or escaped_line(url)}]({url})"
    if not (place := file_link(url)):
        return f"{lead}\\[{label}\\]({escaped_line(url)})"
    name = code_span(place.label(workspace))
    words = name if place.is_named_by(found["label"]) else f"{label} ({name})"
    return _space_apart(lead + words, found, is_new=True)


def _space_apart(words: str, found: re.Match[str], *, is_new: bool = False) -> str:
    """Keep backticks from running into others, or into an address that GitHub would make a link of."""
    line, start, end = found.string, found.start(), found.end()
    before = line[max(start - 500, 0) : start]
    is_joined = before[-1:].strip() and (before.endswith("`") or _BARE_URL.search(before.rpartition(" ")[2]))
    if is_joined:
        words = " " + words
    if is_new and line.startswith(("`", "["), end):
        words += " "
    return words


def _enclosing_backticks(value: str, minimum: int) -> str:
    longest = max(map(len, _BACKTICKS.findall(value))) if "`" in value else 0
    return "`" * max(minimum, longest + 1)
