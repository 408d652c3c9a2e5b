"""The self-contained HTML export, and the templates that the viewer shares with it."""

import base64
import hashlib
from collections.abc import Callable, Iterator
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from bridge.cursor.heads import to_title
from bridge.history.export import markup, text
from bridge.history.export.names import shorten
from bridge.history.export.reconstruction import Reconstruction
from bridge.history.export.steps import steps
from bridge.history.export.view import View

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
    found.globals.update(text=text, markup=markup, steps=steps, ticks=_replay_ticks, files_so_far=_files_so_far)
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
        title=_page_title(chat),
        view=View(chat.header.environment.workspace, coloured_output=COLOURED_OUTPUT // max(1, len(chat))),
        page_size=WHOLE_CHAT if len(chat) <= WHOLE_CHAT else EXPORT_PAGE,
        style=Markup(style),
        script=Markup(script),
        policy=policy,
    )


def policy_hash(source: str) -> str:
    """Return the source by which a content security policy allows exactly this inline style or script."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _page_title(chat: Reconstruction) -> str:
    """Return the chat's name, or else its first words, if the export has those."""
    opening = chat.message(0).content.text if len(chat) and not chat.header.session.name else None
    return text.one_line(chat.header.session.name or to_title(opening or "") or "Untitled chat")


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
