"""A chat that loses messages: a prompt sent again, or an older copy of the database."""

import time

import pytest

from tests.daemon.reading import DAY, closed_by, pings, said, shows_no_work

pytestmark = pytest.mark.slow


async def test_prompt_sent_again_in_an_adopted_thread_gets_its_answer(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    prompt = chat.prompt("Look around")
    for number in range(8):
        chat.read_file(f"{number}.py")
    chat.say("Nothing found")
    chat.finish()
    await rig.post(thread, "Nothing found")
    await rig.stop()
    for file in rig.home.glob("**/bridge.db*"):
        file.unlink()
    await rig.start()
    await rig.post(thread, "lost its records")
    chat.rewind(prompt, "Look again")
    chat.say("Found it")
    await rig.post(thread, "Found it")
    assert [text.split()[-1] for text in said(thread, "-# 🧑")] == ["login", "around", "again"]


async def test_chat_goes_on_after_a_backup_that_is_shorter_than_what_was_left_out(rig):
    with rig.cursor.back_at(time.time() - DAY):
        chat = rig.cursor.new_chat(name="Old")
        chat.turn("Question 0", "Answer 0")
        backup = rig.cursor.snapshot()
        for number in range(1, 6):
            chat.turn(f"Question {number}", f"Answer {number}")
    await rig.start()
    chat.turn("Question 6", "Answer 6")
    thread = await rig.thread("Old")
    await rig.post(thread, "finished")
    rig.cursor.restore(backup)
    await rig.polls()
    chat.turn("Question 7", "Answer 7")
    await rig.post(thread, "Answer 7")
    assert said(thread, "Answer") == ["Answer 4", "Answer 5", "Answer 6", "Answer 7"]


async def test_backup_restored_while_the_daemon_was_down_changes_nothing(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    backup = rig.cursor.snapshot()
    chat.turn("More", "Done again")
    chat.archive()
    await closed_by(rig, chat, "cursor")
    await rig.stop()
    before = thread.texts
    rig.cursor.restore(backup)
    await rig.start()
    await rig.polls(10)
    assert thread.archived and thread.texts == before


async def test_prompt_that_fails_again_pings_again(rig):
    rig.wait(gap_wait=0)
    await rig.start()
    chat = rig.cursor.new_chat(name="Deploy")
    prompt = chat.prompt("Go")
    chat.fail("Rate limited")
    thread = await rig.thread("Deploy")
    await rig.post(thread, "failed. Rate limited")
    chat.rewind(prompt, "Go")
    await rig.post(thread, "Working")
    chat.fail("Out of credit")
    await rig.post(thread, "failed. Out of credit")
    assert ["Rate limited" in text for text in pings(thread)] == [True, False]


async def test_prompt_edited_back_to_its_first_words_is_shown_again(rig):
    await rig.start()
    chat = rig.cursor.new_chat(name="Choose")
    prompt = chat.prompt("Use tabs")
    thread = await rig.thread("Choose")
    for number, words in enumerate(("Use spaces", "Use tabs", "Use spaces")):
        chat.say(f"Answer {number}")
        await rig.post(thread, f"Answer {number}")
        chat.rewind(prompt, words)
    chat.say("Answer 3")
    await rig.post(thread, "Answer 3")
    await rig.polls()
    shown = [text.split()[-1] for text in said(thread, ("-# 🧑", "Answer"))]
    assert shown == ["tabs", "0", "spaces", "1", "tabs", "2", "spaces", "3"]


@pytest.mark.parametrize(("how", "reopens"), [("sent again", True), ("image alone", True), ("taken back", False)])
async def test_turn_with_no_new_words_reopens_a_closed_thread(rig, how, reopens):
    await rig.start()
    chat, thread = await rig.idle_chat()
    await shows_no_work(rig, thread)
    if how == "taken back":
        chat.prompt("Never mind")
        await rig.post(thread, "Never mind")
        await rig.post(thread, "Working")  # or it could land after the Close, and reopen the thread
    rig.discord.close_thread(thread)
    await closed_by(rig, chat, "user")
    if how == "sent again":
        chat.rewind(chat.order[0]["bubbleId"], chat.prompts[0])
    elif how == "image alone":
        chat.prompt("", images=[{"uuid": "screenshot"}])
    else:
        chat.take_back()
    await (rig.discord.until(lambda: not thread.archived) if reopens else rig.polls(10))
    assert thread.archived != reopens
