"""Threads, forums and the audit log."""

import discord
import pytest

from bridge.demo.discord import Permission, Refusal
from tests.demo.discord import loopback
from tests.demo.discord.loopback import INTENTS, connected, refused

server, bot, channel, thread = loopback.server, loopback.bot, loopback.channel, loopback.thread


async def test_thread_takes_its_messages_id_and_a_message_has_only_one(server, channel, thread):
    starter = await channel.fetch_message(thread.id)
    assert starter.thread.name == "Fix the build"
    with refused(160004):
        await starter.create_thread(name="Again")
    assert server.thread("build").starter.content == "A chat"
    assert [each.type async for each in thread.history()] == [discord.MessageType.thread_starter_message]


async def test_thread_without_a_message_is_private_unless_asked(server, channel):
    private = await channel.create_thread(name="Private")
    public = await channel.create_thread(name="Public", type=discord.ChannelType.public_thread)
    server.say(public.id, "hello", by=server.stranger_id)
    with pytest.raises(Refusal, match="50001"):
        server.say(private.id, "hello", by=server.stranger_id)
    with refused(50035):
        await channel.create_thread(name="x" * 101)


async def test_archived_thread_refuses_all_but_deleting_and_posting(server, thread):
    message, stored = await thread.send("hello"), server.threads[thread.id]
    server.close_thread(stored)
    closed_at = stored.archive_timestamp
    for attempt in (
        message.edit(content="no"),
        message.add_reaction("✅"),
        thread.add_user(discord.Object(server.owner_id)),
        thread.edit(name="No"),
    ):
        with refused(50083):
            await attempt
    await message.delete()
    assert stored.archived
    await thread.send("late")
    assert (stored.archived, stored.archive_changes) == (False, 2)
    assert stored.archive_timestamp > closed_at


async def test_reopening_reaches_discord_py_only_as_a_raw_update(server, bot, thread):
    server.close_thread(thread.id)
    server.reopen_thread(thread.id)
    await server.until(lambda: len(bot.seen("raw_thread_update")) == 2)
    assert [each.data["thread_metadata"]["archived"] for each in bot.seen("raw_thread_update")] == [True, False]
    assert len(bot.seen("thread_update")) == 1


async def test_lock_stops_whoever_cannot_manage_threads(server, thread):
    server.lock_thread(thread.id)
    await thread.send("allowed")
    with pytest.raises(Refusal, match="160005"):
        server.say(thread.id, "no", by=server.stranger_id)
    server.close_thread(thread.id)
    server.remove_permission(Permission.MANAGE_THREADS)
    for attempt in (thread.send("no"), thread.edit(archived=False)):
        with refused(160005):
            await attempt


async def test_stranger_may_reopen_but_not_close(server, thread):
    with pytest.raises(Refusal, match="50013"):
        server.close_thread(thread.id, by=server.stranger_id)
    server.close_thread(thread.id)
    server.reopen_thread(thread.id, by=server.stranger_id)
    assert not server.threads[thread.id].archived


async def test_rename_and_new_member_post_system_messages(server, thread):
    await thread.add_user(discord.Object(server.owner_id))
    await thread.add_user(discord.Object(server.owner_id))
    server.rename_thread(thread.id, "Mine")
    renamed, added, _ = [each async for each in thread.history()]
    assert (renamed.type, renamed.content) == (discord.MessageType.channel_name_change, "Mine")
    assert added.system_content == "bridge added owner to the thread."
    assert [each.id for each in await thread.fetch_members()] == [server.bot_id, server.owner_id]
    assert server.threads[thread.id].posts == []


async def test_third_rename_in_ten_minutes_is_rate_limited(server, thread):
    async with connected(server, max_ratelimit_timeout=30) as bot:
        thread = bot.get_channel(thread.id)
        await thread.edit(name="One")
        await thread.edit(name="Two")
        with pytest.raises(discord.RateLimited) as caught:
            await thread.edit(name="Three")
        assert caught.value.retry_after > 500
        await thread.edit(archived=True)
        server.clock.advance(600)
        assert (await thread.edit(name="Three", archived=False)).name == "Three"


async def test_cap_counts_only_active_threads(server, channel, thread):
    server.rules.active_threads = 1
    starter = await channel.send("Another")
    with refused(160006):
        await starter.create_thread(name="Second")
    await thread.edit(archived=True)
    await starter.create_thread(name="Second")
    with refused(160006):
        await thread.send("reopens")


async def test_lists_split_active_from_archived_and_page_by_archive_time(server, channel):
    made = [server.start_thread(str(n)) for n in range(120)]
    for each in made[:0:-1]:
        server.auto_archive(each)
    assert [int(each.name) async for each in channel.archived_threads(limit=None)] == list(range(1, 120))
    assert [each.name for each in await channel.guild.active_threads()] == ["0"]
    async with connected(server) as fresh:
        assert [each.name for each in fresh.guilds[0].threads] == ["0"]


async def test_idle_thread_archives_and_an_edit_is_not_activity(server, thread):
    server.rules.idle_archive = 100
    server.clock.advance(60)
    message = await thread.send("activity")
    server.clock.advance(60)
    await message.edit(content="not activity")
    server.clock.advance(60)
    assert server.threads[thread.id].archived


async def test_auto_archive_can_come_without_an_event(server, bot, thread):
    server.auto_archive(thread.id, event=False)
    server.say(server.channel, "marker")
    await server.until(lambda: "marker" in bot.heard())
    assert bot.seen("raw_thread_update") == []
    assert (await bot.fetch_channel(thread.id)).archived


async def test_deleted_thread_is_unknown(server, bot, thread):
    server.delete_thread(thread.id)
    await server.until(lambda: bot.seen("raw_thread_delete"))
    with refused(10003, 404):
        await thread.send("hello")


async def test_audit_log_names_who_closed_may_lag_and_omits_auto_archiving(server, thread):
    async def closers():
        entries = thread.guild.audit_logs(action=discord.AuditLogAction.thread_update)
        return [(each.user.id, each.target.id) async for each in entries if each.after.archived]

    async with connected(server, intents=INTENTS | 1 << 2) as bot:
        server.auto_archive(thread.id)
        await thread.send("reopens")
        server.rules.audit_lag = 100
        server.close_thread(thread.id)
        assert await closers() == bot.seen("audit_log_entry_create") == []
        server.clock.advance(100)
        assert await closers() == [(server.owner_id, thread.id)]
        (live,) = await server.until(lambda: bot.seen("audit_log_entry_create"))
        assert live.user_id == server.owner_id
    server.remove_permission(Permission.VIEW_AUDIT_LOG)
    with refused(50013):
        await closers()


async def test_forum_holds_only_posts_and_may_demand_a_tag(server, bot):
    made = server.add_channel("agents", forum=True, tags=["running", "done"], require_tag=True)
    server.remove_permission(Permission.CREATE_PUBLIC_THREADS)
    forum = await bot.fetch_channel(made.id)
    running, done = forum.available_tags
    with refused(40058):
        await bot.get_partial_messageable(forum.id).send("plain")
    with refused(40067):
        await forum.create_thread(name="Post", content="first")
    post, first = await forum.create_thread(name="Post", content="first", applied_tags=[running])
    assert first.id == post.id
    await post.edit(applied_tags=[done])
    assert (server.thread("Post").tags, server.thread("Post").texts) == (["done"], ["first"])
    await post.edit(pinned=True)
    server.clock.advance(30 * 24 * 3600)
    assert not server.thread("Post").archived


async def test_making_channels_and_tags_needs_manage_channels(server, channel):
    with refused(50013):
        await channel.guild.create_forum("My Project")
    server.grant_permission(Permission.MANAGE_CHANNELS)
    forum = await channel.guild.create_forum("My Project")
    assert (forum.name, (await forum.create_tag(name="waiting")).name) == ("my-project", "waiting")
    post = server.start_thread("Post", parent=forum.id)
    server.delete_channel(forum.id)
    assert post.deleted
