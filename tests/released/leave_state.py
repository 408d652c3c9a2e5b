"""Uses the checkout that it runs in as a user would, and keeps what that leaves behind for `test_upgrade.py`.

`releases.py` runs it. When the bridge stops, one chat is in mid-turn, with a reply delivered and another queued.
A second chat is idle and out of reach, so its reply is queued too, with a Discard button.
"""

import asyncio
import sys
from pathlib import Path
from unittest.mock import patch

from bridge.testing.cursor import Hooks
from tests.released import state
from tests.released.describe.command_line import run

WORKING_CHAT, IDLE_CHAT = "Fix login", "Add search"
DELIVERED, QUEUED, OUT_OF_REACH = "Fix it", 'Then add a "test" 🧪', "And deploy"


async def leave_state(folder):
    async with state.open_rig_on_that_day() as rig, Hooks() as hooks:
        assert (await rig.run("install"))[0] == 0
        await state.start_daemon(rig)
        await _queue(rig, (await rig.idle_chat(IDLE_CHAT))[1], OUT_OF_REACH)
        await _queue(rig, await _start_second_turn(rig, hooks), QUEUED)
        await rig.polls()
        assert await rig.stop() == 0
        state.save(folder, rig)
        _keep_service_files(folder, rig.config_path)


async def _start_second_turn(rig, hooks):
    chat = rig.cursor.new_chat(name=WORKING_CHAT)
    await hooks.prompt(chat, "Why does login fail?")
    chat.shell("pytest", "1 failed", exit_code=1)
    chat.say("The cookie has expired.")
    thread = await rig.thread(WORKING_CHAT)
    await rig.post(thread, "The cookie has expired.")
    hooks.finish(chat)
    await rig.post(thread, "finished")
    await rig.reaction(rig.discord.say(thread, DELIVERED), "✅")
    chat.say("Renewing the cookie.")
    await rig.post(thread, "Renewing the cookie.")
    return thread


async def _queue(rig, thread, text):
    reply = rig.discord.say(thread, text)
    await rig.reaction(reply, "⏳")
    await rig.discord.until(lambda: any(post.reference is reply and post.buttons for post in thread.posts))


def _keep_service_files(folder, config):
    """Neither systemctl nor launchctl is on the PATH, so the files are only written."""
    for platform, pattern in (("linux", "**/cursor-bridge.service"), ("darwin", "Library/LaunchAgents/*.plist")):
        with patch.object(sys, "platform", platform):
            run("service", "install", "--config", str(config))
        (file,) = Path.home().glob(pattern)
        state.write_kept(folder / file.name, file.read_text(encoding="utf-8"))


if __name__ == "__main__":
    asyncio.run(leave_state(Path(sys.argv[1])))
