"""Reads, beside each bubble, the rest of what Cursor recorded: attachments, diffs, times, tokens and checkpoints."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import msgspec

from bridge.cursor import roots
from bridge.cursor.context.attached import links, path_of, read_context, whole
from bridge.cursor.context.changes import code_changes
from bridge.cursor.context.config import Config
from bridge.cursor.context.types import (
    Call,
    CodeChange,
    McpServer,
    MessageContext,
    Rule,
    Share,
    TokenCount,
    WebSearch,
    Window,
)
from bridge.cursor.decoding import ANYTHING, array, decode, first_string, record, records, recover, string
from bridge.cursor.layouts import chunked_order
from bridge.cursor.reader import Reader
from bridge.cursor.stored import StoredChat
from bridge.model import Bubble, ToolUse

Row = dict[str, Any]

_SUMMARY_MARKER = 22
_CONVERSATION = ("conversation", "summarized_conversation")
_NOT_THE_AGENTS = ("repositoryInfo", "parsingResult")  # the account's id; Cursor's own parse of a command
_LONGEST_STEP = 3600  # seconds; a longer gap is a sleeping laptop


@dataclass(slots=True)
class Detail:
    calls: list[Call] = field(default_factory=list)
    changes: list[CodeChange] = field(default_factory=list)
    searches: list[WebSearch] = field(default_factory=list)
    context: MessageContext | None = None
    rich_text: str | None = None
    thinking_ms: int | None = None
    tokens: TokenCount | None = None
    window: Window | None = None
    checkpoint_id: str | None = None
    checkpoint_files: list[str] = field(default_factory=list)
    is_summarized: bool = False


@dataclass(frozen=True, slots=True)
class DetailedBubble(Bubble):
    detail: Detail = field(default_factory=Detail)


class _Root(msgspec.Struct, rename="camel"):
    subagent_composer_ids: Any = None
    sub_composer_ids: Any = None
    context_tokens_used: Any = None
    context_token_limit: Any = None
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
_BUBBLE_FIELDS = [each.name for each in fields(Bubble)]


class ChatContext:
    """One pass over a chat. `rules` and `servers` are whole once `bubbles` has run out."""

    def __init__(self, reader: Reader, chat: StoredChat, config: Config) -> None:
        self._reader, self._chat, self._config = reader, chat, config
        self._rules: dict[str, Rule] = {}
        self._servers: dict[str, McpServer] = {}
        root = decode(self._row(roots.PREFIX + chat.head.id) or b"", _ROOT) or _Root()
        self._durations = self._recorded_durations(root)
        self.subagent_ids = [
            *filter(None, map(string, array(root.subagent_composer_ids) + array(root.sub_composer_ids)))
        ]
        breakdown = record(root.prompt_token_breakdown)
        shares = [
            (kind.get("id") in _CONVERSATION, Share(first_string(kind, ("label", "id")), tokens))
            for kind in records(breakdown.get("categories"))
            if (tokens := whole(kind.get("estimatedTokens")))
        ]
        self.breakdown = [share for _, share in shares]
        self.overhead = [Share(share.label, share.tokens) for is_talk, share in shares if not is_talk]
        self.last_window = _window(
            root.context_tokens_used or breakdown.get("totalUsedTokens"),
            root.context_token_limit or breakdown.get("maxTokens"),
        )

    def bubbles(self) -> Iterator[DetailedBubble]:
        """Each is held back until the next, which tells how long it took and may be a bare marker about it."""
        held: DetailedBubble | None = None
        for bubble, row in self._rows():
            detail = self._detail(bubble, row)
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
            held = DetailedBubble(**{name: getattr(bubble, name) for name in _BUBBLE_FIELDS}, detail=detail)
        if held:
            yield held

    def rules(self) -> list[Rule]:
        today = [msgspec.structs.replace(rule) for rule in self._config.rules if rule.path not in self._rules]
        return [*self._rules.values(), *today]

    def servers(self) -> list[McpServer]:
        for server in self._config.servers:
            self._server(server.name)
        return list(self._servers.values())

    def _rows(self) -> Iterator[tuple[Bubble, Row]]:
        """Most rows are a tool's bulky result, which is not worth decoding a second time."""
        if self._chat.source != "editor":
            yield from self._reader.raw_bubbles(self._chat)
            return
        raws: list[bytes] = []
        for bubble in self._reader.bubbles(self._chat, on_row=raws.append):
            raw = raws.pop()
            is_bulky = len(bubble.tools) == 1 and bubble.tools[0].kind not in ("edit", "delete")
            lean = decode(raw, _TOOL_ROW) if is_bulky else None
            yield bubble, msgspec.to_builtins(lean) if lean else recover(raw)

    def _row(self, key: str) -> bytes | None:
        database = self._reader.database
        return database.value(key) if database and self._chat.source == "editor" else None

    def _recorded_durations(self, root: _Root) -> dict[str, int]:
        lists: list[bytes | msgspec.Raw] = [root.full_conversation_headers_only]
        if database := self._reader.database:
            prefix = f"{chunked_order.PREFIX}{self._chat.head.id}:"
            lists += [
                chunk
                for name in database.names(prefix)
                if b"completedAtMs" in (chunk := self._row(prefix + name) or b"")
            ]
        return {
            string(timing.bubble_id): took
            for raw in lists
            for timing in decode(raw, _TIMINGS) or ()
            if (took := _between(timing.started_at_ms, timing.completed_at_ms)) is not None
        }

    def _detail(self, bubble: Bubble, row: Row) -> Detail:
        detail = Detail(tokens=_tokens(row.get("tokenCount"), bubble))
        if checkpoint_id := string(row.get("checkpointId")):
            saved = record(decode(self._row(f"checkpointId:{self._chat.head.id}:{checkpoint_id}") or b"", ANYTHING))
            files = records(saved.get("files")) + records(saved.get("nonExistentFiles"))
            detail.checkpoint_id, detail.checkpoint_files = checkpoint_id, [*filter(None, map(path_of, files))]
        if bubble.role == "user":
            rich_text = row.get("richText")
            detail.rich_text = msgspec.json.encode(rich_text).decode() if isinstance(rich_text, dict) else None
            detail.rich_text = detail.rich_text or string(rich_text) or None
            gauge = record(row.get("contextWindowStatusAtCreation"))
            detail.window = _window(gauge.get("tokensUsed"), gauge.get("tokenLimit"))
            detail.context = self._context(bubble, row)
            return detail
        if row.get("mcpDescriptors") or row.get("cursorRules"):
            detail.context = self._context(bubble, row)
        detail.thinking_ms = whole(row.get("thinkingDurationMs")) or None
        detail.is_summarized = row.get("capabilityType") == _SUMMARY_MARKER
        stored = record(row.get("toolFormerData"))
        for tool in bubble.tools:
            detail.calls.append(self._call(tool, stored, bubble))
            detail.changes += code_changes(tool, stored, self._row, self._chat.head.workspace)
            if tool.kind == "web" and "search" in tool.name.lower():
                detail.searches.append(WebSearch(tool.subject, links(records(record(tool.result).get("references")))))
        if not detail.searches and (cited := row.get("aiWebSearchResults") or row.get("webReferences")):
            detail.searches.append(WebSearch(None, links(records(cited))))
        return detail

    def _context(self, bubble: Bubble, row: Row) -> MessageContext:
        request = self._row(f"messageRequestContext:{self._chat.head.id}:{bubble.id}")
        context, rules, servers = read_context([row, record(decode(request, ANYTHING)) if request else {}])
        context.rules = list(dict.fromkeys(self._rule(rule, bubble).path for rule in rules))
        context.mcp_servers = [self._server(server.name, server.id, server.tools).name for server in servers]
        return context

    def _rule(self, recorded: Rule, bubble: Bubble) -> Rule:
        """A chat may name a rule by its path, its file or its stem."""
        ending = re.compile(rf"(?:^|/){re.escape(recorded.path.replace(chr(92), '/'))}(?:\.mdc?)?$")
        known = (*self._rules.values(), *self._config.rules)
        same = next((rule for rule in known if ending.search(rule.path.replace("\\", "/"))), recorded)
        if same.path not in self._rules:
            applied_at = self._chat.moment(bubble.created_at)
            self._rules[same.path] = msgspec.structs.replace(same, applied_at=applied_at)
        rule = self._rules[same.path]
        if recorded.content and (rule.source == "disk" or not rule.content):
            rule.content, rule.source, rule.note = recorded.content, "chat", None
        return rule

    def _server(self, name: str, server_id: str = "", tools: Sequence[str] = ()) -> McpServer:
        known = (*self._servers.values(), *self._config.servers)
        same = next((server for server in known if name in (server.name, server.id) or server_id == server.id), None)
        same = same or McpServer(server_id or name, name.removeprefix("user-"))
        server = self._servers.setdefault(same.name, msgspec.structs.replace(same))
        server.tools = list(dict.fromkeys([*server.tools, *filter(None, tools)]))
        return server

    def _call(self, tool: ToolUse, stored: Row, bubble: Bubble) -> Call:
        params = {name: _shallow(value) for name, value in tool.params.items() if name not in _NOT_THE_AGENTS}
        call = Call(
            tool.call_id, tool.name, tool.kind, tool.status, tool.subject, None, params, tool.result, tool.error
        )
        call.files, call.text = list(tool.files), _as_prose(tool) or None
        extra = record(stored.get("additionalData"))
        call.duration = self._durations.get(bubble.id, _between(extra.get("startedAtMs"), extra.get("completedAtMs")))
        if tool.kind == "task":
            call.subagent_id = string(extra.get("subagentComposerId") or record(tool.result).get("agentId")) or None
        elif tool.kind == "mcp":
            server, name = self._mcp_names(tool)
            call.server = self._server(server, tools=[name]).name if server else None
        return call

    def _mcp_names(self, tool: ToolUse) -> tuple[str, str]:
        """A server's name and a tool's can both hold the character that parts them, so known servers come first."""
        server, has_both, name = tool.subject.partition(": ")
        if has_both:
            return server, name
        if not (found := re.fullmatch(r"mcp([-_])(.+)", tool.name)):
            return "", ""
        joint, rest = found.groups()
        known = (name for each in (*self._servers.values(), *self._config.servers) for name in (each.name, each.id))
        server = max((name for name in known if rest.startswith(name + joint)), key=len, default="")
        rest = rest if server else rest.removeprefix("user-")
        server = server or rest.partition(joint)[0]
        return server, rest[len(server) + 1 :]


def add_tokens(first: TokenCount | None, second: TokenCount | None) -> TokenCount | None:
    if first and second:
        return TokenCount(first.input + second.input, first.output + second.output)
    return first or second


def _as_prose(tool: ToolUse) -> str:
    if tool.kind == "todo":
        boxes = {"completed": "☑", "in_progress": "◐", "cancelled": "☒"}
        todos = [
            (string(todo.get("status")), string(todo.get("content"))) for todo in records(tool.params.get("todos"))
        ]
        return "  \n".join(f"{boxes.get(status, '☐')} {text}" for status, text in todos if text)
    if tool.kind == "question" and tool.ask:
        return "\n\n".join("\n- ".join([question.prompt, *question.options]) for question in tool.ask.questions)
    return string(tool.params.get("plan")) if tool.kind == "plan" else ""


def _shallow(value: Any, room: int = 40) -> Any:
    """Whatever walks an export recurses."""
    if not isinstance(value, dict | list):
        return value
    if not room:
        return "[nested too deeply]"
    if isinstance(value, list):
        return [_shallow(item, room - 1) for item in value]
    return {name: _shallow(item, room - 1) for name, item in value.items()}


def _tokens(stored: object, bubble: Bubble) -> TokenCount | None:
    """Cursor writes zeros where it has counted nothing."""
    if isinstance(stored, dict):
        sent, received = whole(stored.get("inputTokens")) or 0, whole(stored.get("outputTokens")) or 0
    else:
        count = whole(stored) or 0
        sent, received = (count, 0) if bubble.role == "user" else (0, count)
    return TokenCount(sent, received) if sent or received else None


def _window(used: object, limit: object) -> Window | None:
    return Window(tokens, whole(limit) or None, "recorded") if (tokens := whole(used)) else None


def _between(start: object, end: object) -> int | None:
    start, end = whole(start), whole(end)
    return end - start if start and end and end >= start else None


def _estimate_duration(held: DetailedBubble, following: Bubble) -> None:
    if len(held.tools) != 1 or held.tools[0].ask or following.role == "user":
        return  # the gap would measure the user
    call, gap = held.detail.calls[0], (following.created_at or 0) - (held.created_at or 0)
    if call.duration is None and call.status != "running" and 0 < gap < _LONGEST_STEP:
        call.estimated_duration = round(gap * 1000)
