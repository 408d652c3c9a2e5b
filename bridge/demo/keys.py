"""The line that the demo's user is typing. The terminal's own echo would be drawn over."""

import asyncio
import codecs
import os
import re
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_SPECIAL_KEY = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.|.)?")
END, ERASE_LINE, ERASE_WORD = "\x04", "\x15", "\x17"


class Keys:
    def __init__(self) -> None:
        self.draft = ""
        self.lines: deque[str] = deque()  # Ctrl+D counts as an empty one
        self.was_used = False

    def press(self, typed: str) -> None:
        self.was_used = True
        for key in _SPECIAL_KEY.sub("", typed):
            if key in "\r\n" or (key == END and not self.draft):
                self.lines.append(self.draft)
                self.draft = ""
            elif key in "\x7f\b":
                self.draft = self.draft[:-1]
            elif key == ERASE_LINE:
                self.draft = ""
            elif key == ERASE_WORD:
                self.draft = self.draft[: self.draft.rstrip().rfind(" ") + 1]
            elif key >= " ":
                self.draft += key


@contextmanager
def open_keys() -> Iterator[Keys | None]:
    """None unless the input is a terminal."""
    if sys.platform == "win32" or not (sys.stdin and sys.stdin.isatty()):
        yield None
        return
    import termios
    import tty

    keys, loop, terminal = Keys(), asyncio.get_running_loop(), sys.stdin.fileno()
    decoder = codecs.getincrementaldecoder(sys.stdin.encoding)(errors="replace")

    def read() -> None:
        data = b""
        with suppress(OSError):
            data = os.read(terminal, 4096)
        if not data:
            loop.remove_reader(terminal)
        keys.press(decoder.decode(data) if data else ERASE_LINE + END)

    before = termios.tcgetattr(terminal)
    tty.setcbreak(terminal, termios.TCSANOW)
    loop.add_reader(terminal, read)
    try:
        yield keys
    finally:
        loop.remove_reader(terminal)
        with suppress(termios.error):  # the terminal may have been closed
            termios.tcsetattr(terminal, termios.TCSAFLUSH, before)
