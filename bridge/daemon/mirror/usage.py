"""The notes about a chat's usage: that its context is nearly full, or that its figures cannot be right."""

from dataclasses import replace

from bridge.base.model import ChatView
from bridge.base.usage import format_percent
from bridge.daemon.mirror.binding import Plan
from bridge.daemon.mirror.posts import Item, Post
from bridge.daemon.protocols import ENDED, Turn, is_long_ended
from bridge.daemon.workers import Timings

NEARLY_FULL_PERCENT = 85
ROOMY_PERCENT = 60  # below this the context has been compacted, so filling up again is news

NEARLY_FULL = "🧠 This chat's context is {percent} full, so the agent may soon summarize or forget its earlier turns."
MAKE_ROOM = "To make room, use `/command name:compact` if the agent has it, or `/continue` in a new chat."
START_AFRESH = "`/continue` carries the work on in a new chat."
BAD_FIGURE = (
    "-# ⚠️ The agent reported a figure for its context or cost that cannot be right, so it is left out. "
    "The chat is not affected. If it stays missing, upgrade the agent."
)


def add_usage_notes(plan: Plan, view: ChatView, turn: Turn, now: float, timings: Timings) -> None:
    """Post each note that is due, once. They wait for the turn's end, since prose cannot grow with a post below it."""
    percent = view.usage.percent
    if percent is not None and percent < ROOMY_PERCENT:
        plan.progress = replace(plan.progress, is_context_full=False)
    is_over = turn.phase in ENDED and turn.is_settled and not (turn.is_ahead or plan.is_blocked)
    if not is_over or is_long_ended(turn.ended_at, now, timings):
        return
    if percent is not None and percent >= NEARLY_FULL_PERCENT and not plan.progress.is_context_full:
        advice = MAKE_ROOM if turn.runs_process else START_AFRESH
        text = f"{NEARLY_FULL.format(percent=format_percent(percent))} {advice}"
        plan.items.append(Item(f"usage:full:{turn.prompt_id}", (Post(text),)))
        plan.progress = replace(plan.progress, is_context_full=True)
    if view.usage.has_bad_figure and not plan.progress.has_noted_bad_figure:
        plan.items.append(Item("usage:bad", (Post(BAD_FIGURE),)))
        plan.progress = replace(plan.progress, has_noted_bad_figure=True)
