"""The daemon's state, as `status --json` prints it and as people read it."""

import time
from datetime import UTC, datetime

import msgspec

from bridge.base.live import CursorHealth
from bridge.daemon.agents.editor.learnt import ObservedBehaviour
from bridge.daemon.wording import counted, duration


class _CamelKeys(msgspec.Struct, rename="camel"):
    """A struct whose JSON keys are in camelCase."""


class CursorReport(_CamelKeys):
    """Whether Cursor's database can be read, and where it is."""

    health: CursorHealth
    detail: str
    path: str


class QueueReport(_CamelKeys):
    """How many replies are in each open state, and how many posts are pending."""

    queued: int
    sending: int
    unconfirmed: int
    posts: int


class RouteReport(_CamelKeys):
    """Whether a route can carry a reply now, and if not, why."""

    name: str
    usable: bool
    reason: str | None
    optional: bool  # not every account can have it, so going without is no fault


class AddonReport(_CamelKeys):
    """The state of the hooks, the companion or a host, and the fix if it is not well."""

    name: str
    ok: bool
    detail: str
    fix: str = ""


class ConfigReport(_CamelKeys):
    """Which config the daemon runs with."""

    path: str
    fingerprint: str  # of the settings in force


class ChatReport(_CamelKeys):
    """A chat that the report names."""

    id: str
    name: str


class ReplyReport(_CamelKeys):
    """What became of a reply."""

    id: str
    state: str
    route: str | None
    reason: str
    written_at: datetime
    settled_at: datetime | None


class Report(_CamelKeys):
    """The daemon's whole state. One from another version may not decode, and the user is then told to restart it."""

    running: bool
    connected: bool
    last_poll_at: datetime | None
    cursor: CursorReport
    chats: int
    pending_chats: int
    threads: int
    queue: QueueReport
    routes: list[RouteReport]
    out_of_reach: list[ChatReport]
    last_reply: ReplyReport | None
    problems: list[str]
    addons: list[AddonReport]
    config: ConfigReport
    learnt: ObservedBehaviour | None


def to_datetime(seconds: float) -> datetime:
    """Convert epoch seconds to a time in UTC."""
    return datetime.fromtimestamp(seconds, UTC)


def describe_report(report: Report) -> list[str]:
    """Format a report as the lines that `status` prints."""
    queue = report.queue
    polled = "not yet"
    if report.last_poll_at:
        polled = f"{duration(time.time() - report.last_poll_at.timestamp())} ago"
    pending = f", {report.pending_chats} waiting for a name" if report.pending_chats else ""
    lines = [
        f"Discord: {'connected' if report.connected else 'not connected'}",
        f"Cursor: {counted(report.chats, 'chat')}{pending}; last poll {polled}",
        f"Threads: {report.threads}, with {counted(queue.posts, 'post')} to send",
        f"Replies: {queue.queued} queued, {queue.sending} sending, {queue.unconfirmed} unconfirmed",
        *map(_describe_route, report.routes),
        *(f"{addon.name.capitalize()}: {addon.detail} {addon.fix}".strip() for addon in report.addons),
    ]
    if report.out_of_reach:
        lines.append(f"Out of reach once the screen locks: {', '.join(chat.name for chat in report.out_of_reach)}")
    return lines + [f"Problem: {problem}" for problem in report.problems]


def _describe_route(route: RouteReport) -> str:
    if route.usable:
        return f"Route {route.name}: usable"
    return f"Route {route.name}: {'optional' if route.optional else 'unavailable'}. {route.reason}"
