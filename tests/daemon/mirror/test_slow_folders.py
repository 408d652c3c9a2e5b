"""What waits for a folder that is slow to answer goes on by itself once it has."""

import threading
from contextlib import contextmanager
from dataclasses import replace

import pytest

from bridge.base.model import Ask, FileEdit, Option
from bridge.daemon import directory
from bridge.daemon.mirror import requests
from bridge.daemon.project import privacy
from bridge.daemon.protocols import Listed
from tests.daemon.project.projects import make_project
from tests.daemon.reading import MESSAGES, binding_of, button, has_problem

pytestmark = pytest.mark.slow

FOREVER = float("inf")


@contextmanager
def hanging(monkeypatch, module, name):
    """Make a function that reads a folder wait until the block ends."""
    answered, read = threading.Event(), getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: answered.wait() and read(*given))
    try:
        with monkeypatch.context() as patch:
            patch.setattr(directory, "FOLDER_TIMEOUT", 0.1)
            yield
    finally:
        answered.set()


async def start_with_a_filter(rig):
    rig.config["cursor"]["exclude"] = ["/code/secret"]
    await rig.start()


async def restart_with_a_slow_folder(rig, monkeypatch):
    await rig.stop()
    rig.discord.faults.clear()
    with hanging(monkeypatch, directory, "allows_chat"):
        await rig.start()
        await rig.polls(10)


async def wait_until_stored(rig, chat):
    def is_stored():
        binding = binding_of(rig, chat)
        return binding and binding["mirror"]["position"]["fingerprint"] == chat.take_snapshot().view.fingerprint

    await rig.discord.until(is_stored)


@pytest.mark.parametrize("is_archived", [False, True])
async def test_pending_posts_are_sent(rig, monkeypatch, is_archived):
    await start_with_a_filter(rig)
    chat, thread = await rig.idle_chat()
    rig.discord.faults.fail("POST", MESSAGES, times=FOREVER)
    chat.turn("Go on", "The last word")
    chat.head = replace(chat.head, is_archived=is_archived)
    await wait_until_stored(rig, chat)
    await rig.discord.until(lambda: binding_of(rig, chat)["is_chat_archived"] == is_archived)
    await restart_with_a_slow_folder(rig, monkeypatch)
    await rig.post(thread, "The last word")
    await rig.discord.until(lambda: thread.archived == is_archived)


async def test_status_says_why_posts_wait(rig, monkeypatch):
    await start_with_a_filter(rig)
    chat, _ = await rig.idle_chat()
    rig.discord.faults.fail("POST", MESSAGES, times=FOREVER)
    chat.turn("Go on", "The last word")
    await wait_until_stored(rig, chat)
    await rig.stop()
    rig.discord.faults.clear()
    rig.wait(no_progress=1)
    with hanging(monkeypatch, directory, "allows_chat"):
        await rig.start()
        await has_problem(rig, "folder does not answer")


async def test_a_pending_thread_is_created(rig, monkeypatch):
    await start_with_a_filter(rig)
    rig.discord.faults.fail("POST", f"{MESSAGES}/*/threads", times=FOREVER)
    chat = rig.cursor.new_chat(name="Fix login")
    chat.turn("Why does it fail?", "A stale cookie.")
    await wait_until_stored(rig, chat)
    await restart_with_a_slow_folder(rig, monkeypatch)
    await rig.post(await rig.thread("Fix login"), "A stale cookie.")


async def test_a_chat_that_was_archived_while_the_bridge_was_off_has_its_thread_archived(rig, monkeypatch):
    await start_with_a_filter(rig)
    chat, thread = await rig.idle_chat()
    await rig.stop()
    chat.head = replace(chat.head, is_archived=True)
    monkeypatch.setattr(chat, "take_snapshot", lambda: Listed(chat.head))  # its bubbles have not changed
    await restart_with_a_slow_folder(rig, monkeypatch)
    await rig.discord.until(lambda: thread.archived)


async def test_a_request_that_was_withheld_is_shown_and_can_be_approved(rig, monkeypatch, home):
    project = make_project(home)
    await rig.start()
    chat, thread = await rig.idle_chat(workspace=str(project))
    path = str(project / "login.py")
    options = (Option("Yes", "allow_once"), Option("No", "reject_once"))
    ask = Ask("approval", "", True, id="1", edits=(FileEdit(path, 1, 0, "+import time"),), options=options)
    with hanging(monkeypatch, privacy, "_find_filtered"):
        chat.prompt("Mend it")
        chat._enter("waiting", chat._call("edit", "running", subject=path, files=(path,), ask=ask))
        withheld = await rig.post(thread, requests.PRIVATE)
    assert await button(rig, thread, "Approve") is withheld
    assert "+import time" in withheld.text and requests.PRIVATE not in withheld.text
