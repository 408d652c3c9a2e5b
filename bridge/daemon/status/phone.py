"""The daemon's state for a phone: the verdict first, then short lines, and nothing that is merely zero."""

from collections.abc import Mapping, Sequence

from bridge.daemon.mirror.binding import Binding
from bridge.daemon.mirror.markdown import clip
from bridge.daemon.mirror.overview import thread_lines
from bridge.daemon.status.report import Report
from bridge.daemon.wording import counted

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
    lines.append("**In Cursor**")
    for addon in report.addons:
        lines += [f"✅ {addon.name}"] if addon.ok else [f"⚠️ {addon.name}", f"-# {addon.detail} {addon.fix}"]
    if out_of_reach:
        lines += ["**Stuck, or will be once the screen locks**", *thread_lines(out_of_reach, MAX_LISTED)]
    return "\n".join(lines)
