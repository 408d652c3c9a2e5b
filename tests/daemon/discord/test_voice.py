"""A voice note's way from ⏳ to the agent."""

import json
import re
import sys

import psutil
import pytest

from bridge.daemon.replies.voice import transcriber
from bridge.daemon.replies.voice.protocol import MAX_RECORDING_BYTES
from bridge.demo.discord.model import File
from tests.daemon.agents.acp.rigging import add_cli
from tests.daemon.discord.using import start
from tests.daemon.reading import button, is_well
from tests.daemon.replies.voice.speech import STAND_IN_COMMAND, pretend_model_is_fetched, say_aloud, speak
from tests.needs import voice_model
from tests.simulators.memory.rig import open_memory_rig
from tests.simulators.rig import open_rig


@pytest.fixture
async def bridge(home, monkeypatch):
    """The daemon with chats in memory, and a stand-in for the speech model."""
    monkeypatch.setattr(transcriber, "COMMAND", STAND_IN_COMMAND)
    monkeypatch.setattr(transcriber, "has_extra", lambda: True)
    pretend_model_is_fetched()
    async with open_memory_rig(home) as rig:
        rig.route.on_prompt = lambda chat, text: (chat.say("Noted"), chat.finish())
        await rig.start()
        yield rig


def sent(rig):
    return [text for _, text in rig.route.sent]


def words_in(post):
    return re.search(r"```\n(.*)\n```", post.content, re.DOTALL)[1]


async def is_being_heard(rig):
    log = rig.home / "heard"
    return json.loads(await rig.discord.until(lambda: log.exists() and log.read_text().rpartition("\n")[0]))


async def test_a_note_waits_for_send_keeps_its_place_and_leaves_its_words_in_the_thread(bridge, home):
    (home / "shop").mkdir()
    (home / "shop" / "cart.py").touch()
    _, thread = await bridge.idle_chat(workspace=str(home / "shop"))
    (home / "busy").touch()
    note, typed = say_aloud(bridge, thread, b"Remove *.tmp"), bridge.discord.say(thread, "Then commit")
    await bridge.reaction(note, "⏳")
    assert (await bridge.post(thread, "earlier")).reference is typed
    assert (await is_being_heard(bridge))[1] == ["cart.py"]
    (home / "busy").unlink()
    transcript = await button(bridge, thread, "Send")
    assert (words_in(transcript), transcript.buttons) == ("Remove *.tmp", ["Send", "Edit", "Discard"])
    assert transcript.reference is note and transcript.pinged
    assert "allowed_user_ids" in (await bridge.discord.press(transcript, "Send", by=bridge.discord.stranger_id)).text
    await bridge.polls()
    assert not sent(bridge)

    await bridge.discord.press(transcript, "Send")
    for message in (note, typed):
        await bridge.reaction(message, "✅")
    assert "\n\n".join(sent(bridge)) == "Remove *.tmp\n\nThen commit"
    await bridge.discord.until(lambda: not transcript.buttons)
    assert words_in(transcript) == "Remove *.tmp" and not transcript.deleted


@pytest.mark.slow
async def test_an_earlier_typed_reply_takes_neither_the_note_nor_what_follows_it_along(bridge):
    chat, thread = await bridge.idle_chat()
    chat.prompt("Work")
    await bridge.post(thread, "Working")
    first = bridge.discord.say(thread, "First")
    say_aloud(bridge, thread, b"Second")
    third = bridge.discord.say(thread, "Third")
    await button(bridge, thread, "Edit")
    await bridge.reaction(third, "⏳")
    chat.say("Done")
    chat.finish()
    await bridge.reaction(first, "✅")
    assert (await bridge.post(thread, "earlier")).reference is third
    assert sent(bridge) == ["First"]


async def test_edit_opens_the_transcript_and_send_sends_the_corrected_words(bridge):
    _, thread = await bridge.idle_chat()
    note = say_aloud(bridge, thread, b"Do push")
    misheard = await button(bridge, thread, "Edit")
    form = await bridge.discord.press(misheard, "Edit")
    assert form.modal["components"][0]["component"]["value"] == "Do push"
    empty = await bridge.discord.submit(form, {"words": " "})
    await bridge.discord.until(lambda: "form was empty" in empty.text)
    second_form = await bridge.discord.press(misheard, "Edit")
    await bridge.discord.submit(form, {"words": "Do not push.\n  Wait."})
    corrected = await bridge.post(thread, "Do not push")
    await bridge.discord.until(lambda: misheard.deleted)
    assert not corrected.pinged and not sent(bridge)

    await bridge.discord.press(corrected, "Send")
    await bridge.reaction(note, "✅")
    assert sent(bridge) == [words_in(corrected)] == ["Do not push.\n  Wait."]
    late = await bridge.discord.submit(second_form, {"words": "Typed too late"})
    await bridge.discord.until(lambda: "nothing was done" in late.text and "Typed too late" in late.text)


async def test_a_spoken_secret_reaches_the_agent_through_an_edit_and_never_goes_back_to_discord(bridge):
    _, thread = await bridge.idle_chat()
    note = say_aloud(bridge, thread, b"Lock in. The password is letmein")
    misheard = await button(bridge, thread, "Edit")
    assert words_in(misheard) == "Lock in. The password is [REDACTED]"
    refused = await bridge.discord.submit(await bridge.discord.press(misheard, "Edit"), {"words": "Use [REDACTED]"})
    await bridge.discord.until(lambda: "stays as it was" in refused.text)
    form = await bridge.discord.press(misheard, "Edit")
    await bridge.discord.submit(form, {"words": form.modal["components"][0]["component"]["value"].replace("ck", "g")})
    await bridge.discord.press(await bridge.post(thread, "Log in"), "Send")
    await bridge.reaction(note, "✅")
    await bridge.post(thread, "Noted")
    assert sent(bridge) == ["Log in. The password is letmein"]
    assert not any("letmein" in str(request.body) for request in bridge.discord.requests)


@pytest.mark.parametrize("while_heard", [True, False])
@pytest.mark.slow
async def test_a_note_outlives_a_restart(bridge, home, while_heard):
    _, thread = await bridge.idle_chat()
    if while_heard:
        (home / "busy").touch()
    note = say_aloud(bridge, thread, b"Carry on")
    pid, *_ = await is_being_heard(bridge)
    if not while_heard:
        await button(bridge, thread, "Send")
    await bridge.stop()
    assert not psutil.pid_exists(pid)
    (home / "busy").unlink(missing_ok=True)
    await bridge.start()
    await bridge.discord.press(await button(bridge, thread, "Send"), "Send")
    await bridge.reaction(note, "✅")
    assert sent(bridge) == ["Carry on"] and sum("🎙️" in text for text in thread.texts) == 1


@pytest.mark.parametrize("how", ["deleted while heard", "deleted", "discarded"])
@pytest.mark.first_case_quick
async def test_a_note_that_is_taken_back_goes_nowhere_and_frees_the_next(bridge, home, how):
    _, thread = await bridge.idle_chat()
    if how == "deleted while heard":
        (home / "busy").touch()
    note, typed = say_aloud(bridge, thread, b"Never mind"), bridge.discord.say(thread, "Typed")
    pid, *_ = await is_being_heard(bridge)
    transcript = None if how == "deleted while heard" else await button(bridge, thread, "Send")
    if how == "discarded":
        await bridge.discord.press(transcript, "Discard")
        await bridge.reaction(note, "❌")
    else:
        bridge.discord.delete(note)
    await bridge.reaction(typed, "✅")
    await bridge.discord.until(lambda: transcript.deleted if transcript else not psutil.pid_exists(pid))
    assert sent(bridge) == ["Typed"]


@pytest.mark.slow
async def test_a_slow_transcription_and_an_unanswered_transcript_are_no_fault(bridge, home):
    await bridge.stop()
    bridge.wait(no_progress=1)
    await bridge.start()
    _, thread = await bridge.idle_chat()
    (home / "busy").touch()
    await bridge.reaction(say_aloud(bridge, thread, b"Slowly"), "⏳")
    await bridge.polls(15)
    await is_well(bridge)


@pytest.mark.slow
async def test_a_note_is_not_taken_for_the_answer_to_a_later_question(bridge):
    chat, thread = await bridge.idle_chat()
    chat.prompt("Work")
    await bridge.post(thread, "Working")
    note = say_aloud(bridge, thread, b"Yes, do that")
    transcript = await button(bridge, thread, "Edit")
    chat.ask_question("Drop the table?")
    await bridge.post(thread, "Drop the table?")
    await bridge.polls()
    assert not any("Send anyway" in post.buttons for post in thread.posts)
    await bridge.discord.press(transcript, "Send")
    assert (await button(bridge, thread, "Send anyway")).reference is note and not sent(bridge)


async def test_a_forwarded_note_is_transcribed(bridge):
    _, thread = await bridge.idle_chat()
    original = say_aloud(bridge, bridge.discord.add_channel("elsewhere"), b"Forwarded words")
    bridge.discord.say(thread, forward=original)
    assert words_in(await button(bridge, thread, "Send")) == "Forwarded words"


async def test_each_refusal_names_its_cause_and_lets_the_next_reply_go(bridge):
    _, thread = await bridge.idle_chat()
    causes = {
        b"": "No speech",
        b"crash": "MemoryError",
        b"word " * 801: "4,000",
        bytes(MAX_RECORDING_BYTES + 1): "6 MiB",
    }
    notes = {say_aloud(bridge, thread, audio): cause for audio, cause in causes.items()}
    notes[bridge.discord.say(thread, voice=True, files=[File("a.ogg", b"A"), File("b.ogg", b"B")])] = "damaged"
    typed = bridge.discord.say(thread, "Typed")
    for note, cause in notes.items():
        assert (await bridge.post(thread, cause)).reference is note
        await bridge.reaction(note, "❌")
    await bridge.reaction(typed, "✅")
    assert sent(bridge) == ["Typed"]
    assert sum(request.path.startswith("/attachments/") for request in bridge.discord.requests) == 3


@pytest.mark.parametrize(("has_extra", "fix"), [(False, "install --force '.[voice]'"), (True, "setup --voice")])
@pytest.mark.first_case_quick
async def test_without_the_extra_or_the_model_the_thread_says_how_to_add_it(bridge, monkeypatch, has_extra, fix):
    monkeypatch.setattr(transcriber, "has_extra", lambda: has_extra)
    (transcriber.find_model_folder("small") / "model.bin").unlink()
    _, thread = await bridge.idle_chat()
    note = say_aloud(bridge, thread, b"Hello")
    assert (await bridge.post(thread, fix)).reference is note
    await bridge.reaction(note, "❌")


@pytest.mark.slow
async def test_real_speech_reaches_cursor_and_the_daemon_never_loads_the_model(rig):
    rig.config["voice"] = {"model": voice_model()}
    await rig.start()
    _, thread = await rig.idle_chat()
    note = say_aloud(rig, thread, speak("Please check the next file and write a short report."))
    transcript = await button(rig, thread, "Send")
    assert "check the next file and write a short report" in words_in(transcript)
    await rig.discord.press(transcript, "Send")
    await rig.reaction(note, "✅")
    assert [text for _, text in rig.desktop.sent] == [words_in(transcript)]

    daemon = psutil.Process(rig.process.pid)
    (worker,) = [child for child in daemon.children() if "bridge.daemon.replies.voice.worker" in child.cmdline()]
    if sys.platform == "linux":
        assert [any("ctranslate2" in m.path for m in each.memory_maps()) for each in (daemon, worker)] == [False, True]
    await rig.stop(kill=True)
    await rig.discord.until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.slow
async def test_continue_takes_neither_a_note_that_awaits_send_nor_what_follows_it(home):
    async with open_rig(home, desktop=False) as rig:
        add_cli(rig)
        rig.config["voice"] = {"model": voice_model()}
        rig.config["delivery"]["routes"] = ["desktop", "hook"]
        await start(rig)
        _, thread = await rig.idle_chat(workspace=str(rig.project))
        first = rig.discord.say(thread, "First")
        note, third = say_aloud(rig, thread, speak("Write a short report.")), rig.discord.say(thread, "Third")
        await rig.reaction(third, "⏳")
        await rig.discord.press(await button(rig, thread, "Continue"), "Continue")
        await rig.reaction(first, "➡️")
        (prompt,) = await rig.discord.until(lambda: rig.cli.prompts)
        assert prompt.endswith("First") and note.reactions == third.reactions == ["⏳"]
