"""The daemon's state, as `status --json` prints it and as people read it."""

import time
from datetime import UTC, datetime

import msgspec

from bridge.editor.learnt import Learnt
from bridge.live import CursorHealth
from bridge.sync.wording import counted, duration


class _CamelKeys(msgspec.Struct, rename="camel"):
    pass


class CursorReport(_CamelKeys):
    health: CursorHealth
    detail: str
    path: str


class QueueReport(_CamelKeys):
    queued: int
    sending: int
    unconfirmed: int
    posts: int


class RouteReport(_CamelKeys):
    name: str
    usable: bool
    reason: str | None
    optional: bool = False  # not every account can have it, so going without is no fault


class AddonReport(_CamelKeys):
    name: str
    ok: bool
    detail: str
    fix: str = ""


class ConfigReport(_CamelKeys):
    path: str
    fingerprint: str  # of the settings in force


class ChatReport(_CamelKeys):
    id: str
    name: str


class ReplyReport(_CamelKeys):
    id: str
    state: str
    route: str | None
    reason: str
    written_at: datetime
    settled_at: datetime | None


class Report(_CamelKeys):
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
    # A daemon of an earlier version reports none of these.
    addons: list[AddonReport] = msgspec.field(default_factory=list)
    config: ConfigReport | None = None
    learnt: Learnt | None = None


OUTDATED = "The running bridge is older than this command; restart it with `cursor-bridge service restart`."


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def describe(report: Report) -> list[str]:
    queue = report.queue
    polled = f"{duration(time.time() - report.last_poll_at.timestamp())} ago" if report.last_poll_at else "not yet"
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
    return lines + [f"Problem: {problem}" for problem in report.problems + [OUTDATED] * (report.config is None)]


def _describe_route(route: RouteReport) -> str:
    state = "usable" if route.usable else f"{'optional' if route.optional else 'unavailable'}. {route.reason}"
    return f"Route {route.name}: {state}"
