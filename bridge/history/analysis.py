"""Adds up how agents used their tools and their context, keeping recorded figures and estimates apart."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime

import msgspec

from bridge.base.head import ChatHead
from bridge.base.usage import Usage, format_cost, format_percent
from bridge.cursor.context.types import Basis, FullMessage, FullToolCall, JsonRecord, McpServer, Share, TokenCount
from bridge.cursor.decoding import in_workspace
from bridge.errors import DatabaseNotFoundError, DatabaseUnreadableError
from bridge.history.export.text import counted
from bridge.history.full_chat import ChangedFiles, FullChat, RecordedTokens, TokenCoverage, estimate_tokens, open_chat
from bridge.history.types import LibraryConfig

log = logging.getLogger(__name__)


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
    limit: int | None  # the window's size at that message


class FileCount(JsonRecord):
    """A file, and how often something happened to it."""

    path: str
    count: int


class ReportedUsage(JsonRecord):
    """What the agents themselves reported of their context and cost. Nothing in it is estimated."""

    percent: float | None = None  # of the context window at the chat's end; None for several chats, like the next two
    tokens: int | None = None
    limit: int | None = None
    cost: dict[str, float] = msgspec.field(default_factory=dict)  # by currency
    costed_chats: int = 0
    chats: int = 0
    is_lower_bound: bool = False  # an agent's running total has fallen, so that some spending went uncounted

    def add(self, usage: Usage) -> None:
        """Add one chat's last figures."""
        self.chats += 1
        window = usage if self.chats == 1 else Usage()
        self.percent, self.tokens, self.limit = window.percent, window.tokens, window.limit
        if usage.cost:
            self.cost[usage.currency] = self.cost.get(usage.currency, 0) + usage.cost
            self.costed_chats += 1
            self.is_lower_bound |= usage.is_cost_partial

    def describe_context(self) -> str:
        """Return how full the context is, as in "4% full, 8,671 of 200,000 tokens", or "" if that is not reported."""
        parts = []
        if self.percent is not None:
            parts.append(f"{format_percent(self.percent)} full")
        if self.tokens:
            parts.append(f"{self.tokens:,} of {self.limit:,} tokens" if self.limit else f"{self.tokens:,} tokens")
        return ", ".join(parts)

    def describe_cost(self) -> str:
        """Return the cost, with a note if it leaves some chats out, or "" if none is reported."""
        total = " and ".join(format_cost(amount, currency) for currency, amount in self.cost.items())
        if self.is_lower_bound:
            total = f"at least {total}"
        if 0 < self.costed_chats < self.chats:
            return f"{total}, partial: {self.costed_chats:,} of {self.chats:,} chats"
        return total


class ContextUsage(JsonRecord):
    """What filled the context window, and which files were worth their place in it."""

    recorded_tokens: TokenCount | None
    token_coverage: TokenCoverage
    peak: WindowReading | None  # the reading with the most tokens
    limit: int | None  # the window's size at the peak
    chat_peaks: list[WindowReading]  # each chat's own peak, the highest first
    timeline: list[WindowReading]  # the window after each message of one chat, or at the end of each of several
    recorded_window: list[Share]  # Cursor's own breakdown at the last message, averaged over chats
    estimated_conversation: list[Share]  # all the text, at four characters a token
    unused_attachments: list[FileCount]  # count: chats
    discovered_files: list[FileCount]  # count: chats
    reread_files: list[FileCount]  # count: reads, in the chats that read it more than once
    summaries: list[WindowReading]
    reported: ReportedUsage


class Analysis(JsonRecord):
    """The totals of one chat or several. A subagent's chat counts as any other does."""

    session_count: int
    subagent_count: int  # how many of those chats are subagents'
    message_count: int
    prompt_count: int
    models: dict[str, int]  # prompts by model
    files_changed: int  # by each chat's net change, so not a file that a chat made and deleted again
    lines_added: int
    lines_removed: int
    tool_usage: ToolUsage
    context_usage: ContextUsage

    @property
    def scope(self) -> str:
        """What was added up, as in "3 chats and 1 subagent"."""
        counts = {"chat": self.session_count - self.subagent_count, "subagent": self.subagent_count}
        return " and ".join(counted(count, noun) for noun, count in counts.items() if count) or "0 chats"


def group_readings(timeline: Sequence[WindowReading], limit: int) -> list[Sequence[WindowReading]]:
    """Split the readings into at most `limit` runs of neighbours, to fit a chart."""
    count = min(limit, len(timeline))
    return [timeline[at * len(timeline) // count : (at + 1) * len(timeline) // count] for at in range(count)]


MAX_LISTED = 100  # entries in each list of files or repeats
# The model rewords these each time, so they would hide a repeat.
_COMMENTS = frozenset({"explanation", "description", "commandDescription", "toolCallId"})


class AnalysisBuilder:
    """The running totals from which an `Analysis` is made."""

    def __init__(self) -> None:
        self._chats = self._subagents = self._messages = self._prompts = self._added = self._removed = 0
        self._models: Counter[str] = Counter()
        self._has_turns_model = False
        self._changed: set[str] = set()
        self._tools: dict[str, ToolStats] = {}
        self._servers: dict[str, ToolStats] = {}
        self._enabled: set[str] = set()
        self._repeats: list[RepeatedCall] = []
        self._tokens = RecordedTokens()
        self._peaks: list[WindowReading] = []
        self.reported = ReportedUsage()
        self._readings: list[WindowReading] = []
        self._last_readings: list[WindowReading] = []
        self._summaries: list[WindowReading] = []
        self._breakdowns: list[Sequence[Share]] = []
        self._text: Counter[str] = Counter()
        self._unused: Counter[str] = Counter()
        self._discovered: Counter[str] = Counter()
        self._reread: Counter[str] = Counter()

    def add_chat(self, head: ChatHead, messages: Iterable[FullMessage]) -> None:
        """Add one chat's messages to the totals."""
        files, changed = _FileUsage(head.workspace), ChangedFiles(head.workspace)
        repeats: dict[int, RepeatedCall] = {}
        self._readings, self._has_turns_model = [], False
        for index, message in enumerate(messages):
            self._count(message, changed)
            self._tokens.add(index, message)
            self._record_window(head.id, index, message)
            files.add(message)
            for call in message.tool_calls:
                _add_call(self._tools, call.tool, call)
                if call.server:
                    _add_call(self._servers, call.server, call)
                # Cursor 3 keeps only the path of an edit, so two edits look alike when they are not.
                if call.kind not in ("edit", "todo") and call.input:
                    repeat = RepeatedCall(head.id, call.tool, call.subject[:300], 0)
                    repeats.setdefault(_hash_call(call), repeat).count += 1
        self._chats += 1
        self._subagents += head.is_subagent
        if self._readings:
            self._peaks.append(max(self._readings, key=_height))
        self._changed.update(changed.net_changes())
        self._last_readings += self._readings[-1:]
        self._repeats += [repeat for repeat in repeats.values() if repeat.count > 1]
        self._unused.update(list(files.unused))
        self._discovered.update(list(files.discovered))
        self._reread.update({path: count for path, count in files.reads.items() if count > 1})

    def add_environment(self, servers: Iterable[McpServer], breakdown: Sequence[Share]) -> None:
        """Add one chat's MCP servers, and Cursor's breakdown of its context window."""
        self._enabled.update(server.name for server in servers if server.enabled is not False)
        if breakdown:
            self._breakdowns.append(breakdown)

    def _count(self, message: FullMessage, changed: ChangedFiles) -> None:
        self._messages += 1
        self._text.update(estimate_tokens(message))
        if message.type == "user":
            self._prompts += 1
            self._has_turns_model = False
        if message.model and not self._has_turns_model:  # the CLI and layout A name it only on the reply
            self._models[message.model.name] += 1
            self._has_turns_model = True
        for change in message.code_changes:
            if change.accepted is not False:
                changed.add(change)
                self._added += change.lines_added or 0
                self._removed += change.lines_removed or 0

    def _record_window(self, chat_id: str, index: int, message: FullMessage) -> None:
        if window := message.context_window:
            self._readings.append(
                WindowReading(chat_id, index, message.timestamp, window.used, window.basis, window.limit)
            )
            if message.summarized:
                self._summaries.append(self._readings[-1])

    def result(self) -> Analysis:
        """Return the analysis of all that has been added."""
        breakdown: Counter[str] = Counter()
        for shares in self._breakdowns:
            breakdown.update({share.label: share.tokens for share in shares})
        by_time = sorted(self._last_readings, key=lambda last: last.timestamp.timestamp() if last.timestamp else 0)
        tools = ToolUsage(
            calls=sum(stats.calls for stats in self._tools.values()),
            failures=sum(stats.failures for stats in self._tools.values()),
            by_tool=_busiest(self._tools),
            by_server=_busiest(self._servers),
            unused_servers=sorted(self._enabled.difference(self._servers)),
            repeated_calls=sorted(self._repeats, key=lambda repeat: -repeat.count)[:MAX_LISTED],
        )
        peaks = sorted(self._peaks, key=_height, reverse=True)
        context = ContextUsage(
            recorded_tokens=self._tokens.total,
            token_coverage=self._tokens.coverage,
            peak=peaks[0] if peaks else None,
            limit=peaks[0].limit if peaks else None,
            chat_peaks=peaks,
            timeline=self._readings if self._chats == 1 else by_time,
            recorded_window=[Share(name, round(n / len(self._breakdowns))) for name, n in breakdown.most_common()],
            estimated_conversation=[Share(name, tokens) for name, tokens in self._text.most_common() if tokens],
            unused_attachments=_commonest(self._unused),
            discovered_files=_commonest(self._discovered),
            reread_files=_commonest(self._reread),
            summaries=self._summaries,
            reported=self.reported,
        )
        return Analysis(
            session_count=self._chats,
            subagent_count=self._subagents,
            message_count=self._messages,
            prompt_count=self._prompts,
            models=dict(self._models.most_common()),
            files_changed=len(self._changed),
            lines_added=self._added,
            lines_removed=self._removed,
            tool_usage=tools,
            context_usage=context,
        )


class _FileUsage:
    """Which files one chat attached but never used, found by itself, or read again."""

    def __init__(self, workspace: str | None) -> None:
        self._workspace = workspace
        self._known: set[str] = set()
        self.unused: dict[str, str] = {}  # path, and the name by which the agent would mention it
        self.discovered: dict[str, None] = {}
        self.reads: Counter[str] = Counter()

    def add(self, message: FullMessage) -> None:
        for file in message.context.files if message.context else ():
            path = in_workspace(file.path, self._workspace)
            if path not in self._known:
                self._known.add(path)
                self.unused[path] = re.split(r"[/\\]", path)[-1]
        for call in message.tool_calls:
            for path in (in_workspace(file, self._workspace) for file in call.files):
                self.unused.pop(path, None)
                if call.kind == "read" and call.status == "completed":
                    self.reads[path] += 1
                    if path not in self._known:
                        self.discovered[path] = None
                if call.kind in ("read", "edit") and call.status == "completed":
                    self._known.add(path)
        for change in message.code_changes:
            self.unused.pop(in_workspace(change.file, self._workspace), None)
        if self.unused and message.type == "assistant":
            thoughts = [thought.text for thought in message.thinking]
            mentioned = "\n".join(
                [message.content.text or "", *thoughts, *(call.subject for call in message.tool_calls)]
            )
            self.unused = {path: name for path, name in self.unused.items() if name not in mentioned}


def _height(reading: WindowReading) -> tuple[int, float]:
    """Return a key that orders readings by their tokens, and equal ones by how full their windows were."""
    return reading.tokens, reading.tokens / reading.limit if reading.limit else 0


def _hash_call(call: FullToolCall) -> int:
    """Return a hash that is the same for calls with the same tool and arguments."""
    arguments = {name: value for name, value in call.input.items() if name not in _COMMENTS}
    return hash((call.tool, msgspec.json.encode(arguments, order="sorted")))


def _add_call(table: dict[str, ToolStats], name: str, call: FullToolCall) -> None:
    stats = table.setdefault(name, ToolStats(name))
    stats.calls += 1
    stats.failures += call.status == "error"
    if call.duration is not None:
        stats.recorded_ms = (stats.recorded_ms or 0) + call.duration
    elif call.estimated_duration is not None:
        stats.estimated_ms = (stats.estimated_ms or 0) + call.estimated_duration
    else:
        stats.untimed_calls += 1


def _busiest(table: dict[str, ToolStats]) -> list[ToolStats]:
    return sorted(table.values(), key=lambda stats: (-stats.calls, stats.name))


def _commonest(counts: Counter[str]) -> list[FileCount]:
    return [FileCount(path, count) for path, count in counts.most_common(MAX_LISTED)]


def analyze_session(session_id: str, config: LibraryConfig | None = None) -> Analysis:
    """Analyse one chat, given its id or a unique prefix. Paths and commands in the result are not redacted."""
    return analyze([open_chat(session_id, config)])


def analyze(chats: Sequence[FullChat], progress: Callable[[int, int], None] = lambda done, total: None) -> Analysis:
    """Analyse the chats together. `progress` is called with how many are done, and how many there are."""
    tally = AnalysisBuilder()
    for done, chat in enumerate(chats):
        progress(done, len(chats))
        context, messages = chat.read()
        if len(chats) > 1 and chat.stored.source != "editor":
            messages = _while_readable(chat.head.id, messages)
        tally.add_chat(chat.head, messages)
        tally.add_environment(context.servers(), context.breakdown)
        tally.reported.add(context.usage)
    return tally.result()


def _while_readable(chat_id: str, messages: Iterator[FullMessage]) -> Iterator[FullMessage]:
    """Yield the messages that can be read, so that one chat's damaged or moved file does not cost the others."""
    try:
        yield from messages
    except (DatabaseNotFoundError, DatabaseUnreadableError) as error:
        log.warning("Not counting all of chat %s. %s", chat_id, error)
