"""Words that their writer deletes or edits out leave every post of ours, and never come back."""

import pytest

from bridge.daemon.replies.notes import HIDDEN_PROMPT
from bridge.demo.discord import Permission
from tests.daemon.discord.using import said, start
from tests.daemon.reading import button, has_problem

SECRET = "horse9"
TASK = f"Log in with {SECRET} and look around"


def shown(rig):
    """All that the bot has on show: its messages, their files, and the threads' names."""
    ours = [message for message in rig.discord.messages.values() if message.author.ours]
    files = [file.data for message in ours for file in message.attachments]
    return str([[message.text for message in ours], files, [each.name for each in rig.discord.threads.values()]])


def sent(rig):
    return str([request.body for request in rig.discord.requests if not request.path.startswith("/webhooks")])


async def get_offer(rig):
    await start(rig)
    await rig.idle_chat()
    task = rig.discord.say(rig.discord.channel, TASK)
    return task, await button(rig, rig.discord.channel, "Start an agent")


async def begin_from_the_channel(rig):
    task, offer = await get_offer(rig)
    await rig.discord.press(offer, "Start an agent")
    chat, thread = list(rig.cursor.chats.values())[-1], await rig.thread(SECRET)
    chat.say("I am in.")
    chat.finish()
    await rig.post(thread, f"**{TASK}** finished")
    return task, chat, thread


@pytest.mark.parametrize("when", ["running", "off", "closed", "public"])
@pytest.mark.first_case_quick
async def test_deleted_channel_message_leaves_its_chats_prompt_title_and_notices(rig, when):
    task, _, thread = await begin_from_the_channel(rig)
    if when == "off":
        await rig.stop()
    elif when == "closed":
        await said(rig, thread, "close")
        await rig.discord.until(lambda: thread.archived)
    elif when == "public":
        rig.discord.overwrite(rig.discord.channel, rig.discord.guild_id, allow=Permission.VIEW_CHANNEL)
        await has_problem(rig, "Everyone")
    rig.discord.delete(task)
    if when == "off":
        await rig.start()
    await rig.discord.until(lambda: SECRET not in shown(rig) and thread.archived == (when == "closed"))
    assert HIDDEN_PROMPT.text in thread.texts and "I am in." in shown(rig)


async def test_words_that_were_edited_out_return_neither_in_a_later_notice_nor_in_a_new_thread(rig):
    task, chat, thread = await begin_from_the_channel(rig)
    rig.discord.edit(task, "Look around")
    await rig.discord.until(lambda: SECRET not in shown(rig) and thread.name == "Look around")
    await rig.stop()
    rig.discord.requests.clear()
    await rig.start()
    rig.discord.delete_thread(thread)
    await rig.polls()
    chat.turn("Once more", "Again.")
    await rig.post(await rig.thread("Look around"), "**Look around** finished")
    assert SECRET not in sent(rig)
    rig.discord.delete(task)
    await rig.discord.until(lambda: "Look around" not in shown(rig))


async def test_message_deleted_while_its_agent_starts_is_never_posted(rig, monkeypatch):
    task, offer = await get_offer(rig)
    run = rig.route.run

    async def delete_and_run(head, command):
        rig.discord.delete(task)
        await rig.polls()
        return await run(head, command)

    monkeypatch.setattr(rig.route, "run", delete_and_run)
    await rig.discord.press(offer, "Start an agent")
    await rig.post(await rig.thread("Untitled chat"), HIDDEN_PROMPT.text)
    assert SECRET not in sent(rig)


async def test_posts_that_still_wait_in_the_store_lose_the_words_too(rig):
    task, offer = await get_offer(rig)
    rig.discord.show_to_everyone()
    await has_problem(rig, "Everyone")
    await rig.discord.press(offer, "Start an agent")
    list(rig.cursor.chats.values())[-1].finish()
    await rig.polls()
    rig.discord.delete(task)
    await rig.discord.until(lambda: any(request.status == 404 for request in rig.discord.requests))
    await rig.polls()
    rig.discord.show_to_everyone(False)
    await rig.post(await rig.thread("Untitled chat"), "finished")
    assert SECRET not in sent(rig)


@pytest.mark.parametrize("change", ["deleted", "edited"])
@pytest.mark.first_case_quick
async def test_lists_of_chats_lose_the_title(rig, change):
    task, _, thread = await begin_from_the_channel(rig)
    rig.discord.delete(task) if change == "deleted" else rig.discord.edit(task, "Look around")
    await rig.discord.until(lambda: SECRET not in shown(rig))
    rig.discord.requests.clear()
    assert thread.name in await said(rig, thread, "chats")
    assert thread.name in str((await rig.discord.autocomplete(thread, "close", "chat")).choices)
    assert SECRET not in str([request.body for request in rig.discord.requests])


@pytest.mark.slow
async def test_every_change_made_while_the_bridge_was_off_is_found_with_few_requests(rig):
    await start(rig)
    chat, thread = await rig.idle_chat()
    rig.route.on_prompt = lambda *_: chat.finish()
    replies = []
    for number in range(6):
        replies.append(rig.discord.say(thread, f"Step {number}"))
        await rig.reaction(replies[-1], "✅")
        for _ in range(250 if number == 0 else 0):
            rig.discord.say(thread, "Noise", by=rig.discord.stranger_id)
    await rig.stop()
    rig.discord.edit(replies[0], "Other words")
    rig.discord.delete(replies[1])
    rig.discord.requests.clear()
    await rig.start()
    await rig.post(thread, "Your edit came too late")
    await rig.post(thread, "too late to take back")
    reads = [each for each in rig.discord.requests if each.method == "GET" and f"{thread.id}/messages" in each.path]
    starts = [int(each.query["after"]) for each in reads if "after" in each.query]
    own_posts = {post.id for post in thread.posts}  # a send that the stop cut off is looked for after one of these
    pages = [start for start in starts if start < replies[-1].id and start not in own_posts]
    fetched = [each for each in reads if not each.query]
    assert (len(pages), len(fetched)) == (2, 2)


@pytest.mark.slow
async def test_slow_look_at_old_replies_holds_up_no_new_one(rig):
    await start(rig)
    chat, thread = await rig.idle_chat()
    rig.route.on_prompt = lambda *_: chat.finish()
    old = rig.discord.say(thread, "Old")
    await rig.reaction(old, "✅")
    await rig.stop()
    rig.discord.delete(old)
    slow = rig.discord.faults.delay("GET", f"/channels/{thread.id}/messages/{old.id}")
    await rig.start()
    await rig.discord.until(lambda: slow.hits)
    await rig.reaction(rig.discord.say(thread, "New"), "✅")
    slow.end()
    await rig.post(thread, "too late to take back")
