"""One day away from the desk, with no display, Desktop Bridge or companion. No reply needs more than one tap."""

import asyncio
import os

import pytest

from bridge.daemon.agents.editor.hooks import state
from tests import needs
from tests.daemon.agents.acp.rigging import add_cli, ended, linked_thread, start
from tests.daemon.agents.remote.ssh_host import open_ssh_host
from tests.daemon.days import begin_chat, end_turn, open_day, pass_time
from tests.daemon.discord.using import checked, said, with_button
from tests.simulators.cursor_terminal import ScriptedTerminal
from tests.simulators.cursor_worktrees import add_worktree, new_worktree_chat

pytestmark = pytest.mark.slow

HOUR = 3600


async def reply(rig, chat, thread, words):
    """With no tap at all."""
    await rig.reaction(rig.discord.say(thread, words), "✅")
    assert chat.prompts[-1] == words and chat.prompts.count(words) == 1


async def test_every_reply_of_a_day_reaches_an_agent(home, monkeypatch):
    needs.program("git")
    async with open_day(home, steering=True) as (rig, hooks), open_ssh_host(rig) as host:
        add_cli(rig)
        await host.install()
        monkeypatch.setenv("PATH", rig.env["PATH"], prepend=os.pathsep)
        await start(rig)
        await said(rig, rig.discord.channel, "away")
        chat, thread = await begin_chat(rig, hooks, "Fix login", str(rig.project))

        await end_turn(rig, hooks, chat, thread, "The provider is down.", "error")
        await reply(rig, chat, thread, "Try again")

        await end_turn(rig, hooks, chat, thread, "Halfway th", "aborted")
        await reply(rig, chat, thread, "Go on after all")

        chat.say("Rewriting the settings.")
        await rig.post(thread, "Rewriting the settings.")
        urgent = rig.discord.say(thread, "Leave the settings alone")
        await rig.discord.press(await with_button(rig, thread, "Send now"), "Send now")
        await rig.post(thread, "has been asked to stop")
        assert await hooks.try_call(chat, "rm settings.py") == state.MAKE_WAY
        assert await asyncio.wait_for(hooks.finish(chat), 30) == "Leave the settings alone"
        await rig.reaction(urgent, "✅")
        assert await hooks.try_call(chat, "ls") is None
        await end_turn(rig, hooks, chat, thread, "Shall I push?")

        stuck, card_thread = await begin_chat(rig, hooks, "Pick a colour", str(rig.project))
        stuck.ask_question("Which colour?", ["red", "blue"])
        await rig.post(card_thread, "2. blue")
        answer = rig.discord.say(card_thread, "Blue, please")
        note = await with_button(rig, card_thread, "Continue", "Not sent")
        await ended(rig, linked_thread(rig, checked(await rig.discord.press(note, "Continue"))))
        await rig.reaction(answer, "➡️")
        (prompt,) = rig.cli.prompts
        assert "Which colour?" in prompt and prompt.endswith("Blue, please")

        side = new_worktree_chat(rig.cursor, add_worktree(home / "code" / "blog", home, "fix-feed"), "Feed")
        await hooks.prompt(side, "Fix the feed")
        side_thread = await rig.thread("Feed")
        assert "blog · fix-feed" in side_thread.starter.text
        await end_turn(rig, hooks, side, side_thread)
        await reply(rig, side, side_thread, "Add a test")

        async with ScriptedTerminal(rig.cursor, hooks) as terminal:
            typed = terminal.new_chat(name="In the terminal")
            await typed.prompt("Why is it slow?")
            typed.finish("The index is missing.")
            typed_thread = await rig.thread("In the terminal")
            await rig.post(typed_thread, "get through until")
            await reply(rig, typed, typed_thread, "Add the index")

        await host.until_connected()
        far, far_thread = await begin_chat(rig, host.hooks, "Train", host.workspace)
        await end_turn(rig, host.hooks, far, far_thread)
        await reply(rig, far, far_thread, "Train it longer")

        pass_time(rig, 8 * HOUR)
        await rig.polls()
        await reply(rig, chat, thread, "Good morning. Yes, push")
