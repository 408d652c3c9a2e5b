"""Pictures that an agent names, and files that it sends."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from bridge.base import paths
from bridge.cli import client as cli_client
from bridge.daemon.discord import poster
from bridge.daemon.mirror.posts import MAX_UPLOADS_PER_TURN, TOO_MANY_UPLOADS
from bridge.daemon.project import privacy, reading, sending
from bridge.demo.discord.model import Permission
from tests.daemon.agents.acp import rigging
from tests.daemon.discord.using import PRIVATE, TOKEN
from tests.daemon.project.projects import PNG, cursors_folder, make_project, uploaded, write
from tests.daemon.reading import MESSAGES, store_path

pytestmark = pytest.mark.slow


def has_file(request):
    return request.files


async def begin(rig, files):
    project = make_project(rig.home, files)
    rig.discord.rate_limits.enabled = False
    await rig.start()
    return project, *await rig.idle_chat(workspace=str(project))


async def end_turn(rig, chat, thread, words="That is all."):
    """Until all before it has been posted."""
    chat.turn("Go on", words)
    await rig.post(thread, words)
    await rig.polls(1)


async def run_send(rig, chat_id, path):
    rig.env[cli_client.CHAT_VARIABLE] = chat_id
    code, out, err = await rig.run("send", str(path))
    return code, " ".join((out + err).split())


async def test_a_picture_comes_once_after_the_prose_that_names_it_and_again_only_if_it_has_changed(rig):
    project, chat, thread = await begin(rig, {"shots/a.png": PNG, "c.png": b""})  # as when it has just been opened
    drawn = write(cursors_folder(rig.cursor.user_dir.parent / ".cursor", project), {"assets/b.png": PNG + b"b"})
    chat.prompt("Show me")
    chat.say("Before: ![the page](shots/a.png). I will save [the next](c.png).")
    chat.shell("make shot")
    await rig.discord.until(lambda: uploaded(thread))
    write(project, {"c.png": PNG + b"c"})
    chat.say(f"Still [the same]({project}/shots/a.png).")
    chat.shell("make shot")
    await rig.discord.until(lambda: len(uploaded(thread)) == 2)
    await rig.polls(1)
    write(project, {"shots/a.png": PNG + b"2"})
    chat.say(f"After: ![](shots/a.png) and ![]({drawn}/assets/b.png)")
    chat.finish()
    await rig.discord.until(lambda: len(uploaded(thread)) == 4)
    await rig.stop(kill=True)
    await rig.start()
    await end_turn(rig, chat, thread)
    assert uploaded(thread) == [("a.png", PNG), ("c.png", PNG + b"c"), ("a.png", PNG + b"2"), ("b.png", PNG + b"b")]
    pictures = [post for post in thread.posts if post.attachments]
    assert (await rig.post(thread, "After:")).id < pictures[2].id and not any(post.pinged for post in pictures)


async def test_a_picture_that_may_not_go_gets_a_line_that_says_why(rig):
    many = {f"{number}.png": PNG for number in range(MAX_UPLOADS_PER_TURN + 3)}
    project, chat, thread = await begin(rig, {"../theirs.png": PNG, **many})
    os.mkfifo(project / "pipe.png")
    chat.turn("Show me", "![](../theirs.png) ![](pipe.png) ![](none.png)")
    for reason in (privacy.OUTSIDE, reading.SPECIAL, reading.MISSING):
        await rig.post(thread, reason)
    assert uploaded(thread) == []
    chat.turn("All of them", " ".join(f"![]({name})" for name in many))
    await rig.post(thread, TOO_MANY_UPLOADS)
    assert len(uploaded(thread)) == MAX_UPLOADS_PER_TURN


async def test_no_picture_goes_while_the_setting_is_off_nor_later_nor_on_an_upgrade(rig):
    rig.config["sync"]["send_images"] = False
    _, chat, thread = await begin(rig, {"old.png": PNG, "new.png": PNG})
    chat.turn("Show me", "Look: ![](old.png)")
    await rig.post(thread, "Look:")
    await rig.polls(1)
    await rig.stop()
    with closing(sqlite3.connect(store_path(rig))) as store, store:  # as the last release left it
        store.execute("UPDATE bindings SET record = json_remove(record, '$.mirror.position.pictures_from')")
    chat.turn("While it was off", "![](new.png)")
    rig.config["sync"]["send_images"] = True
    await rig.start()
    await end_turn(rig, chat, thread)
    assert uploaded(thread) == [("new.png", PNG)]


async def test_final_verbosity_uploads_only_the_answers_pictures_also_after_a_rewind(rig):
    rig.config["sync"]["verbosity"] = "final"
    _, chat, thread = await begin(rig, {"step.png": PNG, "done.png": PNG})
    prompt_id = chat.prompt("Show me")
    for count in (1, 2):
        chat.say("![](step.png)")
        chat.shell("make shot")
        chat.say("The page is done, and here is how it looks now: ![](done.png)")
        chat.finish()
        await rig.discord.until(lambda count=count: len(uploaded(thread)) == count)
        chat.rewind(prompt_id, f"Show me, take {count}")
    assert uploaded(thread) == [("done.png", PNG)] * 2


@pytest.mark.parametrize("is_stored", [False, True], ids=["before it arrives", "before its answer"])
async def test_an_upload_survives_a_crash_and_its_files_deletion_and_is_not_doubled(rig, is_stored):
    rig.discord.rules.nonce_window = 0
    project, chat, thread = await begin(rig, {"a.png": PNG})
    fault = rig.discord.faults.cut("POST", MESSAGES, stored=is_stored, seconds=60, when=has_file)
    chat.turn("Show me", "![](a.png)")
    await rig.discord.until(lambda: fault.hits)
    await rig.stop(kill=True)
    fault.end()
    shutil.rmtree(project)
    (copy,) = (paths.state_dir() / "uploads").iterdir()
    assert copy.stat().st_mode & 0o077 == 0
    os.utime(copy, (0, 0))
    rig.config["sync"]["archive_check_every"] = 1
    rig.discord.faults.delay("GET", MESSAGES, seconds=0.5, times=2)  # so that a sweep comes first
    await rig.start()
    await end_turn(rig, chat, thread)
    assert uploaded(thread) == [("a.png", PNG)]
    await rig.discord.until(lambda: not copy.exists())


async def test_an_upload_that_cannot_go_says_so_and_holds_up_nothing(rig):
    _, chat, thread = await begin(rig, {"a.png": PNG * 9})
    rig.discord.rules.file_size = 10
    chat.turn("Show me", "![](a.png)")
    await rig.post(thread, "`a.png`\n-# ⚠️ This file is not here, because it is over this server's size limit.")

    rig.discord.rules.file_size = 1000
    fault = rig.discord.faults.fail("POST", MESSAGES, times=1000, when=has_file)
    chat.turn("Again", "![](a.png)")
    await rig.discord.until(lambda: fault.hits)
    shutil.rmtree(paths.state_dir() / "uploads")
    await rig.post(thread, poster.LOST)

    rig.discord.remove_permission(Permission.ATTACH_FILES)
    await rig.polls(1)
    chat.turn("Once more", "![](a.png)")
    await rig.post(thread, poster.NOT_ALLOWED)
    await end_turn(rig, chat, thread)
    assert uploaded(thread) == []


async def test_send_posts_a_redacted_file_once_in_the_thread_of_the_agent_or_of_its_parent(rig):
    project, chat, thread = await begin(rig, {"report.txt": f"key {TOKEN}", "a.png": PNG})
    chat.prompt("Report")
    assert await run_send(rig, chat.id, project / "report.txt") == (
        0,
        cli_client.QUEUED.format(name=project / "report.txt"),
    )
    assert "already" in (await run_send(rig, chat.id, project / "report.txt"))[1]
    subagent = rig.cursor.new_chat(str(project), parent=chat)
    subagent.prompt("Take a picture")
    assert (await run_send(rig, subagent.id, project / "a.png"))[0] == 0
    chat.say("I have sent ![it](a.png).")
    chat.finish()
    await end_turn(rig, chat, thread)
    assert uploaded(thread) == [("report.txt", b"key [REDACTED]"), ("a.png", PNG)]


async def test_send_says_why_a_file_cannot_go(rig):
    async def refusal(chat_id, name):
        code, told = await run_send(rig, chat_id, project / name)
        assert code == 1
        return told

    rig.config["cursor"]["exclude"] = [PRIVATE]
    project, chat, thread = await begin(rig, {"a.txt": "a", "../theirs.txt": "b"})
    (hidden := rig.cursor.new_chat(PRIVATE, "Salaries")).prompt("Go")
    assert cli_client.NO_CHAT in await refusal("", "a.txt")
    assert sending.UNKNOWN_CHAT in await refusal("no-such-chat", "a.txt")
    assert sending.PROJECT_LEFT_OUT in await refusal(hidden.id, "a.txt")
    assert privacy.OUTSIDE in await refusal(chat.id, "../theirs.txt")
    await rig.stop()
    assert "If this shell is sandboxed" in await refusal(chat.id, "a.txt")
    assert uploaded(thread) == []


async def test_a_headless_agent_sends_with_the_id_that_it_was_given(rig):
    rigging.add_cli(rig)
    write(rig.project, {"a.png": PNG, "b.png": PNG})
    await rigging.start(rig)
    thread = await rigging.new_chat(rig, "Go\n!say ![](a.png)")
    await rig.discord.until(lambda: uploaded(thread))
    (started,) = rig.cli.list_events("started")
    assert (await run_send(rig, started["env"][cli_client.CHAT_VARIABLE], rig.project / "b.png"))[0] == 0
    await rig.discord.until(lambda: uploaded(thread) == [("a.png", PNG), ("b.png", PNG)])
