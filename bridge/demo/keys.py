"""The line that the demo's user is typing. The terminal's own echo would be drawn over."""

import asyncio
import codecs
import os
import re
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

_SPECIAL_KEY = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.|.)?")
END, ERASE_LINE, ERASE_WORD = "\x04", "\x15", "\x17"
LOOK_SECONDS = 0.02


class Keys:
    """A line editor for what the user types during the demo."""

    def __init__(self) -> None:
        self.draft = ""
        self.lines: deque[str] = deque()  # Ctrl+D counts as an empty one
        self.was_used = False

    def press(self, typed: str) -> None:
        """Apply typed characters to the draft, and queue each finished line."""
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
    """Read keys for the length of the block, or give None if the input is not a terminal."""
    keys = Keys()
    is_terminal = sys.stdin and sys.stdin.isatty()
    with _listen(keys) if is_terminal else nullcontext():
        yield keys if is_terminal else None


if sys.platform == "win32":
    import msvcrt

    @contextmanager
    def _listen(keys: Keys) -> Iterator[None]:
        """Poll the console for keys, since the event loop cannot wait on one."""

        async def read() -> None:
            while True:
                typed = ""
                while msvcrt.kbhit():
                    typed += msvcrt.getwch()
                # An arrow or function key comes as a pair, and so do the halves of an emoji.
                if typed := re.sub("\x00.|\xe0[G-S]", "", typed):
                    keys.press(typed.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
                await asyncio.sleep(LOOK_SECONDS)

        reading = asyncio.create_task(read())
        try:
            yield
        finally:
            reading.cancel()

else:
    import termios
    import tty

    @contextmanager
    def _listen(keys: Keys) -> Iterator[None]:
        loop, terminal = asyncio.get_running_loop(), sys.stdin.fileno()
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
            yield
        finally:
            loop.remove_reader(terminal)
            with suppress(termios.error):  # the terminal may have been closed
                termios.tcsetattr(terminal, termios.TCSAFLUSH, before)
