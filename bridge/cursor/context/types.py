"""A message with all that Cursor recorded around it. Encoded as they are, these make up the JSON export.

Docstrings here become the published schema's descriptions. What was not recorded is None.
"""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from bridge.base.model import Role, ToolKind, ToolStatus

Source = Literal["chat", "disk"]
Basis = Literal["recorded", "estimated"]


class JsonRecord(Struct, rename="camel"):
    """A value whose JSON keys are in camelCase."""


class Selection(JsonRecord):
    """A range of lines, numbered from 1 and inclusive."""

    start: int
    end: int


class AttachedFile(JsonRecord):
    """An attached file.

    With source "disk", content is the file at the time of the export. note says why content is absent.
    """

    path: str
    content: str | None = None
    selection: Selection | None = None
    source: Source = "chat"
    note: str | None = None


class Folder(JsonRecord):
    """An attached folder, and the names in it."""

    path: str
    entries: list[str] = []


class Image(JsonRecord):
    """An attached image. Cursor keeps no image data in a chat."""

    path: str | None = None
    width: int | None = None
    height: int | None = None


class WebLink(JsonRecord):
    """A web page or a piece of documentation."""

    url: str | None = None
    title: str | None = None


class Commit(JsonRecord):
    """An attached git commit or diff."""

    sha: str | None = None
    message: str | None = None
    diff: str | None = None


class PullRequest(JsonRecord):
    """An attached pull request."""

    number: int | None = None
    title: str | None = None
    url: str | None = None
    body: str | None = None


class AttachedText(JsonRecord):
    """A quote, or a selection from a terminal."""

    text: str
    title: str | None = None


class AttachedContext(JsonRecord):
    """What the user attached."""

    files: list[AttachedFile] = []
    folders: list[Folder] = []
    images: list[Image] = []
    web_links: list[WebLink] = []
    git_commits: list[Commit] = []
    pull_requests: list[PullRequest] = []
    terminal_selections: list[AttachedText] = []
    quotes: list[AttachedText] = []
    docs: list[WebLink] = []


class MessageContext(AttachedContext):
    """What was sent with one message. rules and mcpServers name entries of the export's own lists."""

    rules: list[str] = []
    mcp_servers: list[str] = []


class AttachmentLabel(JsonRecord):
    """The type and name of one item of a message's context."""

    type: Literal["file", "folder", "image", "link", "commit", "pullRequest", "terminal", "quote", "doc"]
    name: str


class Rule(JsonRecord):
    """A project's or a user's rule for the agent.

    appliedAt is when the chat first recorded the rule. With source "disk", content is today's text.
    """

    path: str
    content: str | None = None
    applied_at: datetime | None = None
    scope: Literal["project", "user"] = "project"
    source: Source = "chat"
    note: str | None = None


class McpServer(JsonRecord):
    """An MCP server.

    With source "disk", it is in today's settings. enabled is null for a server known only from the chat.
    """

    id: str
    name: str
    enabled: bool | None = None
    tools: list[str] = []
    source: Source = "chat"


class Model(JsonRecord):
    """A language model. The name "default" is Cursor's Auto. provider follows from the name, where it can."""

    name: str
    provider: str | None = None


class Thought(JsonRecord):
    """One piece of the agent's thinking. duration is in milliseconds."""

    text: str
    duration: int | None = None


class FullToolCall(JsonRecord):
    """A tool call. Durations are in milliseconds; estimatedDuration is the time until the agent's next step.

    text is a plan, question or to-do list as Markdown.
    """

    id: str
    tool: str
    kind: ToolKind
    status: ToolStatus
    subject: str = ""
    server: str | None = None
    input: dict[str, Any] = {}
    output: str | None = None
    error: str | None = None
    files: list[str] = []
    duration: int | None = None
    estimated_duration: int | None = None
    subagent_id: str | None = None
    text: str | None = None


class CodeChange(JsonRecord):
    """A change to one file. diff is unified, and note says why it is absent or approximate."""

    file: str
    type: Literal["create", "edit", "delete"]
    diff: str | None = None
    accepted: bool | None = None
    lines_added: int | None = None
    lines_removed: int | None = None
    tool_call_id: str | None = None
    note: str | None = None


class WebSearch(JsonRecord):
    """A search of the web, and the pages that it found."""

    query: str | None = None
    results: list[WebLink] = []


class TokenCount(JsonRecord):
    """The tokens sent to the model and received from it."""

    input: int
    output: int


class ContextWindow(JsonRecord):
    """How full the model's context window was, in tokens. A gauge, not a sum."""

    used: int
    limit: int | None
    basis: Basis


class Share(JsonRecord):
    """The tokens that one kind of content takes up."""

    label: str
    tokens: int


class Content(JsonRecord):
    """A message's words.

    text is empty where the agent only thought or used tools. richText is null where text had a secret.
    """

    text: str | None = None
    rich_text: str | None = None


class PartRef(JsonRecord):
    """A pointer to one part of a message. index is a place in its toolCalls or codeChanges, and null for its text.

    For thinking it is a place among all the chat's thoughts, since a later message's thinking may hold the thought.
    """

    type: Literal["thinking", "text", "toolCall", "codeChange"]
    index: int | None = None


class FullMessage(JsonRecord):
    """A message with all that Cursor recorded around it.

    The parts of all messages, one after another, are the chat in its recorded order. Version 1.0.0 may lack them.
    summarized marks where Cursor replaced the earlier conversation with a summary.
    """

    id: str
    type: Role
    timestamp: datetime | None
    content: Content
    attachments: list[AttachmentLabel] = []
    context: MessageContext | None = None
    model: Model | None = None
    thinking: list[Thought] = []
    tool_calls: list[FullToolCall] = []
    code_changes: list[CodeChange] = []
    web_searches: list[WebSearch] = []
    token_count: TokenCount | None = None
    context_window: ContextWindow | None = None
    checkpoint_id: str | None = None
    checkpoint_files: list[str] = []
    error: str | None = None
    summarized: bool = False
    corrupted: bool = False
    parts: list[PartRef] = []
