"""Reads `~/.cursor/projects/<slug>/agent-transcripts`: lossy logs of the editor's and the CLI's chats."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from bridge.base.model import Bubble, ChatHead, Role
from bridge.base.workspace import Workspace
from bridge.cursor.database import file_stamp
from bridge.cursor.decoding import ANYTHING, decode, encodable, first_string, record, salvage, string
from bridge.cursor.layouts.text_transcript import parse_text_transcript
from bridge.cursor.locate import children
from bridge.cursor.model_text import (
    extract_typed_prompt,
    join_block_texts,
    list_content_blocks,
    parse_sent_time,
    split_answer,
    strip_redaction_marks,
)
from bridge.cursor.stored import StoredChat
from bridge.cursor.tools import tool_use
from bridge.cursor.uris import from_uri
from bridge.errors import DatabaseUnreadableError

log = logging.getLogger(__name__)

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
    first = next(_decode_transcript(path, is_quiet=True), None)
    sent_at = first[2] if first else None
    if found.project.workspace:
        folders = [found.project.workspace]
    elif not found.project.name:
        folders = []
    elif len(folders) > 1:
        early_calls = [
            call for bubble, *_ in islice(_decode_transcript(path, is_quiet=True), 50) for call in bubble.tools
        ]
        used = [file for call in early_calls for file in call.files]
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


def read_transcript_bubbles(stored: StoredChat) -> Iterator[tuple[Bubble, dict[str, Any]]]:
    """Yield a transcript's bubbles in order, each with the line that it was decoded from."""
    return ((bubble, line) for bubble, line, _ in _decode_transcript(stored.path, is_quiet=False))


def _decode_transcript(path: Path, is_quiet: bool) -> Iterator[tuple[Bubble, dict[str, Any], datetime | None]]:
    try:
        with path.open("rb") as file:
            is_plain = path.suffix == ".txt"
            lines = ((line, False) for line in parse_text_transcript(file)) if is_plain else _decode_json_lines(file)
            for number, (line, is_corrupted) in enumerate(lines, 1):
                if is_corrupted and not is_quiet:
                    log.warning("Line %d of %s is damaged.", number, path)
                if found := _line_to_bubble(str(number), line, is_corrupted):
                    yield found[0], line, found[1]
    except OSError as error:
        raise DatabaseUnreadableError(path, str(error.strerror)) from error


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
        text = join_block_texts(blocks)
        sent_at, typed = parse_sent_time(text), extract_typed_prompt(text)
        created_at = sent_at.timestamp() if sent_at else None
        prompt = Bubble(bubble_id, role, typed, created_at=created_at, is_corrupted=is_corrupted)
        return (prompt, sent_at) if typed else None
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
