"""The self-contained HTML export, and the templates and safe markup that the viewer shares with it."""

import base64
import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import pygments
from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments import lexers
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.util import ClassNotFound

from bridge.history.export import text
from bridge.history.export.prose import FileReference, citation, file_link, with_task_box
from bridge.history.export.reconstruction import Reconstruction, spending_by_step, steps
from bridge.history.export.text import printable, shorten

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


@dataclass(frozen=True, slots=True)
class View:
    """The settings with which a template shows text, code and diffs."""

    workspace: str | None
    is_served: bool = False
    linked_ids: frozenset[str] = frozenset()  # the other chats that a link can open
    cut_at: int | None = None  # characters of one output or diff
    is_coloured: bool = True
    coloured_output: int = 8000  # characters; colouring is slow, and tools' output is most of a chat

    def count_cut(self, text: str) -> int:
        """Return how many characters of the text are not shown."""
        return max(0, len(text) - self.cut_at) if self.cut_at else 0

    def code(self, text: str, language: str = "") -> Markup:
        """Return code as HTML, cut and coloured as this view asks."""
        return highlight_code(text[: self.cut_at], language if self.is_coloured else "")

    def diff_rows(self, diff: str, path: str) -> Iterator[DiffRow]:
        """Return a diff's rows, cut and coloured as this view asks."""
        return diff_rows(diff[: self.cut_at], path if self.is_coloured else "")

    def prose(self, text: str) -> Markup:
        """Return a chat's Markdown as HTML."""
        return markdown_to_html(text, self.workspace, is_coloured=self.is_coloured)


TICKS = 120
WHOLE_CHAT = 300  # messages; up to here an export is one page, which the browser's own find can search
EXPORT_PAGE = 50  # messages
COLOURED_OUTPUT = 2_000_000  # characters, shared out among an export's messages
STYLES = ("base.css", "chat.css")
PAGE_SCRIPTS = ("theme.js", "times.js", "address.js")
CHAT_SCRIPTS = ("messages.js", "reader.js", "replay.js", "context.js", "find.js", "chat.js")


def template_environment(*packages: str) -> jinja2.Environment:
    """Return a Jinja environment with those packages' templates, and then the export's."""
    found = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package) for package in (*packages, "bridge.history.export")]),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    found.globals.update(text=text, steps=steps, ticks=_replay_ticks, files_so_far=_files_so_far)
    found.globals.update(PROSE_LIMIT=PROSE_LIMIT, is_web_link=is_web_link, wrappable_name=wrappable_name)
    found.globals.update(spending_by_step=spending_by_step)
    found.filters["model_name"] = text.model_name
    return found


def read_asset(name: str, package: str = "bridge.history.export") -> str:
    """Return the text of a package's style sheet or script."""
    return (resources.files(package) / "static" / name).read_text(encoding="utf-8")


def render_html(chat: Reconstruction) -> Iterator[str]:
    """Render a chat as one self-contained page, in pieces."""
    style = "".join(map(read_asset, STYLES))
    script = "".join(map(read_asset, (*PAGE_SCRIPTS, *CHAT_SCRIPTS, "embedded.js")))
    policy = (
        f"default-src 'none'; style-src {policy_hash(style)}; script-src {policy_hash(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    return _TEMPLATES.get_template("export.html").generate(
        chat=chat,
        title=chat.title,
        view=View(chat.header.environment.workspace, coloured_output=COLOURED_OUTPUT // max(1, len(chat))),
        page_size=WHOLE_CHAT if len(chat) <= WHOLE_CHAT else EXPORT_PAGE,
        style=Markup(style),
        script=Markup(script),
        policy=policy,
    )


def policy_hash(source: str) -> str:
    """Return the source by which a content security policy allows exactly this inline style or script."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _replay_ticks(marks: list[str]) -> list[str]:
    """Return the replay bar's ticks. Where one stands for several messages, it shows the middle one."""
    count = min(TICKS, len(marks))
    return [marks[(2 * tick + 1) * len(marks) // (2 * count)] for tick in range(count)]


def _files_so_far(chat: Reconstruction, view: View, show: Callable[[str, str], str]) -> list[dict[str, Any]]:
    """List each moment at which a file was attached, read or changed. `show` makes HTML of a file's text."""
    moments: list[dict[str, Any]] = []

    def add(message: int, step: int, icon: str, name: str, *tags: str | None, body: str | None = None) -> None:
        entry = {"icon": icon, "name": shorten(name), "tags": list(filter(None, tags)), "body": body}
        moments.append({"message": message, "step": step, **entry})

    for file, first in zip(chat.header.context.files, chat.first_attached, strict=True):
        is_todays = file.source == "disk"
        body = show(file.content, file.path) if is_todays and file.content else None
        note = file.note or ("today’s" if is_todays else None)
        add(first, 0, "file", text.file_label(file, view.workspace), "attached", note, body=body)
    for touch in chat.touches:
        icon = {"read": "read", "deleted": "delete"}.get(touch.how, "edit")
        add(touch.message, touch.step, icon, text.relative(touch.path, view.workspace), touch.how)
    return sorted(moments, key=lambda moment: (moment["message"], moment["step"]))


_TEMPLATES = template_environment()
