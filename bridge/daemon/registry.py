"""Every source and route, by name. A new one is a module, and a line here."""

from collections.abc import Callable, Mapping
from typing import Any

from bridge.daemon.agents.acp.route import HeadlessRoute
from bridge.daemon.agents.acp.source import HeadlessSource
from bridge.daemon.agents.editor.companion_route import Approvals, CompanionRoute
from bridge.daemon.agents.editor.desktop_route import DesktopRoute
from bridge.daemon.agents.editor.hooks.route import HookRoute
from bridge.daemon.agents.editor.source import EditorSource
from bridge.daemon.agents.paste.route import PasteRoute
from bridge.daemon.agents.terminal import TerminalSource
from bridge.daemon.parts import Parts
from bridge.daemon.protocols import Route, Source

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
