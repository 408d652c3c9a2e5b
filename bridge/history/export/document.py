"""An export's header: its shape, and how it is gathered from a chat.

`python -m bridge.history.export.document` prints the JSON export's schema.
"""

import json
import platform
from collections import Counter
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any

import msgspec

from bridge.cursor.context.chat import ChatContext
from bridge.cursor.context.config import cursor_version, read_text
from bridge.cursor.context.types import AttachedContext, AttachedFile, FullMessage, JsonRecord, McpServer, Rule, Share
from bridge.cursor.decoding import in_workspace
from bridge.history.export.options import ExportOptions, Part
from bridge.history.export.scrub import Scrubber
from bridge.history.full_chat import ChangedFiles, FullChat, RecordedTokens
from bridge.history.sessions import describe_worktree

VERSION = "1.1.0"  # semver: a new key raises the minor number
# Exports of version 1.0.0 may lack these, so the schema does not require them.
_ADDED_KEYS = (
    ("SessionInfo", "isDeleted"),
    ("SessionInfo", "agent"),
    ("FullMessage", "parts"),
    ("Environment", "repository"),
    ("Environment", "branch"),
)


class SessionInfo(JsonRecord):
    """The chat as a whole.

    totalTokens adds up the messages' tokenCount. windowBreakdown is Cursor's own, as of the last message.
    isDeleted is true if Cursor has lost the chat, and it was read from the backup.
    agent names the agent that the bridge ran, and is null for a chat of Cursor's editor or terminal.
    """

    id: str
    name: str | None
    created_at: datetime | None
    last_updated_at: datetime | None
    message_count: int
    total_tokens: int | None
    models: list[str]
    parent_id: str | None
    subagent_ids: list[str]
    window_breakdown: list[Share]
    is_deleted: bool = False
    agent: str | None = None


class Environment(JsonRecord):
    """Where the chat ran. No chat records cursorVersion or os: they describe the machine that made the export."""

    cursor_version: str | None
    os: str
    workspace: str | None
    repository: str | None = None
    branch: str | None = None


class McpConfiguration(JsonRecord):
    """The MCP servers that the chat used, and those that are configured today."""

    servers: list[McpServer]


class ExportSummary(JsonRecord):
    """What the chat did, in numbers.

    Counts the whole chat, parts left out too, but no rejected change. A file counts once, by its net change.
    """

    files_modified: int
    files_created: int
    files_deleted: int
    total_lines_added: int
    total_lines_removed: int
    tool_calls_count: int
    web_searches_count: int


class ExportHeader(JsonRecord):
    """All of an export but its messages."""

    version: str
    exported_at: datetime
    exported_by: str
    redacted: bool
    anonymized: bool
    omitted: list[Part]
    session: SessionInfo
    environment: Environment
    mcp_configuration: McpConfiguration
    cursor_rules: list[Rule]
    context: AttachedContext
    summary: ExportSummary


class Export(ExportHeader):
    """One Cursor chat with its context. null means not recorded, or left out as `omitted` says."""

    messages: list[FullMessage]


MAX_ATTACHED_TEXT = 8_000_000  # characters of attached files in the header


class Totals:
    """A chat's running totals: tokens, models, subagents, calls and changes."""

    def __init__(self, workspace: str | None) -> None:
        self.tokens = RecordedTokens()
        self.models: dict[str, None] = {}
        self.subagent_ids: list[str] = []
        self._files = ChangedFiles(workspace)
        self._added = self._removed = self._calls = self._searches = 0

    def add(self, index: int, message: FullMessage) -> None:
        """Add a message to the totals."""
        self.tokens.add(index, message)
        if message.model:
            self.models[message.model.name] = None
        self._calls += len(message.tool_calls)
        self._searches += len(message.web_searches)
        self.subagent_ids += [call.subagent_id for call in message.tool_calls if call.subagent_id]
        for change in message.code_changes:
            if change.accepted is not False:
                self._files.add(change)
                self._added += change.lines_added or 0
                self._removed += change.lines_removed or 0

    def summary(self) -> ExportSummary:
        """Return the totals as the export's summary."""
        counts = Counter(self._files.net_changes().values())
        modified, created, deleted = counts["edited"], counts["created"], counts["deleted"]
        return ExportSummary(modified, created, deleted, self._added, self._removed, self._calls, self._searches)


class AttachmentCollector:
    """Collects each of a chat's attachments once. A file whose text the chat did not keep is read from today's disk."""

    def __init__(self, workspace: str | None, scrub: Scrubber) -> None:
        self.context = AttachedContext()
        self.firsts: list[int] = []  # for each file, the message that first attached it
        self._workspace = workspace
        self._scrub = scrub
        self._seen: set[object] = set()
        self._budget_left = MAX_ATTACHED_TEXT

    def add(self, index: int, context: AttachedContext, paths: list[str]) -> None:
        """Add a message's attachments. `context` is scrubbed already, and `paths` are its files' real ones."""
        for file, path in zip(context.files, paths, strict=True):
            if self._is_new((path, repr(file.selection))):
                self.firsts.append(index)
                self.context.files.append(self._with_content(file, path))
        for kind in AttachedContext.__struct_fields__:
            if kind == "files":
                continue
            for item in getattr(context, kind):
                if self._is_new((kind, hash(msgspec.json.encode(item)))):
                    getattr(self.context, kind).append(item)

    def _is_new(self, key: object) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _with_content(self, file: AttachedFile, path: str) -> AttachedFile:
        if self._budget_left <= 0:
            return AttachedFile(file.path, None, file.selection, note="too many files to list their text here")
        if file.content is None:
            is_remote = "://" in (self._workspace or "")
            text, note = (None, "on another machine") if is_remote else read_text(in_workspace(path, self._workspace))
            text = text and self._scrub(text)  # before it is cut, which could part a secret from its name
            if text and file.selection:
                text = "\n".join(text.split("\n")[file.selection.start - 1 : file.selection.end])
            file = AttachedFile(file.path, text, file.selection, "disk", note)
        self._budget_left -= len(file.content or "")
        return file


def make_header(
    chat: FullChat, context: ChatContext, options: ExportOptions, totals: Totals, message_count: int
) -> ExportHeader:
    """Return the header of a chat whose messages have all been read, not yet scrubbed and without attachments."""
    head, tokens = chat.head, totals.tokens.total
    session = SessionInfo(
        id=head.id,
        name=head.name,
        created_at=chat.moment(head.created_at),
        last_updated_at=chat.moment(max(head.updated_at or 0, head.active_at or 0)),
        message_count=message_count,
        total_tokens=tokens.input + tokens.output if tokens else None,
        models=list(totals.models),
        parent_id=head.parent_id,
        subagent_ids=list(dict.fromkeys([*context.subagent_ids, *totals.subagent_ids])),
        window_breakdown=context.breakdown,
        is_deleted=chat.stored.is_deleted,
        agent=head.agent or None,
    )
    system = "macOS" if platform.system() == "Darwin" else platform.system()
    return ExportHeader(
        version=VERSION,
        exported_at=datetime.now(UTC).replace(microsecond=0),
        exported_by=_program_version(),
        redacted=options.redact,
        anonymized=options.anonymize_paths,
        omitted=sorted(options.omit),
        session=session,
        environment=Environment(cursor_version(), system, head.workspace, *describe_worktree(head)),
        mcp_configuration=McpConfiguration([] if "context" in options.omit else context.servers()),
        cursor_rules=[] if "rules" in options.omit else chat.list_rules(context),
        context=AttachedContext(),
        summary=totals.summary(),
    )


@cache
def _program_version() -> str:
    try:
        return f"cursor-bridge {metadata.version('cursor-discord-bridge')}"
    except metadata.PackageNotFoundError:  # run from a checkout
        return "cursor-bridge"


def schema() -> dict[str, Any]:
    """Return the JSON Schema of the export, which exports of earlier 1.x versions also fit."""
    found = msgspec.json.schema(Export)
    for shape in found["$defs"].values():
        shape["required"] = list(shape["properties"])  # every key is always written
        for field in shape["properties"].values():
            field.pop("default", None)
    for name, key in _ADDED_KEYS:
        found["$defs"][name]["required"].remove(key)
    root = found["$defs"].pop("Export")
    root["properties"]["version"]["pattern"] = r"^1\.\d+\.\d+$"
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": found["$defs"]}


if __name__ == "__main__":
    print(json.dumps(schema(), indent=2))
