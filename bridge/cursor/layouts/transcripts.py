"""Reads `~/.cursor/projects/<slug>/agent-transcripts`: lossy logs of chats, as JSON lines or as older text files."""

import logging
import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from bridge.base.head import ChatHead
from bridge.base.model import Bubble, Role
from bridge.base.workspace import Workspace
from bridge.cursor.bubbles import (
    WRAPPERS,
    extract_typed_prompt,
    join_block_texts,
    list_content_blocks,
    parse_sent_time,
    split_answer,
    strip_redaction_marks,
)
from bridge.cursor.database import file_stamp
from bridge.cursor.decoding import ANYTHING, decode, encodable, first_string, from_uri, record, salvage, string
from bridge.cursor.heads import StoredChat
from bridge.cursor.locate import children
from bridge.cursor.tools import FILE_PARAMETERS, classify_tool, tool_use
from bridge.errors import DatabaseUnreadableError

log = logging.getLogger(__name__)


Block = dict[str, Any]

_CALL, _RESULT, _THINKING = "[Tool call]", "[Tool result]", "[Thinking]"
_SPEAKERS = ("user:", "assistant:")
_WRAPPER = re.compile(rf"<({'|'.join(WRAPPERS)})[ >]")
_ARGUMENT = re.compile(r"  (-?[A-Za-z_]\w*|-[A-Za-z]):(?: (.*))?", re.DOTALL)
_STRUCTURED = {"todos", "edits", "paths", "questions", "arguments", "args"}  # these are written as JSON

# The arguments of Cursor's own tools that hold many lines, each with the names that can follow it. In YAML or CSS,
# any other `  name: value` is a line of the text.
_REPLACEMENT = ("old_string", "new_string", "replace_all", *FILE_PARAMETERS)
_FOLLOWERS = {
    "contents": FILE_PARAMETERS,
    "content": FILE_PARAMETERS,
    "patch": FILE_PARAMETERS,
    "old_string": _REPLACEMENT,
    "new_string": _REPLACEMENT,
    "code_edit": ("instructions", *FILE_PARAMETERS),
    "command": (
        *("description", "explanation", "working_directory", "required_permissions"),
        *("is_background", "block_until_ms", "timeout"),
    ),
    "plan": ("name", "overview", "todos", "phases"),
    "prompt": ("description", "subagent_type", "model", "readonly", "resume", "run_in_background"),
}
_FILE_TEXTS = {"contents", "content", "patch", "old_string", "new_string", "code_edit"}


class _LineReader:
    """A file's lines, with a look at the next ones and a way to put some back."""

    def __init__(self, file: Iterable[bytes]) -> None:
        self._unread = (raw.decode("utf-8-sig", "replace").rstrip("\r\n") for raw in file)
        self._ahead: deque[str] = deque()

    def peek(self, skipped: int = 0) -> str | None:
        """Return the next line, or the one `skipped` lines after it, without consuming it. None at the end."""
        while len(self._ahead) <= skipped:
            if (line := next(self._unread, None)) is None:
                return None
            self._ahead.append(line)
        return self._ahead[skipped]

    def take(self) -> str:
        """Consume and return the line that `peek` has just shown."""
        return self._ahead.popleft()

    def take_until(self, is_end: Callable[[str], bool]) -> list[str]:
        """Consume and return the lines before the first one for which `is_end` holds."""
        taken = []
        while (line := self.peek()) is not None and not is_end(line):
            taken.append(self.take())
        return taken

    def put_back(self, lines: list[str]) -> None:
        """Return lines to the front, to be read again."""
        self._ahead.extendleft(reversed(lines))


class TextTranscriptParser:
    """Parses an older transcript, `<id>.txt`, into the shape of the newer ones' lines.

    The format escapes nothing, so a prompt, a thought or a written file can hold a line that looks like a marker. Each
    kind of section therefore has its own rule for where it ends.
    """

    def __init__(self, file: Iterable[bytes]) -> None:
        self._lines = _LineReader(file)
        self._unclosed: set[str] = set()  # wrappers that are known not to close before the end of the file

    def sections(self) -> Iterator[dict[str, Any]]:
        """Yield each section of the transcript as a line of the JSONL form."""
        self._lines.take_until(_is_speaker)
        while (line := self._lines.peek()) is not None:
            if _is_speaker(line):
                if self._lines.take().startswith("user"):
                    yield {"role": "user", "content": self._take_prompt()}
            elif line.startswith(_RESULT):
                self._skip_result()
            else:
                yield {"role": "assistant", "content": [self._take_answer_block(line)]}

    def _take_prompt(self) -> str:
        taken: list[str] = []
        while (line := self._lines.peek()) is not None and not _is_speaker(line):
            opened = _WRAPPER.match(line)
            wrapped = self._take_wrapper(opened[1]) if opened else []
            taken += wrapped or [self._lines.take()]
        return "\n".join(taken)

    def _take_wrapper(self, tag: str) -> list[str]:
        """Take the lines up to the wrapper's own end, even if a transcript was pasted in it.

        Take none if it never ends.
        """
        taken: list[str] = []
        depth = 0
        while tag not in self._unclosed and self._lines.peek() is not None:
            taken.append(line := self._lines.take())
            depth += line.startswith((f"<{tag}>", f"<{tag} ")) - line.rstrip().endswith(f"</{tag}>")
            if depth <= 0:
                return taken
        self._unclosed.add(tag)
        self._lines.put_back(taken)
        return []

    def _take_answer_block(self, line: str) -> Block:
        if line.startswith(_CALL):
            return self._take_call()
        if line.startswith("<think>"):
            return self._take_tagged_thought()
        if line.startswith(_THINKING):  # nothing marks its end, so prose that follows it stays with it
            return {"type": "thinking", "thinking": self._take_prose().removeprefix(_THINKING)}
        return {"type": "text", "text": self._take_prose()}

    def _take_tagged_thought(self) -> Block:
        taken = self._lines.take_until(lambda line: "</think>" in line or self._opens_prompt(line))
        if "</think>" in (self._lines.peek() or ""):
            last, _, after = self._lines.take().partition("</think>")
            taken.append(last)
            self._lines.put_back([after] if after else [])
        return {"type": "thinking", "thinking": "\n".join(taken).removeprefix("<think>")}

    def _take_prose(self) -> str:
        taken = [self._lines.take()]
        is_code = taken[0].lstrip().startswith("```")
        while (line := self._lines.peek()) is not None and not self._starts_call_or_prompt(line):
            starts_turn = _is_speaker(line) and _is_unindented(self._lines.peek(1))
            if not is_code and (starts_turn or line.startswith(("<think>", _THINKING))):
                break
            is_code ^= line.lstrip().startswith("```") and line.count("```") == 1
            taken.append(self._lines.take())
        return "\n".join(taken)

    def _take_call(self) -> Block:
        name = self._lines.take().removeprefix(_CALL).strip()
        body = self._lines.take_until(self._starts_call_or_prompt)
        if not (self._lines.peek() or "").startswith(_RESULT):
            # With no result to bound it, the call may have been its turn's last.
            turns = (at for at, line in enumerate(body) if _is_speaker(line) and _stands_apart(body, at))
            self._give_back(body, next(turns, len(body)))
        leading = _count_leading_arguments(body)
        # A path has one line, so the lines after it are not part of it.
        if leading and _read_argument_name(body[leading - 1]) in FILE_PARAMETERS:
            self._give_back(body, leading)
        if body and not body[-1]:
            body.pop()  # it parts the call from the next section
        return {"type": "tool_use", "name": name, "input": _parse_arguments(name, body)}

    def _give_back(self, body: list[str], start: int) -> None:
        self._lines.put_back(body[start:])
        del body[start:]

    def _skip_result(self) -> None:
        """Skip a tool's result.

        Cursor writes only the tool's name, and whatever is attached is not the agent's prose.
        """
        self._lines.take()
        if self._lines.peek():
            self._lines.take_until(lambda line: _is_speaker(line) or self._starts_call_or_prompt(line))

    def _starts_call_or_prompt(self, line: str) -> bool:
        return line.startswith((_CALL, _RESULT)) or self._opens_prompt(line)

    def _opens_prompt(self, line: str) -> bool:
        if line != "user:":
            return False
        following = self._lines.peek(1) or ""
        return following.startswith("[Image]") or bool(_WRAPPER.match(following))


def _is_speaker(line: str) -> bool:
    return line.rstrip() in _SPEAKERS


def _is_unindented(line: str | None) -> bool:
    """Return whether a line is unindented, and so can begin a turn. Under a key of YAML, it would be indented."""
    return not (line or "").startswith((" ", "\t"))


def _stands_apart(lines: list[str], at: int) -> bool:
    """Return whether the line at `at` has a blank before it and an unindented line after it."""
    return (at == 0 or not lines[at - 1]) and _is_unindented(lines[at + 1] if at + 1 < len(lines) else None)


def _read_argument_name(line: str) -> str:
    found = _ARGUMENT.fullmatch(line)
    return found[1] if found else ""


def _count_leading_arguments(body: list[str]) -> int:
    """Count the lines at the start of a call that each begin an argument for certain."""
    for at, line in enumerate(body):
        name = _read_argument_name(line)
        if not name or name in _FILE_TEXTS:
            return at + bool(name)
    return len(body)


def _parse_arguments(tool: str, body: list[str]) -> dict[str, Any] | str:
    """Parse a call's arguments.

    Only an argument's first line is indented. A call with no named argument, such as a patch, gives its text.
    """
    starts = list(range(_count_leading_arguments(body)))
    if not starts:
        is_indented = all(line.startswith("  ") for line in body if line)
        return "\n".join(line[2:] if is_indented else line for line in body).strip()
    is_cursors_own = classify_tool(tool) not in ("mcp", "other")
    followers = _FOLLOWERS.get(_read_argument_name(body[starts[-1]])) if is_cursors_own else None
    starts += _find_later_argument_starts(body, len(starts), followers)
    arguments: dict[str, Any] = {}
    for start, end in zip(starts, [*starts[1:], len(body)], strict=True):
        name, _, first = body[start][2:].partition(":")
        text = "\n".join([first.removeprefix(" "), *body[start + 1 : end]])
        text = text if name in _FILE_TEXTS else text.rstrip("\n")
        parsed = decode(text, ANYTHING) if name in _STRUCTURED else None
        arguments[name] = parsed if isinstance(parsed, dict | list) else text
    return arguments


def _find_later_argument_starts(body: list[str], leading: int, followers: tuple[str, ...] | None) -> list[int]:
    """Return the lines at which arguments begin after a long one.

    It looks from the end, where a short one has to be the last line.
    """
    seen = {_read_argument_name(line) for line in body[:leading]}
    starts: list[int] = []
    is_last = True
    for at in reversed(range(leading, len(body))):
        name = _read_argument_name(body[at])
        is_new = name and name not in seen and not (name in FILE_PARAMETERS and seen.intersection(FILE_PARAMETERS))
        if is_new and (followers is None or (name in followers and (is_last or name in _FOLLOWERS))):
            seen.add(name)
            starts.append(at)
            is_last = True
        elif body[at]:
            is_last = False
    return starts[::-1]


_TRANSCRIPTS_FOLDER = "agent-transcripts"
_SUFFIXES = (".jsonl", ".txt")


@dataclass(frozen=True, slots=True)
class TranscriptProject:
    """A folder of `projects`, or `projects` itself, which the CLI writes to when it runs outside any workspace."""

    folder: str
    name: str  # the slug
    workspace: str | None = None  # known for certain once the user has trusted it


@dataclass(frozen=True, slots=True)
class TranscriptFile:
    """Where one chat's transcript is."""

    id: str
    path: str
    project: TranscriptProject
    parent_id: str | None = None


def list_transcript_projects(agent_dirs: Iterable[Path]) -> list[TranscriptProject]:
    """List the project folders in Cursor's agent folders."""
    found = []
    for folder in (f"{agent_dir}/projects" for agent_dir in agent_dirs):
        for name in children(folder):
            own = f"{folder}/{name}"
            found.append(
                TranscriptProject(folder, "")
                if name == _TRANSCRIPTS_FOLDER
                else TranscriptProject(own, name, _read_trusted_workspace(own))
            )
    return found


def _read_trusted_workspace(folder: str) -> str | None:
    """Return the workspace that a project folder's `.workspace-trusted` file names, if any."""
    path = f"{folder}/.workspace-trusted"
    if not file_stamp(path):
        return None
    try:
        with open(path, "rb") as file:
            workspace = from_uri(record(decode(file.read(), ANYTHING)).get("workspacePath"))
    except OSError:
        return None
    return workspace if workspace and Workspace(workspace).is_absolute else None


def find_transcripts(within: Iterable[TranscriptProject]) -> Iterator[TranscriptFile]:
    """Yield every transcript, without opening any. A chat that has moved leaves copies, so its newest comes first."""
    by_id: dict[str, list[TranscriptFile]] = defaultdict(list)
    for project in within:
        for chat_id, path, parent_id in _list_transcript_files(f"{project.folder}/{_TRANSCRIPTS_FOLDER}"):
            found = TranscriptFile(encodable(chat_id), path, project, parent_id and encodable(parent_id))
            by_id[found.id].append(found)
    for copies in by_id.values():
        if len(copies) > 1:
            copies.sort(key=lambda copy: file_stamp(copy.path)[:0:-1], reverse=True)  # by time, and then by size
            parent_id = next((copy.parent_id for copy in copies if copy.parent_id), None)
            copies[:] = [replace(copy, parent_id=parent_id) for copy in copies]
        yield from copies


def _list_transcript_files(folder: str, parent_id: str | None = None) -> Iterator[tuple[str, str, str | None]]:
    """Yield the id, path and parent of each transcript in a folder that has a file or a folder for each chat."""
    for name in children(folder):
        if name.endswith(_SUFFIXES):
            yield name.rpartition(".")[0], f"{folder}/{name}", parent_id
            continue
        for inner in children(f"{folder}/{name}"):
            path, stem = f"{folder}/{name}/{inner}", inner.rpartition(".")[0]
            if inner.endswith(_SUFFIXES):
                yield name if stem == "transcript" else stem, path, parent_id
            elif inner == "subagents":
                for child, file, above in _list_transcript_files(path, name):
                    yield child, file, parent_id if child == name else above
            else:
                own = (file for file in children(path) if file.endswith(_SUFFIXES) and file.rpartition(".")[0] == name)
                yield from ((name, f"{path}/{file}", parent_id) for file in own)


def slug(folder: str) -> str:
    """Turn a path into a project folder's name.

    Cursor's versions differ in which characters they replace, so this replaces them all.
    """
    return re.sub(r"[^a-z0-9]+", "-", folder.lower()).strip("-")


def read_transcript_chat(found: TranscriptFile, folders: Collection[str]) -> StoredChat:
    """Read a transcript's head. A slug cannot be reversed, so `folders` are the known projects that have its slug."""
    path = Path(found.path)
    first = next(_decode_lines(path, read_transcript_lines(path), is_quiet=True), None)
    sent_at = first[2] if first else None
    if found.project.workspace:
        folders = [found.project.workspace]
    elif not found.project.name:
        folders = []
    elif len(folders) > 1:
        early = islice(_decode_lines(path, read_transcript_lines(path), is_quiet=True), 50)
        used = [file for bubble, *_ in early for call in bubble.tools for file in call.files]
        folders = [folder for folder in folders if any(file.startswith(folder) for file in used)]
    stamp = file_stamp(path)
    head = ChatHead(
        found.id,
        workspace=next(iter(folders)) if len(folders) == 1 else None,
        created_at=sent_at.timestamp() if sent_at else None,
        active_at=stamp[2] / 1e9 if stamp else None,
        is_subagent=found.parent_id is not None,
        parent_id=found.parent_id,
    )
    utc_offset = sent_at.utcoffset() if sent_at else None
    offset = int(utc_offset.total_seconds()) if utc_offset else 0
    return StoredChat(head, "transcript", path, str(stamp), is_empty=first is None, utc_offset=offset)


def read_transcript_lines(path: Path) -> Iterator[bytes]:
    """Yield a transcript's undecoded lines."""
    try:
        with path.open("rb") as file:
            yield from file
    except OSError as error:
        raise DatabaseUnreadableError(path, str(error.strerror)) from error


def decode_transcript(chat: StoredChat, lines: Iterable[bytes]) -> Iterator[tuple[Bubble, dict[str, Any]]]:
    """Yield a transcript's bubbles in order, each with the line that it was decoded from."""
    return ((bubble, line) for bubble, line, _ in _decode_lines(chat.path, lines, is_quiet=False))


def _decode_lines(
    path: Path, raw_lines: Iterable[bytes], is_quiet: bool
) -> Iterator[tuple[Bubble, dict[str, Any], datetime | None]]:
    lines = _decode_json_lines(raw_lines)
    if path.suffix == ".txt":
        lines = ((line, False) for line in TextTranscriptParser(raw_lines).sections())
    for number, (line, is_corrupted) in enumerate(lines, 1):
        if is_corrupted and not is_quiet:
            log.warning("Line %d of %s is damaged.", number, path)
        if found := _line_to_bubble(str(number), line, is_corrupted):
            yield found[0], line, found[1]


def _decode_json_lines(file: Iterable[bytes]) -> Iterator[tuple[dict[str, Any], bool]]:
    """Yield each decoded line, and whether it is damaged."""
    for raw in file:
        line = decode(raw, ANYTHING)
        is_damaged = line is None and raw.endswith(b"\n") and not raw.isspace()  # else it is still being written
        yield record(salvage(raw, ANYTHING) if is_damaged else line), is_damaged


def _line_to_bubble(bubble_id: str, line: dict[str, Any], is_corrupted: bool) -> tuple[Bubble, datetime | None] | None:
    """Return a line's bubble and when it was sent, or None if the line says nothing."""
    if line.get("role") not in ("user", "assistant"):
        error = first_string(line, ("error", "message")) or string(record(line.get("error")).get("message"))
        has_failed = "error" in (line.get("type"), line.get("status"))
        return (Bubble(bubble_id, "assistant", error=error), None) if has_failed and error else None
    role: Role = line["role"]
    blocks = list_content_blocks(record(line.get("message"))) or list_content_blocks(line)
    if role == "user":
        sent_at, typed = parse_sent_time(join_block_texts(blocks)), extract_typed_prompt(blocks)
        if typed is None:
            return None
        created_at = sent_at.timestamp() if sent_at else None
        return Bubble(bubble_id, role, typed, created_at=created_at, is_corrupted=is_corrupted), sent_at
    tools = tuple(
        tool_use(f"{bubble_id}/{n}", string(block.get("name")) or "unknown", _read_tool_input(block), "completed", None)
        for n, block in enumerate(blocks)
        if block.get("type") == "tool_use"
    )
    text, thinking = map(strip_redaction_marks, split_answer(blocks))
    if not (text or thinking or tools):
        return None
    return Bubble(bubble_id, role, text, thinking, tools, is_corrupted=is_corrupted), None


def _read_tool_input(block: dict[str, Any]) -> dict[str, Any]:
    given = block.get("input")
    return record(given) or ({"input": given} if string(given) else {})  # a patch is a bare string
