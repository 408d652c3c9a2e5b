"""Turns chat text into HTML that can neither run nor fetch anything."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pygments
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments import lexers
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.util import ClassNotFound

from bridge.export.text import printable

HIGHLIGHT_LIMIT = 30_000  # characters; Pygments is slow, and slower still on odd input
PROSE_LIMIT = 200_000
_HUNK = re.compile(r"@@ -(\d{1,9})\S* \+(\d{1,9})")
_FORMATTER = HtmlFormatter(nowrap=True)


class DiffRow(NamedTuple):
    kind: str  # add, del, same or hunk
    number: int | None
    html: Markup


def is_web_link(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def prose(text: str) -> Markup:
    if len(text) > PROSE_LIMIT:
        return Markup("<pre>{}</pre>").format(printable(text))
    return Markup(_MARKDOWN.render(printable(text)))


def code(text: str, language: str = "") -> Markup:
    """`language` is a name, or a file's path."""
    text = printable(text).removesuffix("\n")
    lexer = _lexer(re.split(r"[/\\]", language)[-1][-60:]) if language and len(text) <= HIGHLIGHT_LIMIT else None
    if lexer:
        coloured = pygments.highlight(text + "\n", lexer, _FORMATTER).removesuffix("\n")
        if coloured.count("\n") == text.count("\n"):  # a few lexers have their own idea of a line
            return Markup(coloured)
    return escape(text)


def diff_rows(diff: str, path: str) -> Iterator[DiffRow]:
    """A unified diff's lines, numbered, and coloured in the file's own language."""
    lines = [printable(line.replace("\r", "")) for line in diff.removesuffix("\n").split("\n")]
    lines = lines[next((index for index, line in enumerate(lines) if line.startswith("@@")), 0) :]
    source = "".join(f"{'' if line.startswith(('@@', chr(92))) else line[1:]}\n" for line in lines)
    old = new = 0
    for line, html in zip(lines, code(source, path).split("\n"), strict=True):
        if line.startswith(("@@", "\\")):
            if hunk := _HUNK.match(line):
                old, new = int(hunk[1]), int(hunk[2])
            yield DiffRow("hunk", None, escape(line))
            continue
        kind = {"+": "add", "-": "del"}.get(line[:1], "same")
        yield DiffRow(kind, old if kind == "del" else new, html)
        old += kind != "add"
        new += kind != "del"


@lru_cache(maxsize=256)
def _lexer(name: str) -> Lexer | None:
    try:
        find = lexers.get_lexer_for_filename if "." in name else lexers.get_lexer_by_name
        found = find(name, stripnl=False)
    except ClassNotFound:
        return None
    return None if "raw" in found.aliases or found.name == "Raw token data" else found


def _highlight(text: str, language: str, _attributes: str) -> str:
    # Cursor cites code as ```12:20:src/app.py
    return str(code(text, language.rpartition(":")[2]))  # as Markup, it would escape the tags put round it


def _image(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    return str(escape(f"![{tokens[index].content}]({tokens[index].attrGet('src')})"))


def _link(renderer: Any, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    tokens[index].attrs.update(rel="noreferrer noopener", target="_blank")
    return str(renderer.renderToken(tokens, index, options, env))


def _cell(renderer: Any, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    if style := tokens[index].attrs.pop("style", None):  # the page's policy forbids inline styles
        tokens[index].attrSet("class", str(style).removeprefix("text-align:"))
    return str(renderer.renderToken(tokens, index, options, env))


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return is_web_link(url)


_MARKDOWN = _Markdown("js-default", {"html": False, "breaks": True, "highlight": _highlight})
_MARKDOWN.add_render_rule("image", _image)
_MARKDOWN.add_render_rule("link_open", _link)
_MARKDOWN.add_render_rule("th_open", _cell)
_MARKDOWN.add_render_rule("td_open", _cell)
_MARKDOWN.render("*a*")  # builds the rule caches now, since two threads must not
