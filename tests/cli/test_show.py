import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from typer.testing import CliRunner

from bridge.cli import output, show, terminal
from bridge.cli.terminal import wrap
from tests.history.export.chats import chat, cursor, project

__all__ = ["chat", "cursor", "project"]


def piped(chat, *options):
    return CliRunner().invoke(show.app, [chat.id, *options], catch_exceptions=False).output


@pytest.fixture
def coloured(monkeypatch):
    """What a terminal 40 cells wide is sent."""
    monkeypatch.setattr(output, "is_terminal", lambda: True)
    monkeypatch.delenv("NO_COLOR", raising=False)
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "40"}.items():
        monkeypatch.setenv(name, value)
    return lambda chat: piped(chat, "--no-pager")


@pytest.fixture
def reply(chat, coloured):
    """The rows that a reply takes up on that terminal."""

    def rows(text):
        chat.turn("Go", text)
        screen = re.sub(r"\x1b\[[\d;]*m", "", coloured(chat))
        return [row.rstrip() for row in screen.partition("#1 Agent\n")[2].splitlines()]

    return rows


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("```12:14:src/app/main.py\nx = 1\n\ny = 2\n```", ["  src/app/main.py:12-14", "  x = 1", "", "  y = 2"]),
        ("[a.py](file:///srv/a.py#L3), [the cart](cart.py)", ["/srv/a.py:3, the cart (cart.py)"]),
        ("[docs](https://example.com)", ["docs (https://example.com)"]),
        ("handlers[0](event)", ["handlers[0](event)"]),
        ("- [x] Copy\n- [ ] Switch", ["• ☑ Copy", "• ☐ Switch"]),
        ("## Plan\n**Bold** `a_b` <div> snake_case", ["Plan", "Bold a_b <div> snake_case"]),
        ("> 1. " + "word " * 9, ["▌ 1. " + "word " * 6 + "word", "▌    word word"]),
        ("| a | 缓存 |\n|--|--|\n| `x \\| y` | z |", ["a      缓存", "─────  ────", "x | y  z"]),
        (
            "|n|why|\n|-|-|\n|1|" + "word " * 8,
            ["n  why", "─  " + "─" * 37, "1  " + "word " * 6 + "word", "   word"],
        ),
        ("a | b\n***", ["a | b", "─" * 40]),
    ],
)
def test_a_reply_reads_properly_at_a_terminal(reply, text, rows):
    assert reply(text) == rows


def test_piped_text_keeps_a_citation_as_it_was_written(chat):
    chat.turn("Go", "```12:14:src/app/main.py\nx = 1\n```")
    assert "```12:14:src/app/main.py\n" in piped(chat)


def test_cited_code_is_coloured_as_its_file_until_the_chat_s_share_is_spent(chat, coloured, monkeypatch):
    monkeypatch.setattr(terminal, "MAX_HIGHLIGHTED", 12)
    chat.turn("Go", "```1:1:a.py\nimport os\n```\n```1:1:a.py\nimport re\n```")
    screen = coloured(chat)
    assert re.search(r"\x1b\[\d+mimport\x1b", screen)
    assert "  import re\n" in screen


def test_a_prompt_is_not_read_as_markdown_but_for_its_code(chat, coloured):
    chat.prompt("# why __init__\n```3:4:a.py\nx\n```")
    screen = coloured(chat)
    assert ("# why __init__" in screen, "a.py:3-4" in screen) == (True, True)


@pytest.mark.parametrize("options", [[], ["--full"]])
def test_to_dos_and_answers_are_words_and_not_json(chat, options):
    chat.todos({"Copy": "completed", "Switch": "pending"})
    chat.ask_question("When?", ["Now", "Later"])
    chat.answer("Later")
    shown = piped(chat, *options)
    assert ("☑ Copy" in shown, "Answer: Later" in shown, "{" in shown) == (True, True, False)


def test_a_message_whose_thought_was_shown_already_gets_no_empty_heading(chat):
    chat.say("Looking")
    chat.think("Try ls")
    chat.shell("ls")
    assert piped(chat).endswith("#0 Agent\nLooking\n> Try ls\n  ✓ run_terminal_command_v2 ls\n")


def test_help_says_that_a_title_will_do():
    assert "title" in CliRunner().invoke(show.app, ["--help"]).output


@given(st.lists(st.text("ab 缓é\u0301🙂", max_size=30), max_size=5), st.integers(10, 20))
def test_wrapping_fits_the_width_and_keeps_each_character_with_its_style(texts, width):
    line = [Segment(text, Style(bold=bool(number % 2))) for number, text in enumerate(texts)]
    rows = list(wrap(line, width, "> "))
    assert all(cell_len("".join(part.text for part in row)) <= width for row in rows)
    assert [(char, part.style) for row in rows for part in row[1:] for char in part.text] == [
        (char, part.style) for part in line for char in part.text
    ]
