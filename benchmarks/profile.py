"""Writes a Cursor profile like a heavy user's: 857 chats, 90,000 bubbles averaging 10 KB, 70 KB roots, about 1 GB.

python -m benchmarks.profile FOLDER [--scale 1] [--workspaces 40] [--layout F] [--edits]

The same arguments always give the same profile. A `ScriptedCursor` can go on writing to it.
"""

import argparse
import itertools
import random
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bridge.demo.cursor import GLOBAL_LIST, WORKSPACE_LIST, ScriptedCursor, rows
from bridge.demo.cursor.disk import stringify
from bridge.demo.cursor.rows import Layout, Row

CHATS = 857
BUBBLES = 90_000
RARE_WORD = "quokka"  # in the first prompt of one chat in fifty
COMMON_WORD = "the"
_START_MS = 1_760_000_000_000
_CHUNK = 256
# A real bubble has 65 to 80 fields, nearly all empty.
_EMPTY_FIELDS = {f"unusedAttachmentKind{number}": [] if number % 4 else False for number in range(58)}
_WORDS = (
    "the a to of and in that is it for this with request handler cache token user order test build query index "
    "retry timeout config module function returns error value schema migration deploy queue worker café 缓存"
)


@dataclass(frozen=True, slots=True)
class Profile:
    user_dir: Path
    database: Path
    chat_ids: list[str]  # oldest first
    extra_ids: list[str]  # of the chats asked for by size
    workspaces: list[str]


class _Author:
    def __init__(self) -> None:
        self.random = random.Random(1)
        words = _WORDS.split()
        lines = (" ".join(self.random.choices(words, k=self.random.randint(5, 16))) for _ in range(20_000))
        self._prose = "\n".join(lines)
        self._code = "\n".join(f'    item_{n} = load("{words[n % 36]}", retries={n % 7})' for n in range(30_000))

    def id(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def _cut(self, source: str, mean: int) -> str:
        length = min(int(self.random.expovariate(1 / mean)) + 20, 12 * mean)
        start = self.random.randrange(len(source) - length)
        return source[start : start + length]

    def bubble(self, position: int, now_ms: int, workspace: str, opening: str) -> Row:
        """One in 25 is a prompt. Of the rest, a quarter are prose, an eighth thoughts, and the others tool calls."""
        is_prompt = position % 25 == 0
        row = rows.bubble(self.id(), 1 if is_prompt else 2, now_ms) | _EMPTY_FIELDS
        if is_prompt:
            text = (opening if position == 0 else "") + self._cut(self._prose, 300)
            return row | {"text": text, "richText": rows.rich_text(text), "modelInfo": {"modelName": "default"}}
        if position % 25 % 4 == 0:
            return row | {"text": self._cut(self._prose, 600)}
        if position % 25 % 8 == 1:
            return row | {"capabilityType": 30, "thinking": {"text": self._cut(self._prose, 1200), "signature": ""}}
        path, output = f"{workspace}/src/module_{position % 40}.py", self._cut(self._code, 11_400)
        if position % 2:
            call, result = rows.tool_call(self.id(), "read_file_v2", {"targetFile": path}), {"contents": output}
        else:
            call = rows.tool_call(self.id(), "run_terminal_command_v2", {"command": f"pytest {path}", "cwd": ""})
            result = {"output": output}
        return row | {
            "capabilityType": 15,
            "toolFormerData": call | {"status": "completed", "result": stringify(result)},
        }

    def ballast(self, workspace: str) -> Row:
        """What makes a real root big: the state of each file and code block, and a serialised graph."""
        blocks = {
            rows.uri(f"{workspace}/src/module_{n}.py")["external"]: {
                self.id(): {"status": "accepted", "languageId": "python", "diffId": self.id(), "version": version}
                for version in range(4)
            }
            for n in range(45)
        }
        return {"codeBlockData": blocks, "conversationState": "~" + self.random.randbytes(19_500).hex()}


def generate(
    user_dir: Path,
    scale: float = 1.0,
    workspaces: int = 40,
    layout: Layout = "F",
    extra: Sequence[int] = (),
    edits: bool = False,
) -> Profile:
    """`scale` multiplies the number of chats. `extra` adds a chat with each of those numbers of bubbles.

    With `edits`, one bubble in 25 is an edit with its whole text before and after, as Cursor 3 stores it.
    """
    author = _Author()
    folders = [f"/home/dev/project-{number}" for number in range(workspaces)]
    weights = [author.random.lognormvariate(0, 1) for _ in range(max(1, round(CHATS * scale)))]
    per_weight = BUBBLES * scale / sum(weights)
    sizes = [max(2, round(weight * per_weight)) for weight in weights]
    heads: list[tuple[str, Row]] = []
    with ScriptedCursor(user_dir, layout) as cursor:
        for (number, size), folder in zip(enumerate([*sizes, *extra]), itertools.cycle(folders)):
            with cursor.db.transaction():
                heads.append((folder, _write_chat(cursor, author, number, size, folder, edits)))
        with cursor.db.transaction():
            _write_lists(cursor, folders, heads)
    ids = [head["composerId"] for _, head in heads]
    return Profile(user_dir, cursor.db.path, ids[: len(sizes)], ids[len(sizes) :], folders)


def _write_chat(cursor: ScriptedCursor, author: _Author, number: int, size: int, folder: str, edits: bool) -> Row:
    chat_id, began = author.id(), _START_MS + number * 600_000
    order = []
    for position in range(size):
        row = author.bubble(position, began + position, folder, "" if number % 50 else f"{RARE_WORD} ")
        if edits and position % 25 == 23:
            row["toolFormerData"] = _write_edit(cursor, row["bubbleId"], folder)
        cursor.put(f"bubbleId:{chat_id}:{row['bubbleId']}", row)
        order.append({"bubbleId": row["bubbleId"], "type": row["type"], "grouping": {"isRenderable": True}})
    head = {"type": "head", "composerId": chat_id, "name": f"Task {number}", "createdAt": began}
    head |= {"lastUpdatedAt": began + size, "conversationCheckpointLastUpdatedAt": began + size, "isArchived": False}
    if cursor.layout != "C":
        head["workspaceIdentifier"] = rows.workspace_identifier(folder)
    root = rows.root(cursor.layout, chat_id, began, "default") | head | author.ballast(folder) | {"status": "completed"}
    if cursor.layout == "F":
        starts = range(0, size, _CHUNK)
        for index, start in enumerate(starts):
            cursor.put(f"composerConvHeaders:{chat_id}:{index:06}", order[start : start + _CHUNK])
        root["headerLog"] = {"count": size, "chunkSize": _CHUNK, "chunkCount": len(starts), "generation": "g1"}
    root["fullConversationHeadersOnly"] = [] if cursor.layout == "F" else order
    cursor.put(f"composerData:{chat_id}", root)
    return head


def _write_edit(cursor: ScriptedCursor, call_id: str, folder: str) -> Row:
    """Store a file of 100 lines before and after an edit, and return the call."""
    lines = [f"    value_{number} = load({call_id[:8]!r}, {number})\n" for number in range(100)]
    before, after = "".join(lines[:40] + lines[50:]), "".join(lines)
    for text in (before, after):
        cursor.put(rows.content_key(text), text)
    path = f"{folder}/src/module_{int(call_id[:4], 16) % 40}.py"
    result = {"beforeContentId": rows.content_key(before), "afterContentId": rows.content_key(after)}
    call = rows.tool_call(call_id, "edit_file_v2", {"relativeWorkspacePath": path})
    return call | {"status": "completed", "result": stringify(result)}


def add_edited_file(profile: Profile, file: Path, layout: Layout = "F") -> None:
    """Write a file of 2,000 lines, and add the 50 chats whose 100 edits made it. A person edits between the chats."""
    chance, numbers = random.Random(2), itertools.count()

    def make_lines(count: int) -> list[str]:
        return [f"    total_{n} = price(order, {n})\n" if n % 6 else "\n" for n in itertools.islice(numbers, count)]

    def change(places: int) -> str:
        for _ in range(places):
            at = chance.randrange(len(lines) - 5)
            lines[at : at + 5] = make_lines(5)
        return "".join(lines)

    lines = make_lines(2000)
    with ScriptedCursor(profile.user_dir, layout) as cursor, cursor.back_at(_START_MS / 1000), cursor.batch():
        for number in range(50):
            chat = cursor.new_chat(str(file.parent), f"Orders {number}")
            chat.prompt(f"Change the orders, part {number}")
            before = change(2)
            for places in (1, 3):
                after = change(places)
                chat.edit_file(str(file), before, after)
                before = after
            chat.finish()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(change(2))


def _write_lists(cursor: ScriptedCursor, folders: list[str], heads: list[tuple[str, Row]]) -> None:
    for folder in folders:
        database = cursor.workspace_db(folder)
        if cursor.layout == "C":
            listed = [head for place, head in heads if place == folder]
            database.put(WORKSPACE_LIST, {"allComposers": listed, "lastFocusedComposerIds": []}, "ItemTable")
        database.close()
    if cursor.layout == "D":
        cursor.put(GLOBAL_LIST, {"allComposers": [head for _, head in heads]}, "ItemTable")
    elif cursor.layout != "C":
        for _, head in heads:
            cursor.db.write("composerHeaders", rows.header_columns(head))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a Cursor profile like a heavy user's.")
    parser.add_argument("folder", type=Path, help="the User folder to create")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--workspaces", type=int, default=40)
    parser.add_argument("--layout", choices="CDEF", default="F")
    parser.add_argument("--edits", action="store_true", help="make one bubble in 25 an edit")
    given = parser.parse_args()
    if given.folder.exists() and any(given.folder.iterdir()):
        parser.error(f"{given.folder} is not empty; give a new folder")
    made = generate(given.folder, given.scale, given.workspaces, given.layout, edits=given.edits)
    print(f"{len(made.chat_ids)} chats, {made.database.stat().st_size / 1e6:.0f} MB in {made.user_dir}")
