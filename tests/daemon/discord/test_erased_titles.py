"""Taking a title out of a post changes nothing else about it."""

import pytest

from bridge.demo.discord.model import Flag
from tests.daemon.reading import button


@pytest.mark.slow
async def test_its_links_still_have_no_preview(memory_rig):
    rig, channel = memory_rig, memory_rig.discord.channel
    await rig.start()
    await rig.idle_chat()
    task = rig.discord.say(channel, "Log in with horse9")
    await rig.discord.press(await button(rig, channel, "Start an agent"), "Start an agent")
    thread = await rig.thread(task.content)
    *_, chat = rig.cursor.chats.values()
    chat.say("See https://shop.example/reset")
    chat.finish()
    notice = await rig.post(thread, "finished")
    assert "horse9" in notice.text and "https://" in notice.text
    rig.discord.delete(task)
    await rig.discord.until(lambda: "horse9" not in notice.text)
    assert notice.flags & Flag.NO_PREVIEWS
