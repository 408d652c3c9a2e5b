"""Infers what a chat's last turn is doing. Cursor's stored flags go stale, so each is checked against other evidence.

This file does no I/O and has no clock. `PHASE_RULES` is in order of trust, and the first rule that answers decides.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from bridge.base.model import Bubble, ChatView, ToolUse
from bridge.daemon.protocols import ENDED, HookEvent, Phase, Turn, last_turn, list_earlier_prompts, written_bubbles
from bridge.daemon.wording import same_words
from bridge.daemon.workers import Timings


def find_open_ask(view: ChatView, answers: Sequence[Bubble]) -> ToolUse | None:
    """Return the call that waits for the user, if any.

    An approval that the agent has gone on from counts as settled.
    """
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


def enter_could_approve(view: ChatView) -> bool:
    """Return whether Enter in this chat might answer a request instead of sending. Errs toward yes."""
    entries = last_turn(view)
    if view.is_partial or any(entry.bubble is None for entry in entries[-2:]):
        return True
    answers = [bubble for bubble in written_bubbles(entries) if bubble.role == "assistant"]
    tool = find_open_ask(view, answers)
    if tool and tool.ask and tool.ask.kind != "plan":
        return True
    asks = (tool.ask for bubble in answers for tool in bubble.tools if tool.ask)
    if view.status == "running" and any(ask.is_open and ask.kind != "plan" for ask in asks):
        return True  # calls made alongside it can finish first, and leave it far from the end
    is_unfinished = any(tool.status == "running" for bubble in answers[-1:] for tool in bubble.tools)
    return is_unfinished and (not view.records_approvals or view.status == "running")


@dataclass(frozen=True, slots=True)
class TurnActivity:
    """What has been seen of a chat's last turn, and when."""

    prompt_id: str
    prompt_at: float
    shape: tuple[int, int]  # how many bubbles the chat lists, and how many of this turn are written
    status: str
    status_at: float
    grew_at: float = 0  # 0 until we have seen it grow
    woke_at: float = 0  # from the machine's sleep
    asks: str | None = None  # the call that waits for the user
    resumed_at: float = 0  # when the last such wait ended, which adds no bubble
    has_run: bool = False  # Cursor has flagged this turn as running


def observe_activity(before: TurnActivity | None, view: ChatView, now: float) -> TurnActivity:
    """Return the record of a chat's activity, updated with a view that was read at `now`."""
    prompt_id = view.prompts[-1][1] if view.prompts else ""
    bubbles = written_bubbles(last_turn(view))
    shape = (view.end, len(bubbles))
    tool = find_open_ask(view, bubbles)
    asks = tool.call_id if tool else None
    is_running = view.status == "running"
    if before is None:
        created_at = bubbles[0].created_at if bubbles else None
        sent_at = created_at or view.head.updated_at or now
        return TurnActivity(prompt_id, min(sent_at, now), shape, view.status, now, asks=asks, has_run=is_running)
    if prompt_id != before.prompt_id or shape[0] < before.shape[0]:
        return TurnActivity(prompt_id, now, shape, view.status, now, now, asks=asks, has_run=is_running)
    activity = before if shape == before.shape else replace(before, shape=shape, grew_at=now)
    resumed_at = now if before.asks and not asks else activity.resumed_at
    activity = replace(activity, asks=asks, resumed_at=resumed_at, has_run=activity.has_run or is_running)
    return activity if view.status == before.status else replace(activity, status=view.status, status_at=now)


CUT_OFF = "Cursor was closed or restarted."
HOOK_LAG_SECONDS = 2  # by which a prompt's hook can trail its row, while PowerShell starts
_HOOK_ENDINGS: dict[str | None, Phase] = {"completed": "finished", "aborted": "stopped", "error": "failed"}


@dataclass(frozen=True, slots=True)
class Evidence:
    """All that is known of a turn at one moment."""

    view: ChatView
    activity: TurnActivity
    prompt: Bubble | None
    answers: list[Bubble]
    started_at: float
    hook: HookEvent | None  # the last that speaks of this turn
    cursor_started_at: float | None
    now: float
    timings: Timings

    @property
    def hook_at(self) -> float:
        """The time of the turn's last hook event, or 0."""
        return self.hook.at if self.hook else 0

    @property
    def has_stop_hook(self) -> bool:
        """Whether the turn's last hook event is its `stop`."""
        return self.hook is not None and self.hook.kind == "stop"

    @property
    def last_answer(self) -> Bubble:
        """The agent's last bubble, or an empty one while there is none."""
        return self.answers[-1] if self.answers else Bubble("", "assistant")

    @property
    def alive_at(self) -> float:
        """The time of the turn's last sign of life."""
        observed = self.activity.grew_at, self.activity.woke_at, self.activity.resumed_at, self.hook_at
        stored = self.started_at, self.view.head.active_at, self.view.run_started_at, self.last_answer.created_at
        return max(moment or 0 for moment in (*observed, *stored))

    @property
    def was_cut_off(self) -> bool:
        """Whether Cursor has started anew since the run began, which leaves the run's flags as they were."""
        run_at = max(self.view.run_started_at or self.started_at, self.activity.grew_at, self.hook_at)
        return self.cursor_started_at is not None and run_at < self.cursor_started_at


def _follow_stop_hook(seen: Evidence) -> Phase | None:
    return _HOOK_ENDINGS.get(seen.hook.status, "finished") if seen.hook and seen.has_stop_hook else None


def _follow_recent_hook(seen: Evidence) -> Phase | None:
    """Take any other recent hook as a sign of life, unless the disk has shown the turn's end since."""
    is_recent = seen.hook is not None and seen.now - seen.hook_at < seen.timings.hook_trust
    is_answered = seen.activity.shape[1] > 1
    has_ended_since = seen.view.status == "completed" and seen.activity.status_at > seen.hook_at and is_answered
    return "running" if is_recent and not has_ended_since else None


def _follow_running_flag(seen: Evidence) -> Phase | None:
    if seen.view.status != "running":
        return None
    if seen.was_cut_off:
        return "stopped"
    return "stalled" if seen.now - seen.alive_at > seen.timings.stall else "running"


def _allow_for_start(seen: Evidence) -> Phase | None:
    """Take a turn that has just been sent as running, though it looks aborted or keeps the flag of the one before."""
    looks_aborted = seen.view.status == "aborted" and not seen.activity.has_run and not seen.last_answer.error
    is_fresh = seen.now - seen.activity.prompt_at < seen.timings.send_grace
    return "running" if is_fresh and (looks_aborted or not seen.answers) else None


def _follow_error(seen: Evidence) -> Phase | None:
    return "failed" if seen.last_answer.error else None


def _allow_for_answer(seen: Evidence) -> Phase | None:
    """Take a turn as running just after its wait was answered, since the run that this resumes sets no flag."""
    activity = seen.activity
    if activity.resumed_at <= max(activity.grew_at, activity.status_at):
        return None
    return "running" if seen.now - activity.resumed_at < seen.timings.send_grace else _follow_ended_flag(seen)


def _follow_resumed_run(seen: Evidence) -> Phase | None:
    """Take a resumed run as running for as long as it shows life, and its last call was not cancelled."""
    activity = seen.activity
    if not (activity.status == "aborted" and activity.status_at <= activity.resumed_at < activity.grew_at):
        return None
    was_cancelled = any(tool.status == "cancelled" for tool in seen.last_answer.tools)
    is_alive = not was_cancelled and seen.now - seen.alive_at < seen.timings.tool_pause
    return "running" if is_alive else _follow_ended_flag(seen)


def _follow_growth(seen: Evidence) -> Phase | None:
    """Take a turn that has just grown as running, since some versions say "completed" in mid-answer."""
    activity = seen.activity
    is_mid_step = activity.status == "completed" and bool(seen.answers) and not seen.last_answer.text.strip()
    quiet = seen.timings.tool_pause if is_mid_step else seen.timings.debounce
    return "running" if activity.grew_at > activity.status_at and seen.now - activity.grew_at < quiet else None


def _follow_ended_flag(seen: Evidence) -> Phase:
    return "stopped" if seen.view.status == "aborted" or not seen.answers else "finished"


PHASE_RULES: tuple[Callable[[Evidence], Phase | None], ...] = (
    _follow_stop_hook,
    _follow_recent_hook,
    _follow_running_flag,
    _allow_for_start,
    _follow_error,
    _allow_for_answer,
    _follow_resumed_run,
    _follow_growth,
    _follow_ended_flag,
)


def infer_turn(
    view: ChatView,
    activity: TurnActivity,
    hook: HookEvent | None,
    cursor_started_at: float | None,
    now: float,
    timings: Timings,
) -> Turn:
    """Infer the state of the chat's last turn at `now`. `hook` is the last event from the chat's hooks."""
    bubbles = written_bubbles(last_turn(view))
    prompt = bubbles[0] if bubbles and bubbles[0].role == "user" else None
    answers = [bubble for bubble in bubbles if bubble.role == "assistant"]
    started_at = (prompt.created_at if prompt else None) or activity.prompt_at
    if hook and _is_outdated(hook, max(started_at, view.run_started_at or 0), activity):
        hook = None
    seen = Evidence(view, activity, prompt, answers, started_at, hook, cursor_started_at, now, timings)

    phase = next(phase for rule in PHASE_RULES if (phase := rule(seen)))
    turn = Turn(
        activity.prompt_id, phase, started_at, is_ahead=_is_ahead(seen), earlier_prompts=list_earlier_prompts(view)
    )
    if not turn.is_ahead and (call := _find_awaited_call(seen, phase)):
        return replace(turn, phase="waiting", waits_on=call, is_settled=_is_request_saved(seen, call))
    if phase in ENDED:
        return _finish_ended_turn(seen, turn)
    return turn if phase == "running" else replace(turn, ended_at=seen.alive_at)


def _is_outdated(hook: HookEvent, run_began_at: float, activity: TurnActivity) -> bool:
    """Return whether this is the `stop` of an earlier run."""
    was_resumed = hook.status == "completed" and hook.at < activity.resumed_at
    return was_resumed or (hook.kind == "stop" and hook.at < run_began_at)


def _is_ahead(seen: Evidence) -> bool:
    """Return whether a hook has reported a prompt that the disk does not show yet."""
    if not (seen.hook and seen.hook.kind == "prompt" and _follow_recent_hook(seen)):
        return False
    if seen.prompt and not seen.prompt.text.isascii() and seen.activity.prompt_at >= seen.hook.at - HOOK_LAG_SECONDS:
        return False  # PowerShell can garble such a prompt beyond repair, so its time has to identify it
    return not (seen.prompt and same_words(seen.prompt.text, seen.hook.text))


def _find_awaited_call(seen: Evidence, phase: Phase) -> ToolUse | None:
    call = find_open_ask(seen.view, seen.answers)
    if call is None or call.ask is None or phase in ("stopped", "failed"):
        return None
    if call.ask.kind == "approval" and (seen.was_cut_off or seen.has_stop_hook):
        return None
    return None if call.ask.kind == "plan" and phase != "finished" else call


def _is_request_saved(seen: Evidence, call: ToolUse) -> bool:
    """Return whether a request's words are saved, or have had the time to be. They can come well after the call."""
    has_words = call.ask is not None and bool(call.ask.text or call.ask.questions)
    return has_words or seen.now - seen.activity.grew_at >= seen.timings.gap_wait


def _finish_ended_turn(seen: Evidence, turn: Turn) -> Turn:
    view = seen.view
    # Cursor starts a prompt from its own queue a moment after the turn before it.
    quiet = seen.timings.debounce * (2 if view.queued_prompts else 1)
    changed_at = max(seen.activity.grew_at, seen.activity.status_at, seen.hook_at)
    # A new prompt that interrupts a turn also fires `stop`, at times after its own hook, so "stopped" is less sure.
    lacks_reason = turn.phase == "failed" and view.status == "running" and not seen.last_answer.error
    is_certain = seen.has_stop_hook and turn.phase != "stopped" and not (view.queued_prompts or lacks_reason)
    return replace(
        turn,
        ended_at=seen.alive_at,
        is_settled=is_certain or view.head.is_archived or seen.now - changed_at >= quiet,
        reason=CUT_OFF if seen.was_cut_off and view.status == "running" else seen.last_answer.error or "",
        has_queue=bool(view.queued_prompts),
    )
