"""A `Write` that does not record what it replaced, in a chat that never read the file."""

import os

import pytest

from bridge import blame_file
from tests.history.export.chats import project
from tests.history.profiles import line, prompt_line, store, transcript

__all__ = ["project"]

OLD = "def total(order):\n    return sum(order.prices)\n"
NEW = "def total(order):\n    check_currency(order, strict=True)\n    return sum(order.prices)\n"


@pytest.fixture
def file(project):
    (project / "cart.py").write_text(NEW + "print(total(order))\n")
    return project / "cart.py"


def use(name, **given):
    return line("assistant", "Working.", {"type": "tool_use", "name": name, "input": given})


def writers(file):
    return [(span.start, span.end, span.session and span.session.title) for span in blame_file(file)]


@pytest.mark.parametrize("layout", ["transcript", "store"])
def test_a_write_over_an_attached_file_claims_no_line(cursor, home, file, layout):
    attached = (
        f'<attached_files>\n<code_selection path="{file}" lines="1-3">\n{NEW}</code_selection>\n</attached_files>'
    )
    prompt, given = f"{attached}\n<user_query>Print it</user_query>", {"path": str(file), "contents": file.read_text()}
    if layout == "transcript":
        transcript(home, "t1", line("user", prompt) + use("Write", **given))
    else:
        call = {"toolCallId": "1", "toolName": "Write"}
        messages = [
            {"role": "user", "content": prompt},
            {"role": "assistant", "content": [{"type": "tool-call", "args": given, **call}]},
            {"role": "tool", "content": [{"type": "tool-result", "result": "Wrote it", **call}]},
        ]
        store(home / ".cursor/chats/abc/s1", messages)
    assert writers(file) == [(1, 4, None)]


@pytest.mark.parametrize("is_created", [False, True])
def test_a_write_claims_no_line_of_a_file_that_is_older_than_every_chat(cursor, home, file, is_created):
    first = use("StrReplace", path=str(file), old_string=OLD, new_string=NEW)
    if is_created:
        first = use("Write", path=str(file), contents=NEW)
    os.utime(transcript(home, "t1", prompt_line("Check") + first), (1e9, 1e9))
    transcript(home, "t2", prompt_line("Print") + use("Write", path=str(file), contents=file.read_text()))
    if is_created:
        assert writers(file) == [(1, 3, "Check"), (4, 4, "Print")]
    else:
        assert writers(file) == [(1, 1, None), (2, 2, "Check"), (3, 4, None)]
