"""The posts that say a turn has ended or needs the user, and whether they ping."""

from dataclasses import dataclass, replace
from itertools import dropwhile

from bridge.base.head import ChatHead
from bridge.base.model import Ask, Bubble, ChatView, ToolUse
from bridge.base.redact import redact
from bridge.daemon.mirror.binding import Binding, MirrorNotice, Plan
from bridge.daemon.mirror.bubbles import with_early_answer
from bridge.daemon.mirror.markdown import clip, escape, inline_code
from bridge.daemon.mirror.markdown.reflow import for_discord
from bridge.daemon.mirror.posts import Button, Item, Post, hold_back_ending, shown
from bridge.daemon.mirror.progress import ICONS, find_closing_question, list_answer_bubbles, summarize_answer, tool_line
from bridge.daemon.mirror.requests import (
    NEEDS_DESK,
    ask_key,
    ask_subject,
    describe_outcome,
    is_choice,
    open_request_post,
    request_post,
    settled_request_post,
    summarize_request,
)
from bridge.daemon.mirror.takeover import make_takeover_buttons
from bridge.daemon.protocols import ENDED, Presence, Reach, Turn, last_turn, written_bubbles
from bridge.daemon.wording import digest, duration, place_name
from bridge.daemon.workers import Timings

SUBAGENT_ITEM = "subagent:"  # how the key of a subagent's notice begins
ENDED_ON_REJECTION = "went no further than the request that was rejected. Write what it should do instead."
RESUME_OFFER = "**Resume** has the agent check what it left half done, and finish this turn."
_WANTS = {"approval": "needs your approval", "question": "has a question", "plan": "has a plan for you to review"}


@dataclass(frozen=True, slots=True)
class Situation:
    """Who a notice is for, and how their answer would get to the chat: a press for an approval, else a reply."""

    recipient_id: int
    is_away: bool
    began_in_discord: bool
    reach: Reach
    can_continue: bool = False
    # As the route that has that reach says of itself.
    survives_lock: bool = True
    can_answer_question: bool = True
    is_deadline_proven: bool = True
    other_agents: tuple[str, ...] = ()  # to offer the chat to


def is_away(presence: Presence, says_away: bool, timings: Timings) -> bool:
    """Return whether the user is away from the desk. A desktop that cannot tell counts as away."""
    idle = presence.idle_seconds
    return says_away or presence.is_locked is not False or idle is None or idle >= timings.idle_away


def _notice_key(plan: Plan, view: ChatView, turn: Turn) -> str:
    if turn.waits_on:
        return ask_key(turn.prompt_id, turn.waits_on)
    last = digest(view.end, *(entry.id for entry in view.entries[-1:]))  # a prompt that is sent again ends anew
    return f"{turn.phase}:{digest(plan.position.rewinds, turn.prompt_id)}:{last}"


def _is_same_notice(first: str, second: str) -> bool:
    # A bubble that lands after the notice is no second ending.
    return first.split(":")[:2] == second.split(":")[:2]


def is_notice_due(plan: Plan, view: ChatView, turn: Turn, now: float) -> bool:
    """Return whether `add_notice` may have something to post. Ask it first, since learning the situation is slow."""
    if turn.phase == "running" or turn.is_ahead or not turn.is_settled or (plan.is_blocked and turn.phase in ENDED):
        return False
    if plan.notice.is_ping_pending or 0 < plan.notice.recheck_at <= now:
        return True
    return not _is_same_notice(plan.notice.key, _notice_key(plan, view, turn))


def retire_notice(plan: Plan, view: ChatView, turn: Turn, now: float, timings: Timings) -> None:
    """Record the turn's phase, and take back the standing notice once the chat has moved on.

    So catching up pings for the present alone.
    """
    plan.mirror = replace(plan.mirror, phase=turn.phase)
    notice = plan.notice
    if not notice.key or _is_same_notice(notice.key, _notice_key(plan, view, turn)):
        return
    is_this_turn = notice.key.split(":")[1] == digest(plan.position.rewinds, turn.prompt_id)
    is_late_save = view.status != "running" and now - notice.posted_at < timings.gap_wait
    if is_this_turn and turn.phase == "running" and is_late_save:
        return
    plan.retired += [notice.key, f"ping:{notice.key}"]
    if call := _find_request(view, notice.key):
        post = settled_request_post(describe_outcome(call), call, view.head.workspace)
        plan.items.append(Item(notice.key, (post,)))
    plan.notice = MirrorNotice(posted_at=notice.posted_at)


def _find_request(view: ChatView, key: str) -> ToolUse | None:
    """Return the call whose request has the notice with that key, with that request as its `ask`."""
    if not key.startswith("ask:"):
        return None
    prompt_id = ""
    for entry in view.entries:
        if entry.role == "user":
            prompt_id = entry.id
        for call in entry.bubble.tools if entry.bubble else ():
            for ask in filter(None, (*call.earlier_asks, call.ask)):
                asking = replace(call, ask=ask)
                if ask_key(prompt_id, asking) == key:
                    return asking
    return None


def skip_notice(plan: Plan, view: ChatView, turn: Turn) -> None:
    """Record an ended or stalled turn as announced, without posting its notice."""
    if turn.phase in (*ENDED, "stalled"):
        plan.notice = replace(plan.notice, key=_notice_key(plan, view, turn))


def add_notice(
    plan: Plan, binding: Binding, view: ChatView, turn: Turn, situation: Situation, now: float, timings: Timings
) -> None:
    """Post that the turn has ended or waits, or follow up on a request that is posted already."""
    key = _notice_key(plan, view, turn)
    pings = (situation.is_away or situation.began_in_discord) and turn.phase != "stopped"
    mention = f"<@{situation.recipient_id}> "

    if not (turn.waits_on and turn.waits_on.ask):
        # A phone's notification shows only the start, so the outcome comes before the project.
        icon = ICONS["waiting" if turn.asking else turn.phase]
        ending = clip(_describe_ending(view, turn, pings, now, timings), 1200)
        footer = f"-# {_name_place(binding)} · {_describe_reach(situation, turn)}"
        post = Post(f"{mention * pings}{icon} **{escape(binding.title)}** {ending}\n{footer}", pings=pings)
        post = replace(post, buttons=make_takeover_buttons(turn, situation.other_agents))
        post = _offer_resume(post, turn, situation.reach)
        plan.items.append(Item(key, (post,)))
        plan.notice = replace(plan.notice, key=key, posted_at=now, ended_at=turn.ended_at, is_ping_pending=False)
        return

    call, ask = turn.waits_on, turn.waits_on.ask
    is_new = plan.notice.key != key
    if is_new:
        plan.notice = replace(plan.notice, key=key, posted_at=now, ended_at=turn.ended_at, is_ping_pending=not pings)
    lacks_route = turn.needs_approval and situation.reach.obstacle is not None
    lacks_approve = lacks_route or (turn.needs_approval and ask.is_withheld)
    if is_new or (plan.notice.recheck_at and not lacks_route):
        does_ping = not plan.notice.is_ping_pending
        heading = f"{mention * does_ping}{ICONS[turn.phase]} {_name_chat(binding)} {_describe_want(call, ask)}"
        post = open_request_post(
            heading, call, view.head.workspace, situation.reach, situation.can_continue, situation.can_answer_question
        )
        plan.items.append(Item(key, (replace(post, pings=does_ping),)))
    if not lacks_approve:
        plan.notice = replace(plan.notice, recheck_at=0)
    elif is_new or 0 < plan.notice.recheck_at <= now:
        # What keeps Approve away, such as another call of the same step or a slow folder, often goes by itself.
        backoff = min(max((now - plan.notice.posted_at) / 2, timings.route_retry), timings.slow_retry)
        plan.notice = replace(plan.notice, recheck_at=now + backoff)
    is_ping_due = pings or now - plan.notice.posted_at >= timings.desk_wait
    if plan.notice.is_ping_pending and not is_new and is_ping_due:
        text = (
            f"{mention}✋ {_name_chat(binding)} still {_WANTS[ask.kind]}: {escape(shown(summarize_request(ask), 160))}"
        )
        plan.items.append(Item(f"ping:{key}", (Post(text, pings=True),)))
        plan.notice = replace(plan.notice, is_ping_pending=False)


def _offer_resume(notice: Post, turn: Turn, reach: Reach) -> Post:
    """Add Resume to the notice of a turn that was cut off, unless its agent cannot be started."""
    if not turn.can_resume or (reach.obstacle and not reach.should_retry):
        return notice
    ending, _, footer = notice.text.rpartition("\n")
    buttons = (Button("resume", digest(turn.prompt_id)), *notice.buttons)
    return replace(notice, text=f"{ending}\n{RESUME_OFFER}\n{footer}", buttons=buttons)


def subagent_notice(
    binding: Binding, subagent: ChatHead, turn: Turn, was_seen_to_grow: bool, recipient_id: int
) -> Item | None:
    """Return the notice, for its parent's thread, that a subagent waits for approval, or None if it does not.

    It has no buttons, since Cursor's commands are not known to reach a subagent.
    """
    call = turn.waits_on
    is_leftover = binding.mirror.phase in ENDED and not was_seen_to_grow
    if not (call and call.ask and turn.needs_approval and turn.is_settled) or is_leftover:
        return None
    want = _describe_want(call, call.ask)
    heading = f"<@{recipient_id}> {ICONS['waiting']} A subagent of {_name_chat(binding)} {want}"
    post = request_post(heading, call.ask, subagent.workspace, NEEDS_DESK)
    return Item(f"{SUBAGENT_ITEM}{digest(subagent.id, ask_subject(call))}", (replace(post, pings=True),))


def _name_chat(binding: Binding) -> str:
    return f"**{escape(binding.title)}** ({_name_place(binding)})"


def _name_place(binding: Binding) -> str:
    place = escape(clip(redact(place_name(binding)), 60))
    return f"{place} · {escape(binding.agent)}" if binding.agent else place


def _describe_want(call: ToolUse, ask: Ask) -> str:
    if is_choice(ask):
        return "needs you to choose"
    # Of the editor's calls, all but the shell's show only a path or a name, which does not say what will be done to it.
    if ask.kind == "approval" and call.kind != "shell" and not ask.id:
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


def _describe_ending(view: ChatView, turn: Turn, pings: bool, now: float, timings: Timings) -> str:
    """Say how a turn ended, in the words that follow the chat's name.

    The answer is just above, so it is quoted only for a ping or a question.
    """
    bubbles = written_bubbles(with_early_answer(last_turn(view), turn.early_answer))
    reason = escape(shown(turn.reason, 600))
    if turn.phase == "stalled":
        calls = [f"Last: {tool_line(tool)}" for bubble in bubbles[-1:] for tool in bubble.tools[-1:]]
        silence = f"has shown no sign of life for {duration(timings.stall).removesuffix(' 0s')}."
        return " ".join(filter(None, [silence, reason, *calls]))
    if turn.can_resume:
        return f"was cut off. {reason}"
    if turn.phase != "finished":
        return f"{'failed' if turn.phase == 'failed' else 'was stopped'}. {reason}".rstrip()
    # After a rejection with no word since, its last words announce what it was then not allowed to do.
    since = list(dropwhile(lambda call: not (call.ask and call.ask.was_rejected), _list_last_calls(bubbles)))
    if since:
        has_done_more = any(call.status == "completed" and call.kind != "todo" for call in since[1:])
        return "finished, without what was rejected." if has_done_more else ENDED_ON_REJECTION
    answer = "\n\n".join(bubble.text for bubble in list_answer_bubbles(bubbles))
    if not turn.early_answer and now < turn.unsure_until:
        answer = hold_back_ending(answer)
    summary = summarize_answer(answer) if pings or turn.asking else ""
    if turn.asking:
        return for_discord(f"asks: {summary}") if find_closing_question(summary) else f"asks: {turn.asking.gist}"
    finished = for_discord(f"finished: {summary}") if summary else "finished."
    return f"{finished} {reason}" if reason else finished


def _describe_reach(situation: Situation, turn: Turn) -> str:
    """Say whether, and until when, a reply in the thread would get through."""
    reach = situation.reach
    if turn.runs_process and (reach.obstacle is None or reach.should_retry):
        return "A reply here will get through at any time."
    if reach.obstacle and situation.can_continue:
        return "This chat is out of reach now, but a reply here can go on in a new one."
    if reach.obstacle:
        return "This chat is out of reach now, so a reply here will wait. `/status` says why."
    if reach.until:
        verb = "will" if situation.is_deadline_proven else "should"
        return f"A reply here {verb} get through until <t:{int(reach.until)}:t> (<t:{int(reach.until)}:R>)."
    if not situation.survives_lock:
        return "A reply here will get through while the screen stays unlocked."
    return "A reply here will get through while Cursor is running."
