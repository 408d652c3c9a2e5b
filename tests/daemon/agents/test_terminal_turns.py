"""A terminal chat's turn, from its hooks and its store in every order in which they can come."""

import pytest

from bridge.base.head import ChatHead
from bridge.base.model import Bubble, ChatView, Entry, ToolUse
from bridge.cursor.watch.cli_store import StoreEnd
from bridge.daemon.agents.terminal import TerminalTurn
from bridge.daemon.protocols import HookEvent
from bridge.daemon.workers import Timings

CALL = ToolUse("c", "Shell", "shell", "running")


def stored(shape, now):
    """A letter for each bubble: a Prompt, an Answer, a Call that is over, or one that is Waited for."""
    bubbles = [
        Bubble(str(place), "user" if kind == "P" else "assistant", f"text {place}", tools=(CALL,) * (kind in "CW"))
        for place, kind in enumerate(shape)
    ]
    prompts = tuple((place, str(place)) for place, kind in enumerate(shape) if kind == "P")
    entries = tuple(Entry(bubble.id, bubble.role, bubble) for bubble in bubbles)
    return StoreEnd(ChatView(ChatHead("a"), shape, entries, prompts=prompts), now, shape.endswith("W"))


def play(script, turn=None):
    """Each word is a hook, the store's new shape, or seconds that pass."""
    turn, now = turn or TerminalTurn(Timings()), 1000.0
    for word in script.split():
        if word.isdigit():
            now += int(word)
        elif word.isupper():
            turn.apply_store(stored(word, now), now)
        else:
            kind, status = ("prompt", None) if word == "prompt" else ("stop", word)
            turn.apply_hook(HookEvent("a", kind, now, "typed", status))
        turn.take_snapshot(now)
    return turn.take_snapshot(now)


@pytest.mark.parametrize(
    ("script", "phase"),
    [
        ("prompt P PA", "running"),
        ("prompt P PA completed", "finished"),
        ("prompt completed 1 P", "running"),
        ("prompt completed 1 P PA", "finished"),
        ("P prompt PA completed", "finished"),
        ("prompt P PA 10", "finished"),
        ("prompt P PC completed 10", "finished"),
        ("prompt P PW 599", "running"),
        ("prompt P PW 601", "stalled"),
        ("prompt P PW aborted error", "stopped"),
        ("prompt aborted error P", "stopped"),
        ("prompt P PW error aborted", "stopped"),
        ("prompt error aborted P", "stopped"),
        ("prompt P error 5 aborted", "failed"),
        ("prompt P error", "failed"),
        ("prompt PA completed 60 prompt", "running"),
        ("prompt PA completed 60 prompt completed 1", "running"),
        ("prompt PA completed 60 prompt 61", "finished"),
        ("prompt P aborted 1 prompt error PP", "failed"),
        ("prompt PA completed 60 PAP", "running"),
        ("prompt PA completed 60 error 1 PAP", "failed"),
        ("prompt PA completed 2 PAW PAC 30", "running"),
        ("prompt PA completed 2 PAW PACA completed", "finished"),
        ("prompt PA completed 2 PAA completed 60 PAAP", "running"),
    ],
)
def test_the_phase_follows_hooks_and_store(script, phase):
    assert play(script).turn.phase == phase


def test_a_failure_is_not_announced_while_it_could_be_half_of_a_ctrl_c():
    assert not play("prompt P error 1").turn.is_settled
    assert play("prompt P error 2").turn.is_settled
    assert play("prompt P error aborted").turn.is_settled


def test_an_old_chats_turn_is_not_taken_for_the_one_that_its_hook_announces():
    assert play("PAPA 3600 prompt").turn.is_ahead
    assert not play("PAPA 3600 prompt PAPAP").turn.is_ahead


def test_a_turn_is_dated_from_its_prompts_hook_to_its_stop():
    entries = play("prompt 1 P 90 PC PCA 1 completed").view.entries
    assert [entry.bubble.created_at for entry in entries] == [1000, None, 1092]


def test_an_ending_that_only_a_hook_told_outlasts_a_restart():
    resumed = TerminalTurn(Timings())
    resumed.resume(play("prompt P PC aborted").view.fingerprint)
    assert play("PC", resumed).turn.phase == "stopped"


def test_a_completed_turn_that_never_shows_in_the_store_is_noticed():
    turn = TerminalTurn(Timings())
    assert play("prompt completed", turn) is None
    assert (turn.has_lost_turn(1001), turn.has_lost_turn(1011)) == (False, True)


def test_the_store_says_whether_the_newest_turn_outlived_a_stop_that_may_be_an_earlier_ones():
    turn = TerminalTurn(Timings())
    turn.apply_hook(HookEvent("a", "prompt", 1000, "first"))
    turn.apply_store(stored("PA", 1000), 1000)
    turn.apply_hook(HookEvent("a", "prompt", 1010, "second"))
    assert turn.find_stored_status(since=1011) is None
    statuses = []
    for shape, at in (("PAP", 1010), ("PAPC", 1012), ("PAPCA", 1013)):
        turn.apply_store(stored(shape, at), at)
        statuses.append(turn.find_stored_status(since=1011))
    assert statuses == [None, "running", "completed"]
