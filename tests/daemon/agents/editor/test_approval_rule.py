"""When the call that Cursor's database shows is certainly the one that a press would settle."""

import random

import pytest

from bridge.base.model import ToolUse
from bridge.daemon.agents.editor.companion_route import NOT_LOGGED, SETTLED, SEVERAL_OPEN, LoggedCall, find_doubt
from bridge.daemon.agents.editor.hooks.hook import make_call_key


def stored(command, status="running"):
    return ToolUse("id", "run_terminal_command_v2", "shell", status, command)


def logged(command, is_open=True, age=1):
    return LoggedCall(make_call_key("another id", command), is_open, age)


@pytest.mark.parametrize(
    ("earlier", "log", "doubt"),
    [
        ([], [logged("make")], None),
        ([], [], NOT_LOGGED),
        ([], [logged("rm")], NOT_LOGGED),
        ([], [logged("make", False), logged("rm")], SETTLED),
        ([], [logged("make"), logged("rm")], SEVERAL_OPEN),
        ([], [logged("make", False), logged("make")], SEVERAL_OPEN),
        ([stored("ls")], [logged("ls", False), logged("make")], None),
        ([stored("make")], [logged("make", False), logged("make")], None),
        ([stored("make")], [logged("make"), logged("make")], SEVERAL_OPEN),
        ([stored("rm", "cancelled")], [logged("rm"), logged("make")], None),
        ([stored("rm", "cancelled")], [logged("rm"), logged("make"), logged("rm")], SEVERAL_OPEN),
        ([], [logged("never stored", age=100), logged("make")], None),
        ([stored("rm")], [logged("rm", age=100), logged("make")], SEVERAL_OPEN),
    ],
)
def test_the_shown_call_must_be_the_only_one_that_could_be_waiting(earlier, log, doubt):
    shown = stored("make")
    assert find_doubt(shown, [*earlier, shown], log) == doubt


def test_however_the_disk_lags_a_press_that_is_allowed_meets_no_other_waiting_call():
    chance, allowed = random.Random(24), 0
    for _ in range(3000):
        calls, disk = [], []  # each call is [command, whether it waits, whether a hook has reported its end]
        for _ in range(chance.randint(1, 8)):
            waiting = [call for call in calls if call[1]]
            if waiting and chance.random() < 0.5:
                chance.choice(waiting)[1:] = False, chance.random() < 0.5
            else:
                calls.append([chance.choice("abc"), True, False])
            disk += [None] * (len(calls) - len(disk))
            for place in range(chance.randint(0, len(calls))):
                if disk[place] is None or chance.random() < 0.5:
                    disk[place] = stored(calls[place][0], "running" if calls[place][1] else "completed")
        rows = list(filter(None, disk))
        log = [logged(call[0], not call[2], age=10 - number) for number, call in enumerate(calls)]
        for place, shown in enumerate(rows):
            if shown.status == "running" and find_doubt(shown, rows, log) is None:
                allowed += 1
                assert [number for number, call in enumerate(calls) if call[1]] in ([], [place])
    assert allowed > 300
