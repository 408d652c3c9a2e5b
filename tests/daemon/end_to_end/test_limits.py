"""The daemon under Discord's rate limits: new threads, backlogs, and endings that are long past."""

import json
import shutil
import time

import pytest

from tests.daemon.reading import DAY, MESSAGES, closed_by, has_problem, is_well, pings, said, store_path
from tests.needs import sample

pytestmark = [pytest.mark.slow, pytest.mark.real_limits]

LINES = [f"Line {number}" for number in range(30)]


def holding(thread, text):
    return [post for post in thread.posts if text in post.content]


async def backlog(rig, lines=LINES):
    """A thread that has caught up on `lines`, written while the daemon was off. Returns their bubbles too."""
    await rig.start()
    chat, thread = await rig.idle_chat()
    await rig.stop()
    chat.prompt("Go")
    bubbles = [chat.say(line) for line in lines]
    chat.ask_approval("make deploy")
    await rig.start()
    await rig.discord.until(lambda: holding(thread, "needs your approval"), 60)
    return chat, thread, bubbles


async def test_real_chat_in_five_chats_at_once_gives_five_whole_threads_and_no_429(rig):
    text = sample("cursor-3.6-chat.json").read_text(encoding="utf-8")
    real = json.loads(text)
    prose = [bubble["text"].strip() for bubble in real["bubbles"] if bubble["type"] == 2 and bubble.get("text")]
    await rig.start()
    for number in range(5):
        copy = text.replace(real["data"]["composerId"], f"chat-{number}")
        copy = copy.replace(real["data"]["name"], f"Copy {number}")
        list(rig.cursor.replay(json.loads(copy)))
    for number in range(5):
        thread = await rig.thread(f"Copy {number}")
        await rig.post(thread, "finished")
        rest = "\n\n".join(thread.texts)
        for piece in prose:
            assert piece in rest
            rest = rest.partition(piece)[2]
        assert len(pings(thread)) == 1
    assert not [request for request in rig.discord.requests if request.status == 429]


@pytest.mark.parametrize("forum", [False, True])
async def test_every_thread_that_the_limit_allows_comes_at_once_and_the_next_says_why_it_waits(rig, forum):
    channel = rig.discord.add_channel("agents", forum=forum)
    rig.config["discord"]["channel_id"] = channel.id
    rig.discord.rate_limits.new_threads = (3 + forum, 300)  # a forum's overview is a thread too
    await rig.start()
    await rig.discord.until(lambda: rig.discord.thread("Overview") if forum else channel.posts)
    threads = [(await rig.idle_chat(f"Chat {number}"))[1] for number in range(3)]
    rig.cursor.new_chat(name="One too many").turn("Hi", "Hello")
    await has_problem(rig, "how fast the bot may create threads")
    await rig.reaction(rig.discord.say(threads[-1], "Still there?"), "✅")
    assert not [each for each in rig.discord.requests if each.status == 429 and each.path.endswith("/threads")]


async def test_backlog_goes_in_full_messages_with_the_approval_behind_it(rig):
    lines = [f"Line {number} tells what the agent did next." for number in range(120)]
    _, thread, _ = await backlog(rig, lines)
    assert said(thread, "Line") == lines
    assert len(holding(thread, "Line")) == 3
    assert "approval" in pings(thread)[-1] and "Line" not in pings(thread)[-1]


async def test_rewritten_bubble_in_a_packed_message_leaves_its_neighbours(rig):
    chat, thread, bubbles = await backlog(rig, [*LINES, "The newest, which may be left room to grow"])
    (packed,) = holding(thread, "Line")
    await rig.stop()
    await rig.start()
    for number in (3, 7):
        chat.rewrite(bubbles[number], f"Line {number}, mended")
        await rig.post(thread, f"Line {number}, mended")
    assert [line.removesuffix(", mended") for line in said(thread, "Line")] == LINES

    chat.rewrite(bubbles[5], "Line 5 " + "grows " * 320)
    await rig.discord.until(lambda: packed.attachments)
    whole = packed.attachments[0].data.decode()
    assert LINES[0] in packed.content and LINES[-1] in packed.content
    assert (whole.count("grows"), whole.count("Line"), whole.count("mended")) == (320, 30, 2)


@pytest.mark.parametrize("nonce_window", [0, 300])
async def test_packed_message_whose_outcome_is_unknown_is_posted_once(rig, nonce_window):
    rig.discord.rules.nonce_window = nonce_window
    fault = rig.discord.faults.cut("POST", MESSAGES, when=lambda request: "Line 20" in str(request.body))
    _, thread, _ = await backlog(rig)
    assert fault.hits and said(thread, "Line") == LINES


async def test_first_try_that_lands_late_is_filled_up_with_what_was_packed_into_the_second(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("Go")
    await rig.post(thread, "Working")
    chat.say("Here they come. " * 99)  # a full message, so that the next line needs a new one
    await rig.post(thread, "Here they come")
    late = rig.discord.faults.delay("POST", MESSAGES, when=lambda request: "Line 0" in str(request.body))
    chat.say(LINES[0])
    await rig.discord.until(lambda: late.hits)
    for line in LINES[1:]:
        chat.say(line)
    await rig.polls()
    await rig.stop(kill=True)
    second = rig.discord.faults.delay("POST", MESSAGES, when=lambda request: "Line 5" in str(request.body))
    await rig.start()
    await rig.discord.until(lambda: second.hits)
    late.end()
    await rig.post(thread, "Line 0")
    second.end()
    await rig.post(thread, LINES[-1])
    assert said(thread, "Line") == LINES


async def test_word_that_automod_blocks_costs_only_its_own_line_of_a_backlog(rig):
    rig.discord.rules.automod_words = ["forbidden"]
    lines = [f"Line {number}" for number in range(150)]
    _, thread, _ = await backlog(rig, [*lines[:2], "A forbidden word", *lines[2:]])
    assert said(thread, "Line") == lines and len(holding(thread, "AutoMod blocked")) == 1


async def test_lost_store_goes_on_after_a_packed_message(rig):
    _, thread, _ = await backlog(rig)
    await rig.stop(kill=True)
    shutil.rmtree(store_path(rig).parent)
    await rig.start()
    await rig.post(thread, "lost its records")
    await rig.polls()
    assert said(thread, "Line") == LINES


async def test_thread_closed_while_its_posts_wait_for_the_limit_stays_closed(rig):
    rig.discord.rate_limits.per_channel = (5, 15)
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("Go")
    chat.say("Waits for the limit")
    await rig.discord.until(lambda: len(thread.posts) == 5)
    await rig.polls()
    rig.discord.close_thread(thread)
    await closed_by(rig, chat, "user")
    await rig.discord.until(lambda: time.time() > thread.posts[0].created_at + 16)
    await rig.polls()
    assert thread.archived and len(thread.posts) == 5


@pytest.mark.parametrize("forum", [False, True])
async def test_start_after_days_off_pings_once_for_all_that_ended_and_still_for_what_waits(rig, forum):
    channel = rig.discord.add_channel("agents", forum=forum)
    rig.config["discord"]["channel_id"] = channel.id
    rig.wait(summary_wait=3)
    three_days_ago = f"import time; real = time.time; time.time = lambda: real() - {3 * DAY}"
    await rig.start(prelude=three_days_ago)
    with rig.cursor.back_at(time.time() - 3 * DAY + 60):
        known = rig.cursor.new_chat(name="Known")
        known.prompt("Work")
    await rig.post(await rig.thread("Known"), "Working")
    await rig.stop()
    with rig.cursor.back_at(time.time() - 2 * DAY):
        known.say("Done")
        known.finish()
        for number in range(3):
            rig.cursor.new_chat(name=f"New {number}").turn("Hi", "Hello")
        waiting = rig.cursor.new_chat(name="Waiting")
        waiting.prompt("Choose")
        waiting.ask_question("Use Redis?")
    seen = set(rig.discord.messages)
    await rig.start()

    def new_pings():
        return [each for each in rig.discord.messages.values() if each.pinged and each.id not in seen]

    summary = await rig.discord.until(lambda: next((each for each in new_pings() if "📬" in each.content), None))
    ended = [rig.discord.thread(name) for name in ("Known", "New 0", "New 1", "New 2")]
    assert "4 chats ended" in summary.content and all(f"<#{thread.id}>" in summary.content for thread in ended)
    assert all("finished" in thread.texts[-1] for thread in ended)
    await rig.stop()
    await rig.start()
    await is_well(rig)
    await rig.polls()
    assert [each for each in new_pings() if each.channel is not rig.discord.thread("Waiting")] == [summary]
    assert "Use Redis?" in pings(rig.discord.thread("Waiting"))[0]

    assert rig.discord.owner_id not in ended[1].members
    next(chat for chat in rig.cursor.chats.values() if chat.name == "New 0").prompt("More")
    await rig.discord.until(lambda: rig.discord.owner_id in ended[1].members)


async def test_many_new_threads_get_their_owner_without_a_429_that_their_posts_would_wait_behind(rig):
    rig.config["discord"]["channel_id"] = rig.discord.add_channel("agents", forum=True).id
    await rig.start()
    for number in range(8):
        rig.cursor.new_chat(name=f"Chat {number}").prompt("Hello")
    threads = [await rig.thread(f"Chat {number}") for number in range(8)]
    await rig.discord.until(lambda: all(rig.discord.owner_id in thread.members for thread in threads))
    assert not [each for each in rig.discord.requests if each.status == 429 and "thread-members" in each.path]
