"""What the agent is asking, and which question a reply was written at.

"yes" means nothing by itself. What its writer had seen is told by the order of the thread's messages, which needs no
two clocks to agree, and holds for a reply that was written while the bridge was off.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from bridge.base.model import Bubble, ChatView
from bridge.base.redact import redact
from bridge.daemon.mirror.binding import Asked, Plan
from bridge.daemon.mirror.bubbles import prose_key
from bridge.daemon.mirror.markdown import escape
from bridge.daemon.mirror.notices import SUBAGENT_ITEM
from bridge.daemon.mirror.posts import note, shown
from bridge.daemon.mirror.progress import (
    PROGRESS_ITEM,
    find_closing_question,
    is_sign_off,
    list_answer_bubbles,
    take_closing_prose,
)
from bridge.daemon.mirror.requests import ask_key, summarize_request
from bridge.daemon.protocols import ENDED, Asking, Turn, list_answers
from bridge.daemon.wording import digest
from bridge.daemon.workers import Timings

MAX_REMEMBERED_QUESTIONS = 8  # questions of one chat
MAX_GIST_LENGTH = 240

LATE_QUESTION = "✋ The agent ends by asking:\n> {gist}"


def add_asking(view: ChatView, turn: Turn, closing_words: str | None = None) -> Turn:
    """Return `turn` with what it asks. `closing_words` is its last prose, if the source has that before `view`."""
    if (call := turn.waits_on) and call.ask:
        key, gist = ask_key(turn.prompt_id, call), escape(shown(summarize_request(call.ask), MAX_GIST_LENGTH))
        return replace(turn, asking=Asking(key, call.ask.kind, gist, key))
    if turn.is_ahead or turn.phase not in ("running", "finished"):
        return turn
    closing = _find_closing_prose(list_answers(view))
    stored = _read_prose_question(turn, closing.text, prose_key(closing.id)) if closing else None
    if closing_words is None or is_sign_off(closing_words):
        return replace(turn, asking=stored)
    early = _read_prose_question(turn, closing_words, "")
    is_in_view = stored and early and stored.key == early.key
    return replace(turn, asking=stored if is_in_view else early)


def _find_closing_prose(answers: Sequence[Bubble]) -> Bubble | None:
    """Return the last prose that is more than a sign-off, unless the agent went on working after it."""
    for bubble in reversed(answers):
        if bubble.text.strip():
            return next(reversed(list_answer_bubbles(answers)), bubble)
        if any(tool.kind != "todo" for tool in bubble.tools):
            break
    return None


def _read_prose_question(turn: Turn, answer: str, item: str) -> Asking | None:
    """Return the question with which an answer ends, if any. `item` is the key of the answer's posts."""
    question = find_closing_question(answer)
    if not question:
        return None
    # Redacted with the lines before it, which can be what shows a word to be a secret.
    line = find_closing_question(redact(take_closing_prose(answer))) or redact(question)
    gist = line if len(line) <= MAX_GIST_LENGTH else f"…{line[-MAX_GIST_LENGTH:]}"
    return Asking(digest(turn.prompt_id, question), "prose", escape(gist), item)


def record_questions(plan: Plan, turn: Turn, known: Collection[str], now: float) -> None:
    """Record what is asked now and which posts show it, and that whatever was asked before is settled."""
    if turn.is_ahead:
        return
    asking, mirror = turn.asking, plan.mirror
    before = next((each for each in mirror.asked if asking and each.key == asking.key), None)
    asked = [_mark_settled(each, turn, now) for each in mirror.asked if each is not before]
    if asking:
        current = before or Asked(asking.key, asking.gist, turn.prompt_id, is_firm=False)
        items = [*current.items, *_find_items_showing(plan, turn, asking, known, is_new=before is None)]
        if not items and asking.kind == "prose" and turn.phase == "finished" and mirror.notice.key:
            # The turn was announced before Cursor saved its question, and an edit further up would pass unseen.
            plan.items.append(note(f"asks:{asking.key}", LATE_QUESTION.format(gist=asking.gist)))
            items.append(plan.items[-1].key)
        is_firm, is_approval = current.is_firm or turn.phase != "running", asking.kind == "approval"
        current = replace(current, items=tuple(dict.fromkeys(items)), is_firm=is_firm, is_approval=is_approval)
        asked.append(replace(current, settled_at=None))
    kept = [each for each in asked if each.is_firm or not each.settled_at]
    plan.mirror = replace(mirror, asked=tuple(kept[-MAX_REMEMBERED_QUESTIONS:]))


def _find_items_showing(plan: Plan, turn: Turn, asking: Asking, known: Collection[str], is_new: bool) -> Iterator[str]:
    """Yield the keys of the posts below which a reply's writer has seen the question.

    A post that the question was edited into proves nothing.
    """
    planned, notice = {item.key: item.posts[-1] for item in plan.items if item.posts}, plan.mirror.notice.key
    post = planned.get(asking.item)
    if post and asking.item not in known and (post.is_question or not post.is_prose):  # other prose may be edited in
        yield asking.item
    was_there_all_along = is_new and asking.item in known and asking.item not in planned  # in a store with no record
    is_shown_by_notice = notice in planned or notice == asking.item or was_there_all_along
    if notice and is_shown_by_notice and turn.phase != "running":
        yield notice


def _mark_settled(asked: Asked, turn: Turn, now: float) -> Asked:
    if asked.settled_at:
        return asked
    return replace(asked, settled_at=now, is_firm=asked.is_firm or asked.prompt_id != turn.prompt_id)


def find_question_seen(
    asked: Sequence[Asked], shown_items: Sequence[str], written_at: float, now: float, timings: Timings
) -> str:
    """Return the key of the question that a reply's writer saw open, or "" if there was none.

    `shown_items` are the keys of the posts above the reply, nearest first.
    """
    nearest = next((item for item in shown_items if not item.startswith(PROGRESS_ITEM)), "")
    if nearest.startswith(SUBAGENT_ITEM):
        return nearest
    latest = next((each for each in reversed(asked) if not set(each.items).isdisjoint(shown_items)), None)
    if latest is None:
        return ""
    since = list(takewhile(lambda item: item not in latest.items, shown_items))
    if latest.settled_at is None:
        return latest.key
    if any(item.startswith(("ask:", *ENDED)) for item in since):  # the writer has seen the chat come to rest again
        return ""
    was_being_typed = written_at - latest.settled_at < (0 if latest.is_approval else timings.typing)
    # A reply that reaches us late was written while the thread may not have been kept current.
    seemed_open = not since and now - written_at > timings.typing
    return latest.key if was_being_typed or seemed_open else ""
