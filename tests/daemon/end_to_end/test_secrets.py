"""No request to Discord holds a secret, or part of one, however the text is framed or cut."""

import pytest

from tests.daemon.reading import said

URL = "postgres://app:s3cretHorse9"


def traffic(rig):
    return str([(request.body, [file.data for file in request.files]) for request in rig.discord.requests])


async def test_secret_known_by_its_place_in_a_line_is_redacted_before_the_line_is_framed(rig):
    rig.wait(name_wait=0.1)
    rig.config["sync"]["verbosity"] = "full"
    await rig.start()
    chat = rig.cursor.new_chat()
    chat.prompt("Use this:\ndb_password=correcthorse\nand deploy")
    chat.think("They gave\ndb_password=correcthorse")
    chat.ask_question("db_password=correcthorse", ["db_password=correcthorse", "Another"])
    thread = await rig.thread("Use this")
    await rig.post(thread, "2. Another")
    assert "correcthorse" not in traffic(rig) and "> db_password=[REDACTED]" in thread.texts[0]


@pytest.mark.parametrize("form", ["prose", "thought", "command"])
@pytest.mark.first_case_quick
async def test_unfinished_secret_of_a_streaming_bubble_is_held_back(rig, form):
    rig.config["sync"]["verbosity"] = "full"
    await rig.start()
    chat = rig.cursor.new_chat(name="Connect")
    chat.prompt("Go")
    text = f"Connecting to {URL}"
    bubble = {"prose": chat.say, "thought": chat.think, "command": lambda text: chat.shell(text, None)}[form](text)
    thread = await rig.thread("Connect")
    await rig.post(thread, "Connecting to")
    if form == "prose":
        chat.rewrite(bubble, f"{text}@db/app now.")
        await rig.post(thread, "postgres://app:[REDACTED]@db/app now.")
    chat.stop()
    await rig.post(thread, "was stopped")
    chat.turn("Again", "Done")
    await rig.post(thread, "finished")
    assert "s3cret" not in traffic(rig)


@pytest.mark.parametrize("then", ["the turn finishes", "the next bubble is saved"])
@pytest.mark.slow
async def test_ending_that_was_held_back_and_is_no_secret_is_shown_in_the_end(rig, then):
    rig.wait(gap_wait=2)
    await rig.start()
    chat = rig.cursor.new_chat(name="Connect")
    chat.prompt("Go")
    chat.say("It is at postgres://db:replica")
    thread = await rig.thread("Connect")
    await rig.post(thread, "It is at postgres://db:…")
    chat.finish() if then == "the turn finishes" else chat.ask_question("Use it?")
    await rig.discord.until(lambda: said(thread, "It is at") == ["It is at postgres://db:replica"])


@pytest.mark.parametrize("ending", ["fails", "is stopped, and the next is begun"])
@pytest.mark.slow
async def test_half_secret_of_a_turn_that_was_cut_off_is_never_posted(rig, ending):
    rig.wait(gap_wait=0)
    await rig.start()
    chat, thread = await rig.idle_chat()
    await rig.stop()
    chat.prompt("Go")
    chat.say(f"Connecting to {URL}")
    chat.fail("Overloaded") if ending == "fails" else (chat.stop(), chat.turn("Again", "Done"))
    await rig.start()
    await rig.post(thread, "Overloaded" if ending == "fails" else "finished: Done\n")
    await rig.polls()
    assert said(thread, "Connecting to") and "s3cret" not in traffic(rig)


@pytest.mark.slow
async def test_question_quoted_to_hold_a_reply_is_redacted_as_its_card_is(rig):
    await rig.start()
    chat = rig.cursor.new_chat(name="Config")
    chat.prompt("Go")
    thread = await rig.thread("Config")
    await rig.reaction(rig.discord.say(thread, "go on"), "⏳")
    questions = [{"id": prompt, "prompt": prompt} for prompt in ("Keep this line?", "db_password=correcthorse")]
    chat.tool("ask_question", {"title": "Config", "questions": questions}, additional={"status": "pending"})
    await rig.post(thread, "> Keep this line?")
    assert "correcthorse" not in traffic(rig)
