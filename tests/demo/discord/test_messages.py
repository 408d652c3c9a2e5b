"""Messages, in both directions."""

import io

import discord
import pytest
from discord import ui

from bridge.demo.discord import File, LoopbackClock, LoopbackDiscord, Permission
from tests.demo.discord import loopback
from tests.demo.discord.loopback import refused

server, bot, channel, thread = loopback.server, loopback.bot, loopback.channel, loopback.thread


def upload(data=b"hello", name="a.txt"):
    return discord.File(io.BytesIO(data), name)


async def test_send_edit_fetch_react_and_delete(server, channel):
    changes = []
    server.listen(lambda change: changes.append(change.kind))
    await channel.typing()
    sent = await channel.send("  first \ud800\n")
    stored = server.messages[sent.id]
    assert sent.content == stored.content == "first"
    await sent.edit(content="second", embed=discord.Embed(title="Title").add_field(name="a", value="b"))
    await sent.add_reaction("⏳")
    await sent.add_reaction("✅")
    await sent.remove_reaction("⏳", channel.guild.me)
    assert (stored.text, stored.edits, stored.reactions) == ("second\nTitle\na: b", 1, ["✅"])
    assert [(each.emoji, each.me) for each in (await channel.fetch_message(sent.id)).reactions] == [("✅", True)]
    with refused(10014):
        await sent.add_reaction("tick")
    await sent.delete()
    with refused(10008, 404):
        await sent.edit(content="third")
    assert changes == ["typing", "message", "edit", "reaction", "reaction", "reaction_removed", "delete"]


async def test_bot_cannot_change_what_a_person_wrote(server, channel):
    theirs = channel.get_partial_message(server.say(server.channel, "mine").id)
    with refused(50005):
        await theirs.edit(content="ours")
    with refused(50013):
        await theirs.delete()


async def test_length_is_counted_in_utf16_units(server, channel):
    await channel.send("😀" * 1000)
    with refused(50035, 400):
        await channel.send("😀" * 1000 + "!")
    with refused(50006):
        await channel.send(" \n ")
    with refused(50035):
        await channel.send(embeds=[discord.Embed(description="x" * 3001)] * 2)
    assert len(server.channel.posts) == 1


def button(name="a", **more):
    return {"type": 2, "style": 1, "label": "Go", "custom_id": name} | more


def row(*parts):
    return {"type": 1, "components": list(parts)}


MENU = {"type": 3, "custom_id": "m", "options": [{"label": "a", "value": "a"}]}
V2 = 1 << 15


@pytest.mark.parametrize(
    "body",
    [
        {"components": [row(button(str(n))) for n in range(6)]},
        {"components": [row(*(button(str(n)) for n in range(6)))]},
        {"components": [row(button(), button())]},
        {"components": [row(button(), MENU)]},
        {"components": [row(button("x" * 101))]},
        {"components": [row(button(label="x" * 81))]},
        {"components": [row(MENU | {"options": [{"label": "a", "value": str(n)} for n in range(26)]})]},
        {"components": [{"type": 10, "content": "needs the flag"}]},
        {"components": [{"type": 10, "content": "x" * 2001}] * 2, "flags": V2},
        {"components": [{"type": 10, "content": "x"}] * 41, "flags": V2},
        {"components": [{"type": 10, "content": "x"}], "content": "both", "flags": V2},
        {"components": [{"no": "type"}]},
        {"content": "x", "nonce": "n" * 26},
        {"content": ["not text"]},
    ],
)
async def test_invalid_body_is_refused_and_nothing_is_stored(server, bot, body):
    with refused(50035):
        await bot.http.request(discord.http.Route("POST", f"/channels/{server.channel_id}/messages"), json=body)
    assert server.channel.messages == []


async def test_files_go_up_and_come_down_until_their_link_expires(server, channel):
    sent = await channel.send(files=[upload(name="résumé 1.txt"), upload(b"\x00\xff", "b.bin")])
    stored = server.messages[sent.id]
    assert [(each.filename, each.data) for each in stored.attachments] == [
        ("résumé 1.txt", b"hello"),
        ("b.bin", b"\0\xff"),
    ]
    sent = await sent.edit(attachments=[sent.attachments[0], upload(b"new", "c.txt")])
    assert [await each.read() for each in sent.attachments] == [b"hello", b"new"]
    server.clock.advance(25 * 3600)
    with pytest.raises(discord.NotFound):
        await sent.attachments[0].read()
    assert await (await sent.fetch()).attachments[0].read() == b"hello"


@pytest.mark.parametrize("sizes", [[10 * 2**20 + 1], [9 * 2**20] * 3])
@pytest.mark.first_case_quick
async def test_large_file_or_request_gets_413(channel, sizes):
    with refused(40005, 413):
        await channel.send(files=[upload(bytes(size)) for size in sizes])


async def test_only_allowed_loud_new_mentions_ping(server, channel):
    owner, stranger = server.owner_id, server.stranger_id

    async def send(text, **options):
        return server.messages[(await channel.send(text, **options)).id]

    assert (await send("@everyone")).pinged == (owner, stranger)
    assert (await send(f"<@&{server.people_role.id}>")).pinged == (owner, stranger)
    only_owner = discord.AllowedMentions(everyone=False, roles=False, users=[discord.Object(owner)])
    assert (await send(f"@here <@{owner}> <@{stranger}>", allowed_mentions=only_owner)).pinged == (owner,)
    silent = await send(f"<@{owner}>", silent=True)
    assert (silent.silent, silent.mentions, silent.pinged) == (True, (owner,), ())
    quiet = await send(f"<@{owner}>", allowed_mentions=discord.AllowedMentions.none())
    assert quiet.mentions == ()
    await channel.get_partial_message(quiet.id).edit(content=f"<@{owner}>!")
    assert (quiet.mentions, quiet.pinged) == ((owner,), ())


async def test_v2_text_is_read_and_an_edit_keeps_the_flag(server, channel):
    view = ui.LayoutView().add_item(ui.Container(ui.TextDisplay(f"Hi <@{server.owner_id}>"), ui.Separator()))
    sent = await channel.send(view=view)
    assert server.messages[sent.id].pinged == (server.owner_id,)
    assert server.channel.texts == [f"Hi <@{server.owner_id}>"]
    with refused(50035):
        await sent.edit(content="plain", view=None)


async def test_reply_pings_its_target_and_needs_it_to_exist(server, channel):
    asked = server.say(server.channel, "question")
    target = channel.get_partial_message(asked.id)
    answer = server.messages[(await target.reply("answer")).id]
    assert (answer.reference, answer.pinged) == (asked, (server.owner_id,))
    server.delete(asked)
    with refused(50035):
        await target.reply("late")
    assert (await channel.send("late", reference=target.to_reference(fail_if_not_exists=False))).reference is None


async def test_nonce_holds_across_channels_until_its_window_ends(server, channel, thread):
    first = await thread.send("once", nonce="n1")
    assert first.nonce == "n1"
    assert (await thread.send("once", nonce="n1")).id == (await channel.send("other", nonce="n1")).id == first.id
    assert (await first.fetch()).nonce is None
    server.clock.advance(server.rules.nonce_window + 1)
    second = await thread.send("once", nonce="n1")
    assert server.threads[thread.id].texts == ["once", "once"]
    await second.delete()
    with refused(10008):
        await thread.send("once", nonce="n1")


@pytest.mark.slow
async def test_history_pages_in_every_direction(server, channel):
    said = [server.say(server.channel, str(n)) for n in range(250)]

    async def numbers(**options):
        return [int(each.content) async for each in channel.history(**options)]

    assert await numbers(limit=None) == list(range(249, -1, -1))
    assert await numbers(limit=None, after=said[9]) == list(range(10, 250))
    assert await numbers(limit=3, before=said[9]) == [8, 7, 6]
    assert await numbers(limit=5, around=said[9]) == [11, 10, 9, 8, 7]


async def test_what_people_send_arrives_as_discord_shapes_it(server, bot):
    here = server.channel
    quoted = server.say(here, "quoted", files=[File("shot.png", b"png", "image/png")])
    server.say(here, "answer", reply_to=quoted)
    server.say(here, forward=quoted)
    server.say(here, "x" * 2001)
    server.say(here, voice=True)
    server.say(here, "beep", by=server.add_user("ci", webhook=True))
    await server.until(lambda: len(bot.heard()) == 6)
    picture, reply, forward, paste, voice, hook = bot.seen("message")
    assert (picture.author.id, picture.attachments[0].content_type) == (server.owner_id, "image/png")
    assert (reply.type, reply.reference.resolved.content) == (discord.MessageType.reply, "quoted")
    assert (forward.content, forward.message_snapshots[0].content) == ("", "quoted")
    assert await forward.message_snapshots[0].attachments[0].read() == b"png"
    assert (paste.content, paste.attachments[0].filename, paste.attachments[0].content_type) == (
        "",
        "message.txt",
        None,
    )
    assert await paste.attachments[0].read() == b"x" * 2001
    assert voice.flags.voice and voice.attachments[0].is_voice_message()
    assert hook.webhook_id and hook.author.bot

    server.edit(quoted, "changed")
    server.delete(quoted)
    await server.until(lambda: bot.seen("raw_message_delete"))
    assert bot.seen("raw_message_edit")[0].message.content == "changed"


async def test_direct_message_reaches_its_recipient(server, bot):
    await (await bot.fetch_user(server.owner_id)).send("psst")
    assert [(each.recipient.id, each.texts) for each in server.dms.values()] == [(server.owner_id, ["psst"])]


async def test_pin_needs_its_own_permission_and_posts_a_notice(server, channel):
    message = await channel.send("overview")
    server.remove_permission(Permission.PIN_MESSAGES)
    with refused(50013):
        await message.pin()
    server.grant_permission(Permission.PIN_MESSAGES)
    await message.pin()
    assert [(each.pinned, each.system) for each in server.channel.messages] == [(True, False), (False, True)]


async def test_automod_blocks_texts_and_titles(server, channel, thread):
    server.rules.automod_words = ["Heck"]
    with refused(200000):
        await channel.send("oh heck")
    with refused(200001):
        await thread.edit(name="heck")


async def test_message_ids_hold_the_time_of_an_injected_clock():
    async with LoopbackDiscord(clock=LoopbackClock(lambda: 1_800_000_000, offset=-60)) as server:
        first = server.say(server.channel, "old")
        server.clock.advance(60)
        second = server.say(server.channel, "new")
    assert [discord.utils.snowflake_time(each.id).timestamp() for each in (first, second)] == [1_799_999_940, 1.8e9]


async def test_bot_cannot_react_to_someone_who_blocks_it(server, channel):
    mine, theirs = server.say(channel.id, "mine"), server.say(channel.id, "theirs", by=server.stranger_id)
    server.block_bot()
    with loopback.refused(90001, 403):
        await channel.get_partial_message(mine.id).add_reaction("✅")
    await channel.get_partial_message(theirs.id).add_reaction("✅")
    assert (mine.reactions, theirs.reactions) == ([], ["✅"])
    server.block_bot(blocked=False)
    await channel.get_partial_message(mine.id).add_reaction("✅")
    assert mine.reactions == ["✅"]


async def test_link_preview_arrives_as_an_update_that_is_no_edit(server, bot):
    server.say(server.channel, "<https://example.com/quiet>")
    server.say(server.channel, "See https://example.com/a")
    (update,) = await server.until(lambda: bot.seen("raw_message_edit"))
    assert (update.message.edited_at, update.message.embeds[0].url) == (None, "https://example.com/a")


async def test_right_to_left_override_is_dropped(channel):
    assert (await channel.send("a\N{RIGHT-TO-LEFT OVERRIDE}b")).content == "ab"


async def test_edit_that_adds_a_file_needs_the_permission(server, channel):
    message = await channel.send("plain")
    server.remove_permission(Permission.ATTACH_FILES)
    with loopback.refused(50013):
        await message.edit(attachments=[discord.File(io.BytesIO(b"x"), "x.txt")])
