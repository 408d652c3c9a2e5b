"""Cursor saves a bubble's text up to half a minute late, so what a turn asks may not be on its disk yet."""

from collections.abc import Sequence
from dataclasses import replace

from bridge.editor.hook_turns import StoredStatus
from bridge.live import ChatView, HookEvent
from bridge.model import Bubble, ToolUse
from bridge.sources.editor.hook_news import News
from bridge.sources.editor.inference import HOOK_LAG_SECONDS
from bridge.sync.timings import Timings
from bridge.sync.turn import Turn, last_turn, list_answers, written
from bridge.sync.wording import same_words


def allow_for_late_saves(
    view: ChatView, turn: Turn, news: News, now: float, timings: Timings
) -> tuple[Turn, str | None]:
    """`turn`, saying how long what it asks may still change; and its last prose, if a hook has told of that."""
    answers = list_answers(view)
    heard = news.answer if news.answer and news.answer.at >= turn.started_at else None
    if (call := turn.waits_on) and call.ask:
        # Cursor saves a card's answer late, and an agent that has talked on has probably had one.
        talked_at = _find_talk_after(call, answers, heard) if call.ask.kind == "question" else 0
        return replace(turn, unsure_until=talked_at and talked_at + timings.gap_wait), None

    words = heard.text if heard and (view.status == "running" or now - heard.at < timings.hook_trust) else None
    is_unsaved = words is None and any(entry.bubble is None or entry.bubble.is_blank for entry in last_turn(view)[-1:])
    has_plan = any(tool.kind == "plan" for bubble in answers[-2:] for tool in bubble.tools)  # its flag comes late
    if turn.phase != "finished":
        return turn, words
    turn = replace(turn, heard_answer=words if words and words.strip() and _is_on_disk(news.prompt, view) else "")
    if news.last and news.last.kind == "stop" and (words is None or view.status == "running" or has_plan):
        # The turn has certainly ended, but the disk may yet show that it ended by asking.
        is_untold = has_plan or (view.status == "running" and not turn.heard_answer)
        turn = replace(turn, unsure_until=turn.ended_at + timings.debounce)
        turn = replace(turn, is_settled=False) if is_untold and now < turn.unsure_until else turn
    return replace(turn, unsure_until=turn.ended_at + timings.gap_wait) if is_unsaved or has_plan else turn, words


def find_stored_status(view: ChatView, news: News) -> StoredStatus:
    """Say how the newest turn stands on disk. A turn can keep the flag of the one before until it has answered."""
    if view.status == "aborted":
        return "aborted"
    if view.status == "running" or not _is_on_disk(news.prompt, view):
        return "running"
    answers = list_answers(view)
    return "completed" if answers and not answers[-1].tools else "running"


def _is_on_disk(prompt: HookEvent | None, view: ChatView) -> bool:
    """Whether the turn that the hooks speak of is the disk's last, and not one that it has yet to show."""
    stored = next(iter(written(last_turn(view)[:1])), None)
    if prompt is None or stored is None:
        return prompt is None
    if stored.created_at and stored.created_at < prompt.at - HOOK_LAG_SECONDS:
        return False  # an earlier prompt, even if its words are the same
    may_be_garbled = not stored.text.isascii() and stored.created_at is not None
    return may_be_garbled or same_words(stored.text, prompt.text)


def _find_talk_after(call: ToolUse, answers: Sequence[Bubble], heard: HookEvent | None) -> float:
    """When the agent last said something after a call, or 0."""
    place = next(place for place, bubble in enumerate(answers) if call in bubble.tools)
    times = [bubble.created_at or 0 for bubble in answers[place + 1 :] if bubble.text.strip()]
    return max([0, *times, *([heard.at] if heard and heard.at > (answers[place].created_at or 0) else [])])
