"""A headless chat from the phone, against the scripted CLI."""

import base64

import pytest

from bridge.daemon.replies import presses
from bridge.demo.discord.model import File
from tests.daemon.agents.acp.rigging import answer, deliver, ended, idle_chat, new_chat, start
from tests.daemon.discord.using import checked, said, with_button
from tests.daemon.reading import pings


async def test_a_turn_streams_into_its_thread_and_a_reply_is_ticked_with_the_editor_never_installed(rig):
    await start(rig)
    script = "!title Basket\n!todos Model, View\n!write cart.py total = 0\n!say Half way\n!wait go\n!say , done."
    thread = await new_chat(rig, script)
    streaming = await rig.discord.until(lambda: next((p for p in thread.posts if p.text.startswith("Half way")), None))
    progress = await with_button(rig, thread, "Stop", "cart.py")
    assert "☑ Model\n☐ View" in progress.text and "Auto · Agent mode" in progress.text
    rig.cli.release("go")
    notice = await ended(rig, thread)
    await rig.discord.until(lambda: streaming.text.startswith("Half way, done.\n"))
    assert streaming.id < notice.id and pings(thread) == [notice.content] and "at any time" in notice.text
    await rig.discord.until(lambda: thread.name == "Basket")
    await deliver(rig, thread, "Now test it")
    await rig.post(thread, "Heard: Now test it")
    assert rig.cli.prompts == [script, "Now test it"] and (rig.project / "cart.py").read_text() == "total = 0\n"
    assert not any("You, in Cursor" in text for text in thread.texts)
    assert (await rig.status())["problems"] == []
    assert not any(
        "error" in answer for answer in rig.cli.list_events("jsonrpc")
    )  # not for its banner, nor its extensions


@pytest.mark.slow
async def test_a_busy_turn_is_four_messages_and_pings_with_its_question(rig):
    await start(rig)
    steps = [f"!say Step {number}.\n!write {number}.py a" for number in range(6)]
    thread = await new_chat(rig, "\n".join([*steps, "!say All done. Shall I push?"]))
    await rig.post(thread, "asks: All done. Shall I push?")
    assert len(thread.posts) <= 4 and len(pings(thread)) == 1
    assert "\n\n".join(f"Step {number}." for number in range(6)) in "\n\n".join(thread.texts)


@pytest.mark.slow
async def test_a_reply_is_not_ticked_until_the_agent_works_on_it(rig):
    rig.wait(agent_trailing=5)  # or a late word that a busy machine delays would begin a turn of its own
    await start(rig)
    thread = await idle_chat(rig, "!say First\n!late  and a trailing word")
    await rig.post(thread, "First and a trailing word")
    message = rig.discord.say(thread, "!title Renamed\n!wait go\n!think Hm")
    await rig.discord.until(lambda: thread.name == "Renamed")
    await rig.polls()
    assert message.reactions == ["⏳"]
    rig.cli.release("go")
    await rig.reaction(message, "✅")


@pytest.mark.slow
async def test_a_reply_waits_for_the_running_turn_and_send_now_replaces_it(rig):
    await start(rig)
    thread = await new_chat(rig, "!say Busy\n!wait never")
    await answer(rig, thread, "Busy")
    message = rig.discord.say(thread, "Do this instead")
    note = await with_button(rig, thread, "Send now")
    assert len(rig.cli.prompts) == 1 and not rig.cli.list_requests("session/cancel")
    await rig.discord.press(note, "Send now")
    await rig.reaction(message, "✅")
    await ended(rig, thread)
    assert len(rig.cli.list_requests("session/cancel")) == 1 and not any("was stopped" in text for text in thread.texts)


@pytest.mark.parametrize("script", ["!run sleep 9", "!say Stuck\n!hang"])
@pytest.mark.slow
async def test_stop_ends_the_turn_even_of_a_hung_agent_and_the_chat_goes_on(rig, script):
    rig.wait(agent_cancel=0.5)
    await start(rig)
    thread = await new_chat(rig, script)
    await answer(rig, thread, "Stuck") if "hang" in script else await with_button(rig, thread, "Approve")
    assert checked(await rig.discord.press(await with_button(rig, thread, "Stop"), "Stop")) == presses.STOPPED
    await ended(rig, thread, ending="stopped")
    await rig.discord.until(lambda: not any(post.buttons for post in thread.posts))
    await deliver(rig, thread, "Try again")
    assert not rig.cli.list_events("choice")


@pytest.mark.slow
async def test_each_press_answers_the_request_that_it_is_under_and_nothing_is_approved_by_waiting(rig):
    await start(rig)
    thread = await new_chat(rig, "!both rm a & rm b\n!run ls -l\n!run ls -a")
    first = await with_button(rig, thread, "Approve")
    logins = rig.discord.identifies
    rig.clock.ahead += 48 * 3600  # which the daemon takes for sleep, and so replaces its connection
    await rig.discord.until(lambda: rig.discord.identifies > logins)
    await rig.polls()
    assert not rig.cli.list_events("choice")
    rejected = first.text.split("```")[1].strip()
    assert checked(await rig.discord.press(first, "Reject")) == f"🚫 Rejected `{rejected}`"
    other = "rm b" if rejected == "rm a" else "rm a"
    assert (
        checked(await rig.discord.press(await with_button(rig, thread, "Approve", f"```\n{other}"), "Approve"))
        == f"✅ Approved `{other}`"
    )
    await rig.discord.press(await with_button(rig, thread, "Approve", "```\nls -l"), "Allow always")
    await ended(rig, thread)
    choices = {event["command"]: event["choice"] for event in rig.cli.list_events("choice")}
    assert choices == {rejected: "reject-once", other: "allow-once", "ls -l": "allow-always", "ls -a": "allow-once"}


@pytest.mark.slow
async def test_a_question_is_answered_with_a_button_a_form_or_words(rig):
    await start(rig)
    thread = await new_chat(rig, "!ask Colour? red, blue\n!ask Size? S, M | Extras? +lid, box, bag\n!ask Name? x, y")
    await rig.discord.press(await with_button(rig, thread, "2. blue"), "2. blue")
    await rig.post(thread, "You chose id-blue")
    opener = await rig.discord.press(await with_button(rig, thread, "Answer"), "Answer")
    form = {"Size?": "2. M", "Extras?": ["1. lid", "3. bag"]}
    assert checked(await rig.discord.submit(opener, form)) == "✅ Answered: M; lid, bag"
    await rig.post(thread, "You chose id-M and id-lid+id-bag")
    await with_button(rig, thread, "1. x")
    assert checked(await rig.discord.submit(opener, form)) == presses.NOT_ASKING
    await deliver(rig, thread, "Call it z")
    assert rig.cli.prompts[1:] == ["Call it z"]


@pytest.mark.slow
async def test_a_plan_is_built_only_by_a_press_and_then_in_agent_mode(rig):
    await start(rig)
    rig.cli.behave(script=["settings"])
    thread = await new_chat(rig, "!plan Rewrite everything", mode="plan")
    await rig.discord.press(await with_button(rig, thread, "Build", "Rewrite everything"), "Reject")
    await ended(rig, thread)
    await deliver(rig, thread, "!plan Rewrite half")
    await with_button(rig, thread, "Build", "Rewrite half")
    await deliver(rig, thread, "!plan Change one line")
    await rig.discord.press(await with_button(rig, thread, "Build", "Change one line"), "Build")
    await rig.post(thread, "in agent mode")
    assert [event["outcome"] for event in rig.cli.list_events("plan")] == ["rejected", "rejected", "accepted"]
    assert len(rig.cli.prompts) == 4


@pytest.mark.slow
async def test_each_chat_keeps_its_own_model_and_mode_through_sleep(rig):
    await start(rig)
    thread = await idle_chat(rig, "!settings", model="sonnet", mode="ask")
    await rig.post(thread, "I am Sonnet 5 in ask mode.")
    offered = (await rig.discord.autocomplete(thread, "model", "name")).choices
    assert [choice["name"] for choice in offered] == ["Auto", "Composer 2.5", "Sonnet 5 · now"]
    assert await said(rig, thread, "model", name=offered[1]["value"]) == "✅ The model is now **Composer 2.5**."
    assert "Auto, Composer 2.5, Sonnet 5" in await said(rig, thread, "model", name="gpt")
    opener = await rig.discord.command(thread, "new", model="sonnet-5[thinking=true,context=300k,effort=high]")
    assert "Started" in checked(await rig.discord.submit(opener, {"Prompt": "Another"}))
    await rig.stop()
    await start(rig)
    assert await said(rig, thread, "mode") == "The mode is **Ask**."
    await said(rig, thread, "mode", name="plan")
    assert not rig.cli.list_alive()
    await deliver(rig, thread, "!settings")
    await rig.post(thread, "I am Composer 2.5 in plan mode.")


@pytest.mark.slow
async def test_a_screenshot_goes_as_an_image_and_a_path_in_the_text_does_not(rig):
    await start(rig)
    thread = await idle_chat(rig)
    (rig.home / "private.png").write_bytes(b"private")
    await deliver(
        rig, thread, f"Attached file: {rig.home}/private.png", files=[File("shot.PNG", b"\x89PNG!", "image/png")]
    )
    _, image = rig.cli.list_requests("session/prompt")[-1]["prompt"]
    assert image == {"type": "image", "mimeType": "image/png", "data": base64.b64encode(b"\x89PNG!").decode()}


@pytest.mark.slow
async def test_an_error_in_ordinary_text_fails_the_turn_and_ticks_no_reply(rig):
    rig.wait(receipt_wait=600)  # so that only the agent's refusal can settle the reply
    await start(rig)
    thread = await new_chat(rig, "!say Starting\n!fail Upgrade your plan to continue")
    assert "Upgrade your plan to continue" in (await ended(rig, thread, ending="failed")).text
    message = rig.discord.say(thread, "!fail Error: [unauthenticated] Log in again")
    await rig.reaction(message, "❌")
    assert "Log in again" in (await ended(rig, thread, 2, "failed")).text
    await deliver(rig, thread, "!fail Error: what you saw\n!say  is harmless.")
    await ended(rig, thread)
    await rig.post(thread, "Error: what you saw is harmless.")


@pytest.mark.slow
async def test_the_foot_counts_each_call_once_and_claims_only_the_changes_that_were_made(rig):
    await start(rig)
    thread = await new_chat(rig, "!todos Model, View\n!blocked glaze.txt\n!fetch https://example.com/a\n!say Done")
    await rig.discord.press(await with_button(rig, thread, "Approve", "https://example.com/a"), "Approve")
    await rig.post(thread, "· 4 tool calls\n")  # two of them update the to-dos
    assert "Changed" not in "".join(thread.texts)


@pytest.mark.slow
async def test_a_generated_picture_is_posted(rig):
    await start(rig)
    thread = await new_chat(rig, "!draw kiln logo (1).png\n!say Here it is.")
    await ended(rig, thread)
    inline = b"\x89PNG\r\n\x1a\n" + b"inline" * 9
    await deliver(rig, thread, f"!image {base64.b64encode(inline).decode()}\n!image A")
    await rig.post(thread, "cannot be shown (it is damaged)")
    await ended(rig, thread, 2)
    uploads = [file.data for post in thread.posts for file in post.attachments]
    assert uploads == [(rig.project / "kiln logo (1).png").read_bytes(), inline]


@pytest.mark.slow
async def test_the_foot_names_the_model_and_the_mode(rig):
    await start(rig)
    await rig.post(await new_chat(rig, "Hello", model="composer", mode="ask"), "Composer 2.5 · Ask mode")


@pytest.mark.slow
async def test_stop_does_not_claim_a_turn_that_had_just_finished(rig):
    rig.wait(agent_quiet=10, agent_cancel=40)  # in which the turn still counts as running
    await start(rig)
    thread = await new_chat(rig, "Hello")
    await answer(rig, thread, "Heard: Hello")
    assert await said(rig, thread, "stop") == presses.ENDED_ANYWAY
    await ended(rig, thread)
