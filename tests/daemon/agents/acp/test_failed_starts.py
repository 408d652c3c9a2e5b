"""An agent that fails or hangs as it starts costs nothing but that start."""

import asyncio
import sys

import pytest

from bridge.daemon.replies import presses
from tests.daemon.agents.acp.rigging import answer, ended, idle_chat, new_chat, start
from tests.daemon.discord.using import checked, said, with_button

pytestmark = pytest.mark.slow


async def cut_off_chat(rig):
    """A thread and its notice with Resume, of an agent that has since been signed out."""
    rig.wait(slow_retry=600)
    await start(rig)
    thread = await new_chat(rig, "Paint the shed\n!say Sanding\n!crash Dropped the brush")
    notice = await with_button(rig, thread, "Resume")
    rig.cli.behave(is_signed_out=True)
    return thread, notice


async def test_resume_works_as_soon_as_the_user_has_signed_in(rig):
    thread, notice = await cut_off_chat(rig)
    assert "not signed in" in checked(await rig.discord.press(notice, "Resume"))
    rig.cli.behave(is_signed_out=False)
    assert checked(await rig.discord.press(notice, "Resume")) == presses.RESUMED
    await ended(rig, thread)


async def test_a_reply_whose_agent_cannot_start_says_how_soon_it_is_tried_again(rig):
    thread, _ = await cut_off_chat(rig)
    rig.discord.say(thread, "Go on")
    await with_button(rig, thread, "Discard", "`agent login` on that machine. Once that is fixed, allow up to 10m")
    rig.cli.behave(is_signed_out=False)
    rig.clock.ahead += 600
    await answer(rig, thread, "Heard: Go on")


async def begin_hanging_start(rig):
    """Ask for a chat with an agent that never answers. Returns the file that gets a line at each of its starts."""
    script, starts = rig.home / "mute.py", rig.home / "starts"
    script.write_text(f"import sys\nprint('start', file=open({str(starts)!r}, 'a'), flush=True)\nsys.stdin.read()\n")
    rig.config["agents"] = {"mute": {"command": [sys.executable, "-S", str(script)]}}
    rig.wait(agent_start=600)
    await start(rig)
    await rig.discord.command(rig.discord.channel, "new", prompt="Hello", agent="mute", wait=False)
    await rig.discord.until(lambda: starts.exists() and starts.read_text())
    return starts


async def test_a_start_that_hangs_holds_up_no_other_make(rig):
    await begin_hanging_start(rig)
    thread = await idle_chat(rig, agent="cursor")
    assert "is now **Plan**" in await said(rig, thread, "mode", name="plan")


async def test_a_start_that_the_bridges_stop_cuts_off_is_not_tried_again(rig):
    starts = await begin_hanging_start(rig)
    await rig.stop()
    await rig.discord.until(lambda: not any("CommandTree" in task.get_name() for task in asyncio.all_tasks()))
    assert starts.read_text() == "start\n"
