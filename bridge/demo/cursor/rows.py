"""The shapes of Cursor's rows, as plain functions."""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal
from urllib.parse import quote, unquote, urlsplit

from bridge.demo.cursor.disk import stringify

Row = dict[str, Any]
Layout = Literal["C", "D", "E", "F"]

USER, ASSISTANT = 1, 2
TOOL_CAPABILITY, THINKING_CAPABILITY = 15, 30
ROOT_VERSIONS = {"C": 13, "D": 16, "E": 17, "F": 18}
TOOL_NUMBERS = {
    "semantic_search_full": 9,
    "delete_file": 11,
    "run_terminal_cmd": 15,
    "run_terminal_command_v2": 15,
    "web_search": 18,
    "read_lints": 30,
    "todo_write": 35,
    "edit_file_v2": 38,
    "list_dir_v2": 39,
    "read_file_v2": 40,
    "ripgrep_raw_search": 41,
    "glob_file_search": 42,
    "create_plan": 43,
    "task_v2": 48,
    "call_mcp_tool": 49,
    "ask_question": 51,
    "web_fetch": 57,
}
MCP_TOOL_NUMBER = 19
# What a chat's list entry repeats from its root.
LISTED_FIELDS = (
    "composerId",
    "name",
    "subtitle",
    "createdAt",
    "lastUpdatedAt",
    "conversationCheckpointLastUpdatedAt",
    "unifiedMode",
    "forceMode",
    "isDraft",
    "unfinishedRunAt",
    "totalLinesAdded",
    "totalLinesRemoved",
    "filesChangedCount",
    "subagentInfo",
)
# Planted where Cursor keeps its secrets, so that a test can look for it in whatever we put out.
SECRET = "U0NSSVBURUQtQ1VSU09SLVNFQ1JFVA"


def uri(location: str) -> Row:
    """VS Code's object for a POSIX path, a Windows path or a URI."""
    if "://" in location:
        parts = urlsplit(location)
        remote = {"authority": unquote(parts.netloc)} if parts.netloc else {}
        return {"$mid": 1, "external": location, "path": unquote(parts.path), "scheme": parts.scheme, **remote}
    path = "/" + location.replace("\\", "/") if location[1:2] == ":" else location
    return {"$mid": 1, "fsPath": location, "external": f"file://{quote(path)}", "path": path, "scheme": "file"}


def workspace_id(workspace: str | None) -> str:
    """Return the name of a workspace's folder under `workspaceStorage`."""
    return hashlib.md5(workspace.encode(), usedforsecurity=False).hexdigest() if workspace else "empty-window"


def workspace_identifier(workspace: str | None) -> Row:
    """Return the object by which a chat names its workspace."""
    return {"id": workspace_id(workspace), **({"uri": uri(workspace)} if workspace else {})}


def content_key(text: str) -> str:
    """Return the key under which a version of a file is stored."""
    return f"composer.content.{hashlib.sha256(text.encode()).hexdigest()}"


def rich_text(text: str) -> str:
    """Return text as the input box's Lexical document."""
    paragraphs = [
        {"children": [{"text": line, "type": "text", "version": 1}] if line else [], "type": "paragraph", "version": 1}
        for line in text.split("\n")
    ]
    return stringify({"root": {"children": paragraphs, "type": "root", "version": 1}})


def context(files: Sequence[str] = (), rules: Sequence[str] = ()) -> Row:
    """Return a prompt's `context`, with those files and rules attached."""
    return {
        "cursorRules": [{"filename": rule} for rule in rules],
        "fileSelections": [{"uri": uri(file)} for file in files],
        "folderSelections": [],
        "selectedImages": [],
        "selections": [],
        "terminalSelections": [],
    }


def root(layout: Layout, chat_id: str, now_ms: int, model: str) -> Row:
    """Return a new chat's root in that layout."""
    return {
        "_v": ROOT_VERSIONS[layout],
        "composerId": chat_id,
        "createdAt": now_ms,
        "status": "none",
        "isAgentic": True,
        "isDraft": False,
        "unifiedMode": "agent",
        "forceMode": "edit",
        "modelConfig": {"modelName": model, "maxMode": False},
        "text": "",
        "richText": rich_text(""),
        "context": context(),
        "conversationMap": {},
        "conversationState": "~",
        "generatingBubbleIds": [],
        "subagentComposerIds": [],
        "todos": [],
        "queueItems": [],
        "usageData": {},
        "newlyCreatedFiles": [],
        "originalFileStates": {},
        "totalLinesAdded": 0,
        "totalLinesRemoved": 0,
        "filesChangedCount": 0,
        "blobEncryptionKey": SECRET,
        "speculativeSummarizationEncryptionKey": SECRET,
    }


def bubble(bubble_id: str, kind: int, now_ms: int) -> Row:
    """Return an empty bubble's row."""
    created = datetime.fromtimestamp(now_ms / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {
        "_v": 3,
        "bubbleId": bubble_id,
        "type": kind,
        "createdAt": created,
        "text": "",
        "conversationState": "~",
        "unifiedMode": 2,
        "tokenCount": {"inputTokens": 0, "outputTokens": 0},
        "allThinkingBlocks": [],
        "toolResults": [],
        "codeBlocks": [],
        "images": [],
    }


def tool_call(call_id: str, name: str, params: Mapping[str, Any]) -> Row:
    """Return the `toolFormerData` of a call that has just started."""
    return {
        "tool": TOOL_NUMBERS.get(name, MCP_TOOL_NUMBER),
        "toolIndex": 0,
        "modelCallId": "",
        "toolCallId": call_id,
        "status": "loading",
        "name": name,
        "rawArgs": "",
        "params": stringify(params),
    }


def header_columns(head: Row) -> Row:
    """Return a list entry as a row of the `composerHeaders` table."""
    return {
        "composerId": head["composerId"],
        "workspaceId": head.get("workspaceIdentifier", {}).get("id"),
        "createdAt": head.get("createdAt"),
        "lastUpdatedAt": head.get("lastUpdatedAt"),
        "isArchived": int(head.get("isArchived", False)),
        "isSubagent": int("subagentInfo" in head),
        "recency": head.get("lastUpdatedAt", head.get("createdAt")),
        "checkpointAt": head.get("conversationCheckpointLastUpdatedAt"),
        "value": stringify(head),
    }
