"""Cursor saves a bubble's text up to half a minute late, so what a turn asks may not be on its disk yet."""

from collections.abc import Sequence
from dataclasses import replace

from bridge.live import ChatView, HookEvent
from bridge.model import Bubble, ToolUse
from bridge.sync.timings import Timings
from bridge.sync.turn import Turn, last_turn, list_answers


def allow_for_late_saves(
    view: ChatView, turn: Turn, hook_answer: HookEvent | None, now: float, timings: Timings
) -> tuple[Turn, str | None]:
    """`turn`, saying how long what it asks may still change; and its last prose, if a hook has told of that."""
    answers = list_answers(view)
    heard = hook_answer if hook_answer and hook_answer.at >= turn.started_at else None
    if (call := turn.waits_on) and call.ask:
        # Cursor saves a card's answer late, and an agent that has talked on has probably had one.
        talked_at = _find_talk_after(call, answers, heard) if call.ask.kind == "question" else 0
        return replace(turn, unsure_until=talked_at and talked_at + timings.gap_wait), None

    words = heard.text if heard and (view.status == "running" or now - heard.at < timings.hook_trust) else None
    is_unsaved = words is None and any(entry.bubble is None or entry.bubble.is_blank for entry in last_turn(view)[-1:])
    has_plan = any(tool.kind == "plan" for bubble in answers[-2:] for tool in bubble.tools)  # its flag comes late
    is_unsure = turn.phase == "finished" and (is_unsaved or has_plan)
    return replace(turn, unsure_until=turn.ended_at + timings.gap_wait if is_unsure else 0), words


def _find_talk_after(call: ToolUse, answers: Sequence[Bubble], heard: HookEvent | None) -> float:
    """When the agent last said something after a call, or 0."""
    place = next(place for place, bubble in enumerate(answers) if call in bubble.tools)
    times = [bubble.created_at or 0 for bubble in answers[place + 1 :] if bubble.text.strip()]
    return max([0, *times, *([heard.at] if heard and heard.at > (answers[place].created_at or 0) else [])])
