"""A real agent's turn is cut off in the middle of a command, and finishes after Resume."""

import psutil
import pytest

from bridge.daemon.agents.acp import resuming
from bridge.daemon.agents.acp.transcripts import CRASHED, CUT_OFF
from tests.daemon.agents.acp.real.rigging import START_TIMEOUT, start_chat, wait_until_prompted
from tests.daemon.agents.acp.real.steps import run, say
from tests.daemon.agents.acp.rigging import ended, start
from tests.daemon.discord.using import with_button

pytestmark = pytest.mark.slow

RESUME_WORDS = "finish the work"


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("agent_name", ["claude"])  # the others pass too, and take twice as long
@pytest.mark.parametrize("is_killed", [False, True], ids=["SIGTERM", "kill -9"])
async def test_a_turn_that_is_cut_off_finishes_after_resume(rig, model, is_killed):
    report = rig.project / "report.txt"
    first_half = run("echo first > report.txt; until [ -e never ]; do sleep 0.1; done", "Beginning with quince.")
    model.script(RESUME_WORDS, run("echo second >> report.txt"), say("The report is whole."))
    thread = await start_chat(rig, model, "Write the report", first_half)
    await rig.discord.press(await with_button(rig, thread, "Approve"), "Approve")
    await rig.discord.until(lambda: report.exists() and report.read_text(), START_TIMEOUT)

    children = psutil.Process(rig.process.pid).children(recursive=True)
    assert await rig.stop(kill=is_killed) == (-9 if is_killed else 0)
    await rig.discord.until(lambda: not any(map(is_alive, children)))
    await start(rig)
    await rig.discord.press(await with_button(rig, thread, "Resume", CRASHED if is_killed else CUT_OFF), "Resume")
    await wait_until_prompted(rig, model, RESUME_WORDS)
    await rig.discord.press(await with_button(rig, thread, "Approve", "echo second"), "Approve")
    assert "The report is whole." in (await ended(rig, thread)).text
    assert report.read_text() == "first\nsecond\n"
    await rig.post(thread, resuming.IN_SAME_SESSION)
    assert "Beginning with quince." in model.conversation  # which only the agent's own session holds
