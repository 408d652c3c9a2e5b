"""Puts a chat's text into a Markdown file so that it stays text: it holds no HTML, and fetches and swallows nothing.

Renderers disagree about odd input, so nothing odd is passed on. Each code block is written afresh with one margin on
all its lines, and each backtick or link that is not plainly whole within its line is escaped.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from bridge.export import text
from bridge.export.code_blocks import TABLE_RULE, CodeBlock, Line, continued, split_code
from bridge.export.references import citation, file_link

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


def plain(value: str) -> str:
    """One line in which no character means anything."""
    return _MARKUP.sub(r"\\\g<0>", text.one_line(value, 1000))


def code(value: str) -> str:
    value = text.one_line(value, 1000)
    ticks, pad = _ticks(value, 1), " " if "`" in value else ""
    return f"{ticks}{pad}{value}{pad}{ticks}" if value else ""


def fenced(value: str, language: str = "") -> str:
    value = text.printable(value).removesuffix("\n")  # first, or dropping an escape could join two runs of backticks
    ticks = _ticks(value, 3)
    return f"{ticks}{language}\n{value}\n{ticks}"


def quoted(value: str, workspace: str | None) -> str:
    return "> " + prose(value, workspace).replace("\n", "\n> ")


def prose(value: str, workspace: str | None) -> str:
    """A prompt, reply or thought, with its emphasis, lists, tables, code and web links."""
    return "\n".join(_blocks(text.printable(value).rstrip(), workspace)).strip("\n")


def _blocks(value: str, workspace: str | None) -> Iterator[str]:
    is_in_table, is_after_gap = False, True
    for block, following in pairwise([*split_code(value), Line("", "")]):
        if isinstance(block, CodeBlock):
            written = list(_code_block(block, workspace))
            yield from written[1:] if is_after_gap and not written[0] else written
            is_after_gap = False
            continue
        below = following.margin + following.text if isinstance(following, Line) else ""
        is_after_gap = not (block.text or block.margin.strip())
        is_in_table = not is_after_gap and (is_in_table or bool("|" in block.text and TABLE_RULE.fullmatch(below)))
        yield block.margin + _inline(_lowered(block.text), workspace, is_in_table)
        if not is_after_gap and _UNDERLINE.fullmatch(below):
            yield ""  # or the dashes would make a heading of this line


def _lowered(line: str) -> str:
    if not (heading := _HEADING.match(line)):
        return line
    return (
        ("#" * min(heading.end() + _OWN_HEADING_LEVELS, 6) + line[heading.end() :])
        if line.strip("# \t")
        else f"\\{line}"
    )


def _code_block(block: CodeBlock, workspace: str | None) -> Iterator[str]:
    margin, place = continued(block.margin), citation(block.info)
    if margin != block.margin:
        yield from ("", block.margin.rstrip())  # a list item that starts with its code
    elif place:
        yield ""
    if place:
        yield margin + code(place.label(workspace))
    if "    " in margin:
        yield ""  # so deep a fence could otherwise go on with the paragraph above
    language = place.language if place else re.sub("[`|]", "", block.info)
    yield margin + fenced(block.code + "\n", language).replace("\n", "\n" + margin)


def _inline(line: str, workspace: str | None, is_in_table: bool) -> str:
    def replace(found: re.Match[str]) -> str:
        if found["escaped"] or found["autolink"]:
            return found[0]
        if found["tag"]:
            return "&lt;"
        if found["span"]:
            return _apart(found[0], found)
        if found["label"] is not None:
            return _link(found, _inline(found["label"], workspace, is_in_table), workspace)
        return f"]\\{found[0][1]}" if found[0][0] == "]" else "".join(f"\\{mark}" for mark in found[0])

    def replace_in_cell(found: re.Match[str]) -> str:
        """A table is cut into cells before its code spans are read."""
        return re.sub(r"(?<!\\)\|", r"\|", replace(found))

    return _INLINE.sub(replace_in_cell if is_in_table else replace, line)


def _link(found: re.Match[str], label: str, workspace: str | None) -> str:
    """A link to a file would lead nowhere from the export, so it becomes the file's name."""
    url, lead = found["url"] or found["spaced"].replace(" ", "%20"), "Image: " if found["image"] else ""
    if _SAFE_LINK.fullmatch(url):
        return f"{lead}[{label or plain(url)}]({url})"
    if not (place := file_link(url)):
        return f"{lead}\\[{label}\\]({plain(url)})"
    name = code(place.label(workspace))
    words = name if place.is_named_by(found["label"]) else f"{label} ({name})"
    return _apart(lead + words, found, is_new=True)


def _apart(words: str, found: re.Match[str], *, is_new: bool = False) -> str:
    """Keep backticks from running into others, or into an address that GitHub would make a link of."""
    line, start, end = found.string, found.start(), found.end()
    before = line[max(start - 500, 0) : start]
    is_joined = before[-1:].strip() and (before.endswith("`") or _BARE_URL.search(before.rpartition(" ")[2]))
    return " " * bool(is_joined) + words + " " * (is_new and line.startswith(("`", "["), end))


def _ticks(value: str, least: int) -> str:
    longest = max(map(len, _BACKTICKS.findall(value))) if "`" in value else 0
    return "`" * max(least, longest + 1)
