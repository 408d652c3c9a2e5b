"""The posts that say a turn has ended or needs the user, and whether they ping."""

from dataclasses import dataclass, replace
from itertools import dropwhile

from bridge.live import ChatView, Presence, Reach
from bridge.model import Ask, Bubble, ChatHead, ToolUse
from bridge.redact import redact
from bridge.sync.binding import Binding, Mirror
from bridge.sync.closing import find_closing_question, find_news, list_answer_bubbles
from bridge.sync.heard import add_heard
from bridge.sync.markdown import clip, escape, for_discord, inline_code
from bridge.sync.plan import Plan
from bridge.sync.posts import Item, Post, hold_back_ending, shown
from bridge.sync.progress import ICONS, tool_line
from bridge.sync.requests import (
    NEEDS_DESK,
    ask_key,
    ask_subject,
    describe_outcome,
    is_choice,
    open_request_post,
    request_post,
    settled_request_post,
    summarize,
)
from bridge.sync.timings import Timings
from bridge.sync.turn import ENDED, Turn, last_turn, written
from bridge.sync.wording import digest, duration, place_name

SUBAGENT_ITEM = "subagent:"  # how the key of a subagent's notice begins
ENDED_ON_REJECTION = "went no further than the request that was rejected. Write what it should do instead."
_WANTS = {"approval": "needs your approval", "question": "has a question", "plan": "has a plan for you to review"}


@dataclass(frozen=True, slots=True)
class Situation:
    """Who a notice is for, and how their answer would get to the chat: a press for an approval, else a reply."""

    owner_id: int
    is_away: bool
    began_in_discord: bool
    reach: Reach
    can_continue: bool = False


def is_away(presence: Presence, says_away: bool, timings: Timings) -> bool:
    idle = presence.idle_seconds
    return says_away or presence.is_locked is not False or idle is None or idle >= timings.idle_away


def _key(view: ChatView, turn: Turn, mirror: Mirror) -> str:
    if turn.waits_on:
        return ask_key(turn.prompt_id, turn.waits_on)
    last = digest(view.end, *(entry.id for entry in view.entries[-1:]))  # a prompt that is sent again ends anew
    return f"{turn.phase}:{digest(mirror.rewinds, turn.prompt_id)}:{last}"


def _is_same(first: str, second: str) -> bool:
    # A bubble that lands after the notice is no second ending.
    return first.split(":")[:2] == second.split(":")[:2]


def is_due(plan: Plan, view: ChatView, turn: Turn, now: float) -> bool:
    """Whether `add_notice` may have something to say. Asked first, because learning the situation is slow."""
    if turn.phase == "running" or turn.is_ahead or not turn.is_settled or (plan.is_blocked and turn.phase in ENDED):
        return False
    mirror = plan.mirror
    return mirror.owes_ping or 0 < mirror.recheck_at <= now or not _is_same(mirror.notice, _key(view, turn, mirror))


def retire_notice(plan: Plan, view: ChatView, turn: Turn, now: float, timings: Timings) -> None:
    """Take back the standing notice once the chat has moved on, so that catching up pings for the present alone."""
    mirror = plan.mirror
    plan.mirror = replace(mirror, phase=turn.phase)
    if not mirror.notice or _is_same(mirror.notice, _key(view, turn, mirror)):
        return
    is_this_turn = mirror.notice.split(":")[1] == digest(mirror.rewinds, turn.prompt_id)
    is_late_save = view.status != "running" and now - mirror.notice_at < timings.gap_wait
    if is_this_turn and turn.phase == "running" and is_late_save:
        return
    plan.retired += [mirror.notice, f"ping:{mirror.notice}"]
    if call := _find_request(view, mirror.notice):
        post = settled_request_post(describe_outcome(call), call, view.head.workspace)
        plan.items.append(Item(mirror.notice, (post,)))
    plan.mirror = replace(plan.mirror, notice="", ended_at=0, owes_ping=False, recheck_at=0)


def _find_request(view: ChatView, key: str) -> ToolUse | None:
    """Return the call whose request has the notice with that key, with that request as its `ask`."""
    prompt_id = ""
    for entry in view.entries if key.startswith("ask:") else ():
        if entry.role == "user":
            prompt_id = entry.id
        for call in entry.bubble.tools if entry.bubble else ():
            for ask in filter(None, (*call.earlier_asks, call.ask)):
                if ask_key(prompt_id, asking := replace(call, ask=ask)) == key:
                    return asking
    return None


def pass_over_notice(plan: Plan, view: ChatView, turn: Turn) -> None:
    """Say nothing of an ending that is old news."""
    if turn.phase in (*ENDED, "stalled"):
        plan.mirror = replace(plan.mirror, notice=_key(view, turn, plan.mirror))


def add_notice(
    plan: Plan, binding: Binding, view: ChatView, turn: Turn, situation: Situation, now: float, timings: Timings
) -> None:
    """Post that the turn has ended or waits, or follow up on a request that is posted already."""
    key = _key(view, turn, plan.mirror)
    pings = (situation.is_away or situation.began_in_discord) and turn.phase != "stopped"
    mention = f"<@{situation.owner_id}> "

    if not (turn.waits_on and turn.waits_on.ask):
        # A phone's notification shows only the start, so the news comes before the project.
        icon, news = ICONS["waiting" if turn.asking else turn.phase], _tell_ending(view, turn, pings, now, timings)
        footer = f"-# {_place(binding)} · {_reach_line(situation)}"
        post = Post(f"{mention * pings}{icon} **{escape(binding.title)}** {clip(news, 1200)}\n{footer}", pings=pings)
        plan.items.append(Item(key, (post,)))
        plan.mirror = replace(plan.mirror, notice=key, notice_at=now, ended_at=turn.ended_at, owes_ping=False)
        return

    call, ask = turn.waits_on, turn.waits_on.ask
    is_new = plan.mirror.notice != key
    if is_new:
        plan.mirror = replace(plan.mirror, notice=key, notice_at=now, ended_at=turn.ended_at, owes_ping=not pings)
    lacks_approve = turn.needs_approval and situation.reach.obstacle is not None
    if is_new or (plan.mirror.recheck_at and not lacks_approve):
        does_ping = not plan.mirror.owes_ping
        heading = f"{mention * does_ping}{ICONS[turn.phase]} {_chat(binding)} {_wants(call, ask)}"
        post = open_request_post(heading, call, view.head.workspace, situation.reach, situation.can_continue)
        plan.items.append(Item(key, (replace(post, pings=does_ping),)))
    if not lacks_approve:
        plan.mirror = replace(plan.mirror, recheck_at=0)
    elif is_new or 0 < plan.mirror.recheck_at <= now:
        # What keeps Approve away, such as another call of the same step, often goes by itself.
        backoff = min(max((now - plan.mirror.notice_at) / 2, timings.route_retry), timings.parked_retry)
        plan.mirror = replace(plan.mirror, recheck_at=now + backoff)
    if plan.mirror.owes_ping and not is_new and (pings or now - plan.mirror.notice_at >= timings.desk_wait):
        text = f"{mention}✋ {_chat(binding)} still {_WANTS[ask.kind]}: {escape(shown(summarize(ask), 160))}"
        plan.items.append(Item(f"ping:{key}", (Post(text, pings=True),)))
        plan.mirror = replace(plan.mirror, owes_ping=False)


def subagent_notice(
    binding: Binding, subagent: ChatHead, turn: Turn, was_seen_to_grow: bool, owner_id: int
) -> Item | None:
    """For its parent's thread. It has no buttons, since Cursor's commands are not known to reach a subagent."""
    call = turn.waits_on
    is_leftover = binding.mirror.phase in ENDED and not was_seen_to_grow
    if not (call and call.ask and turn.needs_approval and turn.is_settled) or is_leftover:
        return None
    heading = f"<@{owner_id}> {ICONS['waiting']} A subagent of {_chat(binding)} {_wants(call, call.ask)}"
    post = request_post(heading, call.ask, subagent.workspace, NEEDS_DESK)
    return Item(f"{SUBAGENT_ITEM}{digest(subagent.id, ask_subject(call))}", (replace(post, pings=True),))


def _chat(binding: Binding) -> str:
    return f"**{escape(binding.title)}** ({_place(binding)})"


def _place(binding: Binding) -> str:
    return escape(clip(redact(place_name(binding)), 60))


def _wants(call: ToolUse, ask: Ask) -> str:
    if is_choice(ask):
        return "needs you to choose"
    # Of the editor's calls, all but the shell's show only a path or a name, which does not say what will be done to it.
    if ask.kind == "approval" and call.kind != "shell" and not ask.is_held:
        return f"{_WANTS[ask.kind]} for {inline_code(call.name)}"
    return _WANTS[ask.kind]


def _list_last_calls(bubbles: list[Bubble]) -> list[ToolUse]:
    """Return the calls that follow the agent's last words."""
    calls: list[ToolUse] = []
    for bubble in reversed(bubbles):
        calls[:0] = bubble.tools
        if bubble.text.strip() and not bubble.is_injected:
            break
    return calls


def _tell_ending(view: ChatView, turn: Turn, pings: bool, now: float, timings: Timings) -> str:
    """What follows the chat's name. The answer is just above, so it is quoted only for a ping or a question."""
    bubbles, reason = written(add_heard(last_turn(view), turn.heard_answer)), escape(shown(turn.reason, 600))
    if turn.phase == "stalled":
        calls = [f"Last: {tool_line(tool)}" for bubble in bubbles[-1:] for tool in bubble.tools[-1:]]
        silence = f"has shown no sign of life for {duration(timings.stall).removesuffix(' 0s')}."
        return " ".join(filter(None, [silence, reason, *calls]))
    if turn.phase != "finished":
        return f"{'failed' if turn.phase == 'failed' else 'was stopped'}. {reason}".rstrip()
    # After a rejection with no word since, its last words announce what it was then not allowed to do.
    if since := list(dropwhile(lambda call: not (call.ask and call.ask.was_rejected), _list_last_calls(bubbles))):
        has_done_more = any(call.status == "completed" and call.kind != "todo" for call in since[1:])
        return "finished, without what was rejected." if has_done_more else ENDED_ON_REJECTION
    answer = "\n\n".join(bubble.text for bubble in list_answer_bubbles(bubbles))
    is_whole = turn.heard_answer or now >= turn.unsure_until
    news = find_news(answer if is_whole else hold_back_ending(answer)) if pings or turn.asking else ""
    if turn.asking:
        return for_discord(f"asks: {news}") if find_closing_question(news) else f"asks: {turn.asking.gist}"
    return " ".join(filter(None, [for_discord(f"finished: {news}") if news else "finished.", reason]))


def _reach_line(situation: Situation) -> str:
    reach = situation.reach
    if reach.is_lasting:
        return "A reply here will get through at any time."
    if reach.obstacle and situation.can_continue:
        return "This chat is out of reach now, but a reply here can go on in a new one."
    if reach.obstacle:
        return "This chat is out of reach now, so a reply here will wait. `/status` says why."
    if reach.until:
        verb = "should" if reach.is_unproven else "will"
        return f"A reply here {verb} get through until <t:{int(reach.until)}:t> (<t:{int(reach.until)}:R>)."
    if not reach.survives_lock:
        return "A reply here will get through while the screen stays unlocked."
    return "A reply here will get through while Cursor is running."
