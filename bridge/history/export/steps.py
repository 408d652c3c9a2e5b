"""A message as the steps that a reader is shown, in recorded order, and what those steps did to files."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from bridge.cursor.context.types import CodeChange, FullMessage, FullToolCall, Thought
from bridge.cursor.uris import in_workspace
from bridge.history.changed_files import ChangedFiles, NetChange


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


class FileEvent(NamedTuple):
    """The step from which a file counts as read, created, edited or deleted. `step` is a place in `steps(message)`."""

    path: str  # spelled the same way in every touch of the file
    how: NetChange | Literal["read"]
    message: int
    step: int


class FileEvents:
    """Collects each step at which a file's status changed. Reading a file that was changed does not change it."""

    def __init__(self, workspace: str | None, scrub: Callable[[str], str]) -> None:
        self.found: list[FileEvent] = []
        self._workspace, self._scrub = workspace, scrub
        self._changed = ChangedFiles(workspace)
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
                    yield change.file, self._changed.add(change) or "deleted", number
