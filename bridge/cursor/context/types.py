"""A message with all that Cursor recorded around it. Encoded as they are, these make up the JSON export.

Docstrings here become the published schema's descriptions. What was not recorded is None.
"""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from bridge.model import Role, ToolKind, ToolStatus

Source = Literal["chat", "disk"]
Basis = Literal["recorded", "estimated"]


class Record(Struct, rename="camel"):
    pass


class Selection(Record):
    """Line numbers, from 1 and inclusive."""

    start: int
    end: int


class File(Record):
    """With source "disk", content is the file at the time of the export. note says why content is absent."""

    path: str
    content: str | None = None
    selection: Selection | None = None
    source: Source = "chat"
    note: str | None = None


class Folder(Record):
    path: str
    entries: list[str] = []


class Image(Record):
    """Cursor keeps no image data in a chat."""

    path: str | None = None
    width: int | None = None
    height: int | None = None


class Link(Record):
    url: str | None = None
    title: str | None = None


class Commit(Record):
    sha: str | None = None
    message: str | None = None
    diff: str | None = None


class PullRequest(Record):
    number: int | None = None
    title: str | None = None
    url: str | None = None
    body: str | None = None


class Excerpt(Record):
    text: str
    title: str | None = None


class Context(Record):
    """What the user attached."""

    files: list[File] = []
    folders: list[Folder] = []
    images: list[Image] = []
    web_links: list[Link] = []
    git_commits: list[Commit] = []
    pull_requests: list[PullRequest] = []
    terminal_selections: list[Excerpt] = []
    quotes: list[Excerpt] = []
    docs: list[Link] = []


class MessageContext(Context):
    """What was sent with one message. rules and mcpServers name entries of the export's own lists."""

    rules: list[str] = []
    mcp_servers: list[str] = []


class Attachment(Record):
    """One line for each item of a message's context."""

    type: Literal["file", "folder", "image", "link", "commit", "pullRequest", "terminal", "quote", "doc"]
    name: str


class Rule(Record):
    """appliedAt is when the chat first recorded the rule. With source "disk", content is today's text."""

    path: str
    content: str | None = None
    applied_at: datetime | None = None
    scope: Literal["project", "user"] = "project"
    source: Source = "chat"
    note: str | None = None


class McpServer(Record):
    """With source "disk", it is in today's settings. enabled is null for a server known only from the chat."""

    id: str
    name: str
    enabled: bool | None = None
    tools: list[str] = []
    source: Source = "chat"


class Model(Record):
    """The name "default" is Cursor's Auto. provider follows from the name, where it can."""

    name: str
    provider: str | None = None


class Thought(Record):
    """duration is in milliseconds."""

    text: str
    duration: int | None = None


class Call(Record):
    """Durations are in milliseconds; estimatedDuration is the time until the agent's next step.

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


class CodeChange(Record):
    """diff is unified. note says why it is absent or approximate."""

    file: str
    type: Literal["create", "edit", "delete"]
    diff: str | None = None
    accepted: bool | None = None
    lines_added: int | None = None
    lines_removed: int | None = None
    tool_call_id: str | None = None
    note: str | None = None


class WebSearch(Record):
    query: str | None = None
    results: list[Link] = []


class TokenCount(Record):
    input: int
    output: int


class Window(Record):
    """How full the model's context window was, in tokens. A gauge, not a sum."""

    used: int
    limit: int | None
    basis: Basis


class Share(Record):
    label: str
    tokens: int


class Content(Record):
    """text is empty where the agent only thought or used tools. richText is null where text had a secret."""

    text: str | None = None
    rich_text: str | None = None


class FullMessage(Record):
    """summarized marks where Cursor replaced the earlier conversation with a summary."""

    id: str
    type: Role
    timestamp: datetime | None
    content: Content
    attachments: list[Attachment] = []
    context: MessageContext | None = None
    model: Model | None = None
    thinking: list[Thought] = []
    tool_calls: list[Call] = []
    code_changes: list[CodeChange] = []
    web_searches: list[WebSearch] = []
    token_count: TokenCount | None = None
    context_window: Window | None = None
    checkpoint_id: str | None = None
    checkpoint_files: list[str] = []
    error: str | None = None
    summarized: bool = False
    corrupted: bool = False
