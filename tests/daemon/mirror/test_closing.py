"""Which prose is a turn's answer, and what its ping says of it."""

import pytest

from bridge.base.model import Bubble, ToolUse
from bridge.daemon.mirror.progress import MAX_SUMMARY, is_put_to_user, list_answer_bubbles, summarize_answer

LONG = "The handler now retries the query until the cache has a token, and the tests cover both ways through. " * 4
SHELL, TODO = ToolUse("1", "shell", "shell", "completed"), ToolUse("2", "todo_write", "todo", "completed")


@pytest.mark.parametrize(
    ("turn", "answer"),
    [
        (["Looking.", SHELL, "Fixed."], ["Fixed."]),
        (["Looking.", SHELL, "Fixed.", TODO, "Let me know."], ["Fixed."]),
        (["Looking.", SHELL, "Fixed.", SHELL, "Hope this helps!"], ["Fixed."]),
        (["Looking.", SHELL, "Fixed.", TODO, "Shall I push?"], ["Fixed.", "Shall I push?"]),
        (["Fixed.", "Let me know which you prefer."], ["Fixed.", "Let me know which you prefer."]),
        (["Looking.", SHELL, LONG, SHELL, "That is all."], [LONG, "That is all."]),
        ([LONG, SHELL, SHELL, SHELL, "Fixed."], ["Fixed."]),
        ([SHELL, "Let me know."], ["Let me know."]),
        (["Testing.", SHELL, "Feel free to merge."], ["Feel free to merge."]),
        (["Testing.", SHELL, "Happy to, but it drops a column."], ["Happy to, but it drops a column."]),
        ([SHELL], []),
    ],
)
def test_the_answer_is_not_just_an_afterword(turn, answer):
    bubbles = [Bubble("", "assistant", *([each] if isinstance(each, str) else ["", "", (each,)])) for each in turn]
    assert [bubble.text for bubble in list_answer_bubbles([Bubble("", "user", "Go"), *bubbles])] == answer


@pytest.mark.parametrize(
    ("answer", "news"),
    [
        (f"{LONG}\n\nAll 48 tests pass.", "All 48 tests pass."),
        ("## Result\n\n**Fixed** `a**b`.\n\n```\ncode\n```\n\n---\n\nFeel free to ask.", "Result Fixed `a**b`."),
        ("Fixed.\n\n| a | b |\n|---|---|\n| 1 | 2 |", "Fixed."),
        (f"{LONG}\n\nChanged:\n\n- one\n- two", "Changed: • one • two"),
        (f"{LONG}Shall I push?\n\n1. Yes\n2. No", "Shall I push?"),
        ("Tests pass. Shall I push? It is safe.", "Tests pass. Shall I push? It is safe."),
        (LONG, f"{LONG[:101]} …"),
        (f"{LONG * 99}So it works.", f"… {LONG[-102:]}So it works."),
        ("字" * 500, "字" * (MAX_SUMMARY - 1) + "…"),
        ("", ""),
    ],
    ids=lambda text: text[-12:],
)
def test_the_news_is_the_question_or_else_the_last_words(answer, news):
    assert summarize_answer(answer) == news


@pytest.mark.parametrize(
    ("prose", "is_put"), [("Shall I? Let me know.", True), ("Is it cached? Let me check.", False), ("Fixed.", False)]
)
def test_a_question_that_the_agent_goes_on_from_is_not_put_to_the_user(prose, is_put):
    assert is_put_to_user(prose) == is_put
