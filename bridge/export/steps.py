"""A message as the steps that a reader is shown, in recorded order, and what those steps did to files."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from bridge.cursor.context.types import Call, CodeChange, Thought
from bridge.cursor.uris import in_workspace
from bridge.history.changed_files import ChangedFiles, Fate
from bridge.history.full_chat import OrderedMessage


@dataclass(slots=True)
class Step:
    """One of four things: a `thought`, the message's own text, a `call` with its `changes`, or `changes` alone.

    The text step stands for `content.text` and `error`. Changes are alone where tool calls were left out.
    """

    kind: Literal["thought", "text", "call", "change"]
    thought: Thought | None = None
    call: Call | None = None
    changes: list[CodeChange] = field(default_factory=list)


def steps(message: OrderedMessage) -> list[Step]:
    """The steps of a message from `Reconstruction.message`. It has none if an earlier one showed all its thoughts."""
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


class Touch(NamedTuple):
    """From this step of this message on, the file counts as `how`. `step` is a place in `steps(message)`."""

    path: str  # spelled the same way in every touch of the file
    how: Fate | Literal["read"]
    message: int
    step: int


class Touches:
    """Lists each moment at which a file's standing changed. Reading a file that was changed does not change it."""

    def __init__(self, workspace: str | None, scrub: Callable[[str], str]) -> None:
        self.found: list[Touch] = []
        self._workspace, self._scrub = workspace, scrub
        self._changed = ChangedFiles(workspace)
        self._standing: dict[str, str] = {}

    def add(self, index: int, message: OrderedMessage) -> None:
        """`message` is not scrubbed yet, since its paths must match the workspace's."""
        for path, how, step in self._acts(message):
            path = in_workspace(path, self._workspace)
            if path not in self._standing or how not in ("read", self._standing[path]):
                self._standing[path] = how
                self.found.append(Touch(self._scrub(path), how, index, step))

    def _acts(self, message: OrderedMessage) -> Iterator[tuple[str, Fate | Literal["read"], int]]:
        for number, step in enumerate(steps(message)):
            if step.call and step.call.kind == "read" and step.call.status == "completed":
                yield from ((path, "read", number) for path in step.call.files)
            for change in step.changes:
                if change.accepted is not False:
                    yield change.file, self._changed.add(change) or "deleted", number
