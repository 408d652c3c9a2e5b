"""What a thread shows of its chat, whatever the source."""

import pytest

from bridge.daemon import app
from bridge.daemon.protocols import Presence
from tests.daemon.reading import pings, said


async def test_rewritten_bubble_is_edited_and_what_outgrows_it_is_attached(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("Go")
    first = chat.say("Half a thou")
    post = await rig.post(thread, "Half a thou")
    chat.rewrite(first, "Half a thought, now whole.")
    await rig.discord.until(lambda: said(thread, "Half") == ["Half a thought, now whole."])

    chat.say("Later")
    await rig.post(thread, "Later")
    lines = [f"Line {number} of a longer story." for number in range(120)]
    chat.rewrite(first, "\n".join(lines))
    await rig.discord.until(lambda: post.attachments)
    assert post.attachments[0].data.decode().splitlines() == lines
    assert post.content.startswith(lines[0]) and f"{lines[-1]}\n\nLater" in post.content


@pytest.mark.slow
async def test_last_bubble_grows_into_more_posts_and_shrinks_again(rig):
    await rig.start()
    chat, thread = await rig.idle_chat()
    chat.prompt("Go")
    bubble = chat.say("Line 0")
    await rig.post(thread, "Line 0")
    for count, posts in [(400, 2), (1, 1), (400, 2)]:
        chat.rewrite(bubble, "\n".join(f"Line {number}" for number in range(count)))
        await rig.discord.until(lambda posts=posts: len(said(thread, "Line")) == posts)
    whole = [f"Line {number}" for number in range(400)]
    await rig.discord.until(lambda: "\n".join(said(thread, "Line")).splitlines() == whole)


async def test_thread_is_written_for_a_phone_and_leaks_no_secret_and_mentions_nobody(rig):
    await rig.start()
    key = "sk-ant-api03-" + "Zx9Qw8Er7Ty6Ui5Op4As3Df2Gh1Jk0Lm" * 2
    chat = rig.cursor.new_chat(name=f"Rotate {key}")
    chat.prompt(f"Use {key}")
    chat.shell(f"export KEY={key}", output=None)
    chat.say(f"@everyone <@{rig.discord.stranger_id}> the key is {key}")
    chat.say("| File | Lines |\n|---|---|\n| a.py | 12 |")
    chat.say("```python\n" + "print('hello, world')\n" * 150 + "```")
    chat.say("A very long answer. " * 1000 + key)
    chat.finish()
    thread = await rig.thread("Rotate")
    await rig.post(thread, "finished")

    sent = [(request.body, [file.data for file in request.files]) for request in rig.discord.requests]
    assert key[20:50] not in str(sent)
    assert {user for post in thread.posts for user in post.pinged} == {rig.discord.owner_id}
    assert not any(post.mention_everyone for post in thread.posts)
    assert "|---|" not in (await rig.post(thread, "a.py")).content
    assert [text.endswith("```") for text in said(thread, "```python")] == [True, True]
    (whole,) = (file for post in thread.posts for file in post.attachments)
    assert whole.data.decode().count("A very long answer.") == 1000


@pytest.mark.parametrize(
    ("verbosity", "shown"),
    [
        ("final", {"The answer"}),
        ("normal", {"The answer", "On the way", "The prompt"}),
        ("full", {"The answer", "On the way", "The prompt", "A thought", "The output"}),
    ],
)
@pytest.mark.first_case_quick
async def test_verbosity(rig, verbosity, shown):
    rig.config["sync"]["verbosity"] = verbosity
    await rig.start()
    chat = rig.cursor.new_chat(name="Fix login")
    chat.prompt("The prompt")
    chat.think("A thought")
    chat.say("On the way")
    thread = await rig.thread("Fix login")
    chat.shell("ls", "The output")
    chat.say("The answer")
    chat.finish()
    await rig.post(thread, "finished")
    text = "\n".join(thread.texts[:-1])
    assert {
        each for each in ["The answer", "On the way", "The prompt", "A thought", "The output"] if each in text
    } == shown


async def test_at_the_desk_only_turns_begun_in_discord_and_old_waits_ping(rig, monkeypatch):
    async def at_the_desk():
        return Presence(is_locked=False, idle_seconds=1)

    monkeypatch.setattr(app, "read_presence", at_the_desk)
    rig.wait(desk_wait=1)
    await rig.start()
    chat, thread = await rig.idle_chat()
    assert not pings(thread)

    await rig.reaction(rig.discord.say(thread, "From my phone"), "✅")
    chat.say("Done")
    chat.finish()
    await rig.discord.until(lambda: pings(thread))

    chat.prompt("From the desk")
    chat.ask_question("Which database?", ["SQLite", "Postgres"])
    question = await rig.post(thread, "2. Postgres")
    await rig.discord.until(lambda: len(pings(thread)) == 2)
    assert question.silent and "Which database?" in pings(thread)[1]
