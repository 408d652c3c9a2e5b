"""Which edit owns each line, with no chats or files."""

from hypothesis import given
from hypothesis import strategies as st

from bridge.cursor.context.changes import hunks
from bridge.history.blame.replay import Replay, align


def text(letters):
    """A file with a distinctive line for each letter."""
    return "".join(f"    value_{letter} = compute_something('{letter}')\n" for letter in letters)


def owners(*edits, now, is_whole=True):
    """Replay edits, each given by its letters before and after, and return each line's edit or a dot."""
    replay = Replay()
    for number, (before, after) in enumerate(edits):
        if is_whole:
            replay.apply_texts(text(before).encode(), text(after).encode(), number, author=number)
        else:
            replay.apply_diff("".join(hunks(text(before), text(after))), number)
    replay.observe(text(now).encode())
    return "".join("." if owner is None else str(owner) for owner in replay.owners)


def in_both_forms(*edits, now):
    return {owners(*edits, now=now, is_whole=is_whole) for is_whole in (True, False)}


def test_a_line_belongs_to_the_edit_that_introduced_it_and_not_to_one_that_carried_it():
    assert in_both_forms(("ab", "axyb"), ("axyb", "axzyb"), now="axzyb") == {".010."}


def test_lines_survive_a_persons_edits_around_them():
    assert in_both_forms(("abc", "axybc"), ("paxqybc", "paxqybzc"), now="rpxqyzs") == {"..0.01."}


def test_a_line_that_was_removed_and_written_again_belongs_to_its_last_writer():
    assert in_both_forms(("ab", "axb"), ("axb", "ab"), ("ab", "axb"), now="axb") == {".2."}


def test_an_undone_edit_gives_its_lines_back_to_their_earlier_writer():
    assert in_both_forms(("ab", "axyb"), ("axyb", "azb"), now="axyb") == {".00."}
    assert in_both_forms(("ab", "axyb"), ("axyb", "azb"), now="paxyb") == {"..00."}


def test_an_undone_edit_does_not_claim_a_line_that_it_moved_or_copied():
    assert in_both_forms(("abcd", "bcda"), now="abcd") == {"...."}
    assert in_both_forms(("abcd", "abacd"), now="abcd") == {"...."}


def test_an_edit_that_another_reversed_does_not_count_when_its_lines_are_typed_again():
    assert in_both_forms(("ab", "axb"), ("axb", "ab"), now="axb") == {"..."}


def test_edits_on_two_branches_both_count_once_merged():
    assert in_both_forms(("abc", "axbc"), ("abc", "abyc"), now="axbyc") == {".0.1."}


def test_of_rival_edits_the_one_whose_text_was_kept_counts():
    assert owners(("ab", "axyb"), ("ab", "axzb"), now="axyb") == ".00."


def test_a_short_line_alone_is_no_evidence():
    replay = Replay()
    replay.apply_diff("@@ -1,1 +1,2 @@\n first_line_of_it()\n+}\n", 0)
    replay.observe(b"something else\n}\n")
    assert replay.owners == [None, None]


def test_a_replaced_string_may_begin_after_the_indentation():
    replay = Replay()
    replay.apply_diff("".join(hunks("return old\n", "return compute_total(order, rate)\n")), 0)
    replay.observe(b"def total():\n    return compute_total(order, rate)\n")
    assert replay.owners == [None, 0]


def test_a_hunk_whose_blank_first_line_is_gone_is_not_shifted():
    replay = Replay()
    replay.apply_diff(f"@@ -1,1 +1,2 @@\n \n+{text('x')}", 0)
    replay.observe(text("axb").encode())
    assert replay.owners == [None, 0, None]


@given(*[st.lists(st.sampled_from([bytes([code]) for code in b"abcdefghij"]), max_size=14)] * 2)
def test_aligned_runs_are_equal_and_in_order(old, new):
    old_end = new_end = 0
    for old_start, new_start, length in align(old, new):
        assert old_start >= old_end and new_start >= new_end
        old_end, new_end = old_start + length, new_start + length
        assert old[old_start:old_end] == new[new_start:new_end]
    assert bool(old_end) == bool(set(old) & set(new))
