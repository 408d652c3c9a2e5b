"""A real agent's turns are undone: one by its edit tools beside the user's own save, and one by its shell."""

import pytest

from tests.daemon.agents.acp.real.rigging import start_chat, wait_until_prompted
from tests.daemon.agents.acp.real.steps import run, say, write_file
from tests.daemon.agents.acp.rigging import ended, git
from tests.daemon.discord.using import with_button
from tests.daemon.project.test_undo import offer, press

pytestmark = pytest.mark.slow


@pytest.mark.timeout(180)
@pytest.mark.parametrize("agent_name", ["claude"])
async def test_two_turns_are_undone_and_the_model_is_told(rig, model):
    shop = rig.project
    thread = await start_chat(rig, model, "Add a till", write_file(shop / "till.py", "till\n"), say("Added."))
    approval = await with_button(rig, thread, "Approve")
    (shop / "mine.txt").write_text("mine")
    await rig.discord.press(approval, "Approve")
    await ended(rig, thread)
    model.script("Tidy up", run("rm README.md"), say("Tidied."))
    rig.discord.say(thread, "Tidy up")
    await rig.discord.press(await with_button(rig, thread, "Approve", "rm README.md"), "Approve")
    await ended(rig, thread, 2)

    for listed in ("`README.md` comes back", "`till.py` is deleted"):
        card = await offer(rig, thread)
        assert listed in card.text
        await press(rig, card, "Undo")
    assert git(shop, "status", "--porcelain") == "?? mine.txt"
    model.script("Try again", say("Trying."))
    rig.discord.say(thread, "Try again")
    await wait_until_prompted(rig, model, "has undone the file changes of your turn 1")
    await ended(rig, thread, 3)
    assert "cursor-bridge" not in thread.name
