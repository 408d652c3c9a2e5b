import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.cursor.context.changes import LARGEST_FILE, code_changes
from bridge.cursor.tools import tool_use
from tests.needs import program
from tests.tiers import scale_examples

IDS = {"beforeContentId": "composer.content.old", "afterContentId": "composer.content.new"}
HEADING = "--- a/a.py\n+++ b/a.py\n"


def changes(result=None, params=None, rows=None, name="edit_file_v2", status="completed", **stored):
    tool = tool_use("call", name, params or {"path": "/home/dev/a.py"}, status, None)
    return code_changes(tool, {"result": json.dumps(result), **stored}, (rows or {}).get, "/home/dev")


def between(before, after):
    return changes(IDS, rows={"composer.content.old": before, "composer.content.new": after})[0]


texts = st.lists(st.sampled_from(["a\n", "b\n", "\n", "-- c\n", "é\r\n", "x\x0cy\n", "end"]), min_size=1, max_size=30)


@settings(max_examples=scale_examples(60))
@given(before=texts, inserted=texts, start=st.integers(0, 30), length=st.integers(0, 9))
def test_git_turns_the_old_file_into_the_new_with_our_diff(tmp_path, before, inserted, start, length):
    old, new = "".join(before).encode(), "".join(before[:start] + inserted + before[start + length :]).encode()
    (tmp_path / "a.py").write_bytes(old)
    if diff := between(old, new).diff:
        subprocess.run([program("git"), "apply", "--whitespace=nowarn"], input=diff.encode(), cwd=tmp_path, check=True)
    assert (tmp_path / "a.py").read_bytes() == new


def test_a_huge_rewrite_is_shown_as_replaced_whole():
    change = between(b"a\n" + b"1\n2\n" * 9000 + b"z\n", b"a\n" + b"2\n1\n" * 9000 + b"z\n")
    assert (change.lines_added, change.lines_removed) == (18000, 18000)


@pytest.mark.parametrize(
    "text", ["  if a:\n-     b\n+     c", " if a:\n-    b\n+    c", "@@ -7,2 +7,2 @@\n if a:\n-    b\n+    c\n"]
)
def test_the_chunks_of_2025_become_a_unified_diff(text):
    (change,) = changes({"diff": {"chunks": [{"diffString": text, "oldStart": 7, "newStart": 7}]}})
    assert change.diff == HEADING + "@@ -7,2 +7,2 @@\n if a:\n-    b\n+    c\n"


def test_without_the_files_rows_the_precomputed_diff_serves():
    lines = [
        {"type": "removed", "content": "a", "originalLineNumber": 3},
        {"type": "added", "content": "b", "modifiedLineNumber": 3},
        {"type": "added", "content": "c", "modifiedLineNumber": 20},
    ]
    (change,) = changes(IDS, additionalData={"precomputedDiff": {"lines": lines}})
    assert change.diff == HEADING + "@@ -3,1 +3,1 @@\n-a\n+b\n@@ -19,0 +20,1 @@\n+c\n"


def test_a_file_with_no_earlier_text_was_created():
    (change,) = changes({"afterContentId": "composer.content.new"}, rows={"composer.content.new": b"a\n"})
    assert (change.type, change.diff) == ("create", "--- /dev/null\n+++ b/a.py\n@@ -0,0 +1,1 @@\n+a\n")


def test_a_lost_earlier_text_is_not_passed_off_as_a_new_file():
    (change,) = changes(IDS, rows={"composer.content.new": b"a\n"})
    assert (change.type, change.diff, change.lines_added, change.note) == (
        "edit",
        None,
        None,
        "the diff was not recorded",
    )


def test_binary_and_huge_files_are_noted_and_skipped():
    assert between(b"a", b"\0").note == "the file is binary"
    assert between(b"a", b"a" * (LARGEST_FILE + 1)).note == "the file is too large to compare"


def test_a_content_id_cannot_name_another_row():
    (change,) = changes({"afterContentId": "composerData:c"}, rows={"composerData:c": b"keys"})
    assert change.diff is None


def test_a_patch_gives_a_change_for_each_file():
    patch = "*** Begin Patch\n*** Update File: a.py\n@@ def f\n-a\n+b\n*** Add File: b.py\n+c\n*** Delete File: c.py\n"
    found = changes(params={"input": patch + "*** End Patch"}, name="ApplyPatch")
    assert [(c.file, c.type, c.lines_added) for c in found] == [
        ("a.py", "edit", 1),
        ("b.py", "create", 1),
        ("c.py", "delete", None),
    ]


def test_the_user_s_decision_is_kept_and_a_failed_edit_changed_nothing():
    assert changes()[0].accepted is None
    assert changes(userDecision="accepted")[0].accepted is True
    assert changes(status="cancelled", userDecision="rejected")[0].accepted is False
    assert changes(status="error") == []


@pytest.mark.parametrize("result", [{"diff": {}}, {"diff": {"chunks": []}, "numLinesInFile": 80}, None])
@pytest.mark.parametrize(
    ("name", "field"), [("edit_file", "contents"), ("edit_file", "code_edit"), ("reapply", "contents")]
)
def test_a_sketch_of_an_edit_is_not_passed_off_as_a_new_file(name, field, result):
    (change,) = changes(result, {"path": "a.py", field: "// ... existing code ...\nx = 1"}, name=name)
    assert (change.type, change.diff, change.note) == ("edit", None, "the diff was not recorded")


def test_a_file_that_is_written_whole_keeps_its_text():
    (change,) = changes({}, {"path": "a.py", "contents": "x = 1\n"}, name="write")
    assert (change.type, change.lines_added) == ("create", 1)


@pytest.mark.parametrize(("length", "kind"), [(1, "create"), (2, "create"), (80, "edit")])
def test_lines_put_at_the_top_of_a_longer_file_do_not_create_it(length, kind):
    diff = {"chunks": [{"diffString": "+ import os", "oldStart": 1, "newStart": 1}]}
    assert changes({"diff": diff, "numLinesInFile": length})[0].type == kind
