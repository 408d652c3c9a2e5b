"""Anonymising a path that leaves open where its owner's name ends."""

import pytest

from bridge import export_session
from bridge.history.export.scrub import anonymizer


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("Open /Users/jane doe/shop/a.py", "Open ~/shop/a.py"),
        ("ls: /Users/jane van doe/shop: No such file", "ls: ~/shop: No such file"),
        ("cp a b\nError in /Users/jane doe/a.py", "cp a b\nError in ~/a.py"),
        ("ok\nrsync -a /Users/bob backup/bob", "ok\nrsync -a ~ backup/bob"),
        ("Move it from /Users/bob to src/a", "Move it from ~ to src/a"),
        ("docker run -w /home/node library/node", "docker run -w ~ library/node"),
    ],
)
def test_a_surname_in_the_only_path_that_has_it_is_hidden_and_a_next_argument_is_not(cursor, text, hidden):
    chat = cursor.new_chat("/work/shop", "Paths")
    chat.turn(text, f"You wrote:\n\n{text}")
    assert export_session(chat.id, format="markdown", anonymize_paths=True).count(hidden) == 2
    assert anonymizer(None)(text) == hidden  # as for a rule's text, which is in no message
