"""Uses the checkout that it runs in as a user would, and keeps what that leaves behind for `test_upgrade.py`.

`releases.py` runs it. When the bridge stops, one chat is in mid-turn, with a reply delivered and another queued.
A second chat is idle and out of reach, so its reply is queued too, with a Discard button.
A third is headless, and has ended a turn in which a command was approved.
"""

import asyncio
import sys
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path
from unittest.mock import patch

import tomlkit

from bridge.daemon.settings.loading import load_settings
from bridge.demo.cursor import Hooks
from tests.daemon.agents.acp.rigging import add_cli, ended, new_chat
from tests.released import state

WORKING_CHAT, IDLE_CHAT = "Fix login", "Add search"
DELIVERED, QUEUED, OUT_OF_REACH = "Fix it", 'Then add a "test" 🧪', "And deploy"
HEADLESS_PROMPT = "!say Testing\n!run make test\n!say All green"


async def leave_state(folder):
    async with state.open_rig_on_that_day() as rig, Hooks() as hooks:
        assert (await rig.run("install"))[0] == 0
        add_cli(rig)
        await state.start_daemon(rig)
        await _run_headless_turn(rig)
        await _queue(rig, (await rig.idle_chat(IDLE_CHAT))[1], OUT_OF_REACH)
        await _queue(rig, await _start_second_turn(rig, hooks), QUEUED)
        await rig.polls()
        assert await rig.stop() == 0
        state.save(folder, rig)
        _keep_config(folder, rig.config_path)
        _keep_service_files(folder, rig.config_path)


async def _run_headless_turn(rig):
    discord = rig.discord
    await discord.until(lambda: discord.commands.get(discord.guild_id))
    thread = await new_chat(rig, HEADLESS_PROMPT, where="headless")
    request = None
    while request is None or "make test\n```" not in request.content:  # it may first ask to go without a checkpoint
        request = await discord.until(lambda last=request: _find_request(thread, last))
        await discord.press(request, request.buttons[0])
    await ended(rig, thread)


def _find_request(thread, last):
    return next((post for post in thread.posts if post.buttons[1:] and post is not last), None)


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
    await rig.discord.until(lambda: any(post.reference is reply for post in thread.posts))


def _keep_config(folder, path):
    """Write a config that names every key of this release."""
    config = load_settings(path).model_dump(mode="json")
    config["discord"] |= {"token": "not-a-token", "api_url": "", "gateway_url": ""}
    config["projects"] = [{"path": "/home/dev/shop", "channel_id": 5}]
    if "hosts" in config:
        config["hosts"] = [{"name": "gpu-box", "command": ["ssh", "gpu-box"]}]
    state.write_kept(folder / "config.toml", tomlkit.dumps(config))


def _keep_service_files(folder, config):
    """Neither systemctl nor launchctl is on the PATH, so the files are only written."""
    (script,) = entry_points(group="console_scripts", name="cursor-bridge")
    arguments = [script.name, "service", "install", "--config", str(config)]
    for platform, pattern in (("linux", "**/cursor-bridge.service"), ("darwin", "Library/LaunchAgents/*.plist")):
        with patch.object(sys, "platform", platform), patch.object(sys, "argv", arguments), suppress(SystemExit):
            script.load()()
        (file,) = Path.home().glob(pattern)
        state.write_kept(folder / file.name, file.read_text(encoding="utf-8"))


if __name__ == "__main__":
    asyncio.run(leave_state(Path(sys.argv[1])))
