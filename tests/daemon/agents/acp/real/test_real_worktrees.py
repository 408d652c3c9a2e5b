"""Each real agent works in a worktree that has been set up, and then in the parent once that is removed."""

import pytest

from bridge.base import paths
from tests.daemon.agents.acp.real.rigging import start_chat, wait_until_prompted
from tests.daemon.agents.acp.real.steps import run, say
from tests.daemon.agents.acp.rigging import ended, git
from tests.daemon.discord.using import with_button

pytestmark = pytest.mark.slow


@pytest.mark.timeout(180)
async def test_an_agent_is_told_of_a_failed_setup_and_goes_on_in_the_parent_with_its_memory(rig, model):
    (rig.project / ".cursor").mkdir()
    (rig.project / ".cursor/worktrees.json").write_text('{"setup-worktree": ["echo no registry; exit 1"]}')
    thread = await start_chat(rig, model, "Remember the word quince", say("I will."), worktree=True)
    await ended(rig, thread)
    assert "exited with code 1" in model.conversation

    git(rig.project, "worktree", "remove", str(*(paths.worktrees_dir() / "shop").iterdir()))
    await rig.post(thread, "worktree is gone")
    model.script("Leave a mark", run("touch mark"), say("Marked."))
    rig.discord.say(thread, "Leave a mark")
    await wait_until_prompted(rig, model, "Leave a mark")
    await rig.discord.press(await with_button(rig, thread, "Approve", "touch mark"), "Approve")
    await ended(rig, thread, 2)
    assert (rig.project / "mark").exists() and "Note from" not in thread.name
    assert "quince" in model.conversation and "has been removed" in model.conversation
