from dataclasses import replace

import pytest

from bridge.base.head import ChatHead
from bridge.base.model import Ask, Bubble, ChatView, Entry, ToolUse
from bridge.daemon.agents.editor.inference import enter_could_approve, infer_turn, observe_activity
from bridge.daemon.mirror.binding import worth_keeping_active
from bridge.daemon.mirror.notices import is_away
from bridge.daemon.protocols import HookEvent, Presence
from bridge.daemon.wording import same_words
from bridge.daemon.workers import Timings

START = 1_000_000
PROMPT = Bubble("p", "user", "Go", created_at=START)
PROSE = Bubble("a", "assistant", "Done", created_at=START + 1)
ERROR = Bubble("e", "assistant", error="Overloaded")


def call(kind=None, is_open=True, status="running"):
    tool = ToolUse("call", "tool", "shell", status, ask=Ask(kind, "rm -r build", is_open) if kind else None)
    return Bubble("t", "assistant", tools=(tool,))


def view_of(status, *bubbles, **head):
    entries = tuple(Entry(bubble.id, bubble.role, bubble) for bubble in (PROMPT, *bubbles))
    prompts = tuple((index, entry.id) for index, entry in enumerate(entries) if entry.role == "user")
    run = START if status == "running" else None
    return ChatView(ChatHead("chat", **head), "", entries, 0, prompts, status, run)


def stop(status, after=2):
    return HookEvent("chat", "stop", START + after, status=status)


@pytest.mark.parametrize(
    ("view", "seconds", "hook", "cursor_started", "phase"),
    [
        (view_of("running"), 5, None, None, "running"),
        (view_of("aborted"), 5, None, None, "running"),
        (view_of("completed"), 5, None, None, "running"),
        (view_of("aborted"), 11, None, None, "stopped"),
        (view_of("aborted", PROSE), 5, None, None, "running"),
        (view_of("aborted", PROSE), 11, None, None, "stopped"),
        (view_of("aborted", PROSE, ERROR), 5, None, None, "failed"),
        (view_of("completed", PROSE), 5, None, None, "finished"),
        (view_of("running", PROSE), 602, None, None, "stalled"),
        (view_of("running", PROSE, active_at=START + 590), 602, None, None, "running"),
        (view_of("running", PROSE), 30, None, START + 20, "stopped"),
        (view_of("running", call("approval")), 9000, None, None, "waiting"),
        (view_of("running", call("approval")), 30, None, START + 20, "stopped"),
        (view_of("running", call("approval", is_open=False)), 5, None, None, "running"),
        (view_of("aborted", call("approval")), 30, None, None, "stopped"),
        (view_of("completed", call("question")), 30, None, None, "waiting"),
        (view_of("completed", call("question"), replace(PROMPT, id="q"), PROSE), 30, None, None, "finished"),
        (view_of("completed", call("plan"), has_pending_plan=True), 30, None, None, "waiting"),
        (view_of("completed", PROSE, has_pending_plan=True), 30, None, None, "finished"),
        (view_of("running", PROSE), 5, stop("completed"), None, "finished"),
        (view_of("running", PROSE), 5, stop("error"), None, "failed"),
        (view_of("running", call("approval")), 5, stop("aborted"), None, "stopped"),
        (view_of("running", PROSE), 5, stop("completed", after=-1), None, "running"),
        (view_of("completed", PROSE), 30, HookEvent("chat", "prompt", START + 29, "More"), None, "running"),
        (view_of("completed", PROSE), 99, HookEvent("chat", "prompt", START + 29, "More"), None, "finished"),
    ],
)
def test_phase(view, seconds, hook, cursor_started, phase):
    pulse = observe_activity(None, view, START + 2)
    assert infer_turn(view, pulse, hook, cursor_started, START + seconds, Timings()).phase == phase


def test_bubbles_after_completed_are_activity_and_the_ending_waits_for_quiet():
    first, second = view_of("completed", PROSE), view_of("completed", PROSE, replace(PROSE, id="b"))
    pulse = observe_activity(None, first, START + 2)
    assert not infer_turn(first, pulse, None, None, START + 6, Timings()).is_settled
    pulse = observe_activity(pulse, second, START + 6)
    assert infer_turn(second, pulse, None, None, START + 10, Timings()).phase == "running"
    turn = infer_turn(second, pulse, None, None, START + 11, Timings())
    assert (turn.phase, turn.is_settled) == ("finished", True)


@pytest.mark.parametrize(
    ("view", "hook", "is_settled"),
    [
        (view_of("completed", PROSE), stop("completed"), True),
        (view_of("aborted", ERROR), stop("error"), True),
        (view_of("completed", PROSE), None, False),
        (view_of("running", PROSE), stop("error"), False),
        (view_of("aborted", PROSE), stop("aborted"), False),
        (replace(view_of("completed", PROSE), queued_prompts=1), stop("completed"), False),
    ],
)
def test_a_stop_hook_skips_the_debounce_of_an_ending_that_pings(view, hook, is_settled):
    assert (
        infer_turn(view, observe_activity(None, view, START + 2), hook, None, START + 2, Timings()).is_settled
        == is_settled
    )


def test_stop_is_believed_at_once_if_the_turn_was_seen_to_run():
    stopped = view_of("aborted", PROSE)
    pulse = observe_activity(observe_activity(None, view_of("running", PROSE), START + 2), stopped, START + 3)
    assert infer_turn(stopped, pulse, None, None, START + 4, Timings()).phase == "stopped"


@pytest.mark.parametrize(
    ("status", "seconds", "beat", "phase"),
    [
        ("running", 150, 0, "running"),
        ("running", 300, 280, "running"),
        ("running", 300, 0, "stopped"),
        ("cancelled", 110, 0, "stopped"),
    ],
)
def test_run_that_an_answer_resumed_has_no_flag_and_lasts_while_it_shows_life(status, seconds, beat, phase):
    answered, command = call("question", is_open=False), replace(call(status=status), id="c")
    working = view_of("aborted", answered, command, active_at=START + beat)
    pulse = observe_activity(None, view_of("running", call("question")), START + 2)
    pulse = observe_activity(observe_activity(pulse, view_of("aborted", answered), START + 99), working, START + 100)
    assert infer_turn(working, pulse, None, None, START + seconds, Timings()).phase == phase


@pytest.mark.parametrize(("status", "kind"), [("running", "approval"), ("completed", "question")])
def test_end_of_a_long_wait_is_activity(status, kind):
    asking, answered = view_of(status, call(kind)), view_of(status, call(kind, is_open=False))
    pulse = observe_activity(observe_activity(None, asking, START + 2), answered, START + 3000)
    hook = stop("completed") if kind == "question" else None
    assert infer_turn(answered, pulse, hook, None, START + 3001, Timings()).phase == "running"


@pytest.mark.parametrize(
    ("view", "could"),
    [
        (view_of("completed", PROSE), False),
        (view_of("running", call("approval")), True),
        (view_of("completed", call("question", status="completed"), PROSE), True),
        (view_of("aborted", call()), False),
        (replace(view_of("aborted", call()), records_approvals=False), True),
        (replace(view_of("completed", PROSE), is_partial=True), True),
    ],
)
def test_enter_could_approve(view, could):
    assert enter_could_approve(view) == could


@pytest.mark.parametrize(
    ("presence", "says_away", "away"),
    [
        (Presence(False, 5), False, False),
        (Presence(False, 5), True, True),
        (Presence(False, 120), False, True),
        (Presence(True, 5), False, True),
        (Presence(None, 5), False, True),
        (Presence(False, None), False, True),
    ],
)
def test_away(presence, says_away, away):
    assert is_away(presence, says_away, Timings()) == away


def test_threads_worth_keeping_active_are_the_most_recent_unarchived_or_lately_updated():
    heads = [ChatHead(str(days), updated_at=START - days * 86400, is_archived=days == 0) for days in range(6)]
    assert worth_keeping_active(heads, 3, 0, START) == {"1", "2", "3"}
    assert worth_keeping_active(heads, 1, 48, START) == {"1", "2"}


def test_receipts_ignore_only_what_an_input_box_changes():
    assert same_words("cafe\u0301\r\n  ok\u00a0go\x07", "café\nok go\n")
    assert same_words("Message: /fix", "/fix")
    assert not same_words("Yes", "yes") and not same_words("a b", "ab")


def test_enter_could_approve_a_call_that_later_calls_have_overtaken():
    waiting = ToolUse("c0", "shell", "shell", "running", ask=Ask("approval", "rm -r build", is_open=True))
    calls = [waiting, *(ToolUse(f"c{n}", "read", "read", "completed") for n in (1, 2))]
    bubbles = [Bubble("p", "user", "Go"), *(Bubble(call.call_id, "assistant", tools=(call,)) for call in calls)]
    entries = tuple(Entry(bubble.id, bubble.role, bubble) for bubble in bubbles)
    assert enter_could_approve(ChatView(ChatHead("c"), "", entries, prompts=((0, "p"),), status="running"))


@pytest.mark.parametrize(("heard_after", "is_ahead"), [(-1, False), (1, False), (20, True)])
def test_a_prompt_that_powershell_garbled_is_known_by_its_time_and_hides_no_approval(heard_after, is_ahead):
    view = view_of("running", call("approval"))
    view = replace(view, entries=(Entry("p", "user", replace(PROMPT, text="Don’t ask")), *view.entries[1:]))
    hook = HookEvent("chat", "prompt", START + heard_after, text="Don窶冲 ask")
    turn = infer_turn(view, observe_activity(None, view, START), hook, None, START + 25, Timings())
    assert (turn.is_ahead, turn.phase) == (is_ahead, "running" if is_ahead else "waiting")
