import os
import time

import pytest

from bridge.daemon.discord.compose import KEEP_FILES_SECONDS
from bridge.demo.discord import File
from tests.daemon.discord.using import running_chat, start


@pytest.mark.slow
async def test_old_files_are_removed_unless_their_reply_is_still_to_be_sent(rig):
    rig.config["sync"]["archive_check_every"] = 2
    await start(rig)
    _, busy, _ = await running_chat(rig, "Add search")
    messages = {}
    for name in ("old", "recent", "waiting"):
        thread = busy if name == "waiting" else (await rig.idle_chat(name))[1]
        messages[name] = rig.discord.say(thread, "Look", files=[File("shot.png", b"pixels")])
        await rig.reaction(messages[name], "⏳" if name == "waiting" else "✅")
    saved = {name: next(rig.home.glob(f"**/attachments/{message.id}-1.png")) for name, message in messages.items()}
    for name, beyond in (("waiting", 3600), ("recent", -3600), ("old", 3600)):
        then = time.time() - KEEP_FILES_SECONDS - beyond
        os.utime(saved[name], (then, then))
    await rig.discord.until(lambda: not saved["old"].exists())
    await rig.polls()
    assert saved["recent"].exists() and saved["waiting"].exists()

    rig.discord.delete(messages["waiting"])
    await rig.discord.until(lambda: not saved["waiting"].exists())


@pytest.mark.slow
async def test_a_forwarded_alert_brings_its_embeds_text_but_not_a_link_preview(rig):
    await start(rig)
    chat, thread = await rig.idle_chat()
    alert = rig.discord.say(rig.discord.channel, "See https://ci.example/7", by=rig.discord.add_user("ci", bot=True))
    alert.embeds = [
        {"type": "rich", "url": "https://ci.example/7", "title": "Sign in"},
        {"type": "rich", "title": "Failed", "description": "KeyError", "fields": [{"name": "Job", "value": "lint"}]},
    ]
    await rig.reaction(rig.discord.say(thread, forward=alert), "✅")
    assert chat.prompts[-1] == "See https://ci.example/7\nFailed\nKeyError\nJob: lint"
