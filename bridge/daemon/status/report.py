"""The daemon's state and its problems, as `status --json` prints them and as people read them."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from bridge.base.model import CursorHealth
from bridge.daemon.agents.editor.learnt import ObservedBehaviour
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.mirror.markdown import clip
from bridge.daemon.mirror.overview import thread_lines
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
        f"{'Cursor' if report.addons else 'Agents'}: {counted(report.chats, 'chat')}{pending}; last poll {polled}",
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


MAX_LISTED = 5

ALL_WELL = "🟢 **The bridge is well**"
SOMETHING_MISSING = "🟡 **Replies can get through, but something is missing**"
NO_USABLE_ROUTE = "🟡 **Chats are mirrored, but no route can carry a reply now**"


def status_text(
    report: Report, out_of_reach: Sequence[Binding], says_away: bool, obstacles: Mapping[int, Sequence[str]]
) -> str:
    """Format a report as the answer to `/status`.

    `obstacles` are those of the replies that no route can carry, by thread.
    """
    queue, problems = report.queue, report.problems
    if problems:
        lines = [f"🔴 **{counted(len(problems), 'problem')}**"]
        lines += [f"- {clip(problem, 400)}" for problem in problems[:MAX_LISTED]]
    elif any(route.usable for route in report.routes):
        lines = [ALL_WELL if all(addon.ok for addon in report.addons) else SOMETHING_MISSING]
    else:
        lines = [NO_USABLE_ROUTE]
    polled = f"read <t:{int(report.last_poll_at.timestamp())}:R>" if report.last_poll_at else "not read yet"
    lines.append(f"-# {counted(report.chats, 'chat')} · {counted(report.threads, 'thread')} · {polled}")
    if says_away:
        lines.append("🚶 `/away` is on")

    waiting = {
        "⏳ Replies waiting": queue.queued + queue.sending,
        "❓ Replies unconfirmed": queue.unconfirmed,
        "📤 Posts to send": queue.posts,
        "🆕 Chats waiting for a name": report.pending_chats,
    }
    lines += [f"{label}: {count}" for label, count in waiting.items() if count]
    for thread_id, details in list(obstacles.items())[:MAX_LISTED]:
        lines += [f"**Why a reply waits in <#{thread_id}>**", *(f"- {detail}" for detail in details)]
    lines.append("**Routes for replies**")
    for route in report.routes:
        if route.usable:
            lines.append(f"✅ `{route.name}`")
        elif route.optional:
            lines.append(f"➖ `{route.name}` is optional, and off")
        else:
            lines += [f"❌ `{route.name}`", f"-# {route.reason}"]
    if report.addons:
        lines.append("**In Cursor**")
    for addon in report.addons:
        lines += [f"✅ {addon.name}"] if addon.ok else [f"⚠️ {addon.name}", f"-# {addon.detail} {addon.fix}"]
    if out_of_reach:
        lines += ["**Stuck, or will be once the screen locks**", *thread_lines(out_of_reach, MAX_LISTED)]
    return "\n".join(lines)


@dataclass(frozen=True, slots=True)
class Problem:
    """Something that is wrong, as `status`, `doctor`, the overview and the channel's notices show it."""

    text: str  # the cause and the fix
    topic: str = ""  # with one, it is also announced in the channel, since the threads would otherwise just be silent
    notice: str = ""  # the announcement, where `text` alone would not say what it means for the user
    stops_mirroring: bool = False  # the overview warns of it, announced or not


class Problems:
    """The registry of what is wrong. A part sets and clears a key, or is watched if its problems depend on time."""

    def __init__(self) -> None:
        self._standing: dict[str, Problem] = {}
        self._watched: list[Callable[[], Iterable[Problem]]] = []

    def __contains__(self, key: str) -> bool:
        return key in self._standing

    def set(self, key: str, problem: Problem) -> bool:
        """Record a problem. Returns whether it is news: no standing one says the same."""
        is_news = problem not in self._standing.values()
        self._standing[key] = problem
        return is_news

    def clear(self, key: str) -> None:
        """Forget the problem under a key, if there is one."""
        self._standing.pop(key, None)

    def watch(self, find: Callable[[], Iterable[Problem]]) -> None:
        """Have `find_all` also ask this function."""
        self._watched.append(find)

    def find_all(self) -> list[Problem]:
        """Return every present problem."""
        return [*(problem for find in self._watched for problem in find()), *self._standing.values()]


def describe_own_fault(text: str) -> Problem:
    """Return the problem for a fault of the bridge itself that keeps chats from their threads."""
    return Problem(text, "fault", f"Some chats are not being mirrored. {text}", stops_mirroring=True)
