"""Every source and route, by name. A new one is a module, and a line here."""

from collections.abc import Callable, Mapping
from typing import Any

from bridge.parts import Parts
from bridge.ports import Route, Source
from bridge.routes.companion import Approvals, CompanionRoute
from bridge.routes.desktop import DesktopRoute
from bridge.routes.headless import HeadlessRoute
from bridge.routes.hook import HookRoute
from bridge.routes.paste.route import PasteRoute
from bridge.sources.editor.source import EditorSource
from bridge.sources.headless import HeadlessSource
from bridge.sources.terminal.source import TerminalSource

SourceMakers = Mapping[str, Callable[[Parts], Source]]
RouteMakers = Mapping[str, Callable[[Parts], Route[Any]]]

# `status` describes the reading of the first.
SOURCES: SourceMakers = {
    "editor": EditorSource,
    "terminal": TerminalSource,
    "headless": HeadlessSource,
}

# The config's `routes` switches and orders those that it can name. The others are always on, and are tried after them.
ROUTES: RouteMakers = {
    "desktop": lambda parts: DesktopRoute(),
    "hook": lambda parts: HookRoute(parts.hooks, parts.known, parts.settings.delivery.hook_wait_minutes, parts.hosts),
    "paste": lambda parts: PasteRoute(
        parts.disk,
        parts.companion,
        parts.settings.delivery.submit_key,
        parts.timings.paste_idle,
        parts.hooks.paste_guard,
        parts.known.has_queued_reply,
    ),
    "companion": lambda parts: CompanionRoute(parts.companion, Approvals(parts.disk, parts.hosts)),
    "headless": HeadlessRoute,
}
