import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bridge
from bridge.cursor.database import Blob
from bridge.cursor.excerpts import TEXT_LIMIT, is_cut, shorten_prompt
from bridge.cursor.watch import rows
from bridge.daemon.wording import same_words
from tests.cursor.watching import by_id, texts
from tests.tiers import scale_examples

pytestmark = pytest.mark.parametrize("scripted", ["F-upsert"], indirect=True)

LINE = 'A "quoted" line with C:\\dir\\, 日本語 and 🎉 in it.\n'
SIZES = [TEXT_LIMIT + 1, 3_500_000]  # cut once decoded, and cut as the row is read


def long_text(size):
    return "START\n" + (LINE * (size // len(LINE) + 1))[: size - 11] + "\nEND."


def is_excerpt(text):
    return text.startswith(f"START\n{LINE}") and text.endswith("\nEND.") and is_cut(text) and len(text) < 4000


@pytest.fixture
def chat(scripted, watcher):
    chat = scripted.new_chat()
    chat.prompt("go")
    watcher.start(chat)
    return chat


def last(watcher, chat):
    return by_id(watcher.scan())[chat.id].entries[-1].bubble


def approval_for(chat, name, params):
    review = {"reviewData": {"status": "Requested", "approvalType": "user"}, "status": "pending"}
    chat.tool(name, params, status="loading", additional=review)


KINDS = {
    "prompt": (lambda chat, text: chat.prompt(text), lambda bubble: bubble.text),
    "answer": (lambda chat, text: chat.say(text), lambda bubble: bubble.text),
    "thought": (lambda chat, text: chat.think(text), lambda bubble: bubble.thinking),
    "error": (lambda chat, text: chat.fail(text), lambda bubble: bubble.error),
    "plan": (lambda chat, text: chat.plan(text), lambda bubble: bubble.tools[0].ask.text),
    "command": (lambda chat, text: chat.ask_approval(text), lambda bubble: bubble.tools[0].ask.text),
    "subject": (lambda chat, text: chat.shell(text), lambda bubble: bubble.tools[0].subject),
    "question": (lambda chat, text: chat.ask_question(text), lambda bubble: bubble.tools[0].ask.questions[0].prompt),
    "output": (lambda chat, text: chat.shell("make", text), lambda bubble: bubble.tools[0].result),
    "tool error": (lambda chat, text: chat.tool(error=text), lambda bubble: bubble.tools[0].error),
}


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.first_case_quick
def test_any_text_of_a_bubble_past_the_limit_is_its_start_a_note_and_its_end(chat, watcher, kind, size):
    write, pick = KINDS[kind]
    write(chat, long_text(size))
    bubble = last(watcher, chat)
    assert (is_excerpt(pick(bubble)), bubble.is_corrupted) == (True, False)
    assert all(tool.ask.is_cut for tool in bubble.tools if tool.ask)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.first_case_quick
def test_so_is_a_title_a_to_do_and_a_draft(chat, watcher, size):
    with chat.cursor.batch():
        chat.rename(long_text(size))
        chat.todos({long_text(size): "pending"})
        chat.set_draft(long_text(size))
    view = by_id(watcher.scan())[chat.id]
    assert all(map(is_excerpt, (view.head.name, watcher.heads[chat.id].name, view.todos[0].text, view.draft)))
    assert (texts(view), view.status) == (["go", ""], "running")


def test_a_command_at_the_limit_is_whole_even_in_a_huge_row(chat, watcher):
    command = long_text(TEXT_LIMIT)
    chat.update(chat.ask_approval(command), images=["A" * 2_000_000])
    ask = last(watcher, chat).tools[0].ask
    assert (ask.text, ask.is_cut, ask.is_open) == (command, False, True)


def test_an_approval_whose_arguments_are_many_short_ones_is_cut_too(chat, watcher):
    for count in (20_000, 200_000):
        approval_for(chat, "mcp-db-delete", {"ids": [f"row number {n}" for n in range(count)]})
        ask = last(watcher, chat).tools[0].ask
        assert (ask.is_cut, ask.is_open, len(ask.text) < 4000) == (True, True, True)


def test_questions_that_pass_the_limit_together_are_cut_as_one_text(chat, watcher):
    chat.ask_question("Which?", [f"{number} {long_text(50_000)}" for number in range(5)])
    ask = last(watcher, chat).tools[0].ask
    assert (ask.text.startswith("Which?"), ask.is_cut, ask.questions, len(ask.text) < 4000) == (True, True, (), True)


@pytest.mark.parametrize(
    "bulk",
    [
        lambda: {"richText": json.dumps({"root": {"children": [{"text": "x"}] * 300_000}})},
        lambda: {"images": [{"data": "A" * 5_000_000}]},
        lambda: {"attachedCodeChunks": [{"lines": ["a line, \ud83d", *["another line"] * 300_000]}]},
        lambda: {"codeBlocks": [{"content": long_text(100_000)}] * 40},
    ],
)
@pytest.mark.first_case_quick
def test_a_row_that_is_huge_for_what_is_never_shown_keeps_its_text(chat, watcher, bulk):
    chat.put_raw(chat.reserve(1), json.dumps({"type": 1, **bulk(), "text": 'Why "this"? 🎉'}))
    bubble = last(watcher, chat)
    assert (bubble.text, bubble.is_corrupted) == ('Why "this"? 🎉', False)


def test_a_huge_row_is_forgiven_a_bom_and_bytes_that_are_no_utf8(chat, watcher):
    raw = b'\xef\xbb\xbf{"type":2,"lines":[' + b'"bad \xff",' * 400_000 + b'""],"text":"Hello"}'
    chat.put_raw(chat.reserve(), raw)
    bubble = last(watcher, chat)
    assert (bubble.text, bubble.is_corrupted) == ("Hello", False)


def test_an_approval_is_seen_beside_a_huge_diff(chat, watcher):
    approval_for(chat, "edit_file_v2", {"relativeWorkspacePath": "/a.py"})
    diff = {"precomputedDiff": {"lines": [{"type": "added", "content": "x"}] * 100_000}}
    chat.end_tool(chat.order[-1]["bubbleId"], status="loading", additional=diff)
    ask = last(watcher, chat).tools[0].ask
    assert (ask.text, ask.is_open, ask.is_cut) == ("/a.py", True, False)


def test_a_huge_answer_inside_an_old_root_is_cut(scripted, watcher):
    bubbles = [{"bubbleId": "p", "type": 1, "text": "go"}, {"bubbleId": "a", "type": 2, "text": long_text(4_000_000)}]
    scripted.put("composerData:old", {"composerId": "old", "conversation": bubbles})
    prompt, answer = texts(watcher.reader.view("old"))
    assert (prompt, is_excerpt(answer)) == ("go", True)


def test_a_huge_row_that_is_cut_off_shows_what_was_written(chat, watcher):
    chat.put_raw(chat.reserve(), json.dumps({"type": 2, "text": long_text(4_000_000)})[:-2])
    bubble = last(watcher, chat)
    assert (is_excerpt(bubble.text), bubble.is_corrupted) == (True, True)


def test_a_row_that_cannot_be_made_small_is_a_note_and_such_a_root_is_no_rewind(chat, watcher, monkeypatch):
    monkeypatch.setattr(rows, "SKELETON_BYTES", 1_000_000)
    chat.say("Hello", images=[1] * 1_000_000)
    assert is_cut(last(watcher, chat).text)
    chat.root["context"] = [1] * 1_000_000
    chat.save()
    assert not watcher.scan().views


@pytest.mark.slow
def test_reading_a_row_takes_a_fraction_of_its_size_in_memory(chat, watcher):
    size = 50_000_000
    chat.say("An ordinary line.\n" * (size // 18))
    tracemalloc.start()
    try:
        assert "About 52.8 MB" in last(watcher, chat).text
        assert tracemalloc.get_traced_memory()[1] < size / 5
    finally:
        tracemalloc.stop()


def test_a_huge_row_is_not_read_at_each_commit_yet_a_change_in_its_middle_is_found(chat, watcher, clock, monkeypatch):
    padding = {"before": "x" * 3_000_000, "text": "one", "after": "x" * 3_000_000}
    bubble_id = chat.reserve()
    chat.put_raw(bubble_id, {"type": 2, **padding})
    watcher.settle()
    reads, read_blocks = [], Blob.read_blocks
    monkeypatch.setattr(Blob, "read_blocks", lambda blob, size: reads.append(blob) or read_blocks(blob, size))
    for _ in range(10):
        chat.heartbeat()
        watcher.scan()
    assert not reads

    chat.put_raw(bubble_id, {"type": 2, **padding, "text": "two"})
    assert texts(watcher.reader.view(chat.id))[-1] == "two"
    watcher.settle()
    clock.now += 7_000_000 / rows.REHASHED_BYTES_PER_SECOND
    assert texts(watcher.settle()[chat.id])[-1] == "two"

    for _ in range(3):
        reads.clear()
        clock.now += 60
        watcher.settle()
    assert not reads


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.slow
def test_a_huge_prompt_on_disk_is_the_one_that_its_hook_told_of(chat, watcher, size):
    chat.prompt(long_text(size))
    assert same_words(last(watcher, chat).text, shorten_prompt(long_text(size)))


def test_history_still_gives_whole_texts(chat, scripted):
    text = long_text(3_500_000)
    chat.say(text)
    session = bridge.get_session(chat.id, bridge.LibraryConfig(scripted.user_dir))
    assert session.messages[-1].content == text


VALUES = st.recursive(
    st.text(st.sampled_from('"\\u/é🎉\n a'), max_size=30),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["text", "params", "a"]), inner),
    max_leaves=6,
)


def test_a_row_with_no_long_text_means_the_same_wherever_its_blocks_end(scripted, monkeypatch):
    monkeypatch.setattr(rows, "TEXT_LIMIT", 30)  # so that strings of over 15 bytes are decoded in pieces

    @settings(max_examples=scale_examples(300))
    @given(VALUES, st.booleans(), st.integers(1, 20))
    def check(value, is_ascii, size):
        raw = json.dumps(value, ensure_ascii=is_ascii).encode()
        assert json.loads(rows.shrink_row((raw[at : at + size] for at in range(0, len(raw), size)), 0)) == value

    check()
