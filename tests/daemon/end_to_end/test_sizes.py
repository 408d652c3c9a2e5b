"""Texts past the size limit, through the real daemon."""

import asyncio
import re
import resource
import signal
import sys

import psutil
import pytest

from bridge.demo.discord import File

pytestmark = pytest.mark.slow

MB = 1_000_000
LINE = "One of many ordinary lines in a log 🛒, with nothing more to say.\n"


def long_text(size, middle="The middle.\n"):
    half = LINE * (size // len(LINE) // 2)
    return f"The start.\nDB_PASSWORD=correcthorse\n{half}{middle}{half}The end."


def shows_start_note_and_end(thread):
    text = "\n".join(thread.texts)
    is_plain = not any(post.attachments for post in thread.posts) and "correcthorse" not in text
    return is_plain and bool(
        re.search(r"The start\..*left out here\. The chat itself has the whole text.*The end\.", text, re.S)
    )


@pytest.fixture
async def hooked(hooked):
    """A rig whose only route is the hook, with its daemon started."""
    rig, hooks = hooked
    await rig.start()
    return rig, hooks


@pytest.mark.parametrize("size", [10 * MB, 20 * MB], ids=["10 MB", "more than the control socket takes"])
async def test_a_huge_prompt_shows_its_start_and_end_and_its_turn_is_followed(hooked, size):
    rig, hooks = hooked
    chat = rig.cursor.new_chat(name="Logs")
    await hooks.prompt(chat, long_text(size))
    thread = await rig.thread("Logs")
    await rig.post(thread, "The end.")
    await rig.post(thread, "Working")  # which waits until the hook's prompt is known to be the disk's
    (whole,) = (file.data.decode() for file in thread.posts[0].attachments)
    assert re.search(r"The start\..*The end\.", thread.texts[0], re.S) and "correcthorse" not in thread.texts[0] + whole
    assert "left out here" in whole
    assert [run.stderr for run in hooks.runs] == [b""]


async def test_a_huge_prompts_hook_waits_for_a_daemon_that_is_busy(hooked):
    rig, hooks = hooked
    chat, text = rig.cursor.new_chat(name="Logs"), long_text(12 * MB)
    rig.process.send_signal(signal.SIGSTOP)
    asyncio.get_running_loop().call_later(1, rig.process.send_signal, signal.SIGCONT)
    await hooks.fire("beforeSubmitPrompt", {"conversation_id": chat.id, "prompt": text})
    assert [(run.exit_code, run.stderr) for run in hooks.runs] == [(0, b"")]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can cap another process's address space")
async def test_a_50_mb_answer_with_300_mb_to_spare_stops_no_thread(rig):
    await rig.start()
    (chat, thread), (other, other_thread) = await rig.idle_chat("Logs"), await rig.idle_chat("Other")
    cap = psutil.Process(rig.process.pid).memory_info().vms + 300 * MB
    resource.prlimit(rig.process.pid, resource.RLIMIT_AS, (cap, cap))
    chat.turn("Print it all", long_text(50 * MB))
    other.turn("And you?", "Still here.")
    await rig.post(other_thread, "Still here.")
    await rig.post(thread, "The end.")
    assert shows_start_note_and_end(thread)
    assert "MemoryError" not in rig.log


async def test_the_longest_reply_earns_its_receipt_and_is_not_echoed(hooked):
    rig, hooks = hooked
    chat, thread = await rig.idle_chat()
    ending = hooks.finish(chat)
    files = [File("message.txt", long_text(185_000, f"File {number}.\n").encode()) for number in range(10)]
    await rig.reaction(rig.discord.say(thread, "Read these", files=files), "✅")
    assert len(await ending) > 1_800_000
    chat.say("Read.")
    await rig.post(thread, "Read.")
    assert not any("The start." in text for text in thread.texts)


async def test_a_prompt_with_a_long_replys_ends_but_another_middle_is_not_its_receipt(hooked):
    rig, hooks = hooked
    chat, thread = await rig.idle_chat()
    hooks.drop_output = True
    ending = hooks.finish(chat)
    parts = [long_text(150_000, middle) for middle in ("Keep it.\n", "Keep it.\n")]
    reply = rig.discord.say(thread, "", files=[File("message.txt", part.encode()) for part in parts])
    await ending
    await hooks.prompt(chat, "\n\n".join(parts).replace("Keep it.", "Drop it."))
    await hooks.fire("afterAgentThought", {"conversation_id": chat.id})
    await rig.post(thread, "The end.")
    await rig.polls()
    assert "✅" not in reply.reactions


async def test_a_command_that_was_cut_cannot_be_approved(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("Write the file")
    chat.ask_approval(long_text(MB))
    request = await rig.post(thread, "needs your approval")
    whole = request.attachments[0].data.decode()
    assert "Approve" not in request.buttons and "The start." in request.text
    assert "are left out here" in whole and "The end." in whole
