"""Only tool calls wait, and only while their progress post could not be edited anyway."""

from dataclasses import replace

import pytest

from bridge.base.model import ToolUse
from bridge.daemon.mirror.pacing import Pacing
from bridge.daemon.protocols import Snapshot
from tests.daemon.mirror.chats import agent, chat, user


def call(name, status="completed"):
    return agent(name, "", tools=(ToolUse(name, "Read", "read", status, "a.py"),))


class BusyTurn:
    """A running turn whose first tool call was shown at time 0."""

    def __init__(self, poll_interval=1):
        self.now, self.entries = 0, [user("u")]
        self.pacing = Pacing(2, poll_interval, lambda: self.now)
        assert self.change() and self.change(call("first"))

    def change(self, *entries, phase="running", **head):
        self.entries += entries
        view, turn = chat(*self.entries, phase=phase)
        self.id = view.head.id
        return self.pacing.admit_change(replace(view.head, **head), Snapshot(view, turn))

    def revisit(self, at):
        self.now = at
        return self.pacing.admit_revisit(self.id)


def test_further_calls_wait_for_the_revisit_nearest_to_the_next_edit():
    turn = BusyTurn()
    assert not turn.change(call("second"))
    assert [turn.revisit(at) for at in (0.8, 1.8)] == [False, True]


def test_a_call_after_a_pause_does_not_wait():
    turn = BusyTurn()
    turn.now = 2
    assert turn.change(call("second"))


@pytest.mark.parametrize(
    ("entries", "fields"),
    [
        ([call("failed", "error")], {}),
        ([agent("words")], {}),
        ([user("next")], {}),
        ([], {"phase": "finished"}),
        ([], {"name": "Renamed"}),
    ],
)
def test_nothing_else_waits(entries, fields):
    assert BusyTurn().change(call("second"), *entries, **fields)


def test_calls_do_not_wait_for_a_slow_poll():
    assert BusyTurn(poll_interval=60).change(call("second"))


def test_a_turn_is_revisited_once_it_has_been_quiet_for_a_poll():
    turn = BusyTurn()
    assert [turn.revisit(at) for at in (0.5, 1.5, 2.5)] == [False, True, True]
