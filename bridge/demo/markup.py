"""A message's Discord markup as styled lines, much as Discord's client would show it."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime

from markdown_it import MarkdownIt
from rich.syntax import Syntax
from rich.text import Text

from bridge.daemon.wording import counted
from bridge.history.export.text import printable

QUOTE = "▎ "
MENTION = "bold bright_blue"
_INLINE = MarkdownIt("zero").enable(["emphasis", "strikethrough", "backticks", "escape", "link", "autolink"])
_INLINE.disable("text_join")  # an escaped "<" must not begin a mention
_STYLES = {"**": "bold", "*": "italic", "_": "italic", "__": "underline", "~~": "strike"}
_CODE = re.compile(r"^[ \t]*(`{3,})([\w+#.-]*)\n(.*?)\n?[ \t]*\1[ \t]*$\n?", re.MULTILINE | re.DOTALL)
_LINE = re.compile(r"(> ?)?(-# |#{1,3} | *[-*] )?(.*)")
_TAG = re.compile(r"(<[@#]!?\d{1,20}>|<t:\d{1,10}(?::[tTdDfFR])?>)")
_DATES = {"t": "%H:%M", "T": "%H:%M:%S", "d": "%Y-%m-%d", "D": "%d %B %Y", "f": "%d %B %Y %H:%M"}
_UNITS = {"year": 365 * 86400, "month": 30 * 86400, "day": 86400, "hour": 3600, "minute": 60, "second": 1}


def render(content: str, names: Mapping[int, str], now: float) -> list[Text]:
    """Render Discord's markup for the terminal. `names` has the users and channels that may be mentioned, by id."""
    content, lines, position = printable(content).expandtabs(4), list[Text](), 0
    for block in _CODE.finditer(content):
        lines += [_line(line, names, now) for line in content[position : block.start()].splitlines()]
        code = Syntax("", block[2] or "text", theme="ansi_dark").highlight(block[3])
        code.justify = None
        lines += [Text("  ") + line for line in code.split()]
        position = block.end()
    return lines + [_line(line, names, now) for line in content[position:].splitlines()]


def _line(line: str, names: Mapping[int, str], now: float) -> Text:
    parts = _LINE.match(line)
    assert parts
    quote, mark, rest = parts.groups("")
    style = "dim" if mark == "-# " else "bold" if mark.startswith("#") else ""
    bullet = f"{mark[:-2]}• " if mark and not style else ""
    return Text.assemble((QUOTE if quote else "", "dim"), bullet, *_spans(rest, names, now), style=style)


def _spans(line: str, names: Mapping[int, str], now: float) -> Iterator[tuple[str, str]]:
    styles: list[str] = []
    for token in _INLINE.parseInline(line)[0].children or ():
        if token.nesting > 0:
            styles.append(_STYLES.get(token.markup, "underline blue"))
        elif token.nesting < 0:
            styles.pop()
        elif token.type == "code_inline":
            yield token.content, " ".join([*styles, "cyan"])
        else:
            for index, piece in enumerate(_TAG.split(token.content)):
                words, style = _tag(piece, names, now) if index % 2 else (printable(piece), "")
                yield words, " ".join([*styles, style]).strip()


def _tag(tag: str, names: Mapping[int, str], now: float) -> tuple[str, str]:
    if tag[1] != "t":
        return tag[1] + printable(names.get(int(tag.strip("<@#!>")), "unknown")), MENTION
    seconds, _, form = tag[3:-1].partition(":")
    if form != "R":
        return datetime.fromtimestamp(int(seconds)).strftime(_DATES.get(form, _DATES["f"])), ""
    distance = int(abs(now - int(seconds)))
    span = next((counted(distance // size, unit) for unit, size in _UNITS.items() if distance >= size), "")
    return "just now" if not span else f"{span} ago" if int(seconds) < now else f"in {span}", ""
