"""The JSON export's shape, apart from its messages. `python -m bridge.export.document` prints the schema."""

import json
from datetime import datetime
from typing import Any, Literal

import msgspec

from bridge.cursor.context.types import Context, McpServer, Record, Rule, Share
from bridge.history.full_chat import OrderedMessage

VERSION = "1.0.0"
# Older exports lack these, so the schema does not require them.
_ADDED_KEYS = (("FullMessage", "parts"), ("Environment", "repository"), ("Environment", "branch"))

Format = Literal["json", "markdown", "md", "html"]  # `Options` spells md out
Part = Literal["content", "thinking", "tools", "diffs", "context", "rules"]


class SessionInfo(Record):
    """totalTokens adds up the messages' tokenCount. windowBreakdown is Cursor's own, as of the last message."""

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


class Environment(Record):
    """No chat records cursorVersion or os: they describe the machine that made the export."""

    cursor_version: str | None
    os: str
    workspace: str | None
    repository: str | None = None
    branch: str | None = None


class McpConfiguration(Record):
    servers: list[McpServer]


class Summary(Record):
    """Counts the whole chat, parts left out too, but no rejected change. A file counts once, by its net change."""

    files_modified: int
    files_created: int
    files_deleted: int
    total_lines_added: int
    total_lines_removed: int
    tool_calls_count: int
    web_searches_count: int


class Header(Record):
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
    context: Context
    summary: Summary


class Export(Header):
    """One Cursor chat with its context. null means not recorded, or left out as `omitted` says."""

    messages: list[OrderedMessage]


def schema() -> dict[str, Any]:
    published = msgspec.json.encode(msgspec.json.schema(Export)).replace(b"OrderedMessage", b"FullMessage")
    found = msgspec.json.decode(published)  # under the name that other schemas may already refer to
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
