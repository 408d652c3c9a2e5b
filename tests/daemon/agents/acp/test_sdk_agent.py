"""Against the ACP SDK's own example agent, which has other option ids, no `session/load` and none of Cursor's ways."""

import pytest

from bridge.daemon.agents.acp.route import LOST_PAST
from bridge.daemon.replies import presses
from tests.daemon.agents.acp.rigging import deliver, ended, new_chat, start
from tests.daemon.discord.using import checked, with_button
from tests.needs import program, tool_file

pytestmark = pytest.mark.slow


async def test_prompt_approve_reject_and_cancel(rig):
    example = tool_file("acp-sdk/node_modules/@agentclientprotocol/sdk/dist/examples/agent.js")
    rig.config["headless"] = {"command": [program("node"), example]}
    await start(rig)
    thread = await new_chat(rig, "Hello")
    request = await with_button(rig, thread, "Approve", "Modifying critical configuration file")
    assert list(request.buttons) == ["Approve", "Reject"]
    assert "Approved" in checked(await rig.discord.press(request, "Approve"))
    await rig.post(thread, "successfully updated the configuration")
    await ended(rig, thread)

    await deliver(rig, thread, "Again")
    assert "Rejected" in checked(await rig.discord.press(await with_button(rig, thread, "Reject"), "Reject"))
    await rig.post(thread, "prefer not to make that change")
    await ended(rig, thread, 2)

    await rig.stop()
    await start(rig)
    await deliver(rig, thread, "Once more")
    await rig.post(thread, LOST_PAST)
    assert checked(await rig.discord.press(await with_button(rig, thread, "Stop"), "Stop")) == presses.STOPPED
    assert not rig.cli.list_events("started")
