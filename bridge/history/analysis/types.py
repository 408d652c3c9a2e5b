"""What an analysis finds. Recorded figures and estimates never share a field without a `basis` beside them."""

from collections.abc import Sequence
from datetime import datetime

from bridge.cursor.context.types import Basis, Record, Share, TokenCount


class ToolStats(Record):
    """Times are sums, in milliseconds. A call that has no recorded time counts until the agent's next step."""

    name: str
    calls: int = 0
    failures: int = 0
    recorded_ms: int | None = None
    estimated_ms: int | None = None
    untimed_calls: int = 0  # in neither sum

    @property
    def partial_note(self) -> str:
        """What to say beside the times when they leave some calls out. Else empty."""
        timed = self.calls - self.untimed_calls
        return f"partial: {timed:,} of {self.calls:,} calls" if timed and self.untimed_calls else ""


class RepeatedCall(Record):
    session_id: str
    tool: str
    subject: str
    count: int


class ToolUsage(Record):
    calls: int
    failures: int
    by_tool: list[ToolStats]
    by_server: list[ToolStats]
    unused_servers: list[str]  # enabled, and never called
    repeated_calls: list[RepeatedCall]


class Reading(Record):
    session_id: str
    message_index: int
    timestamp: datetime | None
    tokens: int
    basis: Basis


class FileCount(Record):
    path: str
    count: int


class ContextUsage(Record):
    recorded_tokens: TokenCount | None
    limit: int | None  # the largest window recorded
    timeline: list[Reading]  # the window after each message of one chat, or at the end of each of several
    recorded_window: list[Share]  # Cursor's own breakdown at the last message, averaged over chats
    estimated_conversation: list[Share]  # all the text, at four characters a token
    unused_attachments: list[FileCount]  # count: chats
    discovered_files: list[FileCount]  # count: chats
    reread_files: list[FileCount]  # count: reads, in the chats that read it more than once
    summaries: list[Reading]


class Analysis(Record):
    session_count: int
    message_count: int
    prompt_count: int
    models: dict[str, int]  # prompts by model
    files_changed: int  # by each chat's net change, so not a file that a chat made and deleted again
    lines_added: int
    lines_removed: int
    tool_usage: ToolUsage
    context_usage: ContextUsage


def grouped(timeline: Sequence[Reading], most: int) -> list[Sequence[Reading]]:
    """Neighbouring readings together, to fit a chart that has room for `most`."""
    count = min(most, len(timeline))
    return [timeline[at * len(timeline) // count : (at + 1) * len(timeline) // count] for at in range(count)]
