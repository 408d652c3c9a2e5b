"""Whom a headless chat pings, where several people are allowed."""

import pytest

from tests.daemon.agents.acp.rigging import deliver, ended, linked_thread, new_chat, start
from tests.daemon.discord.using import said

pytestmark = pytest.mark.slow


async def test_a_teammate_is_pinged_for_their_chat_and_for_a_reply_that_the_agent_dies_on(rig):
    owner, mate = rig.config["discord"]["allowed_user_ids"] = [rig.discord.owner_id, rig.discord.stranger_id]
    await start(rig)
    thread = await new_chat(rig, "Hello", by=mate)
    assert (await ended(rig, thread)).pinged == (mate,)
    await deliver(rig, thread, "Mine")
    assert (await ended(rig, thread, 2)).pinged == (owner,)
    rig.discord.say(thread, "!crash", by=mate)
    assert (await ended(rig, thread, ending="failed")).pinged == (mate,)
    continued = linked_thread(rig, await said(rig, thread, "continue", prompt="Go on", where="headless", by=mate))
    assert (await rig.discord.until(lambda: next((p for p in continued.posts if p.pinged), None))).pinged == (mate,)
