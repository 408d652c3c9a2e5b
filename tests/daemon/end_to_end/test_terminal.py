"""Chats of `agent` in a terminal, with the real daemon, the installed hooks and a store that lags."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest

from bridge.base import paths
from bridge.daemon.agents.editor.learnt import Observations
from bridge.daemon.store.database import LEARNT
from tests import needs
from tests.daemon.discord.using import restart, said, start
from tests.simulators.cursor_terminal import VERSION, ScriptedTerminal
from tests.simulators.cursor_worktrees import add_worktree

slow = pytest.mark.slow


@pytest.fixture
def rig(hooked):
    return hooked[0]


@pytest.fixture
async def terminal(hooked):
    async with ScriptedTerminal(hooked[0].cursor, hooked[1]) as terminal:
        yield terminal


async def finished_chat(rig, terminal, name="Fix login", **options):
    chat = terminal.new_chat(name=name, **options)
    await chat.prompt("Why does login fail?")
    ending = chat.finish("The cookie has expired.")
    thread = await rig.thread(name)
    await rig.post(thread, "should get through until")
    return chat, thread, ending


def count(thread, text):
    return "\n".join(thread.texts).count(text)


async def test_a_first_turn_that_ends_before_its_store_exists_gets_a_thread_and_takes_a_reply(rig, terminal, hooked):
    await start(rig)
    await hooked[1].prompt(rig.cursor.new_chat(name="Editor"), "An editor's prompt has a mode, and the CLI's none")
    chat, thread, ending = await finished_chat(rig, terminal)
    assert count(thread, "You, in the terminal") == 1
    reply = rig.discord.say(thread, "Renew it 🍪")
    assert await ending == "Renew it 🍪"
    chat.finish("Renewed.")
    await rig.reaction(reply, "✅")
    await rig.post(thread, "Renewed.")
    assert count(thread, "You, in") == 1 and count(thread, "Cursor") == 0


@slow
@pytest.mark.parametrize("announces_follow_ups", [False, True])
async def test_short_turns_with_equal_words_each_take_one_reply(rig, terminal, announces_follow_ups):
    terminal.announces_follow_ups = announces_follow_ups
    await start(rig)
    chat, thread, ending = await finished_chat(rig, terminal)
    for turns in (1, 2, 3):
        reply = rig.discord.say(thread, "again")
        assert await ending == "again"
        ending = chat.finish("Same again.")
        await rig.reaction(reply, "✅")
        await rig.discord.until(lambda turns=turns: sum(bool(post.pinged) for post in thread.posts) == turns + 1)
    assert chat.prompts[1:] == ["again"] * 3 and not ending.done()
    assert count(thread, "rewound") == 0


@slow
async def test_print_and_acp_runs_old_chats_and_excluded_worktrees_get_no_thread_and_no_wait(rig, terminal):
    needs.program("git")
    rig.config["cursor"]["exclude"] = [str(rig.home / "payroll")]
    old = terminal.new_chat(name="Old")
    await old.prompt("Long ago")
    assert await old.finish("Done then.") is None
    await old.saved()
    await start(rig)
    others = [terminal.new_chat(name=kind, kind=kind) for kind in ("print", "acp")]
    others.append(terminal.new_chat(str(add_worktree(rig.home / "payroll", rig.home, "raise")), "Excluded"))
    for chat in others:
        await chat.prompt("Go")
        await chat.shell("ls")
        assert await asyncio.wait_for(chat.finish("Done."), 10) is None
        await chat.saved()
    assert "cannot reply" in await said(rig, rig.discord.channel, "open", chat=others[0].id)
    await rig.polls()
    assert not rig.discord.threads
    await old.prompt("Once more")
    await rig.post(await rig.thread("Old"), "Once more")


@slow
async def test_a_resumed_editor_chats_id_stays_the_editors(rig, terminal):
    await start(rig)
    own, thread = await rig.idle_chat()
    fork = terminal.new_chat(name="Fork", id=own.id)
    await fork.prompt("From the fork")
    await fork.saved()
    await rig.polls()
    await restart(rig)
    await rig.polls()
    assert list(rig.discord.threads.values()) == [thread] and count(thread, "fork") == count(thread, "rewound") == 0


@slow
async def test_a_hook_and_an_ending_outlast_a_restart_and_what_was_missed_is_posted_once(rig, terminal):
    await start(rig)
    chat, thread, ending = await finished_chat(rig, terminal)
    stopped, other, _ = await finished_chat(rig, terminal, "Stopped")
    await stopped.prompt("Now the rest")
    stopped.interrupt()
    await rig.post(other, "stopped")
    await stopped.close()
    await restart(rig)
    reply = rig.discord.say(thread, "Go on")
    assert await ending == "Go on"
    await rig.reaction(reply, "✅")
    rig.discord.say(other, "Are you there?")
    await rig.post(other, "Not sent")
    await rig.stop()
    await chat.shell("pytest", saying="Testing meanwhile.")
    await chat.finish("All pass.")
    await start(rig)
    await rig.post(thread, "All pass.")
    assert count(thread, "Testing meanwhile.") == count(other, "stopped") == 1 and count(other, "failed") == 0


@slow
async def test_a_question_shows_its_options_and_neither_a_summary_nor_ctrl_c_is_a_rewind(rig, terminal):
    await start(rig)
    chat, thread, _ = await finished_chat(rig, terminal)
    await chat.prompt("Fix it")
    await chat.shell("ls", saying="Looking around.")
    chat.summarise()
    chat.ask("Which store?", ["Redis", "Postgres"])
    card = await rig.post(thread, "2. Postgres")
    assert card.pinged and "Answer by writing here" not in card.text
    chat.end_call("Redis")
    chat.start_call("Shell", {"command": "sleep 999"}, "This takes a while.")
    await rig.post(thread, "This takes a while.")
    chat.interrupt()
    await rig.post(thread, "stopped")
    await chat.prompt("Never mind")
    chat.finish("As you wish.")
    await rig.post(thread, "As you wish.")
    assert count(thread, "Looking around.") == count(thread, "This takes a while.") == 1
    assert count(thread, "rewound") == count(thread, "failed") == 0


@slow
async def test_a_store_that_cannot_be_read_is_a_problem_and_a_missing_editor_is_none(rig, terminal):
    rig.cursor.close()
    shutil.rmtree(rig.cursor.user_dir)
    await start(rig)
    chat, _, _ = await finished_chat(rig, terminal)
    assert not (await rig.status())["problems"]
    await chat.close()
    for file in chat.store.parent.glob("store.db-*"):
        file.unlink()
    chat.store.write_bytes(b"not a database" * 500)
    await rig.post(rig.discord.channel, "A terminal chat cannot be read")


@slow
async def test_a_follow_up_that_only_the_store_shows_counts_as_honoured(rig, terminal):
    await start(rig)
    _, thread, _ = await finished_chat(rig, terminal)
    await rig.reaction(rig.discord.say(thread, "Go on"), "✅")
    await rig.stop()
    with closing(sqlite3.connect(paths.state_dir() / "bridge.db")) as store:
        (learnt,) = store.execute("SELECT value FROM facts WHERE name = ?", (LEARNT,)).fetchone()
    assert Observations(learnt)[VERSION].follow_ups["completed"].honoured == 1


@slow
async def test_an_agent_that_a_background_task_wakes_pings_with_its_new_answer(rig, terminal):
    await start(rig)
    chat, thread, _ = await finished_chat(rig, terminal)
    chat.wake_up()
    chat.finish("The background tests failed. Shall I revert?")
    assert (await rig.post(thread, "asks: The background tests failed. Shall I revert?")).pinged


@slow
async def test_a_stall_says_that_it_may_be_an_approval(rig, terminal):
    rig.wait(stall=2)
    await start(rig)
    chat = terminal.new_chat(name="Clean")
    await chat.prompt("Go")
    chat.start_call("Shell", {"command": "rm -r build"}, "Cleaning.")
    assert "asking for an approval" in (await rig.post(await rig.thread("Clean"), "no sign of life")).content
