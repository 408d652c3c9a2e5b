"""Hook input as Windows PowerShell passes it on: Cursor's UTF-8 file, read in the ANSI code page."""

import json

import pytest

from bridge.editor import garbling

FIELDS = {"conversation_id": "c1", "generation_id": "g1", "hook_event_name": "beforeSubmitPrompt"}


def written(prompt, **fields):
    return json.dumps({"prompt": prompt, **FIELDS, **fields}, ensure_ascii=False).encode()


@pytest.fixture(autouse=True)
def temp(home, monkeypatch):
    monkeypatch.setenv("TEMP", str(home))
    monkeypatch.setattr(garbling, "ANSI", "cp1252")


def test_a_western_code_page_is_undone():
    event = written("don’t touch café")
    assert garbling.restore(event.decode("cp1252").encode()) == event


@pytest.mark.parametrize("prompt", ["don’t touch café", "答え 🎉", "what??"])
def test_input_that_came_through_whole_is_left_alone(prompt):
    assert garbling.restore(written(prompt)) == written(prompt)


@pytest.mark.parametrize(("page", "pipe"), [("cp932", "utf-8"), ("gbk", "utf-8"), ("cp1252", "ascii")])
def test_what_cannot_be_undone_is_taken_from_cursors_own_file(home, page, pipe):
    event = written("fix the 答え’")
    others = written("fix the 答え’", conversation_id="c2"), written("another 答 prompt of this turn"), b"\xff"
    for number, content in enumerate([event, *others]):
        (home / f"cursor-hook-payload-{number}.json").write_bytes(content)
    assert garbling.restore(event.decode(page, "replace").encode(pipe, "replace")) == event


def test_with_its_json_broken_and_no_file_an_event_keeps_its_chat_and_kind():
    broken = written("答", status="completed", loop_count=2).replace('答"'.encode(), "遲・".encode())
    assert json.loads(garbling.restore(broken)) == {**FIELDS, "status": "completed", "loop_count": 2}
