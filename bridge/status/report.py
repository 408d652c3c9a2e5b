"""The daemon's state, as `status --json` prints it and as people read it."""

import time
from datetime import UTC, datetime

import msgspec

from bridge.model import CursorHealth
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
        *(
            f"Route {route.name}: {'usable' if route.usable else f'unavailable. {route.reason}'}"
            for route in report.routes
        ),
    ]
    if report.out_of_reach:
        lines.append(f"Out of reach once the screen locks: {', '.join(chat.name for chat in report.out_of_reach)}")
    return lines + [f"Problem: {problem}" for problem in report.problems]
