"""What the foot of a turn says, which is only ever of that turn."""

from dataclasses import replace

import pytest

from bridge.base.model import Todo, ToolUse
from bridge.daemon.mirror.markdown import MESSAGE_LIMIT
from bridge.daemon.mirror.posts import Post, join_posts, list_ending_hashes
from bridge.daemon.mirror.progress import progress_post, without_progress
from bridge.daemon.wording import hash_message
from tests.daemon.mirror.chats import PlannedThread, agent, chat, user

GO, MORE = user("go", model="gpt-5"), user("more", model="default")
PLAN, REPLAN = (agent(name, "", tools=(ToolUse(name, "todo_write", "todo", "completed"),)) for name in "ab")
OLD, NEW = (Todo("Read", "completed"), Todo("Left", "pending")), (Todo("Ship", "in_progress"),)


def show_foot(thread, *entries, phase="running", **fields):
    view, turn = chat(*entries, phase=phase)
    items = thread.show(replace(view, **fields), turn).items
    return next((item.posts[0].text for item in reversed(items) if item.key.startswith("progress:")), None)


def test_an_earlier_turns_todos_do_not_come_back():
    thread = PlannedThread()
    assert "☑ Read\n☐ Left" in show_foot(thread, GO, PLAN, todos=OLD)
    assert "to-dos" not in show_foot(thread, GO, PLAN, MORE, todos=OLD)
    merged = show_foot(thread, GO, PLAN, MORE, REPLAN, todos=OLD + NEW)
    assert "☐ Left\n▶ Ship" in merged and "Read" not in merged


def test_a_later_remark_of_the_bridge_does_not_lengthen_the_turn():
    remark = agent("r", "The worktree is gone.", is_injected=True, is_remark=True)
    later = replace(remark, bubble=replace(remark.bubble, created_at=remark.bubble.created_at + 125))
    assert "Worked for 0s" in show_foot(PlannedThread(), GO, PLAN, later, phase="finished")


def test_a_turn_keeps_the_model_and_mode_that_it_ran_in():
    thread = PlannedThread()
    assert show_foot(thread, GO, mode="plan").endswith("-# gpt-5 · Plan mode")
    assert show_foot(thread, GO, phase="finished", mode="agent").endswith("-# gpt-5 · Plan mode")
    assert show_foot(thread, GO, MORE, mode="chat").endswith("-# Auto · Ask mode")


@pytest.mark.parametrize("phase", ["running", "waiting", "finished", "failed"])
def test_progress_gives_way_to_prose_and_is_never_taken_for_it(phase):
    view, turn = chat(GO, PLAN, phase=phase)
    foot, prose = progress_post(view.entries, turn, OLD, "gpt-5"), Post("word " * 388 + "end", is_prose=True)
    message = join_posts([foot, prose])
    assert len(message.text) <= MESSAGE_LIMIT and (message.file, message.buttons) == (None, foot.buttons)
    assert message.text != prose.text == without_progress(message.text)
    assert hash_message(prose.text) in list_ending_hashes(message.text)
