"""Which prompt a checkpoint belongs to, and whose a changed file is."""

import pytest

from bridge.base.head import ChatHead
from bridge.base.model import Bubble, ChatView, Entry, ToolUse
from bridge.daemon.project.checkpoint_turns import (
    TOO_EARLY,
    ChatJournal,
    TurnRecord,
    find_others_files,
    match_prompts,
    record_calls,
)
from bridge.daemon.protocols import Turn


def match(records, prompts, started_at, is_ahead=False):
    view = ChatView(ChatHead("chat"), "", prompts=tuple(enumerate(prompts)))
    match_prompts(ChatJournal(records), view, Turn(prompts[-1], "running", started_at, is_ahead=is_ahead))
    return [record.prompt_id for record in records]


def test_announced_turns_get_their_prompts_once_the_disk_has_caught_up():
    records = [TurnRecord("1", 100, follows="a"), TurnRecord("2", 110, follows="a")]
    assert match(records, "a", 50) == match(records, "ab", 100, is_ahead=True) == ["", ""]
    assert match(records, "abc", 110) == ["b", "c"] and not any(record.obstacle for record in records)


def test_a_prompt_that_is_edited_and_sent_again_is_a_new_turn_under_its_old_id():
    records = [TurnRecord("1", 100, prompt_id="a"), TurnRecord("2", 200, follows="a")]
    assert match(records, "a", 100) == ["a", ""] and match(records, "a", 201) == ["a", "a"]


def test_a_checkpoint_from_long_before_a_prompt_does_not_serve_it():
    record = TurnRecord("1", 100, follows="a")
    assert match([record], "abc", 5000) == ["c"] and record.obstacle == TOO_EARLY


def test_an_edit_whose_path_has_yet_to_stream_in_is_no_command():
    def see(status, *files, is_over=False):
        bubble = Bubble("b", "assistant", tools=(ToolUse("c", "Write", "edit", status, files=files),))
        record_calls(record, [Entry("b", "assistant", bubble)], is_over)
        return record.has_commands, record.attempted, record.edited

    record = TurnRecord("1", 0)
    assert see("running") == (False, [], []) and see("running", "a") == (False, ["a"], [])
    assert see("completed", "a", is_over=True) == (False, [], ["a"])
    assert see("cancelled", is_over=True) == (True, [], ["a"])


@pytest.mark.parametrize(
    ("has_commands", "other_changed", "expected"),
    [
        (False, None, {"both"}),
        (True, {"own", "meanwhile"}, {"both", "meanwhile"}),
        (True, None, {"both", "meanwhile", "earlier"}),
    ],
)
def test_a_file_is_another_chats_if_its_tools_name_it_or_its_commands_may_have_changed_it(
    home, has_commands, other_changed, expected
):
    def whole(names):
        return names and {str(home / name) for name in names}

    record = TurnRecord("1", 0, str(home), edited=["own", "both"])
    other = TurnRecord("2", 0, str(home), edited=["both"], has_commands=has_commands)
    changed = whole({"own", "both", "meanwhile", "earlier"})
    assert find_others_files(record, changed, other, whole(other_changed)) == whole(expected)
