"""Says how the daemon is. It must never look healthy while showing nothing."""

import time
from collections import Counter
from collections.abc import Callable

from bridge.daemon.cursor_side import CursorSide
from bridge.discord.link import Link
from bridge.settings import Settings
from bridge.status.report import ChatReport, CursorReport, QueueReport, ReplyReport, Report, RouteReport, moment
from bridge.store.store import Store
from bridge.sync.inbox import Reply
from bridge.sync.timings import Timings

MOST_NAMED = 10
UNREAD_NOTICE_SECONDS = 300
POLL_STUCK = (
    "A look at Cursor's chats has not come back, so nothing is being mirrored. If this stays, restart the bridge."
)
NOT_UNDERSTOOD = (
    "Cursor is writing chats in a way that this bridge does not understand, so threads may be missing messages. "
    "{detail} Update cursor-bridge, and if that does not help, report the output of `cursor-bridge doctor`."
)


class Health:
    def __init__(self, settings: Settings, store: Store, cursor: CursorSide, link: Link, timings: Timings) -> None:
        self._timings = timings
        self._settings, self._store, self._cursor, self._link = settings, store, cursor, link
        self._readable_at = time.monotonic()
        self.more_problems: list[Callable[[], list[str]]] = []

    def to_announce(self) -> dict[str, str]:
        """By topic, the faults that would otherwise leave the threads silent with nobody told."""
        scan, found = self._cursor.poller.last, {}
        if scan is None or scan.health == "ok":
            self._readable_at = time.monotonic()
        elif time.monotonic() - self._readable_at > UNREAD_NOTICE_SECONDS and self._store.bindings.all():
            found["unreadable"] = f"Cursor's chats cannot be read, so nothing is being mirrored. {scan.detail}"
        if scan and scan.not_understood:
            found["not_understood"] = NOT_UNDERSTOOD.format(detail=scan.not_understood)
        if faults := self._own_faults():
            found["fault"] = f"Some chats are not being mirrored. {faults[0]}"
        return found

    def _own_faults(self) -> list[str]:
        cursor = self._cursor
        return [*filter(None, [cursor.poller.failure]), *cursor.tracker.failures.values()]

    def _problems(self) -> list[str]:
        scan = self._cursor.poller.last
        problems = [
            self._link.detail,
            scan.detail if scan else "",
            NOT_UNDERSTOOD.format(detail=scan.not_understood) if scan and scan.not_understood else "",
            *self._own_faults(),
            POLL_STUCK if self._cursor.poller.busy_seconds() > self._timings.no_progress else "",
            *(f"A delivery keeps failing: {text}" for text in self._cursor.delivery.workers.failures.values()),
            *(self._link.complaint(channel) for channel in self._settings.channel_ids if self._link.is_up),
            *(problem for source in self.more_problems for problem in source()),
        ]
        return list(dict.fromkeys(filter(None, problems)))

    async def report(self) -> Report:
        store, cursor = self._store, self._cursor
        scan, polled_at, last = cursor.poller.last, cursor.poller.last_at, await store.inbox.latest()
        states = Counter(reply.state for reply in store.inbox.open())
        obstacles = {route.name: await cursor.delivery.obstacle(route, None) for route in cursor.delivery.routes}
        out_of_reach = await cursor.reach.out_of_reach()
        return Report(
            running=True,
            connected=self._link.is_up,
            last_poll_at=moment(polled_at) if polled_at else None,
            cursor=CursorReport(
                scan.health if scan else "ok", scan.detail if scan else "", str(cursor.source.user_dir())
            ),
            chats=sum(not (head.is_draft or head.is_subagent) for head in cursor.tracker.heads.values()),
            pending_chats=len(cursor.tracker.pending()),
            threads=sum(binding.thread_id is not None for binding in store.bindings.all()),
            queue=QueueReport(
                states["queued"], states["sending"], states["unconfirmed"], sum((await store.outbox.backlog()).values())
            ),
            routes=[RouteReport(name, reason is None, reason) for name, reason in obstacles.items()],
            out_of_reach=[ChatReport(binding.chat_id, binding.title) for binding in out_of_reach[:MOST_NAMED]],
            last_reply=_reply_report(last) if last else None,
            problems=self._problems(),
        )


def _reply_report(reply: Reply) -> ReplyReport:
    settled_at = moment(reply.settled_at) if reply.settled_at else None
    return ReplyReport(str(reply.id), reply.state, reply.route, reply.reason, moment(reply.written_at), settled_at)
