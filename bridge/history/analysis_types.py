"""What an analysis finds. Recorded figures and estimates never share a field without a `basis` beside them."""

from collections.abc import Sequence
from datetime import datetime

from bridge.cursor.context.types import Basis, JsonRecord, Share, TokenCount


class ToolStats(JsonRecord):
    """The calls of one tool or MCP server.

    Times are sums, in milliseconds. A call that has no recorded time counts until the agent's next step.
    """

    name: str
    calls: int = 0
    failures: int = 0
    recorded_ms: int | None = None
    estimated_ms: int | None = None
    untimed_calls: int = 0  # in neither sum

    @property
    def partial_note(self) -> str:
        """A note to show beside the times if they leave some calls out, or else ""."""
        timed = self.calls - self.untimed_calls
        return f"partial: {timed:,} of {self.calls:,} calls" if timed and self.untimed_calls else ""


class RepeatedCall(JsonRecord):
    """A call that one chat made more than once with the same arguments."""

    session_id: str
    tool: str
    subject: str
    count: int


class ToolUsage(JsonRecord):
    """How the agent used its tools."""

    calls: int
    failures: int
    by_tool: list[ToolStats]
    by_server: list[ToolStats]
    unused_servers: list[str]  # enabled, and never called
    repeated_calls: list[RepeatedCall]


class WindowReading(JsonRecord):
    """How full the context window was after one message."""

    session_id: str
    message_index: int
    timestamp: datetime | None
    tokens: int
    basis: Basis


class FileCount(JsonRecord):
    """A file, and how often something happened to it."""

    path: str
    count: int


class ContextUsage(JsonRecord):
    """What filled the context window, and which files were worth their place in it."""

    recorded_tokens: TokenCount | None
    limit: int | None  # the largest window recorded
    timeline: list[WindowReading]  # the window after each message of one chat, or at the end of each of several
    recorded_window: list[Share]  # Cursor's own breakdown at the last message, averaged over chats
    estimated_conversation: list[Share]  # all the text, at four characters a token
    unused_attachments: list[FileCount]  # count: chats
    discovered_files: list[FileCount]  # count: chats
    reread_files: list[FileCount]  # count: reads, in the chats that read it more than once
    summaries: list[WindowReading]


class Analysis(JsonRecord):
    """The totals of one chat or several."""

    session_count: int
    message_count: int
    prompt_count: int
    models: dict[str, int]  # prompts by model
    files_changed: int  # by each chat's net change, so not a file that a chat made and deleted again
    lines_added: int
    lines_removed: int
    tool_usage: ToolUsage
    context_usage: ContextUsage


def group_readings(timeline: Sequence[WindowReading], limit: int) -> list[Sequence[WindowReading]]:
    """Split the readings into at most `limit` runs of neighbours, to fit a chart."""
    count = min(limit, len(timeline))
    return [timeline[at * len(timeline) // count : (at + 1) * len(timeline) // count] for at in range(count)]
