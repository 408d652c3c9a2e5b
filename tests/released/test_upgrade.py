"""Today's bridge carries on from what a release left on a user's machine. `leave_state.py` tells that story."""

import asyncio
import plistlib
import re
import shlex
import subprocess
import tomllib

import pytest

from bridge.daemon.settings.loading import load_settings
from bridge.demo.cursor import Hooks
from bridge.demo.discord import LoopbackMessage
from tests.daemon.agents.acp.rigging import add_cli, ended
from tests.daemon.discord.using import start, with_button
from tests.released import state
from tests.released.leave_state import DELIVERED, IDLE_CHAT, OUT_OF_REACH, QUEUED, WORKING_CHAT
from tests.released.releases import RELEASES

UPGRADE_SECONDS = 60
AGENT = 2  # Cursor's number for the role

# A button stays in Discord for good. These are the kinds of id that releases have posted.
BUTTONS = (
    *(f"{action}:0a" for action in ("stop", "approve", "always", "build", "reject", "pick", "decline", "form")),
    *(f"{action}:1.0" for action in ("send_now", "send_anyway", "discard", "retry", "skip", "continue", "redirect")),
    *(f"{action}:1.0a" for action in ("send_words", "edit_words", "drop_words")),
    *("open:0a", "revive:0a", "chats:1:", "start:1:0a", "diff:0a:1", "halt:0a:chat"),
)

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def message(discord, text):
    (found,) = (each for each in discord.messages.values() if each.content == text)
    return found


def button_ids(discord):
    rows = ((each.id, row) for each in discord.messages.values() for row in each.components)
    return {(id, button["label"]): button["custom_id"] for id, row in rows for button in row["components"]}


def is_message_edit(request):
    return request.method == "PATCH" and re.search(r"/messages/\d+$", request.path)


def list_thread_texts(discord):
    return {post.id: f"{post.text} {post.buttons}" for thread in discord.threads.values() for post in thread.posts}


@each_release
@pytest.mark.first_case_quick
async def test_a_store_and_hooks_carry_on_with_their_queued_replies(release):
    async with state.open_rig_on_that_day(UPGRADE_SECONDS) as rig, Hooks() as hooks:
        state.restore(release, rig)
        discord, chats = rig.discord, {chat.name: chat for chat in rig.cursor.chats.values()}
        chat, thread = chats[WORKING_CHAT], discord.thread(WORKING_CHAT)
        queued, out_of_reach = message(discord, QUEUED), message(discord, OUT_OF_REACH)
        old_threads, old_texts = set(discord.threads), list_thread_texts(discord)
        old_messages, old_buttons = set(discord.messages), button_ids(discord)
        chat.say("Written during the upgrade.")

        # The daemon catches up, and adds nothing else.
        await state.start_daemon(rig)
        caught_up = await rig.post(thread, "Written during the upgrade.")
        await rig.polls()
        new_messages = [each for id, each in discord.messages.items() if id not in old_messages and not each.system]
        assert new_messages in ([], [caught_up])  # it may have been added to the progress message
        edited = {int(each.path.rpartition("/")[2]) for each in discord.requests if is_message_edit(each)}
        texts = list_thread_texts(discord)
        for id in (edited & old_texts.keys()) - {caught_up.id}:  # only the bridge's own lines, where they were reworded
            assert texts[id] != old_texts[id] and old_texts[id].startswith(("🏁 Worked", "⏳"))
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
                assert sum(bubble["text"] in post.text for post in thread.posts if not post.mentions) == 1
        assert set(discord.threads) == old_threads


@pytest.mark.parametrize(
    "release", [each for each in RELEASES if (each / "headless.sql").exists()], ids=lambda folder: folder.name
)
@pytest.mark.slow
async def test_a_headless_chat_carries_on_in_its_thread(release):
    async with state.open_rig_on_that_day(UPGRADE_SECONDS) as rig:
        state.restore(release, rig)
        add_cli(rig)
        (thread,) = (each for each in rig.discord.threads.values() if each.name not in (WORKING_CHAT, IDLE_CHAT))
        old_posts = [(post.id, post.text) for post in thread.posts]
        await state.start_daemon(rig)
        await rig.polls()
        assert [(post.id, post.text) for post in thread.posts] == old_posts
        reply = rig.discord.say(thread, "Go on")
        await rig.discord.press(await with_button(rig, thread, "Start anyway"), "Start anyway")  # there is no git
        await rig.reaction(reply, "✅")
        await ended(rig, thread, 2)
        assert [(post.id, post.text) for post in thread.posts[: len(old_posts)]] == old_posts


@pytest.mark.slow
async def test_every_kind_of_button_in_an_old_thread_is_answered(rig):
    """An id that is not understood gets no answer at all."""
    discord = rig.discord
    discord.rules.interaction_deadline = 20  # a busy machine must not pass for a lost button
    await start(rig)
    _, thread = await rig.idle_chat()
    for custom_id in BUTTONS:
        row = {"type": 1, "id": 1, "components": [{"type": 2, "id": 2, "style": 2, "custom_id": custom_id}]}
        old = LoopbackMessage(discord.clock.snowflake(), thread, discord.users[discord.bot_id], "Old", components=[row])
        discord.messages[old.id] = old
        assert (await discord.press(old, custom_id)).answered, custom_id


@each_release
def test_every_key_of_a_config_keeps_its_value(release, home):
    text = state.fill_in((release / "config.toml").read_text(encoding="utf-8"))
    (home / "config.toml").write_text(text, encoding="utf-8")
    settings = load_settings(home / "config.toml")
    loaded = settings.model_dump(mode="json")
    loaded["discord"]["token"] = settings.discord.token.get_secret_value()
    for section, old in tomllib.loads(text).items():
        pairs = zip(old, loaded[section], strict=True) if isinstance(old, list) else [(old, loaded[section])]
        assert all(old_table.items() <= table.items() for old_table, table in pairs), section


@each_release
@pytest.mark.slow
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
