"""Gathers the report that `status` and `doctor` are given."""

from collections import Counter

from bridge.daemon.assembly import Core
from bridge.daemon.context import CoreContext
from bridge.daemon.discord.link import DiscordLink
from bridge.daemon.parts import Parts
from bridge.daemon.protocols import Send, Source
from bridge.daemon.replies.states import Reply
from bridge.daemon.settings.loading import fingerprint
from bridge.daemon.status.addons import check_addons, check_hosts
from bridge.daemon.status.report import (
    ChatReport,
    ConfigReport,
    CursorReport,
    QueueReport,
    ReplyReport,
    Report,
    RouteReport,
    to_datetime,
)

MAX_CHATS_NAMED = 10


class Health:
    """Builds the daemon's status report. `source` is the one whose reading the report describes."""

    def __init__(
        self, context: CoreContext, core: Core, source: Source, link: DiscordLink, parts: Parts, config_path: str
    ) -> None:
        self._context, self._chats, self._dispatch = context, core.chats, core.dispatch
        self._source, self._link, self._parts = source, link, parts
        self._config = ConfigReport(config_path, fingerprint(context.settings))

    async def report(self) -> Report:
        """Check the routes, add-ons and hosts, and return the daemon's present state."""
        store, dispatch = self._context.store, self._dispatch
        condition, last = self._source.find_condition(), await store.inbox.latest()
        states = Counter(reply.state for reply in store.inbox.open())
        reaches = {route: await dispatch.reach(route, None, Send) for route in dispatch.list_routes(None, Send)}
        # Headless agents are an addition, so that having none is no fault of the routes.
        reaches = {route: each for route, each in reaches.items() if dispatch.needs_editor(route) or not each.obstacle}
        out_of_reach = await dispatch.list_out_of_reach()
        backlog = await store.outbox.count_pending()
        posts = sum(count for chat_id, count in backlog.items() if self._context.directory.includes(chat_id))
        addons = await check_addons(self._context.settings, self._parts.companion)
        addons += await check_hosts(self._parts.hosts)
        return Report(
            running=True,
            connected=self._link.is_up,
            last_poll_at=to_datetime(condition.read_at) if condition.read_at else None,
            cursor=CursorReport(condition.health, condition.detail, condition.path),
            chats=sum(not (head.is_draft or head.is_subagent) for head in self._context.directory.heads.values()),
            pending_chats=len(self._chats.list_pending()),
            threads=sum(binding.thread_id is not None for binding in store.bindings.all()),
            queue=QueueReport(states["queued"], states["sending"], states["unconfirmed"], posts),
            routes=[
                RouteReport(route, reach.obstacle is None, reach.obstacle, reach.is_optional)
                for route, reach in reaches.items()
            ],
            out_of_reach=[ChatReport(binding.chat_id, binding.title) for binding in out_of_reach[:MAX_CHATS_NAMED]],
            last_reply=_report_reply(last) if last else None,
            problems=list(dict.fromkeys(problem.text for problem in self._context.problems.find_all())),
            addons=addons,
            config=self._config,
            learnt=self._parts.hooks.observations.current,
        )


def _report_reply(reply: Reply) -> ReplyReport:
    settled_at = to_datetime(reply.settled_at) if reply.settled_at else None
    reason = " ".join(reply.note.details) if reply.hold.kind == "unreachable" else reply.note.reason
    return ReplyReport(
        str(reply.id), reply.state, reply.attempt.route, reason, to_datetime(reply.written_at), settled_at
    )
