"""Releases posted no failed command. One that a thread has passed is not posted far below its place now."""

from dataclasses import replace

import pytest

from bridge.base.model import ToolUse
from bridge.daemon.store.store import open_store
from tests.daemon.mirror.chats import PlannedThread, agent, chat, user
from tests.released.releases import RELEASES
from tests.released.state import restore_database


def failed(name):
    return agent(name, "", tools=(ToolUse(name, "Shell", "shell", "error", "make", result="It broke"),))


def list_failures(plan):
    return [item.bubble_id for item in plan.items if item.key.startswith("tool:")]


OLD_TURN = (user("u"), failed("old"), agent("a"), failed("last"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
async def thread(request, home):
    """A migrated thread that has reached the old turn."""
    restore_database(request.param / "store.sql", home / "bridge.db")
    async with open_store(home / "bridge.db") as store:
        position = store.bindings.all()[0].mirror.position
    thread = PlannedThread()
    thread.show(*chat(user("u"), agent("old", ""), agent("a")))
    thread.mirror = replace(thread.mirror, position=replace(position, prompt_id="u"))
    return thread


def test_a_running_turn_shows_only_its_later_failures(thread):
    assert list_failures(thread.show(*chat(*OLD_TURN, phase="running"))) == []
    assert list_failures(thread.show(*chat(*OLD_TURN, failed("new"), phase="running"))) == ["new"]


def test_a_chat_that_is_first_read_in_its_next_turn_shows_that_turns_failures(thread):
    assert list_failures(thread.show(*chat(*OLD_TURN, user("next"), failed("new")))) == ["new"]


@pytest.mark.parametrize("was_read", [True, False])
def test_a_turn_that_replaces_the_old_one_shows_its_failures(thread, was_read):
    if was_read:
        thread.show(*chat(*OLD_TURN))
    assert list_failures(thread.show(*chat(user("u", "Edited"), failed("new"), phase="running"))) == ["new"]
