"""The daemon's state for a phone: the verdict first, then short lines, and nothing that is merely zero."""

from collections.abc import Sequence

from bridge.status.report import Report
from bridge.sync.binding import Binding
from bridge.sync.markdown import clip
from bridge.sync.overview import thread_lines
from bridge.sync.wording import counted

MOST_LISTED = 5

WELL = "🟢 **The bridge is well**"
NO_ROUTE = "🟡 **Chats are mirrored, but no route can carry a reply now**"


def status_text(report: Report, out_of_reach: Sequence[Binding], says_away: bool) -> str:
    queue, problems = report.queue, report.problems
    if problems:
        lines = [f"🔴 **{counted(len(problems), 'problem')}**", *(f"- {clip(p, 400)}" for p in problems[:MOST_LISTED])]
    else:
        lines = [WELL if any(route.usable for route in report.routes) else NO_ROUTE]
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
    lines.append("**Routes for replies**")
    for route in report.routes:
        lines += [f"✅ `{route.name}`"] if route.usable else [f"❌ `{route.name}`", f"-# {route.reason}"]
    if out_of_reach:
        lines += ["**Out of reach once the screen locks**", *thread_lines(out_of_reach, MOST_LISTED)]
    return "\n".join(lines)
