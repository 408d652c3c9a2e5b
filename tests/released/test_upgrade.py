"""Today's bridge carries on from what a release left on a user's machine. `leave_state.py` tells that story."""

import asyncio
import plistlib
import re
import shlex
import subprocess

import pytest

from bridge.testing.cursor import Hooks
from tests.released import state
from tests.released.leave_state import DELIVERED, IDLE_CHAT, OUT_OF_REACH, QUEUED, WORKING_CHAT
from tests.released.releases import RELEASES

UPGRADE_SECONDS = 60
AGENT = 2  # Cursor's number for the role

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def message(discord, text):
    (found,) = (each for each in discord.messages.values() if each.content == text)
    return found


def button_ids(discord):
    rows = ((each.id, row) for each in discord.messages.values() for row in each.components)
    return {(id, button["label"]): button["custom_id"] for id, row in rows for button in row["components"]}


async def test_a_store_and_hooks_carry_on_with_their_queued_replies(release):
    async with state.open_rig_on_that_day(UPGRADE_SECONDS) as rig, Hooks() as hooks:
        state.restore(release, rig)
        discord, chats = rig.discord, {chat.name: chat for chat in rig.cursor.chats.values()}
        chat, thread = chats[WORKING_CHAT], discord.thread(WORKING_CHAT)
        queued, out_of_reach = message(discord, QUEUED), message(discord, OUT_OF_REACH)
        old_hooks = state.hooks_file().read_bytes()
        old_messages, old_buttons = set(discord.messages), button_ids(discord)
        chat.say("Written during the upgrade.")

        # The daemon catches up, and adds nothing else.
        await state.start_daemon(rig)
        caught_up = await rig.post(thread, "Written during the upgrade.")
        await rig.polls()
        assert [each for id, each in discord.messages.items() if id not in old_messages and not each.system] == [
            caught_up
        ]
        assert (queued.reactions, out_of_reach.reactions) == (["⏳"], ["⏳"])
        assert all(old_buttons.get(button, id) == id for button, id in button_ids(discord).items())

        # An old button works.
        (note,) = (post for post in out_of_reach.channel.posts if post.reference is out_of_reach)
        assert note.id in old_messages
        await discord.press(note, old_buttons[note.id, "Discard"])
        await rig.reaction(out_of_reach, "❌")

        # The old hook gets the queued reply. A second copy would go ahead of the next one.
        assert await asyncio.wait_for(hooks.finish(chat), 30) == QUEUED
        await rig.reaction(queued, "✅")
        chat.say("Added the test.")
        await rig.post(thread, "Added the test.")
        await rig.reaction(discord.say(thread, "Thanks"), "⏳")
        assert await asyncio.wait_for(hooks.finish(chat), 30) == "Thanks"
        assert chat.prompts[1:] == [DELIVERED, QUEUED, "Thanks"]
        assert chats[IDLE_CHAT].prompts[1:] == []
        assert all(run.exit_code == 0 and not run.stderr for run in hooks.runs)

        for bubble in (chat.bubble(header["bubbleId"]) for header in chat.order):
            if bubble["type"] == AGENT and bubble["text"]:
                assert sum(bubble["text"] in post.text for post in thread.posts if not post.pinged) == 1
        assert len(discord.threads) == 2
        assert state.hooks_file().read_bytes() == old_hooks


def test_the_installed_services_start_a_command_that_still_exists(release, home):
    """With no config file, `run` gets as far as asking for it, and exits with the code that stops systemd's retries."""
    unit = (release / "cursor-bridge.service").read_text(encoding="utf-8")
    agent = plistlib.loads((release / "local.cursor-bridge.plist").read_bytes())
    command = shlex.split(re.search(r"^ExecStart=(.*)", unit, re.MULTILINE)[1])
    assert command == agent["ProgramArguments"]
    done = subprocess.run(
        map(state.fill_in, command), cwd=home, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert f"RestartPreventExitStatus={done.returncode}\n" in unit, done.stderr
    assert str(home / "config.toml") in done.stderr
