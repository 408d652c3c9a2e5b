"""A real agent's work, from `/new worktree` to a bare remote and a removed worktree, by Discord alone."""

import pytest

from tests.daemon.agents.acp.real.rigging import start_chat, wait_until_prompted
from tests.daemon.agents.acp.real.steps import run, say
from tests.daemon.agents.acp.rigging import ended, git
from tests.daemon.discord.using import said, with_button
from tests.daemon.project.shipping import add_remote, set_identity, show_card, take_step

pytestmark = pytest.mark.slow


@pytest.mark.timeout(240)
@pytest.mark.parametrize("agent_name", ["claude"])
async def test_a_worktrees_work_is_tested_fixed_reviewed_committed_merged_pushed_and_removed(rig, model):
    set_identity(rig.home)
    remote = add_remote(rig.home, rig.project)
    (rig.project / "README.md").write_text("My own edit\n")
    steps = run("sh -c 'echo 1 > total.txt; echo lint is missing; exit 3'"), say("Added.")
    thread = await start_chat(rig, model, "Add a total", *steps, worktree=True)
    await rig.discord.press(await with_button(rig, thread, "Approve", "echo 1"), "Approve")
    await ended(rig, thread)
    await rig.discord.until(lambda: any("lint is missing\n```" in text for text in thread.texts))

    model.script("expected 2", run("sh -c 'echo 2 > total.txt'"), say("Fixed."))
    await said(rig, thread, "run", command="grep -x 2 total.txt || { echo expected 2; exit 1; }")
    await rig.discord.press(await with_button(rig, thread, "Send to agent"), "Send to agent")
    await wait_until_prompted(rig, model, "expected 2")
    await rig.discord.press(await with_button(rig, thread, "Approve", "echo 2"), "Approve")
    await ended(rig, thread, 2)

    card = await show_card(rig, thread, message="Add a total")
    await take_step(rig, card, "Commit", "Committed 1 file")
    assert "+2\n" in await said(rig, thread, "diff", of="branch")
    await take_step(rig, card, "Merge", "Merged 1 commit into `main`")
    await take_step(rig, card, "Push", "Pushed `main` to `origin`")
    await take_step(rig, card, "Remove", "Removed the worktree")
    assert git(remote, "show", "main:total.txt") == "2" and git(remote, "show", "main:README.md") == "Shop"
    assert len(git(rig.project, "worktree", "list").split("\n")) == 1 and git(rig.project, "branch") == "* main"
    assert (rig.project / "README.md").read_text() == "My own edit\n"
