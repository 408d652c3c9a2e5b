"""Undo, Stop, Commit and Remove beside linked folders, submodules, files that will not go, and a full disk."""

import asyncio
import os
import sqlite3

import pytest

from bridge.daemon.project import ship_steps
from bridge.daemon.project.branch_git import UserGit
from bridge.daemon.project.checkpoint_journal import Journal
from bridge.daemon.project.run_process import ShellProcess
from bridge.daemon.project.runs import Runs
from bridge.daemon.project.ship_card import ShipView, card_post
from bridge.daemon.store.outbox import Outbox
from bridge.daemon.store.store import Store
from tests.daemon.agents.acp.rigging import (
    answer,
    ended,
    git,
    idle_chat,
    make_repository,
    new_chat,
    open_headless_rig,
    start,
)
from tests.daemon.discord.using import said, with_button
from tests.daemon.project.projects import write
from tests.daemon.project.shipping import add_worktree, commit_files, make_shop, state_of
from tests.daemon.project.test_undo import offer, press

pytestmark = pytest.mark.slow

FROM_DISK = ("-c", "protocol.file.allow=always", "submodule")


@pytest.fixture
async def rig(home):
    async with open_headless_rig(home) as rig:
        yield rig
        print(rig.discord.describe(60))


async def show(folder):
    """Return the text of a folder's card, and its steps."""
    view = ShipView(await state_of(folder))
    return card_post(view, "", "", "").text, view.list_steps()


def make_worktree_with_submodule(home):
    """Return a worktree whose submodule, `library`, has yet to be filled in."""
    project = make_shop(home)
    write(library := home / "library", {".gitignore": "*.db\n"})
    make_repository(library)
    git(project, *FROM_DISK, "add", str(library))
    git(project, "commit", "-m", "Add the library")
    return add_worktree(home, project)


async def test_undo_keeps_the_files_of_a_chat_that_reaches_the_folder_through_a_link(rig):
    (link := rig.home / "shortcut").symlink_to(rig.project)
    rig.config["projects"].append({"path": str(link), "channel_id": rig.discord.channel_id})
    await start(rig)
    one = await new_chat(rig, "!write one.txt 1\n!write both.txt 1\n!run make", project="shop")
    approval = await with_button(rig, one, "Approve")
    two = await new_chat(rig, "!write two.txt 2\n!write both.txt 2\n!say Busy\n!wait go", project="shortcut")
    await answer(rig, two, "Busy")
    rig.cli.release("go")
    await ended(rig, two)
    await rig.discord.press(approval, "Approve")
    await ended(rig, one)
    await press(rig, await offer(rig, one), "Undo")
    assert {path.name for path in rig.project.glob("*.txt")} == {"two.txt", "both.txt"}
    await rig.discord.until(lambda: any("are both editing `both.txt`" in text for text in one.texts + two.texts))


async def test_remove_takes_nothing_in_a_submodules_folder_that_its_card_does_not_name(home):
    worktree = make_worktree_with_submodule(home)
    assert (await show(worktree))[1] == ["remove"]
    write(worktree, {"library/new.py": "1\n"})
    assert (await show(worktree))[1] == []
    (worktree / "library/new.py").unlink()

    git(worktree, *FROM_DISK, "update", "--init")
    write(worktree, {"library/orders.db": "1\n"})
    text, steps = await show(worktree)
    assert steps == ["remove"] and "with the ignored `library/orders.db`" in text
    git(worktree / "library", "update-index", "--assume-unchanged", "README.md")
    write(worktree, {"library/README.md": "Mine\n"})
    assert (await show(worktree))[1] == []


async def test_commit_does_not_list_what_it_could_not_take(home):
    worktree = make_worktree_with_submodule(home)
    git(worktree, *FROM_DISK, "update", "--init")
    commit_files(worktree, {"cart.py": "1\n", "logo.png": "\0one"})
    write(worktree, {"cart.py": "2\n", "logo.png": "\0two", "new.py": "1\n", "README.md": "Staged\n"})
    git(worktree, "add", ".")
    write(worktree, {"cart.py": "1\n", "logo.png": "\0one", "README.md": "Edited\n", "library/README.md": "Mine\n"})
    (worktree / "new.py").unlink()
    state = await state_of(worktree)
    assert state.files.taken == ("README.md",)
    await ship_steps.commit(UserGit(str(worktree)), state, "Edit")
    text, steps = await show(worktree)
    assert steps == ["merge"] and "4 files uncommitted" in text and "`cart.py`, `library`, `logo.png` and 1" in text

    git(worktree / "library", "commit", "-am", "Edit")
    assert (await state_of(worktree)).files.taken == ("library",)


async def test_a_worktree_that_git_deletes_only_in_part_is_gone_and_its_remains_are_named(home, monkeypatch):
    project = make_shop(home, {".gitignore": "build/\n"})
    worktree = add_worktree(home, project)
    with monkeypatch.context() as patch:  # too long a path stops git for any user, as a container's files do for most
        patch.chdir(worktree)
        for name in ["build", *["x" * 250] * 20]:
            os.mkdir(name)
            os.chdir(name)
    news = await ship_steps.remove(UserGit(str(worktree)), (await state_of(worktree)).branch)
    assert "Removed the worktree and its branch" in news and "`basket.leftover`" in news
    assert not worktree.exists() and (home / "basket.leftover/build").is_dir()
    assert git(project, "branch", "--format=%(refname:short)") == "main"


async def test_a_command_that_is_stopped_while_it_waits_for_a_checkpoint_never_starts(rig, monkeypatch):
    await start(rig)
    thread = await new_chat(rig, "!say Busy\n!wait never")
    await answer(rig, thread, "Busy")
    is_taken, started, start_process, stop = asyncio.Event(), [], ShellProcess.start, Runs.stop

    async def record(command, *others):
        started.append(command)
        return await start_process(command, *others)

    def stop_and_let_go(*arguments):
        stop(*arguments)
        is_taken.set()

    monkeypatch.setattr(Runs, "stop", stop_and_let_go)
    monkeypatch.setattr(Journal, "wait_for", lambda *_: is_taken.wait())
    monkeypatch.setattr(ShellProcess, "start", record)
    await said(rig, thread, "run", command="touch ran")
    message = await with_button(rig, thread, "Stop", "touch ran")
    await rig.discord.press(message, "Stop")
    await rig.discord.until(lambda: "was stopped" in message.text)
    assert not started and not message.buttons


def fill_disk_once(monkeypatch, owner, method, text):
    """Fail the first write of something that holds `text`."""
    original, failed = getattr(owner, method), []

    async def write_or_fail(*arguments):
        if text in repr(arguments) and not failed:
            failed.append(text)
            raise sqlite3.OperationalError("database or disk is full")
        return await original(*arguments)

    monkeypatch.setattr(owner, method, write_or_fail)


async def test_a_run_that_ends_on_a_full_disk_shows_its_ending_once_there_is_room(rig, monkeypatch):
    fill_disk_once(monkeypatch, Store, "post_with_fact", "exit code 3")
    await start(rig)
    thread = await idle_chat(rig)
    await said(rig, thread, "run", command="exit 3")
    await with_button(rig, thread, "Send to agent", "exit code 3")


async def test_an_undo_that_ends_on_a_full_disk_can_be_redone_once_there_is_room(rig, monkeypatch):
    fill_disk_once(monkeypatch, Outbox, "add", "Undid turn 1")
    await start(rig)
    thread = await idle_chat(rig, "!write a.txt one")
    await press(rig, await offer(rig, thread), "Undo")
    assert not (rig.project / "a.txt").exists()
    assert await press(rig, await with_button(rig, thread, "Redo", "Undid turn 1"), "Redo") == "Redone."
    assert (rig.project / "a.txt").exists()
