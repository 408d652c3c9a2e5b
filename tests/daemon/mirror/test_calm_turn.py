"""How a turn is laid out in messages, whatever its source."""

import random

import pytest

from bridge.daemon.mirror.progress import without_progress
from bridge.demo.discord.model import Permission
from tests.daemon.asking import DROP, held, working_chat
from tests.daemon.reading import MESSAGES, button, pings, said

ANSWER = "Answer. " + "The handler now retries the query until the cache has a token. " * 20 + "\n\nAll 48 tests pass."
NARRATION = [f"Step {number}. Is it in the cache? Let me check." for number in range(6)]


def list_stops(thread):
    return [post for post in thread.posts if "Stop" in post.buttons]


async def stop_is_last(rig, thread):
    await rig.discord.until(lambda: list_stops(thread) == thread.messages[-1:])


@pytest.mark.parametrize("pace", ["live", "at once"])
@pytest.mark.first_case_quick
async def test_a_turn_is_at_most_four_messages_with_every_word_and_one_ping(rig, pace):
    rig.discord.rate_limits.enabled = False
    await rig.start()
    chat = rig.cursor.new_chat(name="Fix login")
    chat.prompt("Go")
    for line, calls in zip([*NARRATION, ANSWER], [2, 2, 2, 2, 1, 1, 0], strict=True):
        chat.say(line)
        for _ in range(calls):
            chat.read_file("login.py")
        if pace == "live":
            thread = await rig.thread("Fix login")
            await rig.post(thread, line)
            await stop_is_last(rig, thread)
    chat.finish()
    thread = await rig.thread("Fix login")
    await rig.post(thread, "finished: All 48 tests pass.")
    await rig.post(thread, "10 tool calls")
    await rig.discord.until(lambda: not list_stops(thread))
    assert len(thread.posts) <= 4
    assert "\n\n".join(map(without_progress, thread.texts[:-1])).endswith("\n\n".join(["> Go", *NARRATION, ANSWER]))
    assert [message for message in thread.messages if message.pinged] == thread.posts[-1:]


@pytest.mark.parametrize("then", ["finish", "ask"])
@pytest.mark.first_case_quick
async def test_the_rest_of_a_streamed_answer_is_there_before_the_ping_below_it(rig, then):
    await rig.start()
    chat, thread = await working_chat(rig)
    await rig.polls()
    slow_answer = rig.discord.faults.delay("PATCH", f"/channels/{thread.id}/messages/*", stored=True)
    streaming = chat.say("It is ")
    await rig.post(thread, "It is")
    chat.rewrite(streaming, "It is green.")
    chat.finish() if then == "finish" else chat.ask_approval("make publish")
    await rig.polls()
    rig.discord.faults.delay("PATCH", f"/channels/{thread.id}/messages/*", seconds=0.3)
    slow_answer.end()
    await rig.discord.until(lambda: pings(thread))
    assert said(thread, "It is") == ["It is green."]


async def test_stop_moves_below_a_reply_and_a_settled_request_and_still_works(rig):
    await rig.start()
    chat, thread = await working_chat(rig)
    chat.say("Above")
    await rig.post(thread, "Above")
    reply = rig.discord.say(thread, "Then the docs")
    await button(rig, thread, "Send now")
    await stop_is_last(rig, thread)
    chat.say("Below")
    assert (await rig.post(thread, "Below")).id > reply.id
    chat.ask_approval("make")
    ask = await button(rig, thread, "Approve")
    await rig.post(thread, "Waiting for you")
    assert list_stops(thread)[0].id < ask.id
    chat.approve()
    await stop_is_last(rig, thread)
    await rig.discord.press(thread.messages[-1], "Stop")
    assert chat.phase == "stopped" and said(thread, ("Above", "Below")) == ["Above", "Below"]


@pytest.mark.slow
async def test_a_musing_that_was_edited_in_above_a_reply_was_not_seen_by_its_writer(rig):
    await rig.start()
    chat, thread = await working_chat(rig)
    chat.say("Looking.")
    await rig.post(thread, "Looking.")
    chat.say(f"{DROP} I'll wait.")
    assert (await rig.post(thread, DROP)).content.startswith("Looking.")
    reply = rig.discord.say(thread, "yes")
    await button(rig, thread, "Send now")
    chat.finish()
    await held(rig, thread, reply, DROP)


async def test_a_reply_under_a_question_goes_though_the_ping_came_after_it(rig):
    await rig.start()
    chat, thread = await working_chat(rig)
    chat.say("Looking.")
    await rig.post(thread, "Looking.")
    chat.say(DROP)
    assert (await rig.post(thread, DROP)).content.startswith(DROP)
    reply = rig.discord.say(thread, "yes")
    await button(rig, thread, "Send now")
    chat.finish()
    await rig.reaction(reply, "✅")


async def test_an_answer_that_outgrows_the_narrations_message_moves_to_its_own(rig):
    await rig.start()
    chat, thread = await working_chat(rig)
    chat.say("Line of narration")
    bubble = chat.say("Line 0")
    await rig.post(thread, "Line 0")
    whole = [f"Line {number}" for number in range(400)]
    chat.rewrite(bubble, "\n".join(whole))
    await rig.discord.until(lambda: "\n".join(said(thread, "Line")).splitlines() == ["Line of narration", *whole])
    await stop_is_last(rig, thread)
    assert not any(post.attachments for post in thread.posts)


@pytest.mark.parametrize("trouble", ["deleted", "blocked", "edits are refused"])
@pytest.mark.first_case_quick
async def test_prose_that_cannot_run_on_gets_a_message_of_its_own(rig, trouble):
    rig.discord.rules.automod_words = ["forbidden"]
    await rig.start()
    chat, thread = await working_chat(rig)
    chat.say("Line 1")
    first = await rig.post(thread, "Line 1")
    if trouble == "deleted":
        rig.discord.delete(first, by=rig.discord.owner_id)
    elif trouble == "blocked":
        chat.say("Line forbidden")
        await rig.post(thread, "AutoMod")
    else:
        rig.discord.faults.fail("PATCH", f"{MESSAGES}/*", status=403, code=50013, times=99)
    chat.say("Line 2")
    await rig.post(thread, "Line 2")
    chat.say("Line 3")
    chat.finish()
    await rig.discord.until(lambda: pings(thread))
    assert said(thread, "Line") == ["Line 1", "Line 2", "Line 3"][trouble == "deleted" :]


async def test_the_owner_joins_with_no_ping_and_no_trace_though_the_first_try_fails(rig):
    rig.discord.faults.fail("DELETE", f"{MESSAGES}/*", status=503)
    await rig.start()
    _, thread = await working_chat(rig)
    await rig.discord.until(lambda: rig.discord.owner_id in thread.members and len(thread.posts) == 2)
    await rig.polls()
    assert not any(message.pinged or "Adding" in message.text for message in thread.messages)


async def test_the_overview_tells_a_question_from_an_ending(rig):
    await rig.start()
    _, done = await rig.idle_chat("Checkout")
    chat, asks = await working_chat(rig)
    chat.say(DROP)
    chat.finish()
    overview = await rig.post(rig.discord.channel, f"**Waiting for you**\n✋ <#{asks.id}> · shop · asks you something")
    assert f"**Done**\n🏁 <#{done.id}>" in overview.content
    await rig.discord.until(lambda: overview.pinned)  # by a second request, if this is its first text
    chat.turn("No", "Left alone.")
    await rig.discord.until(lambda: f"🏁 <#{asks.id}>" in overview.content)


@pytest.mark.slow
async def test_an_older_overview_is_pinned_once_the_bot_may_and_stays_unpinned_by_hand(rig):
    rig.discord.remove_permission(Permission.PIN_MESSAGES)
    await rig.start()
    overview = await rig.post(rig.discord.channel, "No agent")
    rig.discord.grant_permission(Permission.PIN_MESSAGES)
    chat, _ = await working_chat(rig)
    await rig.discord.until(lambda: overview.pinned)
    overview.pinned = False
    chat.finish()
    await rig.post(rig.discord.channel, "**Done**")
    await rig.polls()
    assert not overview.pinned


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
async def test_streaming_prose_shows_once_and_in_order_through_restarts_and_lost_answers(rig, seed):
    chance, words = random.Random(seed), []
    rig.discord.rate_limits.enabled, rig.discord.rules.nonce_window = False, 0
    await rig.start()
    chat, thread = await working_chat(rig)
    for _ in range(30):
        start, bubble = len(words), None
        for _ in range(chance.choice([1, 1, 2, 3])):
            words += [f"w{len(words) + each}" for each in range(chance.choice([3, 3, 30, 200]))]
            text = " ".join(words[start:])
            bubble = chat.rewrite(bubble, text) or bubble if bubble else chat.say(text)
            await rig.polls(0)
        chat.read_file("a.py")
        match chance.randrange(8):
            case 0:
                await rig.stop()
                await rig.start()
            case 1:
                rig.discord.say(thread, "Noted")
            case 2:
                rig.discord.faults.cut(chance.choice(["POST", "PATCH"]), f"{MESSAGES}**", stored=True)

    def read():
        files = (file.data.decode() for post in thread.posts for file in post.attachments)
        shown = [word for text in thread.texts for word in text.split() if word in set(words)]
        return shown, {*shown, *(word for file in files for word in file.split())}

    await rig.discord.until(lambda: read()[1] >= set(words) and read()[0] == sorted(set(read()[0]), key=words.index))
    await stop_is_last(rig, thread)
