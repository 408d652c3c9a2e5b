"""A terminal chat with a call that Ctrl+C has dropped from its store, through a restart."""

import pytest

from tests.daemon.discord.using import restart, start
from tests.daemon.end_to_end.test_terminal import count, finished_chat
from tests.daemon.end_to_end.test_terminal import rig as rig
from tests.daemon.end_to_end.test_terminal import terminal as terminal


@pytest.mark.slow
@pytest.mark.parametrize("later_turns", [0, 2])
async def test_a_dropped_call_is_no_rewind_after_a_restart(rig, terminal, later_turns):
    await start(rig)
    chat, thread, _ = await finished_chat(rig, terminal)
    await chat.prompt("Fix it")
    chat.start_call("Shell", {"command": "sleep 999"}, "This takes a while.")
    await rig.post(thread, "This takes a while.")
    chat.interrupt()
    await rig.post(thread, "stopped")
    for number in range(later_turns):
        await chat.prompt(f"Prompt {number}")
        chat.finish(f"Answer {number}.")
        await rig.post(thread, f"finished: Answer {number}.")
    await chat.saved()
    await restart(rig)
    await chat.prompt("Go on")
    chat.finish("As you wish.")
    await rig.post(thread, "finished: As you wish.")
    assert count(thread, "rewound") == 0
