"""A plan is made on the event loop only if it has little to redact, wherever that text comes from."""

from dataclasses import replace

import pytest

from bridge.base.model import Todo, ToolUse
from bridge.daemon.mirror.binding import ShownItems
from bridge.daemon.mirror.planner import QUICK_PLAN_CHARACTERS, is_quick_to_plan
from tests.daemon.mirror.chats import agent, chat, user


def command(status, subject, result=""):
    return ToolUse("call", "Shell", "shell", status, subject, result=result)


def with_todo(text):
    view, turn = chat(user("u"))
    return replace(view, todos=(Todo(text=text, status="pending"),)), turn


CHATS = {
    "prose": lambda text: chat(user("u"), agent("a", text)),
    "early answer": lambda text: chat(user("u"), early_answer=text),
    "command": lambda text: chat(user("u"), agent("a", "", tools=(command("completed", text),))),
    "awaited command": lambda text: chat(user("u"), phase="waiting", waits_on=command("running", text)),
    "failure": lambda text: chat(user("u"), agent("a", "", tools=(command("error", "make", text),))),
    "to-do": with_todo,
}


@pytest.mark.parametrize("make_chat", CHATS.values(), ids=CHATS)
def test_a_long_text_is_left_to_a_thread(make_chat):
    nothing = ShownItems({}, None, (), None)
    assert is_quick_to_plan(*make_chat("Short"), nothing, "normal")
    assert not is_quick_to_plan(*make_chat("x" * (QUICK_PLAN_CHARACTERS + 1)), nothing, "normal")
