"""A chat's messages with their full context and changed files: what analyses, exports and the viewer are made from."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, count, pairwise
from typing import Literal

import msgspec

from bridge.base.model import Bubble
from bridge.cursor.context.attached import attachments
from bridge.cursor.context.chat import ChatContext, add_tokens, detail_of
from bridge.cursor.context.config import WorkspaceConfig
from bridge.cursor.context.types import (
    CodeChange,
    Content,
    ContextWindow,
    FullMessage,
    JsonRecord,
    MessageContext,
    Model,
    PartRef,
    Rule,
    Share,
    Thought,
    TokenCount,
)
from bridge.cursor.decoding import in_workspace
from bridge.cursor.heads import StoredChat
from bridge.cursor.locate import Profile
from bridge.cursor.reader import Reader
from bridge.history.folding import Fold, call_text, fold
from bridge.history.sessions import Period, filter_chats, find_chat, open_reader, tool_status, workspace_of
from bridge.history.types import LibraryConfig

CHARACTERS_PER_TOKEN = 4
_EMPTY_CONTEXT = len(msgspec.json.encode(MessageContext()))
_RESULTS = {"read": "Files read", "shell": "Terminal output", "search": "Search results", "mcp": "MCP results"}


def estimate_tokens(message: FullMessage) -> dict[str, int]:
    """Estimate a message's tokens, by what they are spent on."""
    sizes = {
        "Prompts" if message.type == "user" else "Replies": len(message.content.text or ""),
        "Thinking": sum(len(thought.text) for thought in message.thinking),
        "Edits": sum(len(change.diff or "") for change in message.code_changes),
    }
    if message.attachments:
        sizes["Attachments"] = len(msgspec.json.encode(message.context)) - _EMPTY_CONTEXT
    for call in message.tool_calls:
        if call.kind != "edit":
            label = _RESULTS.get(call.kind, "Other tools")
            sizes[label] = sizes.get(label, 0) + len(call.subject) + len(call.output or call.error or "")
    return {label: math.ceil(size / CHARACTERS_PER_TOKEN) for label, size in sizes.items()}


class TokenCoverage(JsonRecord):
    """How many chats and turns a total of tokens is about, and how many of them recorded any."""

    chats: int = 0
    recorded_chats: int = 0
    turns: int = 0
    recorded_turns: int = 0

    @property
    def partial_note(self) -> str:
        """A note to show beside the total if it leaves some chats or turns out, or else ""."""
        if 0 < self.recorded_chats < self.chats:
            return f"partial: {self.recorded_chats:,} of {self.chats:,} chats"
        if 0 < self.recorded_turns < self.turns:
            return f"partial: {self.recorded_turns:,} of {self.turns:,} turns"
        return ""


class RecordedTokens:
    """Adds up the tokens that Cursor recorded, and keeps count of the chats and turns that have none."""

    def __init__(self) -> None:
        self.total: TokenCount | None = None
        self.coverage = TokenCoverage()
        self._is_chat_recorded = self._is_turn_recorded = False

    def add(self, index: int, message: FullMessage) -> None:
        """Add the message at that place in its chat. Index 0 begins another chat."""
        if index == 0:
            self.coverage.chats += 1
            self._is_chat_recorded = False
        if index == 0 or message.type == "user":
            self.coverage.turns += 1
            self._is_turn_recorded = False
        if message.token_count:
            self.total = add_tokens(self.total, message.token_count)
            self.coverage.recorded_chats += not self._is_chat_recorded
            self.coverage.recorded_turns += not self._is_turn_recorded
            self._is_chat_recorded = self._is_turn_recorded = True


def with_context_windows(
    messages: Iterable[FullMessage], overhead: Sequence[Share], final: ContextWindow | None
) -> Iterator[FullMessage]:
    """Yield the messages, each with its `context_window` filled in.

    `overhead` is in the window before any message. `final` is Cursor's reading after the last one, which keeps
    a higher reading of its own: that is the peak before a summary.
    """
    base = used = sum(share.tokens for share in overhead)
    limit = final.limit if final else None
    for message, following in pairwise(chain(messages, [None])):
        assert message is not None
        own = message.context_window
        if following is None and final and not (own and own.used > final.used):
            message.context_window = final
        if recorded := message.context_window:
            used, limit = recorded.used, recorded.limit or limit
            message.context_window = ContextWindow(used, limit, "recorded")
        if not recorded or message.type == "user":  # a prompt's reading is from before it, and any other's from after
            used += sum(estimate_tokens(message).values())
        used = min(used, limit or used)
        if not recorded:
            message.context_window = ContextWindow(used, limit, "estimated")
        if message.summarized:
            used = base
        yield message


_PROVIDERS = {
    "anthropic": ("claude",),
    "openai": ("gpt", "o1", "o3", "o4", "codex"),
    "google": ("gemini",),
    "xai": ("grok",),
    "deepseek": ("deepseek",),
    "moonshot": ("kimi",),
    "cursor": ("composer", "cursor"),
}


class FullChat:
    """A stored chat that can be read with its full context. It holds no file until it is read.

    Its messages are the library's own, one for one, so a search result's `message_index` holds here too.
    """

    def __init__(self, profile: Profile, stored: StoredChat, config: WorkspaceConfig) -> None:
        self.stored = stored
        self.head = stored.head
        self.stamp = stored.stamp  # changes with the chat
        self.moment = stored.moment
        self.profile, self.config = profile, config

    def read(self) -> tuple[ChatContext, Iterator[FullMessage]]:
        """Return the chat's context and its messages. The rules and servers are complete once those have run out."""
        reader = Reader(self.profile)
        try:
            context = ChatContext(reader, self.stored, self.config)
        except BaseException:
            reader.close()
            raise
        return context, self._messages(reader, context)

    def list_rules(self, context: ChatContext) -> list[Rule]:
        """Return the chat's rules, once the messages that came with `context` have run out."""
        return context.rules()

    def _messages(self, reader: Reader, context: ChatContext) -> Iterator[FullMessage]:
        thought_numbers = count()
        with reader:
            messages = (self._message(each, thought_numbers) for each in fold(context.bubbles(), self.head.created_at))
            yield from with_context_windows(messages, context.overhead, context.last_window)

    def _message(self, folded: Fold, thought_numbers: Iterator[int]) -> FullMessage:
        lead = folded.lead
        content = Content(lead.text if folded.has_prose else "", detail_of(lead).rich_text)
        message = FullMessage(lead.id, folded.role, self.moment(folded.created_at), content, error=lead.error)
        message.model = _to_model(folded.model) if folded.model else None
        message.thinking = [Thought(bubble.thinking, detail_of(bubble).thinking_ms) for bubble in folded.thoughts]
        for kind, bubble in folded.order:
            if kind == "tools":
                self._add_calls(message, bubble)
            else:
                message.parts.append(PartRef(kind, next(thought_numbers) if kind == "thinking" else None))
        for bubble in folded.bubbles:
            detail = detail_of(bubble)
            message.context = message.context or detail.context
            message.context_window = detail.window or message.context_window
            message.token_count = add_tokens(message.token_count, detail.tokens)
            message.web_searches += detail.searches
            message.summarized |= detail.is_summarized
            message.corrupted |= bubble.is_corrupted
            if detail.checkpoint_id and not message.checkpoint_id:
                message.checkpoint_id, message.checkpoint_files = detail.checkpoint_id, detail.checkpoint_files
            # A bubble can be in two messages, and must count once.
            detail.context, detail.tokens, detail.searches, detail.is_summarized = None, None, [], False
        message.attachments = attachments(message.context) if message.context else []
        return message

    def _add_calls(self, message: FullMessage, bubble: Bubble) -> None:
        """Add a bubble's calls, each followed by the changes that it made."""
        detail = detail_of(bubble)
        for tool, call, changes in zip(bubble.tools, detail.calls, detail.changes, strict=True):
            call.status = tool_status(tool, self.stored, bubble.created_at)
            call.text = call_text(tool) or None
            message.parts.append(PartRef("toolCall", len(message.tool_calls)))
            message.tool_calls.append(call)
            for change in changes:
                message.parts.append(PartRef("codeChange", len(message.code_changes)))
                message.code_changes.append(change)


def open_chat(session_id: str, config: LibraryConfig | None = None) -> FullChat:
    """Open the only chat with this id, start of an id or title."""
    profile, stored = find_chat(session_id, config)
    return FullChat(profile, stored, WorkspaceConfig(profile, stored.head.workspace, stored.workspace_id))


def open_chats(config: LibraryConfig | None = None, *, period: Period | None = None) -> list[FullChat]:
    """Open the chats of `config.workspace` and their subagents, newest first, leaving out empty ones and drafts."""
    config = replace(config or LibraryConfig(), include_hidden=True)
    with open_reader(config) as reader:
        by_id = {chat.head.id: chat for chat in reader.chats(workspace_of(config))}
    chats = filter_chats([_inherit_workspace(chat, by_id) for chat in by_id.values()], config, period)
    config_of = cache(partial(WorkspaceConfig, reader.profile))
    return [
        FullChat(reader.profile, chat, config_of(chat.head.workspace, chat.workspace_id))
        for chat in chats
        if not (chat.is_empty or chat.head.is_draft)
    ]


def _inherit_workspace(chat: StoredChat, by_id: Mapping[str, StoredChat]) -> StoredChat:
    """Give a subagent that recorded no workspace that of its nearest ancestor which did."""
    head, seen = chat.head, {chat.head.id}
    while not head.workspace and (parent := by_id.get(head.parent_id or "")) and parent.head.id not in seen:
        head = parent.head
        seen.add(head.id)
    if head is chat.head:
        return chat
    return chat.with_head(replace(chat.head, workspace=head.workspace, worktree=head.worktree))


def _to_model(name: str) -> Model:
    return Model(name, next((maker for maker, starts in _PROVIDERS.items() if name.lower().startswith(starts)), None))


NetChange = Literal["created", "edited", "deleted"]

# By whether the file was there before the chat, and whether it is there now.
_NET_CHANGES: dict[tuple[bool, bool], NetChange] = {
    (False, True): "created",
    (True, True): "edited",
    (True, False): "deleted",
}


class ChangedFiles:
    """One chat's files, each by its net change: made and then edited is created, made and then deleted is no change."""

    def __init__(self, workspace: str | None) -> None:
        self._workspace = workspace
        self._existence: dict[str, tuple[bool, bool]] = {}

    def add(self, change: CodeChange) -> None:
        """Take in a change that was not rejected."""
        path = in_workspace(change.file, self._workspace)
        was_there = self._existence[path][0] if path in self._existence else change.type != "create"
        self._existence[path] = (was_there, change.type != "delete")

    def net_changes(self) -> dict[str, NetChange]:
        """Return each changed file's net change, by its absolute path."""
        return {
            path: _NET_CHANGES[existence] for path, existence in self._existence.items() if existence in _NET_CHANGES
        }
