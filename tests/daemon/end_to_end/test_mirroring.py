"""What a thread shows of its chat."""

import json
from itertools import pairwise

import pytest

from bridge.daemon.mirror.progress import without_progress
from tests.daemon.reading import on_both_layouts, pings, said
from tests.demo.discord.openapi import assert_conforms
from tests.needs import sample


@on_both_layouts
@pytest.mark.slow
async def test_real_chat_replayed_reads_once_and_in_order(rig):
    real = json.loads(sample("cursor-3.6-chat.json").read_text(encoding="utf-8"))
    prose = [bubble["text"].strip() for bubble in real["bubbles"] if bubble["type"] == 2 and bubble.get("text")]
    await rig.start()
    for _ in rig.cursor.replay(real):
        await rig.polls(0)
    thread = await rig.thread("Tool usage exercise walkthrough")
    await rig.post(thread, "finished")
    progress = await rig.post(thread, "Worked for")

    assert len(prose) == 10
    shown = "\n\n".join(map(without_progress, thread.texts))
    assert "\n\n".join(prose) in shown and [shown.count(text) for text in prose] == [1] * 10
    assert "10 tool calls, 1 failed" in progress.content and "`notes.md`, `count.sh`" in progress.content
    assert len(thread.posts) <= 4 and len(pings(thread)) == 1 and "I exercised listing" in pings(thread)[0]
    await rig.reaction(rig.discord.say(thread, "Thanks"), "✅")
    assert_conforms(rig.discord.requests)


@pytest.mark.parametrize("unwritten", [lambda chat: chat.reserve(), lambda chat: chat.say("")], ids=["no row", "empty"])
@pytest.mark.slow
async def test_prose_waits_behind_an_unwritten_bubble_but_not_for_ever(rig, unwritten):
    rig.wait(gap_wait=4, blank_wait=4)
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("Go")
    late = unwritten(chat)
    chat.say("Part 2")
    await rig.polls(1)
    chat.rewrite(late, "Part 1")
    unwritten(chat)
    chat.say("Part 3")
    await rig.post(thread, "Part 3")
    assert said(thread, "Part") == ["Part 1", "Part 2", "Part 3"]


@on_both_layouts
async def test_rewound_chat_gets_one_note_and_then_its_new_turn(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    prompt = chat.prompt("Use tabs")
    chat.say("Tabs it is")
    chat.finish()
    await rig.discord.until(lambda: len(pings(thread)) == 2)
    before = len(thread.texts)
    chat.rewind(prompt, "Use spaces")
    chat.say("Spaces it is")
    chat.finish()
    await rig.discord.until(lambda: len(pings(thread)) == 3)
    rewound, asked, answer, _ = thread.texts[before:]
    assert "rewound" in rewound and "Use spaces" in asked and answer.startswith("Spaces it is\n")


@pytest.mark.slow
async def test_one_progress_message_follows_the_turn_and_is_throttled(rig):
    rig.wait(progress_every=1)
    await rig.start()
    chat = rig.cursor.new_chat(name="Fix login")
    chat.prompt("Go")
    chat.todos({"Read the code": "completed", "Fix it": "in_progress"})
    chat.edit_file("/home/dev/shop/login.py", "a\n", "b\n")
    chat.shell("pytest -q", output=None)
    thread = await rig.thread("Fix login")
    progress = await rig.post(thread, "Now: Run `pytest -q`")
    assert "▶ Fix it" in progress.content and "`login.py`" in progress.content
    await rig.discord.until(lambda: not progress.buttons)  # with no companion and no steering, nothing carries a Stop
    while progress.edits < 3:
        chat.read_file("/home/dev/shop/a.py")
        await rig.polls(0)
    chat.finish()
    await rig.discord.until(lambda: "Worked for" in progress.content and not progress.buttons)
    edits = [each.at for each in rig.discord.requests if each.method == "PATCH" and str(progress.id) in each.path]
    assert all(later - earlier >= 1 for earlier, later in pairwise(edits))


async def test_away_each_ending_and_wait_pings_once(rig):
    rig.wait(stall=2)
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("Deploy")
    chat.ask_approval("make deploy")
    ask = await rig.post(thread, "make deploy\n```")
    approval = ask.text
    chat.approve()
    await rig.discord.until(lambda: ask.text.startswith("✅ **Approved**"))
    chat.fail("The model is overloaded")
    await rig.post(thread, "failed.")
    chat.prompt("Hang")
    chat.shell("sleep 9999", output=None)
    await rig.post(thread, "no sign of life")
    await rig.stop()
    await rig.start()
    await rig.polls()
    finished, _, failed, stalled = pings(thread)
    assert all("Fix login" in text and "shop" in text for text in (finished, approval, failed, stalled))
    assert "finished" in finished and "approval" in approval and "overloaded" in failed and "sleep" in stalled


@on_both_layouts
@pytest.mark.slow
async def test_catching_up_posts_every_turn_and_pings_for_the_last_alone(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    await rig.stop()
    for number in range(5):
        chat.turn(f"Question {number}", f"Answer {number}")
    rig.cursor.new_chat(name="Begun meanwhile").turn("Hi", "Hello")
    await rig.start()
    await rig.discord.until(lambda: len(pings(thread)) > 1)
    await rig.post(await rig.thread("Begun meanwhile"), "Hello")
    assert said(thread, "Answer") == [f"Answer {number}" for number in range(5)]
    assert len(pings(thread)) == 2 and "Answer 4" in pings(thread)[1]


async def start_working_parent(rig):
    rig.wait(desk_wait=0.3)
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("Clean up")
    await rig.post(thread, "**Working**")
    return chat, thread


@on_both_layouts
@pytest.mark.slow
async def test_a_subagents_waiting_call_pings_in_its_parents_thread_once_and_goes_when_answered(rig):
    chat, thread = await start_working_parent(rig)
    helper = chat.subagent("Tidy", "Tidy the folder").subagent("Remove", "Remove the build")
    helper.ask_approval("rm -r build")
    notice = await rig.post(thread, "rm -r build")
    assert notice.pinged and not notice.buttons
    assert "A subagent of **Fix login**" in notice.content and "needs the desk" in notice.content

    await rig.stop(kill=True)
    await rig.start()
    await rig.polls(10)
    assert [post.id for post in thread.posts if "rm -r build" in post.content] == [notice.id]
    helper.approve()
    await rig.discord.until(lambda: notice not in thread.posts)
    assert len(rig.discord.threads) == 1


@pytest.mark.slow
async def test_a_subagents_notice_outlasts_a_restart_and_goes_if_answered_while_the_bridge_was_off(rig):
    chat, thread = await start_working_parent(rig)
    helper = chat.subagent("Remove", "Remove the build")
    helper.ask_approval("rm -r build")
    notice = await rig.post(thread, "rm -r build")
    chat.say("It goes on in the background.")
    chat.finish()
    await rig.post(thread, "finished")
    await rig.stop()
    await rig.start()
    await rig.polls(20)
    assert [post for post in thread.posts if "A subagent of" in post.content] == [notice]
    await rig.stop()
    helper.approve()
    await rig.start()
    await rig.discord.until(lambda: notice not in thread.posts)
    assert not [post for post in thread.posts if "A subagent of" in post.content]


@pytest.mark.slow
async def test_a_subagents_wait_that_was_left_over_from_an_ended_turn_is_not_posted(rig):
    rig.wait(desk_wait=0)
    await rig.start()
    chat, thread = await rig.idle_chat()
    await rig.stop()
    chat.subagent("Tidy", "Tidy the folder").ask_approval("rm -r build")
    chat.say("I gave up on that.")
    await rig.start()
    await rig.post(thread, "I gave up")
    await rig.polls(10)
    assert not any("rm -r build" in text for text in thread.texts)


@pytest.mark.slow
async def test_prose_stays_behind_an_empty_bubble_that_the_save_timer_fills(rig):
    rig.wait(blank_wait=0)
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("Go")
    empty = chat.say("")
    chat.say("Line 2")
    await rig.polls(5)
    chat.rewrite(empty, "Line 1")
    await rig.post(thread, "Line 2")
    assert said(thread, "Line") == ["Line 1", "Line 2"]


@pytest.mark.slow
async def test_approval_is_posted_once_its_command_has_been_saved(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("Deploy")
    review = {"reviewData": {"status": "Requested"}}
    bubble = chat.tool("run_terminal_command_v2", status="loading", additional=review)
    await rig.post(thread, "Waiting for you")
    await rig.polls()
    assert not any("needs your approval" in text for text in thread.texts)
    chat.update(bubble, toolFormerData=chat.bubble(bubble)["toolFormerData"] | {"params": '{"command": "make deploy"}'})
    assert "needs your approval" in (await rig.post(thread, "make deploy\n```")).text
    assert len(pings(thread)) == 2
