"""What a tool call did to files, as unified diffs, from whichever form Cursor kept."""

import difflib
import io
import re
from collections.abc import Callable, Iterator
from itertools import compress
from operator import ne
from typing import Any, Literal, NamedTuple

from bridge.base.model import ToolUse
from bridge.cursor.context.types import CodeChange
from bridge.cursor.decoding import as_text, first_string, record, records, string

RowLookup = Callable[[str], bytes | None]  # a row of the global database, by key
ChangeKind = Literal["create", "edit", "delete"]

CONTENT_PREFIX = "composer.content."
LARGEST_FILE = 2_000_000
WRITTEN_WHOLE = "written whole; any earlier text was not recorded"
_EMPTY_FILE = CONTENT_PREFIX + "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
_MAX_PAIRS = 9_000_000  # difflib is quadratic; past this, the changed stretch is shown as replaced whole
_PATCHED_FILE = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.*)\n?", re.MULTILINE)
_PATCH_KINDS: dict[str, ChangeKind] = {"Add": "create", "Update": "edit", "Delete": "delete"}
_NO_POSITION = "line numbers were not recorded"


class _Diff(NamedTuple):
    kind: ChangeKind
    hunks: list[str] | None
    note: str | None = None


def code_changes(tool: ToolUse, stored: dict[str, Any], lookup: RowLookup, workspace: str | None) -> list[CodeChange]:
    """Return what a call did to each file. `stored` is its `toolFormerData`, and empty for a source with none."""
    if tool.kind not in ("edit", "delete"):
        return []
    result, extra = record(stored.get("result")), record(stored.get("additionalData"))
    was_rejected = "rejected" in (stored.get("userDecision"), extra.get("status")) or bool(result.get("rejected"))
    if tool.status != "completed" and not was_rejected:
        return []
    params = record(stored.get("rawArgs")) | dict(tool.params)
    files = dict(_from_patch(first_string(params, ("patch", "input"))))
    if len(files) < 2 and tool.files:
        if tool.kind == "delete":
            found = _diff_of_deletion(result, lookup)
        else:
            found = _diff_of_edit(result, extra, lookup, next(iter(files.values()), None) or _from_params(tool, params))
        files = {tool.files[0]: found}
    accepted = None
    if was_rejected:
        accepted = False
    elif stored.get("userDecision") == "accepted":
        accepted = True
    return [_to_code_change(path, found, accepted, tool.call_id, workspace) for path, found in files.items()]


def _to_code_change(path: str, found: _Diff, accepted: bool | None, call_id: str, workspace: str | None) -> CodeChange:
    change = CodeChange(path, found.kind, accepted=accepted, tool_call_id=call_id, note=found.note)
    if found.hunks is not None:
        name = re.sub(r"[\x00-\x1f]", "?", path).replace("\\", "/")
        if workspace:
            name = name.removeprefix(re.sub(r"^[\w+-]+://[^/]*", "", workspace.replace("\\", "/")) + "/")
        old, new = (name, name) if re.match(r"/|\w:", name) else (f"a/{name}", f"b/{name}")
        heading = f"--- {'/dev/null' if found.kind == 'create' else old}\n"
        heading += f"+++ {'/dev/null' if found.kind == 'delete' else new}\n"
        change.diff = heading + "".join(found.hunks) if found.hunks else ""
        change.lines_added = sum(line[0] == "+" for line in found.hunks)
        change.lines_removed = sum(line[0] == "-" for line in found.hunks)
    return change


def _diff_of_edit(result: dict[str, Any], extra: dict[str, Any], lookup: RowLookup, requested: _Diff | None) -> _Diff:
    """Return an edit's diff, from the most exact form that survives."""
    before, after = (
        stored_content(result.get("beforeContentId"), lookup),
        stored_content(result.get("afterContentId"), lookup),
    )
    if before is not None and after is not None:
        return _diff_between(before, after)
    found = _from_chunks(record(result.get("diff")), result.get("numLinesInFile"))
    found = found or _from_lines(record(extra.get("precomputedDiff")))
    if not found and after is not None and not result.get("beforeContentId"):
        found = requested if requested and requested.kind == "edit" else _diff_between(b"", after)
    return found or requested or _Diff("edit", None, "the diff was not recorded")


def _diff_of_deletion(result: dict[str, Any], lookup: RowLookup) -> _Diff:
    before = stored_content(result.get("beforeContentId"), lookup) or string(result.get("prevContent")).encode()
    if not before:
        return _Diff("delete", None, "its text was not recorded")
    return _diff_between(before, b"")._replace(kind="delete")


def stored_content(key: object, lookup: RowLookup) -> bytes | None:
    """Return a file's stored text. The key comes from the chat, so it is refused if it names any other row."""
    if not string(key).startswith(CONTENT_PREFIX):
        return None
    return b"" if key == _EMPTY_FILE else lookup(string(key)) or None


def _diff_between(before: bytes, after: bytes) -> _Diff:
    kind: ChangeKind = "edit" if before else "create"
    if max(len(before), len(after)) > LARGEST_FILE:
        return _Diff(kind, None, "the file is too large to compare")
    if b"\0" in before or b"\0" in after:
        return _Diff(kind, None, "the file is binary")
    return _Diff(kind, list(hunks(as_text(before), as_text(after))))


class _Matcher(difflib.SequenceMatcher[str]):
    """Compares only what lies between the common start and end, which for most edits is a few lines."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        shorter = min(len(old), len(new))
        self._head = next(compress(range(shorter), map(ne, old, new)), shorter)
        rest = shorter - self._head
        self._tail = next(compress(range(rest), map(ne, reversed(old), reversed(new))), rest)
        self._ends = len(old) - self._tail, len(new) - self._tail
        super().__init__(None, old[self._head : self._ends[0]], new[self._head : self._ends[1]])

    def get_opcodes(self) -> list[Any]:
        head, tail, (old_end, new_end) = self._head, self._tail, self._ends
        middle: list[Any] = [("replace", head, old_end, head, new_end)]
        if (old_end - head) * (new_end - head) <= _MAX_PAIRS:
            middle = [(tag, *(at + head for at in places)) for tag, *places in super().get_opcodes()]
        return [("equal", 0, head, 0, head), *middle, ("equal", old_end, old_end + tail, new_end, new_end + tail)]


def hunks(before: str, after: str) -> Iterator[str]:
    """Yield the lines of a unified diff, after its two file names."""
    if before == after:
        return
    old, new = io.StringIO(before, "\n").readlines(), io.StringIO(after, "\n").readlines()  # only \n ends a line
    for group in _Matcher(old, new).get_grouped_opcodes():
        lines: list[str] = []
        for tag, old_start, old_end, new_start, new_end in group:
            lines += [(" " if tag == "equal" else "-") + line for line in old[old_start:old_end]]
            lines += ["+" + line for line in new[new_start:new_end] if tag != "equal"]
        yield _hunk_header(group[0][1] + 1, group[0][3] + 1, lines)
        yield from (line if line[-1] == "\n" else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _hunk_header(old_start: object, new_start: object, lines: list[str]) -> str:
    def span(start: object, other_sign: str) -> str:
        count = sum(line[0] != other_sign for line in lines)
        first = max(start, 1) if isinstance(start, int) else 1
        return f"{first if count else first - 1},{count}"

    return f"@@ -{span(old_start, '+')} +{span(new_start, '-')} @@\n"


def _join_hunks(parts: list[tuple[object, object, list[str]]], length: object = None) -> _Diff | None:
    """Join hunks, each with its first old and new line numbers. `length` is the file's afterwards, in lines."""
    parts = [part for part in parts if part[2]]
    if not parts:
        return None
    old_start, _, lines = parts[0]
    # Cursor counts an empty file as one empty line.
    was_empty = [line for line in lines if line[0] != "+"] in ([], ["-\n"])
    is_new = len(parts) == 1 and old_start in (None, 0, 1) and was_empty
    is_new &= not isinstance(length, int) or length <= len(lines) + 1  # else lines were put at the top of a file
    if is_new:
        parts = [(1, 1, [line for line in lines if line[0] == "+"])]
    joined = [line for old, new, lines in parts for line in (_hunk_header(old, new, lines), *lines)]
    return _Diff("create" if is_new else "edit", joined)


def _from_chunks(diff: dict[str, Any], length: object) -> _Diff | None:
    """Read a diff that is stored as `chunks`, the form of 2025."""
    parts: list[tuple[object, object, list[str]]] = []
    for chunk in records(diff.get("chunks")):
        text = string(chunk.get("diffString")).removesuffix("\n")
        lines = text.split("\n") if text else []
        old, new = chunk.get("oldStart"), chunk.get("newStart")
        if any(line.startswith("@@ ") for line in lines[:3]):
            for heading, body in re.findall(r"^@@ (.*)\n((?:[ +\\-].*\n|\n)*)", text + "\n", re.MULTILINE):
                old, new, *_ = [*map(int, re.findall(r"[-+](\d{1,9})", heading)), 1, 1]
                parts.append((old, new, _to_diff_lines(body.removesuffix("\n").split("\n"), 1)))
        else:
            is_spaced = all(line[1:2] in ("", " ") for line in lines)  # Cursor puts a space after the sign
            parts.append((old, new, _to_diff_lines(lines, 2 if is_spaced else 1)))
    return _join_hunks(parts, length)


def _to_diff_lines(lines: list[str], margin: int) -> list[str]:
    """Keep the lines that have a diff's sign, with their text from column `margin` on."""
    return [f"{line[:1] or ' '}{line[margin:]}\n" for line in lines if line[:1] in ("", " ", "+", "-")]


def _from_lines(diff: dict[str, Any]) -> _Diff | None:
    """Read a `precomputedDiff`. A gap in its line numbers starts a new hunk."""
    parts: list[tuple[object, object, list[str]]] = []
    old = new = 1
    for line in records(diff.get("lines")):
        sign = {"added": "+", "removed": "-"}.get(string(line.get("type")), " ")
        old_number, new_number = line.get("originalLineNumber"), line.get("modifiedLineNumber")
        gap = 0
        if isinstance(old_number, int):
            gap = old_number - old
        elif isinstance(new_number, int):
            gap = new_number - new
        if gap > 0 or not parts:
            old, new = old + max(gap, 0), new + max(gap, 0)
            parts.append((old, new, []))
        parts[-1][2].append(f"{sign}{string(line.get('content'))}\n")
        old += sign != "+"
        new += sign != "-"
    return _join_hunks(parts)


def _from_params(tool: ToolUse, params: dict[str, Any]) -> _Diff | None:
    """Make a diff of what the agent asked for, which is all that a transcript has."""
    lines: list[str] = []
    for edit in records(params.get("edits")) or [params]:
        old, new = first_string(edit, ("old_string", "oldString")), first_string(edit, ("new_string", "newString"))
        lines += hunks(old and old.removesuffix("\n") + "\n", new and new.removesuffix("\n") + "\n")
    if lines:
        return _Diff("edit", lines, _NO_POSITION)
    # These tools take a sketch, with "... existing code ..." for what stays, and another model applies it.
    is_sketch = tool.name in ("edit_file", "reapply") or "code_edit" in params
    if not is_sketch and (contents := first_string(params, ("contents", "content"))):
        written = _diff_between(b"", contents.encode())
        return written._replace(note=written.note or WRITTEN_WHOLE)
    return None


def _from_patch(patch: str) -> Iterator[tuple[str, _Diff]]:
    _, *pieces = _PATCHED_FILE.split(patch)
    for action, path, body in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        sections = (_to_diff_lines(section.split("\n")[:-1], 1) for section in re.split(r"(?m)^@@.*\n", body))
        lines = [line for section in sections if section for line in (_hunk_header(1, 1, section), *section)]
        notes = {"Update": _NO_POSITION, "Delete": None if lines else "its text was not recorded"}
        yield path.strip(), _Diff(_PATCH_KINDS[action], lines or None, notes.get(action))
