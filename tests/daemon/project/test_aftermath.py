"""What a chat's commands say and do once its folder or its command has gone."""

import asyncio
import shutil
import subprocess
import sys

import pytest

from bridge.daemon.discord.commands.files import FOLDER_GONE
from bridge.daemon.project.run_process import ShellProcess
from tests.daemon.agents.acp.rigging import idle_chat, make_repository, open_headless_rig, start
from tests.daemon.discord.using import said
from tests.daemon.project.shipping import set_identity, show_card, take_step

pytestmark = pytest.mark.slow


async def test_diff_says_why_it_has_no_lines_of_a_removed_worktree_and_counts_none(home):
    async with open_headless_rig(home) as rig:
        set_identity(home)
        make_repository(rig.project)
        await start(rig)
        thread = await idle_chat(rig, "!write README.md Basket", worktree=True)
        card = await show_card(rig, thread, message="Add a basket")
        for label, news in [("Commit", "Committed"), ("Merge", "Merged 1"), ("Remove", "Removed")]:
            await take_step(rig, card, label, news)
        await rig.post(thread, "worktree is gone")
        shown = await said(rig, thread, "diff")
        assert FOLDER_GONE in shown and "`README.md` (withheld)" in shown and "+0" not in shown


async def test_undo_in_a_folder_that_is_gone_says_so(home):
    async with open_headless_rig(home) as rig:
        await start(rig)
        thread = await idle_chat(rig, "!write README.md Basket")
        await rig.post(thread, "Changed `README.md`")
        shutil.rmtree(rig.project)
        assert "is gone" in await said(rig, thread, "undo")


@pytest.mark.skipif(sys.platform == "win32", reason="it has no zombies")
async def test_a_stopped_shell_is_reaped_while_its_keeper_waits_for_it_to_go():
    shell = subprocess.Popen(["sleep", "300"], stdout=subprocess.PIPE, bufsize=0)
    keeping = f"cat; kill {shell.pid}; while kill -0 {shell.pid} 2>/dev/null; do sleep 0.05; done"
    keeper = subprocess.Popen(["sh", "-c", keeping], stdin=subprocess.PIPE, bufsize=0)
    try:
        await asyncio.wait_for(ShellProcess(shell, keeper).close(), 30)
    finally:
        shell.kill()
        shell.wait()
