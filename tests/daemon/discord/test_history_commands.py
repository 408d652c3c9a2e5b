"""/search, /diff, /export and /stats."""

import io
import itertools
import json
import random
import subprocess
import sys
import zipfile

import psutil
import pytest

from bridge.daemon.directory import EXCLUDED
from bridge.daemon.discord.commands import answering, naming
from bridge.daemon.discord.commands.files import NO_EDITS
from bridge.daemon.discord.commands.history import MORE_MATCHES, NEAREST, NO_SUCH_TEXT, NO_SUCH_WORDS, READ_ONLY
from bridge.daemon.discord.history import jobs
from bridge.daemon.mirror.posts import MAX_FILE_BYTES
from bridge.demo.cursor import SECRET
from bridge.errors import BridgeError
from tests.daemon.discord.using import (
    BLOG,
    PRIVATE,
    SHOP,
    TOKEN,
    checked,
    old_chat,
    overview_with,
    restart,
    said,
    start,
)
from tests.history.profiles import bare_chat, line, store, transcript, workspace

pytestmark = pytest.mark.slow

KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"


async def edited_chat(rig):
    chat = rig.cursor.new_chat(SHOP, "Fix login", model="gpt-5")
    chat.prompt("First")
    chat.edit_file("src/old.py", "a = 1\n", "a = 2\n")
    chat.shell("pytest", "boom", exit_code=1)
    chat.finish()
    chat.prompt("Second")
    chat.edit_file("src/__init__.py", "", f"token = '{TOKEN}'\nb = 3\n")
    chat.say("Both are done.")
    chat.finish()
    thread = await rig.thread("Fix login")
    await rig.post(thread, "Both are done.")
    return chat, thread


async def test_search_shows_the_newest_chats_that_match_and_its_button_opens_one(rig):
    for days in range(1, 8):
        old_chat(rig, f"Chat {days}", answer=f"The Straße {days} is *closed* @everyone\nSTRASSE again", days=days)
    old_chat(rig, "A post", BLOG, answer="strasse", days=9)
    await start(rig)
    channel = rig.discord.channel
    found = await rig.discord.command(channel, "search", query="strasse", exact=True)
    assert checked(found).startswith("`1` **Chat 1** · shop\n> The **Straße** 1 is \\*closed\\*")
    assert "2 matching lines" in found.text and found.text.endswith(MORE_MATCHES.format(command="search"))
    assert found.answers[0].buttons == [f"Open {number}" for number in range(1, 6)]
    await restart(rig)
    opened = checked(await rig.discord.press(found.answers[0], "Open 3"))
    assert opened.endswith(f"<#{rig.discord.thread('Chat 3').id}>")
    assert (await said(rig, channel, "search", query="strasse", project="blog")).startswith("`1` **A post**")
    assert await said(rig, channel, "search", query='" OR *', exact=True) == NO_SUCH_TEXT


async def test_search_neither_shows_nor_confirms_a_piece_of_a_secret(rig):
    key = f"-----BEGIN PRIVATE KEY-----\n{KEY_LINE}\n-----END PRIVATE KEY-----"
    old_chat(rig, "Keys", answer=f"needle {'x' * 45} {TOKEN}\n{key}")
    await start(rig)
    for exact, nothing in ((False, NO_SUCH_WORDS), (True, NO_SUCH_TEXT)):
        told = await said(rig, rig.discord.channel, "search", query="needle", exact=exact)
        assert "**needle**" in told and "ghp_" not in told
        assert await said(rig, rig.discord.channel, "search", query=KEY_LINE[:8], exact=exact) == nothing


async def test_search_finds_a_chat_by_its_words_or_says_which_are_missing(rig):
    old_chat(rig, "Stripe webhook", answer="It *charges* twice @everyone", days=9)
    old_chat(rig, "Recent", answer="Stripe is fine", days=1)
    await start(rig)
    told = await said(rig, rig.discord.channel, "search", query="twice charged stripe")
    assert told.startswith("`1` **Stripe webhook** · shop\n> It \\***charges**\\* **twice** @\u200beveryone\n-# <t:")
    assert "Recent" not in told
    told = await said(rig, rig.discord.channel, "search", query="webhook zebra")
    assert told.startswith(f"{NEAREST}\n`1` **Stripe webhook** · shop\n-# without zebra · <t:")


async def test_diff_shows_the_turn_or_the_chat_inline_when_short_and_else_as_a_file(rig):
    await start(rig)
    chat, thread = await edited_chat(rig)
    turn = await said(rig, thread, "diff")
    assert "1 file changed in the last turn, +2 −0\n- `src/__init__.py` +2 −0\n```diff" in turn
    assert "+b = 3" in turn and "ghp_" not in turn and "old.py" not in turn
    whole = await said(rig, rig.discord.channel, "diff", of="chat", chat="login")
    assert "2 files changed in this chat, +3 −1" in whole and "-a = 1\n+a = 2" in whole

    chat.prompt("Third")
    assert await said(rig, thread, "diff", of="turn") == NO_EDITS["turn"]
    earlier = await said(rig, thread, "diff")
    assert "1 file changed 1 turn before the last, +2 −0" in earlier and "old.py" not in earlier
    chat.edit_file(".env", "", "COLOUR=teal\n")
    withheld = await said(rig, thread, "diff")
    assert "`.env` +1 −0 (withheld)" in withheld and "teal" not in withheld
    chat.edit_file("big.py", "", "".join(f"line {number}\n" for number in range(500)) + TOKEN)
    (file,) = (await rig.discord.command(thread, "diff")).answers[0].attachments
    assert file.filename == "changes.diff" and b"+line 499\n" in file.data and b"ghp_" not in file.data


async def test_export_uploads_each_format_redacted_and_audited(rig):
    await start(rig)
    chat, thread = await edited_chat(rig)
    for format, suffix in (("markdown", ".md"), ("html", ".html"), ("json", ".json")):
        exported = await rig.discord.command(thread, "export", format=format)
        assert checked(exported).startswith("**Fix login** · shop")
        (file,) = exported.answers[0].attachments
        assert file.filename.endswith(suffix) and b"Both are done." in file.data
        assert TOKEN.encode() not in file.data and SECRET.encode() not in file.data
    audit = map(json.loads, next(rig.home.glob("**/exports.jsonl")).read_text().splitlines())
    assert [(line["surface"], line["sessionId"]) for line in audit] == [("discord", chat.id)] * 3

    rig.discord.rules.file_size = 10
    assert "even when zipped" in await said(rig, thread, "export")
    chat.delete()
    await rig.post(thread, "was deleted")
    assert await said(rig, rig.discord.channel, "export", chat=chat.id) == naming.NO_CHAT


def test_a_file_past_discords_limit_is_zipped_or_refused_with_the_way_out():
    text = b"compressible " * (MAX_FILE_BYTES // 12)
    packed = jobs._make_upload("chat.md", text, "id")
    assert packed.name == "chat.md.zip" and zipfile.ZipFile(io.BytesIO(packed.data)).read("chat.md") == text
    with pytest.raises(BridgeError, match="`cursor-bridge export id`"):
        jobs._make_upload("chat.md", random.Random(0).randbytes(MAX_FILE_BYTES + 1), "id")


async def test_stats_counts_a_chat_a_project_or_everything(rig):
    old_chat(rig, "Old")
    old_chat(rig, "A post", BLOG)
    await start(rig)
    _, thread = await edited_chat(rig)
    told = await said(rig, thread, "stats")
    assert "2 prompts in 1 chat\n3 tool calls, 1 failed\n2 files changed, +3 −1" in told and "`gpt-5` 2" in told
    assert "3 prompts in 2 chats" in await said(rig, thread, "stats", project="shop")
    assert "4 prompts in 3 chats" in await said(rig, rig.discord.channel, "stats")


def write_elsewhere(rig, kind, chat_id, place, talk):
    """A chat that the editor does not hold. `talk` is prompts and answers by turns."""
    home, talk = rig.cursor.user_dir.parent, list(zip(itertools.cycle(("user", "assistant")), talk))
    old_chat(rig, "Old", place)
    if kind == "transcript":
        transcript(home, chat_id, "".join(line(*each) for each in talk), slug=place.strip("/").replace("/", "-"))
    elif kind == "A":
        bubbles = [{"type": "user" if role == "user" else "ai", "text": text} for role, text in talk]
        tabs = {"workbench.panel.aichat.view.aichat.chatdata": {"tabs": [{"tabId": chat_id, "bubbles": bubbles}]}}
        workspace(rig.cursor, chat_id, {"folder": f"file://{place}"}, **tabs)
    else:
        folder = home / ".cursor" / ("chats/0123" if kind == "CLI" else "acp-sessions") / chat_id
        store(folder, [{"role": role, "content": text} for role, text in talk], {"cwd": place})


@pytest.mark.parametrize("kind", ["CLI", "ACP", "transcript", "A"])
async def test_a_chat_outside_the_editor_opens_as_its_last_turns_and_says_why_it_takes_no_reply(rig, kind):
    shown, hidden = "11111111-0000-4000-8000-000000000001", "22222222-0000-4000-8000-000000000002"
    talk = ["Find the needle", "In the hay", "Two", f"Use {TOKEN}", "Three", "```\n" + "x = 1\n" * 900, "Four", "Done"]
    rig.config["cursor"]["exclude"] = [PRIVATE]
    write_elsewhere(rig, kind, shown, SHOP, talk)
    write_elsewhere(rig, kind, hidden, PRIVATE, ["A needle in the salaries", "Yes"])
    await start(rig)
    channel = rig.discord.channel
    found = await rig.discord.command(channel, "search", query="needle")
    assert found.text.startswith("`1` **Find the needle** · shop") and found.answers[0].buttons == ["Open 1"]
    await restart(rig)

    async def whole(interaction):
        await rig.discord.until(lambda: READ_ONLY.format(id=shown) in interaction.text)
        return checked(interaction)

    opened = await whole(await rig.discord.press(found.answers[0], "Open 1"))
    assert opened.startswith("**Find the needle** · shop\n> Two\nUse [REDACTED]\n\n> Three\n```\nx = 1\n")
    assert "x = 1\n```\n…" in opened and "> Four\nDone" in opened

    (choice,) = (await rig.discord.autocomplete(channel, "open", "chat", "needle")).choices
    assert choice["name"] == "Find the needle · shop"
    for given in (choice["value"], shown[:8], "the NEEDLE"):
        assert await whole(await rig.discord.command(channel, "open", chat=given)) == opened
    assert await said(rig, channel, "open", chat=hidden) == naming.NO_CHAT
    assert not rig.discord.threads


async def test_a_chat_outside_the_editor_serves_the_commands_that_only_read(rig):
    write_elsewhere(rig, "transcript", "11111111", SHOP, ["Find the needle", "In the hay"])
    await start(rig)
    channel = rig.discord.channel
    (file,) = (await rig.discord.command(channel, "export", chat="needle")).answers[0].attachments
    assert b"In the hay" in file.data
    assert "1 prompt in 1 chat" in await said(rig, channel, "stats", chat="needle")
    assert await said(rig, channel, "diff", of="chat", chat="needle") == NO_EDITS["chat"]
    assert await said(rig, channel, "stop", chat="needle") == naming.NO_CHAT
    assert (await rig.discord.autocomplete(channel, "stop", "chat", "needle")).choices == []


async def test_an_editor_chat_with_no_name_list_or_time_gets_a_thread_from_its_search_hit(rig):
    bare_chat(rig.cursor, "bare")
    await start(rig)
    found = await rig.discord.command(rig.discord.channel, "search", query="hello")
    assert checked(await rig.discord.press(found.answers[0], "Open 1")).endswith(f"<#{rig.discord.thread('hello').id}>")


async def test_a_short_word_is_not_taken_for_the_start_of_an_id(rig):
    chat = rig.cursor.new_chat(SHOP, "Fix login", "db000000-0000-4000-8000-000000000001")
    chat.prompt("Go")
    await start(rig)
    assert await said(rig, rig.discord.channel, "stop", chat="db") == naming.NO_CHAT
    assert "1 prompt in 1 chat" in await said(rig, rig.discord.channel, "stats", chat="db000000")


@pytest.mark.parametrize("rule", [{"exclude": [PRIVATE]}, {"include": [SHOP]}])
async def test_no_command_shows_a_chat_that_the_config_leaves_out(rig, rule):
    old_chat(rig, "Shown", answer="needle")
    unplaced = old_chat(rig, "Salaries of nowhere", None, answer="needle")
    await start(rig)
    hidden, thread = await rig.idle_chat("Salaries", workspace=PRIVATE)
    hidden.turn("needle", "needle")
    earlier = (await rig.discord.command(thread, "search", query="needle")).answers[0]
    rig.config["cursor"] |= rule
    rig.config["delivery"]["routes"] = ["paste"]
    await restart(rig)

    channel = rig.discord.channel
    for name in ("open", "export", "diff", "stats", "stop", "close", "verbosity"):
        offered = (await rig.discord.autocomplete(channel, name, "chat")).choices
        assert [choice["name"] for choice in offered] == ["Shown · shop"]
        for given in (hidden.id, unplaced.id, "Salaries"):
            assert await said(rig, channel, name, chat=given) == naming.NO_CHAT
    assert await said(rig, thread, "file", path="a.txt") == f"Nothing was done. {EXCLUDED}"
    for name in ("export", "diff", "stats", "stop"):
        assert await said(rig, thread, name) == f"Nothing was done. {EXCLUDED}"
    assert checked(await rig.discord.press(earlier, "Open 1")) == naming.NO_CHAT
    assert await said(rig, channel, "search", query="needle", project="payroll") == naming.NO_PROJECT
    assert "1 prompt in 1 chat" in await said(rig, channel, "stats")
    told = [await said(rig, channel, name) for name in ("chats", "away", "status")]
    told += [await said(rig, channel, "search", query="needle"), (await overview_with(rig, "No agent")).text]
    assert "Shown" in told[3] and "-# 1 chat · 0 threads" in told[2]
    assert not any(word in text for text in told for word in ("Salaries", "payroll", str(thread.id)))


async def test_a_search_that_hangs_holds_up_neither_commands_nor_the_mirror_nor_a_stop(rig):
    rig.env["PYTHONPATH"] = str(rig.home)
    hang = (
        "import sys, threading\nif 'bridge.daemon.discord.history.jobs' in sys.orig_argv: threading.Event().wait(200)"
    )
    (rig.home / "sitecustomize.py").write_text(hang)
    await start(rig)
    searching = await rig.discord.command(rig.discord.channel, "search", query="x", wait=False)
    daemon = psutil.Process(rig.process.pid)
    job = await rig.discord.until(lambda: next((c for c in daemon.children() if "jobs" in str(c.cmdline())), None))
    _, thread = await rig.idle_chat()
    assert "Fix login" in await said(rig, thread, "chats")
    assert searching.deferred and searching.answers[0].loading

    job.kill()
    await rig.discord.until(lambda: searching.text == answering.FAILED)
    await rig.discord.command(thread, "stats", wait=False)
    job = await rig.discord.until(lambda: next((c for c in daemon.children() if "jobs" in str(c.cmdline())), None))
    assert await rig.stop() == 0
    assert not job.is_running()


async def test_missing_cursor_data_is_named(rig):
    await start(rig)
    rig.cursor.delete_database()
    assert "No Cursor data found" in await said(rig, rig.discord.channel, "search", query="x")


def test_the_daemon_does_not_load_the_history_library():
    code = "import sys, bridge.daemon.app; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "bridge.daemon.discord.commands.history" in loaded
    assert [name for name in loaded if name.startswith(("bridge.history", "bridge.history.export", "jinja2"))] == []
