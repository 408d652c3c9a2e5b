"""What a chat's last turn is doing. Cursor's stored flags go stale, so each is checked against other evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from bridge.model import Bubble, ChatView, Entry, HookEvent, ToolUse
from bridge.sync.timings import Timings
from bridge.sync.wording import same_words

Phase = Literal["running", "waiting", "finished", "stopped", "failed", "stalled"]
ENDED: tuple[Phase, ...] = ("finished", "stopped", "failed")
_HOOK_ENDINGS: dict[str | None, Phase] = {"completed": "finished", "aborted": "stopped", "error": "failed"}


@dataclass(frozen=True, slots=True)
class Pulse:
    """When we saw a chat change, which its rows do not record."""

    prompt_id: str
    prompt_at: float
    shape: tuple[int, int]
    status: str
    status_at: float
    grew_at: float = 0  # 0 until we have seen it grow
    woke_at: float = 0  # from the machine's sleep
    asks: str | None = None  # the call that waits for the user
    resumed_at: float = 0  # when the last such wait ended, which adds no bubble
    has_run: bool = False  # Cursor has flagged this turn as running


@dataclass(frozen=True, slots=True)
class Asking:
    """What a turn asks of the user: an approval, a question's card, a plan, or the closing words of its answer."""

    key: str  # the same for as long as it is the same question
    kind: Literal["approval", "question", "plan", "prose"]
    gist: str  # redacted
    item: str  # the key of the posts that show it; empty while only a hook has told of it


@dataclass(frozen=True, slots=True)
class Turn:
    prompt_id: str
    phase: Phase
    started_at: float
    is_settled: bool = True  # False while an ending could still be a pause, or a wait does not yet say for what
    waits_on: ToolUse | None = None
    reason: str = ""
    is_ahead: bool = False  # a hook reported a prompt that is not on disk yet
    has_queue: bool = False  # of prompts typed in Cursor
    earlier_prompts: tuple[str, ...] = ()
    ended_at: float = 0  # its last sign of life, once it has ended or stalled
    asking: Asking | None = None
    unsure_until: float = 0  # Cursor may yet save something that changes what it asks

    @property
    def needs_approval(self) -> bool:
        return bool(self.waits_on and self.waits_on.ask and self.waits_on.ask.kind == "approval")

    @property
    def would_take_answer(self) -> bool:
        """Whether the next prompt would be read as the answer to `asking`."""
        if self.asking is None or self.asking.kind == "approval":
            return False
        return self.phase == "finished" if self.asking.kind == "prose" else self.is_settled


def is_long_ended(ended_at: float, now: float, timings: Timings) -> bool:
    """Whether an ending is too old to deserve a ping of its own. `ended_at` is 0 for a turn that has not ended."""
    return 0 < ended_at < now - timings.old_news


def last_turn(view: ChatView) -> tuple[Entry, ...]:
    """The last prompt and all that answers it."""
    return view.entries[max(view.prompts[-1][0] - view.start, 0) :] if view.prompts else view.entries


def written(entries: Sequence[Entry]) -> list[Bubble]:
    return [entry.bubble for entry in entries if entry.bubble]


def observe(before: Pulse | None, view: ChatView, now: float) -> Pulse:
    prompt_id = view.prompts[-1][1] if view.prompts else ""
    bubbles = written(last_turn(view))
    shape = (view.end, len(bubbles))
    tool = _open_ask(view, bubbles)
    asks = tool.call_id if tool else None
    is_running = view.status == "running"
    if before is None:
        sent_at = (bubbles[0].created_at if bubbles else None) or view.head.updated_at or now
        return Pulse(prompt_id, min(sent_at, now), shape, view.status, now, asks=asks, has_run=is_running)
    if prompt_id != before.prompt_id or shape[0] < before.shape[0]:
        return Pulse(prompt_id, now, shape, view.status, now, now, asks=asks, has_run=is_running)
    pulse = before if shape == before.shape else replace(before, shape=shape, grew_at=now)
    resumed_at = now if before.asks and not asks else pulse.resumed_at
    pulse = replace(pulse, asks=asks, resumed_at=resumed_at, has_run=pulse.has_run or is_running)
    return pulse if view.status == before.status else replace(pulse, status=view.status, status_at=now)


def turn_of(
    view: ChatView, pulse: Pulse, hook: HookEvent | None, cursor_started_at: float | None, now: float, timings: Timings
) -> Turn:
    bubbles = written(last_turn(view))
    prompt = bubbles[0] if bubbles and bubbles[0].role == "user" else None
    answers = [bubble for bubble in bubbles if bubble.role == "assistant"]
    started_at = (prompt.created_at if prompt else None) or pulse.prompt_at
    if hook and hook.kind == "stop" and hook.at < max(started_at, view.run_started_at or 0):
        hook = None
    if hook and hook.status == "completed" and hook.at < pulse.resumed_at:
        hook = None
    hook_at = hook.at if hook else 0
    alive_at = max(
        pulse.grew_at, pulse.woke_at, pulse.resumed_at, hook_at, started_at,
        view.head.active_at or 0, view.run_started_at or 0, *(bubble.created_at or 0 for bubble in answers[-1:]),
    )  # fmt: skip
    error = next((bubble.error for bubble in answers[-1:] if bubble.error), "")
    run_at = max(view.run_started_at or started_at, pulse.grew_at, hook_at)
    was_cut_off = cursor_started_at is not None and run_at < cursor_started_at
    is_starting = not answers or (view.status == "aborted" and not pulse.has_run and not error)
    is_ahead = False

    phase: Phase
    if hook and hook.kind == "stop":
        phase = _HOOK_ENDINGS.get(hook.status, "finished")
    elif hook and now - hook.at < timings.hook_trust and not _ended_since(view, pulse, hook.at):
        phase = "running"
        is_ahead = hook.kind == "prompt" and not (prompt and same_words(prompt.text, hook.text))
    elif view.status == "running":
        phase = "stopped" if was_cut_off else "stalled" if now - alive_at > timings.stall else "running"
    elif is_starting and now - pulse.prompt_at < timings.send_grace:
        phase = "running"
    elif error:
        phase = "failed"
    elif _runs_unflagged(pulse, answers, alive_at, now, timings):
        phase = "running"
    else:
        phase = "stopped" if view.status == "aborted" or not answers else "finished"

    earlier = tuple(prompt_id for _, prompt_id in view.prompts[-50:-1])
    turn = Turn(pulse.prompt_id, phase, started_at, is_ahead=is_ahead, earlier_prompts=earlier)
    tool = None if is_ahead else _open_ask(view, answers)
    if tool and tool.ask and phase not in ("stopped", "failed"):
        is_void = tool.ask.kind == "approval" and (was_cut_off or (hook is not None and hook.kind == "stop"))
        if not is_void and (tool.ask.kind != "plan" or phase == "finished"):
            # A call's arguments can be saved well after the call.
            is_told = bool(tool.ask.text or tool.ask.questions) or now - pulse.grew_at >= timings.gap_wait
            return replace(turn, phase="waiting", waits_on=tool, is_settled=is_told)
    turn = turn if phase == "running" else replace(turn, ended_at=alive_at)
    if phase not in ENDED:
        return turn
    # Cursor starts a prompt from its own queue a moment after the turn before it.
    quiet = timings.debounce * (2 if view.queued_prompts else 1)
    is_settled = view.head.is_archived or now - max(pulse.grew_at, pulse.status_at, hook_at) >= quiet
    reason = "Cursor was closed or restarted." if was_cut_off and view.status == "running" else error
    return replace(turn, is_settled=is_settled, reason=reason, has_queue=bool(view.queued_prompts))


def enter_could_approve(view: ChatView) -> bool:
    """Whether Enter in this chat might answer something instead of sending. Errs toward yes."""
    entries = last_turn(view)
    if view.is_partial or any(entry.bubble is None for entry in entries[-2:]):
        return True
    answers = [bubble for bubble in written(entries) if bubble.role == "assistant"]
    tool = _open_ask(view, answers)
    if tool and tool.ask and tool.ask.kind != "plan":
        return True
    asks = (tool.ask for bubble in answers for tool in bubble.tools if tool.ask)
    if view.status == "running" and any(ask.is_open and ask.kind != "plan" for ask in asks):
        return True  # calls made alongside it can finish first, and leave it far from the end
    is_unfinished = any(tool.status == "running" for bubble in answers[-1:] for tool in bubble.tools)
    return is_unfinished and (not view.records_approvals or view.status == "running")


def _runs_unflagged(pulse: Pulse, answers: Sequence[Bubble], alive_at: float, now: float, timings: Timings) -> bool:
    """Some versions say "completed" in mid-answer, and a run that an answer resumed sets no flag."""
    if pulse.resumed_at > max(pulse.grew_at, pulse.status_at):
        return now - pulse.resumed_at < timings.send_grace
    if pulse.status == "aborted" and pulse.status_at <= pulse.resumed_at < pulse.grew_at:
        was_cancelled = any(tool.status == "cancelled" for bubble in answers[-1:] for tool in bubble.tools)
        return not was_cancelled and now - alive_at < timings.tool_pause
    is_mid_step = pulse.status == "completed" and bool(answers) and not answers[-1].text.strip()
    quiet = timings.tool_pause if is_mid_step else timings.debounce
    return pulse.grew_at > pulse.status_at and now - pulse.grew_at < quiet


def _ended_since(view: ChatView, pulse: Pulse, moment: float) -> bool:
    return view.status == "completed" and pulse.status_at > moment and pulse.shape[1] > 1


def _open_ask(view: ChatView, answers: Sequence[Bubble]) -> ToolUse | None:
    for age, bubble in enumerate(reversed(answers)):
        for tool in bubble.tools:
            if tool.ask is None:
                continue
            if tool.ask.kind == "plan":
                if view.head.has_pending_plan:
                    return tool
            elif tool.ask.is_open and (age < 2 or tool.ask.kind == "question"):
                return tool
    return None
