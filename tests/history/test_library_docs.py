"""Runs the examples of docs/library.md, on a profile that holds the chats they show."""

import doctest
import re
from datetime import UTC, datetime

import bridge
from tests.needs import ROOT

PAGE = (ROOT / "docs" / "library.md").read_text()


def test_examples_print_what_the_page_shows(cursor, tmp_path, monkeypatch):
    with cursor.back_at(datetime(2026, 6, 1, 9, tzinfo=UTC).timestamp()):
        cursor.new_chat(name="Add coupons").turn("Add coupon codes", "Done.")
        chat = cursor.new_chat(name="Fix checkout", id="7f3a9c12-5b1e-4d0a-9c44-2e8b6f0d1a77")
        chat.prompt("Why does checkout sometimes charge twice?")
        chat.say("I'll run the tests first.")
        chat.shell("pytest -k checkout", "1 failed")
        chat.say("Two requests read the cart at once.\nThat is a race condition.\nA row lock fixes it.")
        chat.finish()
    monkeypatch.chdir(tmp_path)
    examples = "\n".join(re.findall(r"```(?:pycon|python)\n(.*?)```", PAGE, re.DOTALL))
    outcome = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(examples, {}, "library.md", None, 0))
    assert (outcome.failed, outcome.attempted) == (0, PAGE.count(">>> "))


def test_page_covers_every_public_name():
    assert [name for name in bridge.__all__ if f"`{name}" not in PAGE] == []
