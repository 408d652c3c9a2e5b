"""Draws the loopback Discord's threads.

At a terminal the last screenful is redrawn, so edits and reactions happen in place. Whatever has been printed for
good, which in a pipe is everything, is printed again when it changes.
"""

import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from bridge.daemon.discord.posting import JOINING
from bridge.demo.discord import Change, Channel, LoopbackMessage, Thread
from bridge.demo.keys import Keys
from bridge.demo.markup import QUOTE, render
from bridge.history.export.text import one_line

WIDEST = 100
MARGIN = 9
_COLOURS = {"you": "bold green", "bridge": "bold bright_blue", "Cursor": "bold yellow"}
# Of the channel, only warnings are drawn: a starter is in its thread's heading, and the overview repeats the threads.
_ROUTINE = re.compile(r"^-# (chat `|cursor-bridge overview)", re.MULTILINE)
_EVENTS = {"archived": "📦 The thread is archived.", "reopened": "📂 The thread is open again."}

Part = LoopbackMessage | list[Text]


class Screen:
    """Draws the simulated Discord's messages and the demo's narration in the terminal."""

    def __init__(self, console: Console, people: Mapping[int, str], is_live: bool, keys: Keys | None) -> None:
        self.changes: deque[Change] = deque()
        self.hint: str | None = None  # the bottom line, at a terminal
        self.is_live = is_live
        self._console, self._names, self._keys = console, dict(people), keys
        self._live = Live(console=console, auto_refresh=False, transient=True) if is_live else None
        self._parts: list[Part] = []  # those that can still be redrawn
        self._printed: dict[int, tuple[str, list[str]]] = {}  # each message's text and reactions, when printed
        self._place: Channel | None = None
        self._is_held = False
        self._frame: object = None

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.update("")
            self._live.stop()
            self._live = None
        self.draw()

    def tell(self, text: str) -> None:
        """Show a line in the demo's own voice."""
        gap = [Text()] if self._parts or self._frame else []
        self._add([*gap, *self._wrapped(render(text, {}, 0), self._width)])

    def narrate(self, text: str) -> None:
        """Show a line about what happens in Cursor."""
        gap = [] if self._place else [Text()]
        self._add([*gap, *self._beside("Cursor", "▸", [Text(text, "italic yellow")])])

    def show(self, message: LoopbackMessage) -> None:
        """Queue a message for drawing, unless it is routine or is already shown as it is."""
        is_routine = not isinstance(message.channel, Thread) and _ROUTINE.search(message.text)
        if message.system or is_routine or message.text.startswith(JOINING) or message in self._parts:
            return
        if self._printed.get(message.id) != _state(message):
            self._enter(message.channel)
            self._parts.append(message)

    @contextmanager
    def by_thread(self, threads: Callable[[], Sequence[Thread]]) -> Iterator[None]:
        """Hold back the block's posts and show them at its end, one thread after another."""
        self._is_held = True
        yield
        self._is_held = False
        elsewhere = [change for change in self.changes if not isinstance(change.channel, Thread)]
        self.changes.clear()
        for thread in threads():
            self._enter(thread)
            for message in thread.messages:
                self.show(message)
            if thread.archived:
                self._take(Change("archived", thread))
        self.changes.extend(elsewhere)

    def draw(self) -> None:
        """Take in the latest changes, and redraw if anything differs."""
        has_news = self._take_changes()
        frame = self.hint, self._keys and self._keys.draft, len(self._parts), int(time.time()), self._console.size
        if not has_news and frame == self._frame and (self._live or not self._parts):
            return
        self._frame = frame
        footer = self._footer()
        room = self._console.height - len(footer) - 1 if self._live else 0
        drawn = [self._lines(part) for part in self._parts]
        for_good: list[Text] = []
        height = sum(map(len, drawn))
        while drawn and height > room:
            part, lines = self._parts.pop(0), drawn.pop(0)
            if isinstance(part, LoopbackMessage):
                self._printed[part.id] = _state(part)
            for_good += lines
            height -= len(lines)
        if self._live:
            self._live.update(Group(*(line for lines in drawn for line in lines), *footer), refresh=True)
        if for_good:
            self._console.print(Group(*for_good))

    @property
    def _width(self) -> int:
        return max(min(self._console.width, WIDEST), MARGIN + 8)

    def _add(self, lines: list[Text]) -> None:
        self._take_changes()
        self._parts.append(lines)
        self._frame = "stale"

    def _take_changes(self) -> bool:
        has_news = bool(self.changes) and not self._is_held
        while has_news and self.changes:
            self._take(self.changes.popleft())
        return has_news

    def _take(self, change: Change) -> None:
        if (message := change.message) and change.kind in ("message", "edit", "reaction", "reaction_removed"):
            # A reply between two reactions is not worth printing for good.
            if message.author.ours or len(message.reactions) == 1 or (self._live and change.kind == "message"):
                self.show(message)
        elif change.kind in _EVENTS:
            self._enter(change.channel)
            self._parts.append(self._beside("", "│", [Text(_EVENTS[change.kind], "dim")]))
        elif change.kind in ("thread", "renamed"):
            self._place = None
            self._enter(change.channel)

    def _enter(self, place: Channel) -> None:
        if place is self._place:
            return
        self._place, self._names[place.id] = place, place.name
        heading = Text(f"{'🧵 ' if isinstance(place, Thread) else '#'}{one_line(place.name)}", "bold")
        if isinstance(place, Thread) and place.starter:
            heading = Text.assemble(heading, "  ", render(place.starter.text, {}, 0)[0])
        self._parts.append([Text(), *self._beside("Discord", "╭", [heading])])

    def _lines(self, part: Part) -> list[Text]:
        if not isinstance(part, LoopbackMessage):
            return part
        if part.deleted:
            return []
        lines = render(part.text, self._names, time.time())
        lines += [Text(f"📎 {one_line(file.filename)}", "dim") for file in part.attachments]
        if lines:
            lines[-1].append("".join(f"  {emoji}" for emoji in part.reactions))
        if part.buttons and self._live:
            lines.append(Text(" ").join(Text(f" {one_line(label)} ", "reverse dim") for label in part.buttons))
        return self._beside(self._names.get(part.author.id, part.author.name), "│", lines)

    def _beside(self, name: str, rule: str, lines: list[Text]) -> list[Text]:
        drawn = []
        for line in self._wrapped(lines, self._width - MARGIN - 1):
            margin = Text.assemble((name.rjust(MARGIN - 2), _COLOURS.get(name, "bold")), (f" {rule} ", "dim"))
            drawn.append(margin + line)
            drawn[-1].rstrip()
            name, rule = "", "│"
        return drawn

    def _wrapped(self, lines: list[Text], width: int) -> list[Text]:
        pieces = []
        for line in lines:
            bar = QUOTE if line.plain.startswith(QUOTE) else ""
            words = Text.assemble(line)[len(bar) :]
            pieces += [Text.assemble((bar, "dim"), piece) for piece in words.wrap(self._console, width - len(bar))]
        return pieces

    def _footer(self) -> list[Text]:
        if not (self.hint and self._live):
            return []
        if not (self._keys and self._place):
            return [Text(), *self._wrapped([Text(self.hint, "dim")], self._width)]
        draft = one_line(self._keys.draft[-200:]) + " " * self._keys.draft.endswith(" ")
        box = Text.assemble(draft, (" ", "reverse"), ("" if draft else f" {self.hint}", "dim"))
        return [Text(), *self._beside("you", "❯", [box])]


def _state(message: LoopbackMessage) -> tuple[str, list[str]]:
    return message.text, message.reactions
