"""The self-contained HTML export, and the templates that the viewer shares with it."""

import base64
import hashlib
from collections.abc import Iterator
from importlib import resources

import jinja2
from markupsafe import Markup

from bridge.export import markup, text
from bridge.export.reconstruction import Reconstruction

TICKS = 120


def environment(*packages: str) -> jinja2.Environment:
    found = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package) for package in (*packages, "bridge.export")]),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    found.globals.update(text=text, markup=markup, ticks=_ticks, pretty=text.pretty)
    found.filters["model_name"] = text.model_name
    return found


def asset(name: str, package: str = "bridge.export") -> str:
    return (resources.files(package) / "static" / name).read_text(encoding="utf-8")


def render(chat: Reconstruction) -> Iterator[str]:
    style, script = asset("base.css") + asset("chat.css"), asset("theme.js") + asset("chat.js")
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    return _TEMPLATES.get_template("export.html").generate(
        chat=chat, style=Markup(style), script=Markup(script), policy=policy
    )


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _ticks(marks: list[str]) -> list[str]:
    """The replay bar's ticks. Where one stands for several messages, it shows the middle one."""
    count = min(TICKS, len(marks))
    return [marks[(2 * tick + 1) * len(marks) // (2 * count)] for tick in range(count)]


_TEMPLATES = environment()
