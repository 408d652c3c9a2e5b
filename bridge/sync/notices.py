"""The posts that say a turn has ended or needs the user, and whether they ping."""

from dataclasses import dataclass, replace

from bridge.live import ChatView, Presence, Reach
from bridge.model import Ask, ChatHead, ToolUse
from bridge.redact import redact
from bridge.sync.binding import Binding, Mirror
from bridge.sync.closing import find_closing_question, find_news, list_answer_bubbles
from bridge.sync.heard import add_heard
from bridge.sync.markdown import clip, escape, for_discord, inline_code
from bridge.sync.plan import Plan
from bridge.sync.posts import Item, Post, hold_back_ending, posts_for, shown
from bridge.sync.progress import ICONS, tool_line
from bridge.sync.requests import NEEDS_DESK, ask_posts, ask_text
from bridge.sync.timings import Timings
from bridge.sync.turn import ENDED, Turn, last_turn, written
from bridge.sync.wording import digest, duration, place_name

SUBAGENT_ITEM = "subagent:"  # how the key of a subagent's notice begins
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


def ask_subject(call: ToolUse) -> str:
    """Names a call and, for an approval, the very command, so that a press cannot approve one that was not shown."""
    return digest(call.call_id, call.ask.text if call.ask and call.ask.kind == "approval" else "")


def ask_key(prompt_id: str, call: ToolUse) -> str:
    return f"ask:{digest(prompt_id, ask_subject(call))}"


def _key(view: ChatView, turn: Turn, mirror: Mirror) -> str:
    if turn.waits_on:
        return ask_key(turn.prompt_id, turn.waits_on)
    last = digest(view.end, *(entry.id for entry in view.entries[-1:]))  # a prompt that is sent again ends anew
    return f"{turn.phase}:{digest(mirror.rewinds, turn.prompt_id)}:{last}"


def _is_same(first: str, second: str) -> bool:
    # A bubble that lands after the notice is no second ending.
    return first.split(":")[:2] == second.split(":")[:2]


def is_due(plan: Plan, view: ChatView, turn: Turn) -> bool:
    """Whether `add_notice` may have something to say. Asked first, because learning the situation is slow."""
    if turn.phase == "running" or turn.is_ahead or not turn.is_settled or (plan.is_blocked and turn.phase in ENDED):
        return False
    return plan.mirror.owes_ping or not _is_same(plan.mirror.notice, _key(view, turn, plan.mirror))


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
    plan.mirror = replace(plan.mirror, notice="", ended_at=0, owes_ping=False)


def pass_over_notice(plan: Plan, view: ChatView, turn: Turn) -> None:
    """Say nothing of an ending that is old news."""
    if turn.phase in (*ENDED, "stalled"):
        plan.mirror = replace(plan.mirror, notice=_key(view, turn, plan.mirror))


def add_notice(
    plan: Plan, binding: Binding, view: ChatView, turn: Turn, situation: Situation, now: float, timings: Timings
) -> None:
    key = _key(view, turn, plan.mirror)
    ask = turn.waits_on.ask if turn.waits_on else None
    pings = (situation.is_away or situation.began_in_discord) and turn.phase != "stopped"
    chat, mention = _chat(binding), f"<@{situation.owner_id}> "

    if ask and plan.mirror.notice == key:
        if pings or now - plan.mirror.notice_at >= timings.desk_wait:
            text = f"{mention}✋ {chat} still {_WANTS[ask.kind]}: {_gist(ask.text or ask_text(ask))}"
            plan.items.append(Item(f"ping:{key}", (Post(text, pings=True),)))
            plan.mirror = replace(plan.mirror, owes_ping=False)
        return

    if ask and turn.waits_on:
        heading = f"{mention * pings}{ICONS[turn.phase]} {chat} {_wants(turn.waits_on, ask)}"
        posts = ask_posts(heading, ask, ask_subject(turn.waits_on), situation.reach, situation.can_continue)
    else:
        # A phone's notification shows only the start, so the news comes before the project.
        icon, news = ICONS["waiting" if turn.asking else turn.phase], _tell_ending(view, turn, pings, now, timings)
        footer = f"-# {_place(binding)} · {_reach_line(situation)}"
        posts = [Post(f"{mention * pings}{icon} **{escape(binding.title)}** {clip(news, 1200)}\n{footer}")]
    posts[0] = replace(posts[0], pings=pings)
    plan.items.append(Item(key, tuple(posts)))
    owes_ping = ask is not None and not pings
    plan.mirror = replace(plan.mirror, notice=key, notice_at=now, ended_at=turn.ended_at, owes_ping=owes_ping)


def subagent_notice(
    binding: Binding, subagent: ChatHead, turn: Turn, was_seen_to_grow: bool, owner_id: int
) -> Item | None:
    """For its parent's thread. It has no buttons, since Cursor's commands are not known to reach a subagent."""
    call = turn.waits_on
    is_leftover = binding.mirror.phase in ENDED and not was_seen_to_grow
    if not (call and call.ask and turn.needs_approval and turn.is_settled) or is_leftover:
        return None
    heading = f"<@{owner_id}> {ICONS['waiting']} A subagent of {_chat(binding)} {_wants(call, call.ask)}"
    first, *rest = posts_for(f"{heading}\n{ask_text(call.ask)}\n-# {NEEDS_DESK}")
    return Item(f"{SUBAGENT_ITEM}{digest(subagent.id, ask_subject(call))}", (replace(first, pings=True), *rest))


def _chat(binding: Binding) -> str:
    return f"**{escape(binding.title)}** ({_place(binding)})"


def _place(binding: Binding) -> str:
    return escape(clip(redact(place_name(binding)), 60))


def _wants(call: ToolUse, ask: Ask) -> str:
    # Any call but the shell's shows only a path or a name, which does not say what will be done to it.
    return _WANTS[ask.kind] + f" for {inline_code(call.name)}" * (ask.kind == "approval" and call.kind != "shell")


def _gist(text: str) -> str:
    return escape(shown(text, 160))


def _tell_ending(view: ChatView, turn: Turn, pings: bool, now: float, timings: Timings) -> str:
    """What follows the chat's name. The answer is just above, so it is quoted only for a ping or a question."""
    bubbles, reason = written(add_heard(last_turn(view), turn.heard_answer)), escape(shown(turn.reason, 600))
    if turn.phase == "stalled":
        calls = [f"Last: {tool_line(tool)}" for bubble in bubbles[-1:] for tool in bubble.tools[-1:]]
        silence = f"has shown no sign of life for {duration(timings.stall).removesuffix(' 0s')}."
        return " ".join(filter(None, [silence, reason, *calls]))
    if turn.phase != "finished":
        return f"{'failed' if turn.phase == 'failed' else 'was stopped'}. {reason}".rstrip()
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
