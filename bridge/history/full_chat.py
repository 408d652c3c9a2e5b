"""A chat's messages with their full context: what analyses, exports and the viewer are made from.

They are the library's own messages, one for one, so a search result's `message_index` holds here too.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import count

from bridge.base.model import Bubble
from bridge.cursor.context.attached import attachments
from bridge.cursor.context.chat import ChatContext, add_tokens, detail_of
from bridge.cursor.context.config import WorkspaceConfig
from bridge.cursor.context.types import Content, FullMessage, Model, PartRef, Rule, Thought
from bridge.cursor.locate import Profile
from bridge.cursor.reader import Reader
from bridge.cursor.stored import StoredChat
from bridge.history.call_text import call_text
from bridge.history.folding import Fold, fold
from bridge.history.sessions import find_chat, open_reader, select, tool_status
from bridge.history.types import LibraryConfig
from bridge.history.window import with_context_windows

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
    """A stored chat that can be read with its full context. It holds no file until it is read."""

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
        message.context_window = detail_of(lead).window
        message.thinking = [Thought(bubble.thinking, detail_of(bubble).thinking_ms) for bubble in folded.thoughts]
        for kind, bubble in folded.order:
            if kind == "tools":
                self._add_calls(message, bubble)
            else:
                message.parts.append(PartRef(kind, next(thought_numbers) if kind == "thinking" else None))
        for bubble in folded.bubbles:
            detail = detail_of(bubble)
            message.context = message.context or detail.context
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


def open_chats(config: LibraryConfig | None = None, *, subagents: bool = False) -> list[FullChat]:
    """Open the chats of `config.workspace`, newest first, leaving out empty ones and drafts."""
    config = config or LibraryConfig()
    with open_reader(config) as reader:
        chats = select(reader, replace(config, include_hidden=subagents))
    config_of = cache(partial(WorkspaceConfig, reader.profile))
    return [
        FullChat(reader.profile, chat, config_of(chat.head.workspace, chat.workspace_id))
        for chat in chats
        if not (chat.is_empty or chat.head.is_draft)
    ]


def _to_model(name: str) -> Model:
    return Model(name, next((maker for maker, starts in _PROVIDERS.items() if name.lower().startswith(starts)), None))
