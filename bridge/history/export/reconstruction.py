"""Makes a chat ready for any format: read once, cut to the chosen parts, scrubbed, and kept in a temporary file."""

import tempfile
import threading
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import add
from typing import Literal, NamedTuple

import msgspec

from bridge.cursor.context.types import CodeChange, Content, FullMessage, FullToolCall, Thought
from bridge.cursor.decoding import in_workspace
from bridge.cursor.heads import to_title
from bridge.errors import BridgeError
from bridge.history.export.document import AttachmentCollector, Totals, make_header
from bridge.history.export.options import ExportOptions
from bridge.history.export.scrub import Scrubber
from bridge.history.export.text import one_line
from bridge.history.full_chat import FullChat, NetChange, estimate_tokens


@dataclass(slots=True)
class Step:
    """One of four things: a `thought`, the message's own text, a `call` with its `changes`, or `changes` alone.

    The text step stands for `content.text` and `error`. Changes are alone where tool calls were left out.
    """

    kind: Literal["thought", "text", "call", "change"]
    thought: Thought | None = None
    call: FullToolCall | None = None
    changes: list[CodeChange] = field(default_factory=list)


def steps(message: FullMessage) -> list[Step]:
    """List the steps of a message from `Reconstruction.message`: none, if an earlier one showed all its thoughts."""
    found: list[Step] = []
    thoughts = iter(message.thinking)
    for part in message.parts:
        if part.type == "thinking":
            found.append(Step("thought", thought=next(thoughts, None)))
        elif part.type == "text":
            found.append(Step("text"))
        elif part.type == "toolCall":
            found.append(Step("call", call=message.tool_calls[part.index or 0]))
        elif found and found[-1].call:
            found[-1].changes.append(message.code_changes[part.index or 0])
        else:
            found.append(Step("change", changes=[message.code_changes[part.index or 0]]))
    return found


def estimate_spending(message: FullMessage) -> tuple[int, int, int]:
    """Estimate a message's tokens on prompts, on replies and on tool calls."""
    tokens = estimate_tokens(message)
    asked = tokens.pop("Prompts", 0) + tokens.pop("Attachments", 0)
    said = tokens.pop("Replies", 0) + tokens.pop("Thinking")
    return asked, said, sum(tokens.values())


def spending_by_step(message: FullMessage) -> Iterator[tuple[int, int, int]]:
    """Yield `estimate_spending` for each of a message's steps."""
    for step in steps(message):
        alone = FullMessage(message.id, message.type, None, Content(), code_changes=step.changes)
        if step.thought:
            alone.thinking = [step.thought]
        elif step.call:
            alone.tool_calls = [step.call]
        elif step.kind == "text":
            alone.content, alone.context, alone.attachments = message.content, message.context, message.attachments
        yield estimate_spending(alone)


class FileEvent(NamedTuple):
    """The step from which a file counts as read, created, edited or deleted. `step` is a place in `steps(message)`."""

    path: str  # spelled the same way in every touch of the file
    how: NetChange | Literal["read"]
    message: int
    step: int


_CHANGES: dict[str, NetChange] = {"create": "created", "edit": "edited", "delete": "deleted"}


class FileEvents:
    """Collects each step at which a file's status changed. Reading a file that was changed does not change it."""

    def __init__(self, workspace: str | None, scrub: Callable[[str], str]) -> None:
        self.found: list[FileEvent] = []
        self._workspace, self._scrub = workspace, scrub
        self._status: dict[str, str] = {}

    def add(self, index: int, message: FullMessage) -> None:
        """Add a message's events. It must not be scrubbed yet, since its paths must match the workspace's."""
        for path, how, step in self._file_actions(message):
            path = in_workspace(path, self._workspace)
            if path not in self._status or how not in ("read", self._status[path]):
                self._status[path] = how
                self.found.append(FileEvent(self._scrub(path), how, index, step))

    def _file_actions(self, message: FullMessage) -> Iterator[tuple[str, NetChange | Literal["read"], int]]:
        for number, step in enumerate(steps(message)):
            if step.call and step.call.kind == "read" and step.call.status == "completed":
                yield from ((path, "read", number) for path in step.call.files)
            for change in step.changes:
                if change.accepted is not False:
                    yield change.file, _CHANGES[change.type], number


def make_scrubber(chat: FullChat, options: ExportOptions) -> Scrubber:
    """Return a scrubber that can learn users' names from the chat's own paths."""

    def read_chat() -> Iterator[str]:
        yield chat.head.name or ""
        _, messages = chat.read()
        for message in messages:
            yield msgspec.json.encode(message).decode()

    return Scrubber(options, chat.head.workspace, read_chat)


_IN_MEMORY = 4_000_000
_PART_TYPES = {"thinking": "thinking", "tools": "toolCall", "diffs": "codeChange"}


class _Thinking(msgspec.Struct):
    thinking: list[Thought]


_MESSAGE, _THINKING = msgspec.json.Decoder(FullMessage), msgspec.json.Decoder(_Thinking)


class Reconstruction:
    """A chat's header, and its messages by index, ready to be rendered.

    The messages wait on disk, since the header sums them up and a chat can be larger than memory.
    Any thread may read it. `is_lazy` scrubs a message only when it is read, for a reader who wants few.
    """

    def __init__(self, chat: FullChat, options: ExportOptions, *, is_lazy: bool = False) -> None:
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
        self._scrub = scrub = make_scrubber(chat, options)
        totals, attached = Totals(chat.head.workspace), AttachmentCollector(chat.head.workspace, scrub)
        touches = FileEvents(chat.head.workspace, scrub)
        self.touches = touches.found  # in order; a file's last one before some step says how it stands there
        context, messages = chat.read()
        spent: tuple[int, ...] = (0, 0, 0)
        first_words: dict[str, str] = {}  # by who said them
        for index, message in enumerate(messages):
            totals.add(index, message)
            spent = tuple(map(add, spent, estimate_spending(message)))
            self.spent.append(spent)
            _leave_out(message, options)
            if message.content.text and not message.content.text.isspace():
                first_words.setdefault(message.type, message.content.text)
            touches.add(index, message)
            paths = [file.path for file in message.context.files] if message.context else []
            scrub(message.context if is_lazy else message)
            self._spool(index, message)
            if message.context:
                attached.add(index, message.context, paths)
        self.header = scrub(make_header(chat, context, options, totals, len(self)))
        self.header.context = attached.context
        self.first_attached = attached.firsts
        self.overhead = scrub(context.overhead)
        self.token_coverage = totals.tokens.coverage
        opening = first_words.get("user") or first_words.get("assistant", "")
        self.title = one_line(self.header.session.name or to_title(scrub(opening))) or "Untitled chat"

    def __len__(self) -> int:
        return len(self.marks)

    def encoded(self, index: int) -> bytes:
        """Return a message as the JSON export has it, with the same thinking as the library's."""
        spooled = self._read_spooled(index)
        return msgspec.json.encode(self._scrub(_MESSAGE.decode(spooled))) if self._is_lazy else spooled

    def _read_spooled(self, index: int) -> bytes:
        with self._lock:
            self._file.seek(self._offsets[index])
            return self._file.read(self._offsets[index + 1] - self._offsets[index])

    def message(self, index: int) -> FullMessage:
        """Return a message as it is shown, for `steps`: its `thinking` is the thoughts recorded among its parts."""
        message = self._shown(index)
        return self._scrub(message) if self._is_lazy else message

    def _shown(self, index: int) -> FullMessage:
        message = _MESSAGE.decode(self._read_spooled(index))
        held, message.thinking = {index: message.thinking}, []
        for number in (part.index or 0 for part in message.parts if part.type == "thinking"):
            holder = bisect_right(self._thoughts_before, number) - 1
            if holder not in held:
                held[holder] = _THINKING.decode(self._read_spooled(holder)).thinking
            message.thinking.append(held[holder][number - self._thoughts_before[holder]])
        return message

    def where(self, holds: Callable[[FullMessage], bool]) -> list[int]:
        """Return the indexes of the messages of which `holds` is true. When lazy, it is given them unscrubbed."""
        return [index for index in range(len(self)) if holds(self._shown(index))]

    def messages(self) -> Iterator[FullMessage]:
        """Yield every message as it is shown."""
        return map(self.message, range(len(self)))

    def _spool(self, index: int, message: FullMessage) -> None:
        try:
            self._offsets.append(self._offsets[-1] + self._file.write(msgspec.json.encode(message)))
            self._file.flush()
        except OSError as error:
            raise BridgeError(
                f"There is no room to work in {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space, or set TMPDIR to another folder."
            ) from error
        self.marks.append(_replay_mark(message))
        self._thoughts_before.append(self._thoughts_before[-1] + len(message.thinking))
        for rule in message.context.rules if message.context else ():
            self.first_applied.setdefault(rule, index)


def _replay_mark(message: FullMessage) -> str:
    """Return what a message mainly is, for the replay bar."""
    if message.type == "user":
        return "user"
    if message.error or (message.tool_calls and message.tool_calls[-1].status == "error"):
        return "error"
    if message.code_changes:
        return "edit"
    return message.tool_calls[0].kind if message.tool_calls else "prose"


def _leave_out(message: FullMessage, options: ExportOptions) -> None:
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
