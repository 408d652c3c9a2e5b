"""What the agent is asking, and which question a reply was written at.

"yes" means nothing by itself. What its writer had seen is told by the order of the thread's messages, which needs no
two clocks to agree, and holds for a reply that was written while the bridge was off.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from bridge.model import ChatView, HookEvent
from bridge.redact import redact
from bridge.sync.binding import Asked
from bridge.sync.markdown import escape
from bridge.sync.mirror import Plan, prose_key
from bridge.sync.notices import ask_key
from bridge.sync.posts import shown
from bridge.sync.timings import Timings
from bridge.sync.turn import Asking, Turn, last_turn, written
from bridge.sync.wording import digest

MOST_REMEMBERED = 8  # questions of one chat
LONGEST_GIST = 240
ENDING_CHARACTERS = 3000  # how much of an answer is looked at
LONGEST_AFTERWORD = 160  # characters of prose after a question that still leave it the last word; options are free

_NOT_PROSE = re.compile(r"`[^`\n]*`|https?://\S*[^\s?]")
_ASKS = re.compile(
    r"""(?<![\s?])\?+(?![\w.=?:/;,(\[-])|\s\?(?=[*_]*$)|[？؟]"""
    r"|\b(?:(?:let me know|tell me) (?:which|whether|if (?:i should|you(?:['’]d| would)? (?:like|want|prefer) me))"
    r"|please (?:confirm|choose|pick)|say the word|(?:need|awaiting) your (?:go-ahead|confirmation|approval))\b",
    re.IGNORECASE,
)
_OPTION = re.compile(r"^(?:[ \t]*+(?:[-*+•]|\**\(?\w{1,2}[.)])|[ \t]{2}|\|).*$", re.MULTILINE)


def find_closing_question(answer: str) -> str:
    """The line with which an answer ends by asking, or nothing. It errs toward finding one, which costs a tap."""
    lines = _take_ending(answer).splitlines()
    afterword = 0
    for line in reversed(lines):
        prose = _NOT_PROSE.sub("code", line).strip()
        is_option = bool(_OPTION.match(line))
        if found := list(_ASKS.finditer(prose)):
            afterword += 0 if is_option else len(prose) - found[-1].end()
            return " ".join(line.split()) if afterword <= LONGEST_AFTERWORD else ""
        afterword += 0 if is_option else len(prose)
        if afterword > LONGEST_AFTERWORD:
            break
    return ""


def find_asking(
    view: ChatView, turn: Turn, hook_answer: HookEvent | None, now: float, timings: Timings
) -> Asking | None:
    """`hook_answer` is the turn's last prose as a hook told it, which can be half a minute ahead of the disk."""
    if turn.waits_on and (ask := turn.waits_on.ask):
        key, words = ask_key(turn.prompt_id, turn.waits_on), " ".join(each.prompt for each in ask.questions)
        return Asking(key, ask.kind, escape(shown(words or ask.text, LONGEST_GIST)), key)
    if turn.is_ahead or turn.phase not in ("running", "finished"):
        return None
    answers = [bubble for bubble in written(last_turn(view)) if bubble.role == "assistant" and not bubble.is_injected]
    candidates = answers[-1:] if turn.phase == "running" else [bubble for bubble in answers if bubble.text.strip()][-1:]
    stored = next((_in_prose(turn, bubble.text, prose_key(bubble.id)) for bubble in candidates), None)
    if hook_answer is None or hook_answer.at < turn.started_at:
        return stored
    heard = _in_prose(turn, hook_answer.text, "")
    if view.status == "running":
        return heard if heard and not (stored and stored.key == heard.key) else stored
    return stored or (heard if now - hook_answer.at < timings.hook_trust else None)


def _in_prose(turn: Turn, answer: str, item: str) -> Asking | None:
    question = find_closing_question(answer)
    if not question:
        return None
    # Redacted with the lines before it, which can be what shows a word to be a secret.
    line = find_closing_question(redact(_take_ending(answer))) or redact(question)
    gist = line if len(line) <= LONGEST_GIST else f"…{line[-LONGEST_GIST:]}"
    return Asking(digest(turn.prompt_id, question), "prose", escape(gist), item)


def _take_ending(answer: str) -> str:
    """Without its blocks of code."""
    return "\n".join(answer.split("```")[::2])[-ENDING_CHARACTERS:]


def note_questions(plan: Plan, turn: Turn, known: Collection[str], now: float) -> None:
    """Record what is asked now and which posts show it, and that whatever was asked before is settled."""
    if turn.is_ahead:
        return
    asking, mirror = turn.asking, plan.mirror
    current = next((each for each in mirror.asked if asking and each.key == asking.key), None)
    asked = [_settled(each, turn, now) for each in mirror.asked if each is not current]
    if asking:
        current = current or Asked(asking.key, asking.gist, turn.prompt_id, is_firm=False)
        # A post that was there before the question was edited into it proves nothing, but the turn's notice does.
        items = [item.key for item in plan.items if item.key == asking.item and item.key not in known]
        if asking.item and turn.phase != "running" and mirror.notice:
            items.append(mirror.notice)
        is_firm = current.is_firm or turn.phase != "running"
        shown_by = tuple(dict.fromkeys([*current.items, *items]))
        asked.append(replace(current, items=shown_by, is_firm=is_firm, settled_at=None))
    kept = [each for each in asked if each.is_firm or not each.settled_at]
    plan.mirror = replace(mirror, asked=tuple(kept[-MOST_REMEMBERED:]))


def _settled(asked: Asked, turn: Turn, now: float) -> Asked:
    if asked.settled_at:
        return asked
    return replace(asked, settled_at=now, is_firm=asked.is_firm or asked.prompt_id != turn.prompt_id)


def find_question_seen(
    asked: Sequence[Asked], shown_items: Sequence[str], written_at: float, now: float, timings: Timings
) -> str:
    """The key of the question that a reply's writer saw open, or nothing.

    `shown_items` are the keys of the posts above the reply, nearest first.
    """
    latest = next((each for each in reversed(asked) if not set(each.items).isdisjoint(shown_items)), None)
    if latest is None or latest.settled_at is None:
        return latest.key if latest else ""
    is_last_word = shown_items[0] in latest.items
    # A reply that reaches us late was written while the thread may not have been kept current.
    may_have_seemed_open = written_at - latest.settled_at < timings.typing or now - written_at > timings.typing
    return latest.key if is_last_word and may_have_seemed_open else ""
