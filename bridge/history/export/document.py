"""The JSON export's shape, apart from its messages. `python -m bridge.history.export.document` prints the schema."""

import json
from datetime import datetime
from typing import Any, Literal

import msgspec

from bridge.cursor.context.types import AttachedContext, FullMessage, JsonRecord, McpServer, Rule, Share

VERSION = "1.1.0"  # semver: a new key raises the minor number
# Exports of version 1.0.0 may lack these, so the schema does not require them.
_ADDED_KEYS = (("FullMessage", "parts"), ("Environment", "repository"), ("Environment", "branch"))

Format = Literal["json", "markdown", "md", "html"]  # `ExportOptions` spells md out
Part = Literal["content", "thinking", "tools", "diffs", "context", "rules"]


class SessionInfo(JsonRecord):
    """The chat as a whole.

    totalTokens adds up the messages' tokenCount. windowBreakdown is Cursor's own, as of the last message.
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
