"""A reply with a file is edited while Discord will not hand the file over."""

import pytest

from bridge.daemon.discord import compose
from bridge.daemon.protocols import Outcome
from bridge.demo.discord import File
from tests.daemon.discord.using import running_chat
from tests.daemon.reading import button


def withhold_files(rig):
    rig.discord.faults.fail("GET", "/attachments/**", times=float("inf"))


async def test_queued_reply_goes_as_edited_with_the_file_that_was_saved(rig):
    await rig.start()
    chat, thread, _ = await running_chat(rig)
    reply = rig.discord.say(thread, "See thsi", files=[File("shot.png", b"pixels")])
    await rig.reaction(reply, "⏳")
    withhold_files(rig)
    rig.discord.edit(reply, "See this")
    await rig.reaction(rig.discord.say(thread, "Thanks"), "⏳")
    chat.finish()
    await rig.reaction(reply, "✅")
    (saved,) = rig.home.glob(f"**/attachments/{reply.id}-*")
    assert chat.prompts[1:] == [f"See this\n\nAttached file: {saved}\n\nThanks"] and saved.read_bytes() == b"pixels"


@pytest.mark.parametrize("files", [["message.txt"], ["removed.png", "kept.png"]])
@pytest.mark.first_case_quick
async def test_queued_reply_fails_with_a_ping_if_no_saved_file_will_do(rig, files):
    await rig.start()
    chat, thread, _ = await running_chat(rig)
    reply = rig.discord.say(thread, "See thsi", files=[File(name, b"x") for name in files])
    await rig.reaction(reply, "⏳")
    withhold_files(rig)
    reply.attachments = reply.attachments[-1:]
    rig.discord.edit(reply, "See this")
    note = await rig.post(thread, compose.NO_DOWNLOAD)
    await rig.reaction(reply, "❌")
    chat.finish()
    await rig.reaction(rig.discord.say(thread, "Later"), "✅")
    assert note.pinged and note.reference is reply and chat.prompts[1:] == ["Later"]


@pytest.mark.slow
async def test_reply_in_doubt_loses_its_retry_and_says_why(rig):
    rig.wait(receipt_wait=0.1)
    await rig.start()
    _, thread = await rig.idle_chat()
    rig.route.outcome = Outcome("unknown")
    reply = rig.discord.say(thread, "See thsi", files=[File("message.txt", b"x")])
    await button(rig, thread, "Retry")
    withhold_files(rig)
    rig.discord.edit(reply, "See this")
    assert (await rig.post(thread, compose.NO_DOWNLOAD)).pinged
    await rig.discord.until(lambda: not any("Retry" in post.buttons for post in thread.posts))


@pytest.mark.slow
async def test_edit_of_a_delivered_reply_is_not_called_a_deletion(rig):
    await rig.start()
    _, thread = await rig.idle_chat()
    reply = rig.discord.say(thread, "See thsi", files=[File("message.txt", b"x")])
    await rig.reaction(reply, "✅")
    withhold_files(rig)
    rig.discord.edit(reply, "See this")
    await rig.post(thread, "Your edit came too late")
