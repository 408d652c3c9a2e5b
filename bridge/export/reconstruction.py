"""A chat made ready for any format: read once, cut to the chosen parts, scrubbed, and parked on disk.

The header sums up messages that come after it, and a chat can be larger than memory, hence the parking.
"""

import platform
import tempfile
import threading
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import cache
from importlib import metadata

import msgspec

from bridge.cursor.context.chat import ChatContext
from bridge.cursor.context.config import cursor_version
from bridge.cursor.context.types import Context, FullMessage, Thought
from bridge.errors import BridgeError
from bridge.export.document import VERSION, Environment, Header, McpConfiguration, SessionInfo
from bridge.export.gathering import Attached, Totals
from bridge.export.options import Options
from bridge.export.scrub import Scrubber
from bridge.export.steps import Touches
from bridge.history.full_chat import FullChat, OrderedMessage
from bridge.history.sessions import describe_worktree

_IN_MEMORY = 4_000_000
_PART_TYPES = {"thinking": "thinking", "tools": "toolCall", "diffs": "codeChange"}


class _Thinking(msgspec.Struct):
    thinking: list[Thought]


_MESSAGE, _THINKING = msgspec.json.Decoder(OrderedMessage), msgspec.json.Decoder(_Thinking)


class Reconstruction:
    """Any thread may read it. `is_lazy` scrubs a message only when it is read, for a reader who wants few."""

    def __init__(self, chat: FullChat, options: Options, *, is_lazy: bool = False) -> None:
        self.id = chat.head.id
        self.marks: list[str] = []  # what each message mainly is, for the replay bar
        self.spent: list[tuple[int, ...]] = []  # estimated tokens so far on prompts, replies and tool calls
        self.first_applied: dict[str, int] = {}
        self._offsets = [0]
        self._thoughts_before = [0]  # for each message, how many thoughts the earlier ones hold
        self._lock = threading.Lock()
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115  (nameless, and closed with us)
        weakref.finalize(self, self._file.close)

        self._is_lazy = is_lazy
        self._scrub = scrub = Scrubber(options, chat.head.workspace)
        totals, attached = Totals(chat.head.workspace), Attached(chat.head.workspace, scrub)
        touches = Touches(chat.head.workspace, scrub)
        self.touches = touches.found  # in order; a file's last one before some step says how it stands there
        context, messages = chat.read()
        for index, message in enumerate(messages):
            totals.add(message)
            self.spent.append(totals.spent)
            _leave_out(message, options)
            touches.add(index, message)
            paths = [file.path for file in message.context.files] if message.context else []
            scrub(message.context if is_lazy else message)
            self._park(index, message)
            if message.context:
                attached.add(index, message.context, paths)
        self.header = scrub(_header(chat, context, options, totals, len(self)))
        self.header.context = attached.context
        self.first_attached = attached.firsts
        self.overhead = scrub(context.overhead)

    def __len__(self) -> int:
        return len(self.marks)

    def encoded(self, index: int) -> bytes:
        """The message as the JSON export has it, with the same thinking as the library's."""
        parked = self._parked(index)
        return msgspec.json.encode(self._scrub(_MESSAGE.decode(parked))) if self._is_lazy else parked

    def _parked(self, index: int) -> bytes:
        with self._lock:
            self._file.seek(self._offsets[index])
            return self._file.read(self._offsets[index + 1] - self._offsets[index])

    def message(self, index: int) -> OrderedMessage:
        """The message as it is shown: its `thinking` is the thoughts recorded among its parts. Give it to `steps`."""
        message = self._shown(index)
        return self._scrub(message) if self._is_lazy else message

    def _shown(self, index: int) -> OrderedMessage:
        message = _MESSAGE.decode(self._parked(index))
        held, message.thinking = {index: message.thinking}, []
        for number in (part.index or 0 for part in message.parts if part.type == "thinking"):
            holder = bisect_right(self._thoughts_before, number) - 1
            if holder not in held:
                held[holder] = _THINKING.decode(self._parked(holder)).thinking
            message.thinking.append(held[holder][number - self._thoughts_before[holder]])
        return message

    def where(self, holds: Callable[[OrderedMessage], bool]) -> list[int]:
        """The messages of which `holds` is true. When lazy, it is asked of them unscrubbed."""
        return [index for index in range(len(self)) if holds(self._shown(index))]

    def messages(self) -> Iterator[OrderedMessage]:
        return map(self.message, range(len(self)))

    def _park(self, index: int, message: FullMessage) -> None:
        try:
            self._offsets.append(self._offsets[-1] + self._file.write(msgspec.json.encode(message)))
            self._file.flush()
        except OSError as error:
            raise BridgeError(
                f"There is no room to work in {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space, or set TMPDIR to another folder."
            ) from error
        self.marks.append(_mark(message))
        self._thoughts_before.append(self._thoughts_before[-1] + len(message.thinking))
        for rule in message.context.rules if message.context else ():
            self.first_applied.setdefault(rule, index)


def _mark(message: FullMessage) -> str:
    if message.type == "user":
        return "user"
    if message.error or (message.tool_calls and message.tool_calls[-1].status == "error"):
        return "error"
    return "edit" if message.code_changes else message.tool_calls[0].kind if message.tool_calls else "prose"


def _leave_out(message: OrderedMessage, options: Options) -> None:
    if left_out := {_PART_TYPES.get(part) for part in options.omit}:
        message.parts = [part for part in message.parts if part.type not in left_out]
    if "content" in options.omit:
        message.content.text = message.content.rich_text = None
    if "thinking" in options.omit:
        message.thinking = []
    if "tools" in options.omit:
        message.tool_calls, message.web_searches = [], []
    if "diffs" in options.omit:
        message.code_changes = []
        for call in message.tool_calls:
            if call.kind in ("edit", "delete"):  # these hold the same code in another form
                call.input, call.output = {}, None
    if "context" in options.omit:
        message.context, message.attachments, message.checkpoint_files = None, [], []
    if "rules" in options.omit and message.context:
        message.context.rules = []


def _header(chat: FullChat, context: ChatContext, options: Options, totals: Totals, message_count: int) -> Header:
    head = chat.head
    session = SessionInfo(
        id=head.id,
        name=head.name,
        created_at=chat.moment(head.created_at),
        last_updated_at=chat.moment(max(head.updated_at or 0, head.active_at or 0)),
        message_count=message_count,
        total_tokens=totals.tokens,
        models=list(totals.models),
        parent_id=head.parent_id,
        subagent_ids=list(dict.fromkeys([*context.subagent_ids, *totals.subagent_ids])),
        window_breakdown=context.breakdown,
    )
    system = "macOS" if platform.system() == "Darwin" else platform.system()
    return Header(
        version=VERSION,
        exported_at=datetime.now(UTC).replace(microsecond=0),
        exported_by=_program(),
        redacted=options.redact,
        anonymized=options.anonymize_paths,
        omitted=sorted(options.omit),
        session=session,
        environment=Environment(cursor_version(), system, head.workspace, *describe_worktree(head)),
        mcp_configuration=McpConfiguration([] if "context" in options.omit else context.servers()),
        cursor_rules=[] if "rules" in options.omit else chat.list_rules(context),
        context=Context(),
        summary=totals.summary(),
    )


@cache
def _program() -> str:
    try:
        return f"cursor-bridge {metadata.version('cursor-discord-bridge')}"
    except metadata.PackageNotFoundError:  # run from a checkout
        return "cursor-bridge"
