"""Reads, beside each bubble, the rest of what Cursor recorded: attachments, diffs, times, tokens and checkpoints."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal

import msgspec

from bridge.base.model import Bubble, ToolUse
from bridge.base.usage import read_editor_usage
from bridge.cursor import roots
from bridge.cursor.context.attached import as_count, path_of, read_context, read_links
from bridge.cursor.context.changes import code_changes
from bridge.cursor.context.config import WorkspaceConfig
from bridge.cursor.context.types import (
    CodeChange,
    ContextWindow,
    FullToolCall,
    McpServer,
    MessageContext,
    Rule,
    Share,
    TokenCount,
    WebSearch,
)
from bridge.cursor.decoding import ANYTHING, array, decode, first_string, record, records, recover, string
from bridge.cursor.heads import StoredChat
from bridge.cursor.reader import Reader

Row = dict[str, Any]
Only = Literal["attachments", "changes"]  # the part of each `Detail` that a caller needs

_SUMMARY_MARKER = 22
_CONVERSATION = ("conversation", "summarized_conversation")
_NOT_THE_AGENTS = ("repositoryInfo", "parsingResult")  # the account's id; Cursor's own parse of a command
_MAX_STEP = 3600  # seconds; a longer gap is a sleeping laptop


@dataclass(slots=True)
class Detail:
    """What Cursor recorded around one bubble."""

    calls: list[FullToolCall] = field(default_factory=list)
    changes: list[list[CodeChange]] = field(default_factory=list)  # for each of `calls`
    searches: list[WebSearch] = field(default_factory=list)
    context: MessageContext | None = None
    rich_text: str | None = None
    thinking_ms: int | None = None
    tokens: TokenCount | None = None
    window: ContextWindow | None = None
    checkpoint_id: str | None = None
    checkpoint_files: list[str] = field(default_factory=list)
    is_summarized: bool = False


@dataclass(frozen=True, slots=True)
class DetailedBubble(Bubble):
    """A bubble that carries its `Detail` through folding."""

    detail: Detail = field(default_factory=Detail)


def detail_of(bubble: Bubble) -> Detail:
    """Return the detail of a bubble that came from `ChatContext.bubbles`, and may have been folded since."""
    assert isinstance(bubble, DetailedBubble)
    return bubble.detail


class _Root(msgspec.Struct, rename="camel"):
    subagent_composer_ids: Any = None
    sub_composer_ids: Any = None
    context_tokens_used: Any = None
    context_token_limit: Any = None
    context_usage_percent: Any = None
    prompt_token_breakdown: Any = None
    full_conversation_headers_only: msgspec.Raw = msgspec.Raw()


class _CallExtras(msgspec.Struct, rename="camel", gc=False):
    additional_data: Any = None


class _ToolRow(msgspec.Struct, rename="camel", gc=False, omit_defaults=True):
    tool_former_data: _CallExtras | None = None
    token_count: Any = None
    checkpoint_id: Any = None
    thinking_duration_ms: Any = None
    mcp_descriptors: Any = None
    ai_web_search_results: Any = None
    web_references: Any = None


class _Timing(msgspec.Struct, rename="camel", gc=False):
    bubble_id: Any = None
    started_at_ms: Any = None
    completed_at_ms: Any = None


_ROOT, _TIMINGS = msgspec.json.Decoder(_Root), msgspec.json.Decoder(list[_Timing])
_TOOL_ROW = msgspec.json.Decoder(_ToolRow)
_bubble_fields = attrgetter(*(each.name for each in fields(Bubble)))


class ChatContext:
    """One pass over a chat, which reads each bubble's detail and collects the chat's rules and MCP servers.

    With no `config`, it knows only what the chat recorded, and reads none of today's settings.
    """

    def __init__(self, reader: Reader, chat: StoredChat, config: WorkspaceConfig | None = None) -> None:
        self._reader, self._chat, self._config = reader, chat, config
        self._rules: dict[str, Rule] = {}
        self._servers: dict[str, McpServer] = {}
        root = decode(self._row(roots.ROOT_PREFIX + chat.head.id) or b"", _ROOT) or _Root()
        self._root = root
        subagent_ids = array(root.subagent_composer_ids) + array(root.sub_composer_ids)
        self.subagent_ids = list(filter(None, map(string, subagent_ids)))
        self.breakdown: list[Share] = []  # what filled the context window at the last message
        self.overhead: list[Share] = []  # the same, less the conversation itself
        breakdown = record(root.prompt_token_breakdown)
        for category in records(breakdown.get("categories")):
            if tokens := as_count(category.get("estimatedTokens")):
                label = first_string(category, ("label", "id"))
                self.breakdown.append(Share(label, tokens))
                if category.get("id") not in _CONVERSATION:
                    self.overhead.append(Share(label, tokens))
        self.last_window = _read_window(
            root.context_tokens_used or breakdown.get("totalUsedTokens"),
            root.context_token_limit or breakdown.get("maxTokens"),
        )
        # As of the chat's end. A headless chat's is complete once `bubbles` has run out.
        self.usage = read_editor_usage(root.context_usage_percent)
        if self.last_window:
            self.usage = replace(self.usage, tokens=self.last_window.used, limit=self.last_window.limit)

    def bubbles(self, *, only: Only | None = None) -> Iterator[DetailedBubble]:
        """Yield each bubble with its detail. With `only`, which is quicker, just that part of it is filled in.

        Each is held back until the next, which tells how long it took and may be a bare marker about it.
        """
        held: DetailedBubble | None = None
        for bubble, row in self._rows(only):
            detail = self._partial_detail(bubble, row, only) if only else self._detail(bubble, row)
            if bubble.usage:
                self.usage = bubble.usage
                detail.window = _read_window(bubble.usage.tokens, bubble.usage.limit)
            is_bare = not (bubble.text.strip() or bubble.thinking.strip() or bubble.tools or bubble.error)
            if held and is_bare and bubble.role == "assistant" and not bubble.is_corrupted:
                held.detail.tokens = add_tokens(held.detail.tokens, detail.tokens)
                held.detail.is_summarized |= detail.is_summarized
                held.detail.searches += detail.searches
                if not bubble.model:
                    continue
                yield held  # folding wants the model's name
                held, detail = None, Detail()
            if held:
                _estimate_duration(held, bubble)
                yield held
            held = DetailedBubble(*_bubble_fields(bubble), detail=detail)  # type: ignore[misc]
        if held:
            yield held

    def rules(self) -> list[Rule]:
        """Return the rules that the chat recorded, then today's others. Complete once `bubbles` has run out."""
        today = [msgspec.structs.replace(rule) for rule in self._todays_rules if rule.path not in self._rules]
        return [*self._rules.values(), *today]

    def servers(self) -> list[McpServer]:
        """Return the MCP servers that the chat named, then today's others. Complete once `bubbles` has run out."""
        for server in self._todays_servers:
            self._server(server.name)
        return list(self._servers.values())

    @property
    def _todays_rules(self) -> list[Rule]:
        return self._config.rules if self._config else []

    @property
    def _todays_servers(self) -> list[McpServer]:
        return self._config.servers if self._config else []

    def _rows(self, only: Only | None) -> Iterator[tuple[Bubble, Row]]:
        """Yield each bubble with its row. Most rows are a tool's bulky result, which is not decoded a second time."""
        if self._chat.source != "editor":
            yield from self._reader.raw_bubbles(self._chat)
            return
        raws: list[bytes] = []
        for bubble in self._reader.bubbles(self._chat, on_row=raws.append):
            raw = raws.pop()
            has_changes = any(tool.kind in ("edit", "delete") for tool in bubble.tools)
            if (only == "attachments" and bubble.role != "user") or (only == "changes" and not has_changes):
                yield bubble, {}
            elif len(bubble.tools) == 1 and not has_changes and (lean := decode(raw, _TOOL_ROW)):
                yield bubble, msgspec.to_builtins(lean)
            else:
                yield bubble, recover(raw)

    def _row(self, key: str) -> bytes | None:
        return self._reader.read_row(self._chat, key)

    @cached_property
    def _durations(self) -> dict[str, int]:
        """The milliseconds that Cursor recorded for each bubble, by its id."""
        lists: list[bytes | msgspec.Raw] = [self._root.full_conversation_headers_only]
        if database := self._reader.database_of(self._chat):
            prefix = f"{roots.CHUNK_PREFIX}{self._chat.head.id}:"
            chunks = (self._row(prefix + name) or b"" for name in database.names(prefix))
            lists += [chunk for chunk in chunks if b"completedAtMs" in chunk]
        durations = {}
        for raw in lists:
            for timing in decode(raw, _TIMINGS) or ():
                elapsed = _elapsed_ms(timing.started_at_ms, timing.completed_at_ms)
                if elapsed is not None:
                    durations[string(timing.bubble_id)] = elapsed
        return durations

    def _partial_detail(self, bubble: Bubble, row: Row, only: Only) -> Detail:
        if only == "changes":
            return Detail(changes=self._changes(bubble, row))
        return Detail(context=self._context(bubble, row) if bubble.role == "user" else None)

    def _changes(self, bubble: Bubble, row: Row) -> list[list[CodeChange]]:
        stored = record(row.get("toolFormerData"))
        return [code_changes(tool, stored, self._row, self._chat.head.workspace) for tool in bubble.tools]

    def _detail(self, bubble: Bubble, row: Row) -> Detail:
        """Read what a bubble's row holds beyond the bubble itself, such as its tokens and its checkpoint."""
        detail = Detail(tokens=_read_tokens(row.get("tokenCount"), bubble))
        if checkpoint_id := string(row.get("checkpointId")):
            saved = record(decode(self._row(f"checkpointId:{self._chat.head.id}:{checkpoint_id}") or b"", ANYTHING))
            files = records(saved.get("files")) + records(saved.get("nonExistentFiles"))
            detail.checkpoint_id, detail.checkpoint_files = checkpoint_id, [*filter(None, map(path_of, files))]
        if bubble.role == "user":
            rich_text = row.get("richText")
            if isinstance(rich_text, dict):
                rich_text = msgspec.json.encode(rich_text).decode()
            detail.rich_text = string(rich_text) or None
            gauge = record(row.get("contextWindowStatusAtCreation"))
            detail.window = _read_window(gauge.get("tokensUsed"), gauge.get("tokenLimit"))
            detail.context = self._context(bubble, row)
            return detail
        if row.get("mcpDescriptors") or row.get("cursorRules"):
            detail.context = self._context(bubble, row)
        detail.thinking_ms = as_count(row.get("thinkingDurationMs")) or None
        detail.is_summarized = row.get("capabilityType") == _SUMMARY_MARKER
        stored = record(row.get("toolFormerData"))
        detail.changes = self._changes(bubble, row)
        for tool in bubble.tools:
            detail.calls.append(self._call(tool, stored, bubble))
            if tool.kind == "web" and "search" in tool.name.lower():
                detail.searches.append(
                    WebSearch(tool.subject, read_links(records(record(tool.result).get("references"))))
                )
        if not detail.searches and (cited := row.get("aiWebSearchResults") or row.get("webReferences")):
            detail.searches.append(WebSearch(None, read_links(records(cited))))
        return detail

    def _context(self, bubble: Bubble, row: Row) -> MessageContext:
        request = self._row(f"messageRequestContext:{self._chat.head.id}:{bubble.id}")
        context, rules, servers = read_context([row, record(decode(request, ANYTHING)) if request else {}])
        context.rules = list(dict.fromkeys(self._rule(rule, bubble).path for rule in rules))
        context.mcp_servers = [self._server(server.name, server.id, server.tools).name for server in servers]
        return context

    def _rule(self, recorded: Rule, bubble: Bubble) -> Rule:
        """Record a rule's use and return its one entry. A chat may name it by its path, its file or its stem."""
        ending = re.compile(rf"(?:^|/){re.escape(recorded.path.replace(chr(92), '/'))}(?:\.mdc?)?$")
        known = (*self._rules.values(), *self._todays_rules)
        same = next((rule for rule in known if ending.search(rule.path.replace("\\", "/"))), recorded)
        if same.path not in self._rules:
            applied_at = self._chat.moment(bubble.created_at)
            self._rules[same.path] = msgspec.structs.replace(same, applied_at=applied_at)
        rule = self._rules[same.path]
        if recorded.content and (rule.source == "disk" or not rule.content):
            rule.content, rule.source, rule.note = recorded.content, "chat", None
        return rule

    def _server(self, name: str, server_id: str = "", tools: Sequence[str] = ()) -> McpServer:
        """Record a server's use and its tools, and return its one entry."""
        known = (*self._servers.values(), *self._todays_servers)
        same = next((server for server in known if name in (server.name, server.id) or server_id == server.id), None)
        same = same or McpServer(server_id or name, name.removeprefix("user-"))
        server = self._servers.setdefault(same.name, msgspec.structs.replace(same))
        server.tools = list(dict.fromkeys([*server.tools, *filter(None, tools)]))
        return server

    def _call(self, tool: ToolUse, stored: Row, bubble: Bubble) -> FullToolCall:
        params = {name: _limit_depth(value) for name, value in tool.params.items() if name not in _NOT_THE_AGENTS}
        call = FullToolCall(
            tool.call_id, tool.name, tool.kind, tool.status, tool.subject, None, params, tool.result, tool.error
        )
        call.files = list(tool.files)
        extra = record(stored.get("additionalData"))
        call.duration = self._durations.get(
            bubble.id, _elapsed_ms(extra.get("startedAtMs"), extra.get("completedAtMs"))
        )
        if tool.kind == "task":
            call.subagent_id = string(extra.get("subagentComposerId") or record(tool.result).get("agentId")) or None
        elif tool.kind == "mcp":
            server, name = self._mcp_names(tool)
            call.server = self._server(server, tools=[name]).name if server else None
        return call

    def _mcp_names(self, tool: ToolUse) -> tuple[str, str]:
        """Return the names of an MCP call's server and tool, or two empty strings.

        A server's name and a tool's can both hold the character that parts them, so known servers come first.
        """
        server, has_both, name = tool.subject.partition(": ")
        if has_both:
            return server, name
        if not (found := re.fullmatch(r"mcp([-_])(.+)", tool.name)):
            return "", ""
        separator, rest = found.groups()
        known = (name for each in (*self._servers.values(), *self._todays_servers) for name in (each.name, each.id))
        server = max((name for name in known if rest.startswith(name + separator)), key=len, default="")
        rest = rest if server else rest.removeprefix("user-")
        server = server or rest.partition(separator)[0]
        return server, rest[len(server) + 1 :]


def add_tokens(first: TokenCount | None, second: TokenCount | None) -> TokenCount | None:
    """Add two token counts, either of which may be missing."""
    if first and second:
        return TokenCount(first.input + second.input, first.output + second.output)
    return first or second


def _limit_depth(value: Any, levels_left: int = 40) -> Any:
    """Cut off a deeply nested value, since whatever walks an export recurses."""
    if not isinstance(value, dict | list):
        return value
    if not levels_left:
        return "[nested too deeply]"
    if isinstance(value, list):
        return [_limit_depth(item, levels_left - 1) for item in value]
    return {name: _limit_depth(item, levels_left - 1) for name, item in value.items()}


def _read_tokens(stored: object, bubble: Bubble) -> TokenCount | None:
    """Return a bubble's token count, or None for the zeros that Cursor writes where it has counted nothing."""
    if isinstance(stored, dict):
        sent, received = as_count(stored.get("inputTokens")) or 0, as_count(stored.get("outputTokens")) or 0
    else:
        count = as_count(stored) or 0
        sent, received = (count, 0) if bubble.role == "user" else (0, count)
    return TokenCount(sent, received) if sent or received else None


def _read_window(used: object, limit: object) -> ContextWindow | None:
    tokens = as_count(used)
    return ContextWindow(tokens, as_count(limit) or None, "recorded") if tokens else None


def _elapsed_ms(start: object, end: object) -> int | None:
    start, end = as_count(start), as_count(end)
    return end - start if start and end and end >= start else None


def _estimate_duration(held: DetailedBubble, following: Bubble) -> None:
    """Estimate an untimed call's duration as the gap until the following bubble."""
    if len(held.detail.calls) != 1 or held.tools[0].ask or following.role == "user":
        return  # the gap would measure the user
    call, gap = held.detail.calls[0], (following.created_at or 0) - (held.created_at or 0)
    if call.duration is None and call.status != "running" and 0 < gap < _MAX_STEP:
        call.estimated_duration = round(gap * 1000)
