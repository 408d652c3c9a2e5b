"""Turns chat text into HTML that can neither run nor fetch anything."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pygments
from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments import lexers
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.util import ClassNotFound

from bridge.history.export.names import shorten
from bridge.history.export.references import FileReference, citation, file_link, with_task_box
from bridge.history.export.text import printable

HIGHLIGHT_LIMIT = 30_000  # characters; Pygments is slow, and slower still on odd input
PROSE_LIMIT = 200_000
_HUNK = re.compile(r"@@ -(\d{1,9})\S* \+(\d{1,9})")
_FORMATTER = HtmlFormatter(nowrap=True)


class DiffRow(NamedTuple):
    """One line of a diff, ready for a table."""

    kind: str  # add, del, same or hunk
    number: int | None
    html: Markup


def is_web_link(url: str) -> bool:
    """Return whether the address is http or https."""
    return url.lower().startswith(("http://", "https://"))


def wrappable_name(text: str) -> Markup:
    """Return a path or a tool's name as HTML that wraps between its parts, so that none of it has to be hidden."""
    return Markup("<wbr>").join(re.split(r"(?<=[/\\_])(?=[^/\\_])", shorten(text)))


def markdown_to_html(text: str, workspace: str | None = None, *, is_coloured: bool = True) -> Markup:
    """Render a chat's Markdown as HTML. A very long text is shown as it was typed."""
    if len(text) > PROSE_LIMIT:
        return Markup("<pre>{}</pre>").format(printable(text))
    return Markup(_MARKDOWN.render(printable(text), {"workspace": workspace, "is_coloured": is_coloured}))


def highlight_code(text: str, language: str = "") -> Markup:
    """Return code as HTML, coloured unless it is long. `language` is a name, or a file's path."""
    text = printable(text).removesuffix("\n")
    lexer = _lexer(re.split(r"[/\\]", language)[-1][-60:]) if language and len(text) <= HIGHLIGHT_LIMIT else None
    if lexer:
        coloured = pygments.highlight(text + "\n", lexer, _FORMATTER).removesuffix("\n")
        if coloured.count("\n") == text.count("\n"):  # a few lexers have their own idea of a line
            return Markup(coloured)
    return escape(text)


def diff_rows(diff: str, path: str) -> Iterator[DiffRow]:
    """Yield a unified diff's lines, numbered, and coloured in the file's own language."""
    lines = [printable(line.replace("\r", "")) for line in diff.removesuffix("\n").split("\n")]
    lines = lines[next((index for index, line in enumerate(lines) if line.startswith("@@")), 0) :]
    source = "".join("\n" if line.startswith(("@@", "\\")) else f"{line[1:]}\n" for line in lines)
    old = new = 0
    for line, html in zip(lines, highlight_code(source, path).split("\n"), strict=True):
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
def _lexer(language: str) -> Lexer | None:
    try:
        get_lexer = lexers.get_lexer_for_filename if "." in language else lexers.get_lexer_by_name
        found = get_lexer(language, stripnl=False)
    except ClassNotFound:
        return None
    return None if "raw" in found.aliases or found.name == "Raw token data" else found


def _render_fence(_renderer: Any, tokens: Sequence[Token], index: int, _options: Any, env: Any) -> str:
    """Render a code block, under its file and lines where it cites some."""
    token = tokens[index]
    place = citation(token.info)
    language = "".join(token.info.split()[:1]) if place is None else place.path
    named = Markup(' class="language-{}"').format(language) if language and place is None else ""
    coloured = highlight_code(token.content, language if env["is_coloured"] else "")
    block = Markup("<pre><code{}>{}</code></pre>\n").format(named, coloured)
    if place is None:
        return str(block)
    caption = wrappable_name(place.label(env["workspace"]))
    return str(Markup('<figure class="cited"><figcaption>{}</figcaption>\n{}</figure>\n').format(caption, block))


def _render_definition(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    """Show a link definition such as `[note]: a.py` as text, since it is more likely meant to be read."""
    label, url = tokens[index].meta["label"], tokens[index].meta["url"]
    return "" if is_web_link(url) else f"<p>{escape(f'[{label}]: {url}')}</p>\n"


def _render_image(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    return str(escape(f"![{tokens[index].content}]({tokens[index].attrGet('src')})"))


def _mark_links(state: StateCore) -> None:
    """Make web links open in a new tab. A link to a file, which a page cannot open, becomes the file's name."""
    for block in state.tokens:
        tokens = block.children or []
        opened = 0
        for at, token in enumerate(tokens):
            if token.type == "link_open":
                opened = at
            elif token.type == "link_close" and (place := file_link(str(tokens[opened].attrs["href"]))):
                _name_file(tokens[opened : at + 1], place, state.env["workspace"])
            elif token.type == "link_close":
                tokens[opened].attrs.update(rel="noreferrer noopener", target="_blank")


def _name_file(link: Sequence[Token], place: FileReference, workspace: str | None) -> None:
    """Replace a link with its file's name. Its own words stay only if they say something more."""
    is_repeat = place.is_named_by("".join(token.content for token in link))
    for token in link if is_repeat else (link[0], link[-1]):
        token.type, token.content = "html_inline", ""
    link[-1].content = f'{"" if is_repeat else " "}<code class="file">{wrappable_name(place.label(workspace))}</code>'


def _mark_tasks(state: StateCore) -> None:
    for item, inline in zip(state.tokens, state.tokens[2:], strict=False):
        is_task = item.type == "list_item_open" and inline.type == "inline"
        if is_task and (boxed := with_task_box(inline.content)) != inline.content:
            inline.content = boxed
            item.attrSet("class", "task")


def _render_cell(renderer: Any, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    if style := tokens[index].attrs.pop("style", None):  # the page's policy forbids inline styles
        tokens[index].attrSet("class", str(style).removeprefix("text-align:"))
    return str(renderer.renderToken(tokens, index, options, env))


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return is_web_link(url) or file_link(url) is not None


_MARKDOWN = _Markdown("js-default", {"html": False, "breaks": True, "inline_definitions": True})
_MARKDOWN.core.ruler.before("inline", "tasks", _mark_tasks)
_MARKDOWN.core.ruler.push("links", _mark_links)
_MARKDOWN.add_render_rule("fence", _render_fence)
_MARKDOWN.add_render_rule("definition", _render_definition)
_MARKDOWN.add_render_rule("image", _render_image)
_MARKDOWN.add_render_rule("th_open", _render_cell)
_MARKDOWN.add_render_rule("td_open", _render_cell)
_MARKDOWN.render("*a*")  # builds the rule caches now, since two threads must not
