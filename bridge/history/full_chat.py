"""A chat's messages with their full context: what analyses, exports and the viewer are made from.

They are the library's own messages, one for one, so a search result's `message_index` holds here too.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import count
from typing import Literal, cast

import msgspec

from bridge.cursor.context.attached import attachments
from bridge.cursor.context.chat import ChatContext, Detail, DetailedBubble, add_tokens
from bridge.cursor.context.config import Config
from bridge.cursor.context.types import Content, FullMessage, Model, Record, Rule, Thought
from bridge.cursor.locate import Profile
from bridge.cursor.reader import Reader
from bridge.cursor.stored import StoredChat
from bridge.history.call_text import call_text
from bridge.history.folding import Fold, fold
from bridge.history.sessions import find_chat, open_reader, select, tool_status
from bridge.history.types import LibraryConfig
from bridge.history.window import gauged
from bridge.model import Bubble

_PROVIDERS = {
    "anthropic": ("claude",),
    "openai": ("gpt", "o1", "o3", "o4", "codex"),
    "google": ("gemini",),
    "xai": ("grok",),
    "deepseek": ("deepseek",),
    "moonshot": ("kimi",),
    "cursor": ("composer", "cursor"),
}


class MessagePart(Record):
    """index is a place in the message's toolCalls or codeChanges, and null for its text.

    For thinking it is a place among all the chat's thoughts, since a later message's thinking may hold the thought.
    """

    type: Literal["thinking", "text", "toolCall", "codeChange"]
    index: int | None = None


class OrderedMessage(FullMessage):
    """The parts of all messages, one after another, are the chat in its recorded order. Older exports have no parts.

    summarized marks where Cursor replaced the earlier conversation with a summary.
    """

    parts: list[MessagePart] = msgspec.field(default_factory=list)


class FullChat:
    """Holds no file until it is read."""

    def __init__(self, profile: Profile, stored: StoredChat, config: Config) -> None:
        self.stored = stored
        self.head = stored.head
        self.stamp = stored.stamp  # changes with the chat
        self.moment = stored.moment
        self.profile, self.config = profile, config

    def read(self) -> tuple[ChatContext, Iterator[OrderedMessage]]:
        """The context's rules and servers are whole once the messages have run out."""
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

    def _messages(self, reader: Reader, context: ChatContext) -> Iterator[OrderedMessage]:
        thought_numbers = count()
        with reader:
            messages = (self._message(each, thought_numbers) for each in fold(context.bubbles(), self.head.created_at))
            yield from cast(Iterator[OrderedMessage], gauged(messages, context.overhead, context.last_window))

    def _message(self, folded: Fold, thought_numbers: Iterator[int]) -> OrderedMessage:
        lead = folded.lead
        content = Content(lead.text if folded.has_prose else "", _detail(lead).rich_text)
        message = OrderedMessage(lead.id, folded.role, self.moment(folded.created_at), content, error=lead.error)
        message.model = _model(folded.model) if folded.model else None
        message.context_window = _detail(lead).window
        message.thinking = [Thought(bubble.thinking, _detail(bubble).thinking_ms) for bubble in folded.thoughts]
        for aspect, bubble in folded.order:
            if aspect == "tools":
                self._add_calls(message, bubble)
            else:
                message.parts.append(MessagePart(aspect, next(thought_numbers) if aspect == "thinking" else None))
        for bubble in folded.bubbles:
            detail = _detail(bubble)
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

    def _add_calls(self, message: OrderedMessage, bubble: Bubble) -> None:
        """Add a bubble's calls, each followed by the changes that it made."""
        detail = _detail(bubble)
        changes = deque(detail.changes)
        for tool, call in zip(bubble.tools, detail.calls, strict=True):
            call.status = tool_status(tool, self.stored, bubble.created_at)
            call.text = call_text(tool) or None
            message.parts.append(MessagePart("toolCall", len(message.tool_calls)))
            message.tool_calls.append(call)
            while changes and (changes[0].tool_call_id == call.id or call is detail.calls[-1]):
                message.parts.append(MessagePart("codeChange", len(message.code_changes)))
                message.code_changes.append(changes.popleft())


def open_chat(session_id: str, config: LibraryConfig | None = None) -> FullChat:
    profile, stored = find_chat(session_id, config)
    return FullChat(profile, stored, Config(profile, stored.head.workspace, stored.workspace_id))


def open_chats(config: LibraryConfig | None = None, *, subagents: bool = False) -> list[FullChat]:
    """The chats of `config.workspace`, newest first."""
    config = config or LibraryConfig()
    with open_reader(config) as reader:
        chats = select(reader, replace(config, include_hidden=subagents))
    config_of = cache(partial(Config, reader.profile))
    return [
        FullChat(reader.profile, chat, config_of(chat.head.workspace, chat.workspace_id))
        for chat in chats
        if not (chat.is_empty or chat.head.is_draft)
    ]


def _detail(bubble: Bubble) -> Detail:
    assert isinstance(bubble, DetailedBubble)
    return bubble.detail


def _model(name: str) -> Model:
    return Model(name, next((maker for maker, starts in _PROVIDERS.items() if name.lower().startswith(starts)), None))
