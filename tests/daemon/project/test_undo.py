"""/undo, Redo, "Changed" and /diff as a user meets them, for editor, terminal and headless chats."""

import asyncio
import json
import os
import signal
import sqlite3
from contextlib import closing

import psutil
import pytest

from bridge.base import paths
from bridge.daemon.project import checkpoint_journal, undo
from tests import needs
from tests.daemon.agents.acp import rigging
from tests.daemon.discord.using import checked, said, start, with_button
from tests.daemon.project.test_checkpoints import git, repository, write
from tests.daemon.project.test_undo_files import LINES, read_all
from tests.simulators.cursor_terminal import ScriptedTerminal

pytestmark = pytest.mark.slow


class Desk:
    """Editor chats with their hooks, in a real repository."""

    def __init__(self, rig, hooks):
        self.rig, self.hooks = rig, hooks
        self.shop = repository(rig.home / "shop", {"app.py": LINES, "old.py": b"old\n", "src/cart.py": b"cart\n"})
        rig.env["PATH"] = f"{rig.home}/bin"
        self.set_git("")

    def set_git(self, script):
        """Have the daemon's git run some shell first."""
        text = f'#!/bin/sh\nPATH={os.defpath}\n{script}\nexec {needs.program("git")} "$@"\n'
        (write(self.rig.home, {"bin/new": text.encode()}) / "bin/new").chmod(0o755)
        (self.rig.home / "bin/new").replace(self.rig.home / "bin/git")

    def hold_git(self, condition):
        """Stop the daemon's git where a shell's test holds. Returns the file that then holds its parent's id."""
        held = self.rig.home / "held"
        held.unlink(missing_ok=True)
        self.set_git(f"if {condition}; then echo $PPID > {held}~; mv {held}~ {held}; exec sleep 60; fi")
        return held

    async def kill_at(self, held):
        """Kill the daemon and its worker, as a power cut would."""
        await self.rig.discord.until(held.exists)
        worker = psutil.Process(int(held.read_text()))
        await self.rig.stop(kill=True)
        os.killpg(worker.pid, signal.SIGKILL)
        self.set_git("")

    def read_last_turn(self, chat):
        with closing(sqlite3.connect(paths.state_dir() / "bridge.db")) as store:
            rows = store.execute("SELECT value FROM facts WHERE name = ?", [f"journal:{chat.id}"]).fetchall()
        return json.loads(rows[0][0])["turns"][-1] if rows else {}

    async def checkpointed(self, chat):
        """Wait until the chat's newest turn has its first checkpoint, as a model's first thoughts would."""
        await self.rig.discord.until(lambda: (last := self.read_last_turn(chat)).get("before") and not last["ended_at"])

    async def begin(self, name="Fix login", chat=None):
        chat = chat or self.rig.cursor.new_chat(str(self.shop), name)
        await self.hooks.prompt(chat, f"Prompt {len(chat.prompts)}")
        await self.checkpointed(chat)
        return chat, await self.rig.thread(chat.name)

    async def finish(self, chat, thread, changed):
        chat.say("Done.")
        ending = self.hooks.finish(chat)
        # The disk shows the end first, and the answer's hook then revives the turn until its `stop` has come.
        await self.rig.discord.until(lambda: (last := self.read_last_turn(chat))["ended_at"] and not last["generation"])
        await self.rig.discord.until(lambda: any("Worked for" in text and changed in text for text in thread.texts))
        return ending

    async def turn(self, files, chat=None):
        chat, thread = await self.begin(chat=chat)
        chat.shell("./generate")
        write(self.shop, files)
        await self.finish(chat, thread, f"Changed `{min(files)}`")
        return chat, thread


@pytest.fixture
async def desk(hooked):
    desk = Desk(*hooked)
    yield desk
    assert "Traceback" not in desk.rig.log


async def offer(rig, thread):
    interaction = await rig.discord.command(thread, "undo")
    assert checked(interaction) and "Undo" in interaction.answers[-1].buttons, interaction.text
    return interaction.answers[-1]


async def press(rig, message, label):
    return (await rig.discord.press(message, label)).text


async def test_an_editors_turn_is_shown_undone_redone_and_its_agent_is_told(desk):
    rig, shop = desk.rig, write(desk.shop, {"notes": b"mine", ".env": b"NAME=hunter-two\n"})
    await start(rig)
    first = read_all(shop)
    chat, thread = await desk.turn({"one.py": b"1\n"})
    second = read_all(shop)
    await desk.begin(chat=chat)
    chat.shell("sed -i s/line/agent/ app.py; rm old.py; mv .env settings")
    write(shop, {"app.py": LINES.replace(b"line 1\r", b"agent\r")})
    (shop / "old.py").unlink()
    (shop / ".env").rename(shop / "settings")
    assert "An agent is working" in await said(rig, thread, "undo")
    ending = await desk.finish(chat, thread, "Changed `.env`, `app.py`, `old.py`, `settings`")
    third = read_all(shop)
    diff = await said(rig, thread, "diff")
    assert "`old.py` +0 −1 (deleted)" in diff and "+agent" in diff and "`settings` (withheld)" in diff
    assert "hunter" not in diff and "one.py" not in diff and "one.py" in await said(rig, thread, "diff", of="chat")

    stale = await offer(rig, thread)
    assert "`old.py` comes back" in stale.text and "ignored files" in stale.text and "commits" in stale.text
    write(shop, {"app.py": LINES.replace(b"line 1\r", b"mine\r")})
    assert "clash with this in `app.py`" in await press(rig, stale, "Undo")
    write(shop, {"app.py": third["app.py"][0] + b" yet"})
    assert undo.STALE in await press(rig, stale, "Undo") and not (shop / "old.py").exists()
    card = await offer(rig, thread)
    await asyncio.gather(rig.discord.press(card, "Undo"), rig.discord.press(card, "Undo"))
    assert read_all(shop) == second | {"app.py": (LINES + b" yet", 0o644)}
    await with_button(rig, thread, "Redo", "Undid turn 2")
    await press(rig, await offer(rig, thread), "Undo")
    assert read_all(shop).keys() == first.keys() and await said(rig, thread, "undo") == undo.NOTHING
    assert await press(rig, await with_button(rig, thread, "Redo", "Undid turn 1"), "Redo") == "Redone."
    assert (shop / "one.py").exists()

    await rig.reaction(rig.discord.say(thread, "Try again"), "✅")
    told = await ending
    assert told.startswith("Try again\n\n") and told.count(undo.NOTE_OPENING) == 3 and '"old.py"' in told
    await desk.checkpointed(chat)
    chat.shell("touch again.py")
    write(shop, {"again.py": b""})
    await desk.finish(chat, thread, "Changed `again.py`")
    await press(rig, await offer(rig, thread), "Undo")
    await desk.begin(chat=chat)
    assert [note.count(undo.NOTE_OPENING) for note in desk.hooks.notes if undo.NOTE_OPENING in note] == [1]
    assert not any(undo.NOTE_OPENING in text for text in thread.texts)


async def test_two_chats_are_warned_once_and_each_keeps_the_others_files(desk):
    rig, shop = desk.rig, desk.shop
    await start(rig)
    (one, first), (two, second) = await desk.begin("One"), await desk.begin("Two")
    for chat, name in [(one, "one.py"), (one, "app.py"), (two, "app.py"), (two, "two.py"), (one, "app.py")]:
        chat.edit_file(name, "", chat.name)
        write(shop, {name: chat.name.encode()})
    await desk.finish(one, first, "Changed `app.py`, `one.py`")
    assert f"<#{second.id}>" in await said(rig, first, "undo")
    await desk.finish(two, second, "Changed `app.py`, `two.py`")
    card = await offer(rig, first)
    assert "another chat edited them meanwhile, or may have: `app.py`, `two.py`" in card.text
    await press(rig, card, "Undo")
    assert not (shop / "one.py").exists() and (shop / "two.py").exists() and (shop / "app.py").read_text() == "One"
    assert "\n".join(first.texts + second.texts).count("are both editing `app.py`") == 1


async def test_a_turn_that_cannot_be_undone_says_why_and_is_not_passed_over(desk):
    rig, shop = desk.rig, write(desk.shop, {"payroll/a": b""})
    rig.config["cursor"]["exclude"] = [str(shop / "payroll")]
    await start(rig)
    chat, thread = await desk.turn({"one.py": b"1", "payroll/salaries": b"9"})
    shown = await said(rig, thread, "diff") + (await offer(rig, thread)).text + "".join(thread.texts)
    assert "salaries" not in shown and "`one.py` and 1 more" in shown

    desk.set_git(f"until [ -e {shop}/quick.py ]; do sleep 0.05; done")
    await desk.hooks.prompt(chat, "Be quick")  # whose hook does not wait for the checkpoint
    chat.edit_file("quick.py", "", "1")
    write(shop, {"quick.py": b"1"})
    await desk.finish(chat, thread, f"This turn cannot be undone. {checkpoint_journal.RACED}")
    assert await said(rig, thread, "undo") == f"Turn 2 cannot be undone. {checkpoint_journal.RACED}"

    await desk.begin(chat=chat)
    chat.shell("git checkout -b other")
    git(shop, "checkout", "-b", "other")
    await desk.finish(chat, thread, "It switched branch")
    assert "Turn 3 cannot be undone. It switched branch" in await said(rig, thread, "undo")

    chat.prompt("With no hook")
    chat.shell("make")
    await desk.finish(chat, thread, "No hook announced")

    async def ask_once_idle():  # the answer's hook revives the turn until its `stop` has come
        answer = await said(rig, thread, "undo")
        return "An agent is working" not in answer and answer

    assert "Turn 4 cannot be undone" in await rig.discord.until(ask_once_idle)

    _, remote = await rig.idle_chat("Remote", workspace="vscode-remote://ssh-remote%2Bbox/srv/shop")
    assert await said(rig, remote, "undo") == undo.REMOTE


async def test_a_terminal_chats_turns_are_undone_though_no_hook_announces_a_reply(desk):
    rig, folder = desk.rig, write(desk.rig.home / "plain", {"a": b"0"})
    async with ScriptedTerminal(rig.cursor, desk.hooks) as terminal:
        terminal.announces_follow_ups = False
        await start(rig)
        chat = terminal.new_chat(workspace=str(folder), name="Plain")
        await chat.prompt("Go")
        for count, name in enumerate("ab", 1):
            await desk.checkpointed(chat)
            await chat.shell(f"echo 1 > {name}")
            write(folder, {name: b"1"})
            chat.finish("Done.")
            thread = await rig.thread("Plain")
            await rig.post(thread, f"Changed `{name}`")
            await rigging.ended(rig, thread, count)
            await press(rig, await offer(rig, thread), "Undo")
            assert read_all(folder) == {"a": (b"0", 0o644)}
            await rig.reaction(rig.discord.say(thread, "Again"), "✅")
            assert chat.prompts[-1].count(undo.NOTE_OPENING) == 1 and f'"{name}"' in chat.prompts[-1]


async def test_a_headless_turn_is_undone_and_only_the_next_prompt_says_so(home, monkeypatch):
    journals, make = [], checkpoint_journal.Journal.__init__
    monkeypatch.setattr(checkpoint_journal.Journal, "__init__", lambda *both: journals.append(both[0]) or make(*both))
    async with rigging.open_headless_rig(home) as rig:
        await rigging.start(rig)
        thread = await rigging.idle_chat(rig, "!write a.txt one")
        await rigging.deliver(rig, thread, "!write a.txt two")
        await rigging.ended(rig, thread, 2)
        await press(rig, await offer(rig, thread), "Undo")
        assert (rig.project / "a.txt").read_text().strip() == "one"
        for count, text in enumerate(["/compact", "Again", "More"], 3):
            await rigging.deliver(rig, thread, text)
            await rigging.ended(rig, thread, count)
        assert [undo.NOTE_OPENING in prompt for prompt in rig.cli.prompts[2:]] == [False, True, False]
        (journal,) = journals
        (chat_id,) = journal.chats
        assert await journal.list_changed_files(chat_id) == {str(rig.project / "a.txt")}
        await press(rig, await offer(rig, thread), "Undo")
        assert not (rig.project / "a.txt").exists() and not await journal.list_changed_files(chat_id)
        assert not await journal.is_agent_working(str(rig.project))
        await rigging.deliver(rig, thread, "!say On it\n!wait never")
        assert await journal.is_agent_working(str(home)) and not await journal.is_agent_working(str(home / "other"))


async def test_work_that_an_agent_takes_up_by_itself_ahead_of_its_checkpoint_says_so(home):
    async with rigging.open_headless_rig(home) as rig:
        rig.wait(agent_trailing=0, agent_settle=0.5)
        rig.cli.behave(script=["say Building.", "end", "wait built", "write a.txt one"])
        await rigging.start(rig)
        thread = await rigging.idle_chat(rig)
        await rig.polls()
        (rig.project / "first.txt").write_text("Written just before the agent's first message.")
        rig.cli.release("built")
        await rig.post(thread, f"This turn cannot be undone. {checkpoint_journal.RACED}")


async def test_a_kill_in_either_checkpoint_leaves_the_thread_truthful(desk):
    rig, shop = desk.rig, desk.shop
    importing = 'echo "$*" | grep -q fast-import'
    await start(rig)
    chat, thread = await desk.begin()
    chat.shell("./generate")
    write(shop, {"agent.py": b"1"})
    held = desk.hold_git(importing)
    chat.say("Done.")
    desk.hooks.finish(chat)
    await desk.kill_at(held)
    write(shop, {"mine.py": b"1"})
    await start(rig)
    await press(rig, await offer(rig, thread), "Undo")
    assert (shop / "mine.py").exists() and not (shop / "agent.py").exists()

    held = desk.hold_git(importing)
    await desk.hooks.prompt(chat, "More")
    await desk.kill_at(held)
    chat.shell("./generate")
    write(shop, {"agent.py": b"2"})
    await start(rig)
    await desk.finish(chat, thread, "This turn cannot be undone.")
    assert "Turn 2 cannot be undone" in await said(rig, thread, "undo")
    for repository_or_store in (shop, *paths.checkpoints_dir().glob("*.git")):
        git(repository_or_store, "fsck", "--strict")


async def test_an_undo_and_a_redo_that_are_killed_halfway_are_finished_at_the_next_start(desk):
    rig, shop = desk.rig, desk.shop
    await start(rig)
    before = read_all(shop)
    _, thread = await desk.turn({"app.py": b"agent", "old.py": b"agent"})
    after = read_all(shop)
    message = await offer(rig, thread)
    for label, word, outcome, start_state in [("Undo", "line", before, after), ("Redo", "agent", after, before)]:
        held = desk.hold_git(f"grep -q {word} {shop}/app.py && echo \"$*\" | grep -q 'cat-file blob'")
        await rig.discord.press(message, label, wait=False)
        await desk.kill_at(held)
        assert read_all(shop) not in (outcome, start_state)
        await start(rig)
        message = await rig.post(thread, f"{label[:-1]}id turn 1: ")
        assert read_all(shop) == outcome
    await rig.post(thread, "has since been redone")
    assert not any("Redo" in post.buttons for post in thread.posts)
