"""/chats, /open, /close, /away, /verbosity, /resume and /status."""

import sqlite3
from contextlib import closing

import pytest

from bridge.daemon.agents.editor.hooks.config_file import install_hooks, uninstall_hooks
from bridge.daemon.discord.commands import naming
from bridge.daemon.discord.commands.chats import ALL_IN_REACH, AWAY_OFF, NO_CHATS, NOT_PAUSED, OUT_OF_REACH, RESUMED
from bridge.daemon.status import report as actions_status
from bridge.demo.discord import Permission
from tests.daemon.agents.paste.desktop.node_window import node_window
from tests.daemon.discord.using import BLOG, TOKEN, checked, old_chat, restart, running_chat, said, start, waiting_chat
from tests.daemon.reading import AT_THE_DESK


async def test_chats_shows_each_state_and_pages_through_all_even_after_a_restart(rig, window):
    names = [f"Old {number:02}" for number in range(17)]
    for days, name in enumerate(names, 1):
        old = old_chat(rig, name, BLOG, days=days)
    old.archive()
    rig.cursor.new_chat()
    await start(rig)
    chat, thread, _ = await waiting_chat(rig)
    chat.subagent("A subagent", "Look")
    chat.ask_approval("ls")
    await rig.post(thread, "```\nls")
    listing = await rig.discord.command(rig.discord.channel, "chats")
    first, page = checked(listing), listing.answers[0]
    assert first.startswith("✋ **Fix login** · shop\n-# waiting")
    assert f"<#{thread.id}>" in first and first.endswith("Page 1 of 3 · 18 chats")

    await restart(rig)
    seen = first
    for _ in range(2):
        await rig.discord.press(page, "Older")
        seen += page.text
    assert sorted(names, key=seen.index) == names and "-# archived" in page.text
    await rig.discord.press(page, "Newer")
    assert "Page 2 of 3" in page.text
    assert checked(await rig.discord.select(page, "Old 09")).endswith(f"<#{rig.discord.thread('Old 09').id}>")
    assert (await said(rig, thread, "chats", project="shop")).endswith("Page 1 of 1 · 1 chat")


@pytest.mark.slow
async def test_with_no_chats_it_says_so(rig):
    await start(rig)
    assert await said(rig, rig.discord.channel, "chats") == NO_CHATS


@pytest.mark.slow
async def test_awkward_names_fit_discords_limits_and_leak_no_secret(rig):
    for number in range(30):
        name = f"{number} <@{rig.discord.owner_id}> {'_' * 25} {TOKEN} @everyone {'🚀*' * 200}"
        old_chat(rig, name, f"/home/dev/{'🚀' * 40}{number}/{'_🚀' * 50}")
    await start(rig)
    channel = rig.discord.channel
    listing = await rig.discord.command(channel, "chats")
    assert checked(listing).endswith("30 chats")
    await rig.discord.press(listing.answers[0], "Older")
    assert listing.text.endswith("Page 2 of 4 · 30 chats")
    for command, option in (("open", "chat"), ("new", "project"), ("search", "project")):
        assert len((await rig.discord.autocomplete(channel, command, option)).choices) == 25
    assert "ghp_" not in str([request.body for request in rig.discord.requests])


async def test_open_gives_an_old_chat_one_silent_thread_that_takes_replies(rig):
    chat = old_chat(rig, "Tune the cache", answer="It is tuned.")
    chat.archive()
    old_chat(rig, "Tune the index")
    await start(rig)
    channel = rig.discord.channel
    (choice,) = (await rig.discord.autocomplete(channel, "open", "chat", "CACHE shop")).choices
    assert choice["name"] == "Tune the cache · shop"
    told = await said(rig, channel, "open", chat=choice["value"])
    thread = rig.discord.thread("Tune the cache")
    assert told.endswith(f"<#{thread.id}>")
    await rig.post(thread, "It is tuned.")
    assert not any(post.pinged for post in thread.posts)
    assert await said(rig, channel, "open", chat=chat.id) == told
    assert await said(rig, channel, "open", chat="tune") == naming.SEVERAL.format(kind="chats")
    assert await said(rig, channel, "open", chat="' OR 1=1 --") == naming.NO_CHAT
    assert list(rig.discord.threads.values()) == [thread]
    await rig.reaction(rig.discord.say(thread, "Again"), "✅")


@pytest.mark.slow
async def test_a_closed_thread_stays_closed_while_the_agent_talks_and_open_catches_it_up(rig):
    await start(rig)
    chat, thread, _ = await running_chat(rig)
    assert "goes on working" in await said(rig, thread, "close")
    await rig.discord.until(lambda: thread.archived)
    chat.say("Still here.")
    await rig.polls()
    assert thread.archived and "Still here." not in thread.texts
    assert "thread closed" in await said(rig, rig.discord.channel, "chats")
    await said(rig, rig.discord.channel, "open", chat="Fix login")
    assert not thread.archived
    await rig.post(thread, "Still here.")


@pytest.mark.slow
async def test_open_replaces_a_deleted_thread_and_respects_a_lock(rig):
    await start(rig)
    _, deleted = await rig.idle_chat()
    channel = rig.discord.channel
    rig.discord.delete_thread(deleted)

    async def is_seen_deleted():
        return (await rig.status())["threads"] == 0

    await rig.discord.until(is_seen_deleted)
    assert await said(rig, channel, "close", chat="Fix login") == naming.NO_THREAD
    told = await said(rig, channel, "open", chat="Fix login")
    thread = rig.discord.thread("Fix login")
    assert thread is not deleted and told.endswith(f"<#{thread.id}>")
    rig.discord.lock_thread(thread)

    async def is_seen_locked():
        return "is locked" in await said(rig, channel, "open", chat="Fix login")

    await rig.discord.until(is_seen_locked)
    assert "is locked" in await said(rig, channel, "close", chat="Fix login")


async def test_away_makes_desk_turns_ping_until_it_is_off_and_names_what_is_out_of_reach(rig):
    rig.config["delivery"]["routes"] = ["paste"]
    await start(rig, AT_THE_DESK)
    assert ALL_IN_REACH in await said(rig, rig.discord.channel, "away")
    chat, thread = await rig.idle_chat()
    assert f"{OUT_OF_REACH}\n🏁 <#{thread.id}> · shop" in await said(rig, thread, "away")
    await restart(rig, AT_THE_DESK)
    chat.turn("While away", "Done.")
    assert (await rig.post(thread, "finished: Done.\n")).pinged == (rig.discord.owner_id,)
    assert await said(rig, thread, "away", state="off") == AWAY_OFF
    chat.turn("Once back", "Done.")
    await rig.discord.until(lambda: sum("🏁" in text for text in thread.texts) == 3)
    assert thread.posts[-1].pinged == ()


async def test_verbosity_changes_one_thread_and_outlasts_a_restart(rig):
    await start(rig)
    (loud, loud_thread), (usual, usual_thread) = await rig.idle_chat(), await rig.idle_chat("Add search")
    assert "**full**:" in await said(rig, loud_thread, "verbosity", level="full")
    await restart(rig)
    assert "**full**:" in await said(rig, loud_thread, "verbosity")
    for chat, thread in ((loud, loud_thread), (usual, usual_thread)):
        chat.prompt("More")
        chat.think("A private thought")
        chat.say("The end")
        chat.finish()
        await rig.post(thread, "The end")
    assert "A private thought" in "".join(loud_thread.texts)
    assert "A private thought" not in "".join(usual_thread.texts)
    assert "**normal**, as in the config" in await said(rig, loud_thread, "verbosity", level="default")


@pytest.mark.slow
async def test_resume_lifts_the_pause_on_pasting(rig):
    await start(rig)
    await rig.stop()
    with closing(sqlite3.connect(next(rig.home.glob("**/bridge.db")))) as store, store:
        store.execute("REPLACE INTO facts VALUES ('paste_paused', 'yes')")
    await start(rig)
    channel = rig.discord.channel
    assert "It is paused" in await said(rig, channel, "status")
    assert await said(rig, channel, "resume") == RESUMED
    assert "It is paused" not in await said(rig, channel, "status")
    assert await said(rig, channel, "resume") == NOT_PAUSED


async def test_status_leads_with_the_verdict(rig):
    await start(rig)
    _, thread = await rig.idle_chat()
    in_part = await said(rig, thread, "status")
    assert (
        in_part.startswith(actions_status.SOMETHING_MISSING)
        and "⚠️ companion\n-# The companion is not installed" in in_part
    )
    install_hooks()
    async with node_window("/code/shop"):
        well = await said(rig, thread, "status")
    assert well.startswith(f"{actions_status.ALL_WELL}\n-# 1 chat · 1 thread") and "✅ `desktop`" in well
    rig.desktop.discovery_file.unlink()
    uninstall_hooks()
    cut_off = await said(rig, thread, "status")
    assert cut_off.startswith(actions_status.NO_USABLE_ROUTE) and f"screen locks**\n🏁 <#{thread.id}>" in cut_off
    assert "➖ `desktop` is optional" in cut_off and "lid" in await said(rig, thread, "away")
    rig.discord.remove_permission(Permission.ADD_REACTIONS)
    assert (await said(rig, thread, "status")).startswith("🔴 **1 problem**\n- The bot lacks Add Reactions")
