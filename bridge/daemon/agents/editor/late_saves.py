"""Cursor saves a bubble's text up to half a minute late, so what a turn asks may not be on its disk yet."""

from collections.abc import Sequence
from dataclasses import replace

from bridge.base.live import ChatView, HookEvent
from bridge.base.model import Bubble, ToolUse
from bridge.daemon.agents.editor.hook_news import RecentHooks
from bridge.daemon.agents.editor.hooks.hook_turns import StoredStatus
from bridge.daemon.agents.editor.inference import HOOK_LAG_SECONDS
from bridge.daemon.timings import Timings
from bridge.daemon.turn import Turn, last_turn, list_answers, written_bubbles
from bridge.daemon.wording import same_words


def allow_for_late_saves(
    view: ChatView, turn: Turn, hooks: RecentHooks, now: float, timings: Timings
) -> tuple[Turn, str | None]:
    """Add to a turn its early answer, and how long what it asks may still change.

    Return it with its last prose, if a hook has reported that.
    """
    answers = list_answers(view)
    answer = hooks.answer if hooks.answer and hooks.answer.at >= turn.started_at else None
    if (call := turn.waits_on) and call.ask:
        # Cursor saves a card's answer late, and an agent that has talked on has probably had one.
        talked_at = _find_talk_after(call, answers, answer) if call.ask.kind == "question" else 0
        return replace(turn, unsure_until=talked_at and talked_at + timings.gap_wait), None

    words = None
    if answer and (view.status == "running" or now - answer.at < timings.hook_trust):
        words = answer.text
    if turn.phase != "finished":
        return turn, words
    if words and words.strip() and _is_on_disk(hooks.prompt, view):
        turn = add_early_answer(view, turn, words)
    has_plan = any(tool.kind == "plan" for bubble in answers[-2:] for tool in bubble.tools)  # its flag comes late
    if hooks.last and hooks.last.kind == "stop" and (words is None or view.status == "running" or has_plan):
        # The turn has certainly ended, but the disk may yet show that it ended by asking.
        turn = replace(turn, unsure_until=turn.ended_at + timings.debounce)
        is_ending_unknown = has_plan or (view.status == "running" and not turn.early_answer)
        if is_ending_unknown and now < turn.unsure_until:
            turn = replace(turn, is_settled=False)
    is_unsaved = words is None and any(entry.bubble is None or entry.bubble.is_blank for entry in last_turn(view)[-1:])
    if is_unsaved or has_plan:
        turn = replace(turn, unsure_until=turn.ended_at + timings.gap_wait)
    return turn, words


def add_early_answer(view: ChatView, turn: Turn, words: str) -> Turn:
    """Return the turn with a hook's answer, and with a guess at whether the disk has that in other words."""
    turn, entries = replace(turn, early_answer=words), last_turn(view)
    last = entries[-1].bubble if entries else None
    if view.status != "completed" or last is None or last.role != "assistant" or not last.text.strip():
        return turn
    # PowerShell can garble a hook's text, and a text past the size limit is cut in two ways.
    saved, reported = " ".join(last.text.split()), " ".join(words.split())
    could_be_same = reported in saved or saved in reported or not words.isascii()
    return replace(turn, is_answer_saved_differently=could_be_same and not reported.startswith(saved))


def find_stored_status(view: ChatView, hooks: RecentHooks) -> StoredStatus:
    """Say how the newest turn stands on disk. A turn can keep the flag of the one before until it has answered."""
    if view.status == "aborted":
        return "aborted"
    if view.status == "running" or not _is_on_disk(hooks.prompt, view):
        return "running"
    answers = list_answers(view)
    return "completed" if answers and not answers[-1].tools else "running"


def _is_on_disk(prompt: HookEvent | None, view: ChatView) -> bool:
    """Return whether the turn that the hooks speak of is the disk's last, and not one that it has yet to show."""
    stored = next(iter(written_bubbles(last_turn(view)[:1])), None)
    if prompt is None or stored is None:
        return prompt is None
    if stored.created_at and stored.created_at < prompt.at - HOOK_LAG_SECONDS:
        return False  # an earlier prompt, even if its words are the same
    may_be_garbled = not stored.text.isascii() and stored.created_at is not None
    return may_be_garbled or same_words(stored.text, prompt.text)


def _find_talk_after(call: ToolUse, answers: Sequence[Bubble], hook_answer: HookEvent | None) -> float:
    """Return when the agent last said something after a call, or 0."""
    place = next(place for place, bubble in enumerate(answers) if call in bubble.tools)
    times = [bubble.created_at or 0 for bubble in answers[place + 1 :] if bubble.text.strip()]
    if hook_answer and hook_answer.at > (answers[place].created_at or 0):
        times.append(hook_answer.at)
    return max(times, default=0)
