"""Each real agent runs through the daemon, with no network but its own loopback."""

import json

import pytest

from tests.daemon.agents.acp.real.rigging import start_chat
from tests.daemon.agents.acp.real.steps import run, say
from tests.daemon.agents.acp.rigging import answer, ended
from tests.daemon.discord.using import with_button

pytestmark = pytest.mark.slow


async def test_an_approved_command_runs_with_loopback_as_its_only_interface_and_the_answer_is_posted(rig, model):
    command, listing = "ip -json link show | tee interfaces.json", rig.project / "interfaces.json"
    thread = await start_chat(rig, model, "List the interfaces", run(command), say("The list is saved."))
    request = await with_button(rig, thread, "Approve", command)
    assert not listing.exists()

    await rig.discord.press(request, "Approve")
    await answer(rig, thread, "The list is saved.")
    await ended(rig, thread)
    assert [interface["ifname"] for interface in json.loads(listing.read_text())] == ["lo"]
    assert "LOOPBACK" in model.conversation
