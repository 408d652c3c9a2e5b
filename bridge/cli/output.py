"""What the history commands print. Rich is loaded only for a terminal, since it would double a piped run's time."""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from typing import IO, TYPE_CHECKING, Any

import msgspec

from bridge.history.export.text import indented_json, printable
from bridge.history.types import Session

if TYPE_CHECKING:
    from rich.console import Console

HIGHLIGHT = "bold black on yellow"


def is_terminal() -> bool:
    """Return whether stdout is a terminal."""
    return sys.stdout.isatty()


def console(file: IO[str] | None = None) -> "Console":
    """Return a Rich console for the terminal, or for a `file` that leads to it. It reads no text as markup."""
    from rich.console import Console

    class Quitting(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError

    screen = Console()
    return Quitting(
        file=file, width=screen.width, force_terminal=screen.is_terminal, markup=False, emoji=False, highlight=False
    )


def note(text: str) -> None:
    """Print a line to stderr, made printable since it may quote a chat's id or a file's name."""
    print(printable(text), file=sys.stderr)


def silence_stdout() -> None:
    """Point stdout at the null device after a failed write, or Python would flush it again at exit, and say so."""
    if sys.stdout is sys.__stdout__ and sys.stdout:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def report_warnings() -> None:
    """Send the library's warnings to stderr, each once."""
    seen: set[str] = set()

    class Reporter(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if (message := record.getMessage()) not in seen:
                seen.add(message)
                note(f"warning: {message}")

    logging.lastResort = Reporter(logging.WARNING)


def local_time(moment: datetime | None) -> str:
    """Format a time in the local zone, or return "" for None."""
    return moment.astimezone().strftime("%Y-%m-%d %H:%M") if moment else ""


def home_relative(path: str) -> str:
    """Write a path in the home folder with `~`."""
    home = os.path.expanduser("~").rstrip(os.sep)
    return "~" + path.removeprefix(home) if home and (path + os.sep).startswith(home + os.sep) else path


def short_id(session_id: str) -> str:
    """Return enough of a UUID to give to `show`. Any other id is kept whole, since it may differ only at its end."""
    return session_id[:8] if len(session_id) == 36 and session_id.count("-") == 4 else session_id


def iso(moment: datetime | None) -> str | None:
    """Format a time as ISO 8601, and pass None through."""
    return moment.isoformat() if moment else None


def list_marks(session: Session) -> list[str]:
    """Return the words that mark a chat as archived, as one that only the backup has, and with its agent."""
    marks = {"archived": session.is_archived, "deleted": session.is_deleted}
    words = [mark for mark, applies in marks.items() if applies]
    return [*words, session.agent] if session.agent else words


def session_json(session: Session) -> dict[str, Any]:
    """Return a chat as the commands' JSON has it."""
    metadata = session.metadata
    return {
        "id": session.id,
        "name": session.name,
        "title": session.title,
        "workspace": session.workspace,
        "repository": session.repository,
        "branch": session.branch,
        "agent": session.agent,
        "timestamp": iso(session.timestamp),
        "isArchived": session.is_archived,
        "isDeleted": session.is_deleted,
        "metadata": {"cursorVersion": metadata.cursor_version, "lastModified": iso(metadata.last_modified)},
    }


def write_json(value: object) -> None:
    """Print a value as indented JSON, in UTF-8 whatever the locale."""
    _write(_encoded(value) + b"\n")


def write_json_array(items: Iterable[object], before: bytes = b"", depth: int = 0) -> int:
    """Stream an array, and return its length. Nothing is written until the first item, or its absence, is known."""
    count, margin = 0, b"\n" + b"  " * (depth + 1)
    for count, item in enumerate(items, 1):
        text = _encoded(item).replace(b"\n", margin)
        _write((before + b"[" if count == 1 else b",") + margin + text)
    _write(margin[:-2] + b"]" if count else before + b"[]")
    if not depth:
        _write(b"\n")
    return count


def write_json_with_array(fields: dict[str, Any], key: str, items: Iterable[object], count_key: str) -> None:
    """Print a JSON object whose last members are a streamed array and its length."""
    opening = _encoded(fields).removesuffix(b"\n}")
    count = write_json_array(items, opening + f',\n  "{key}": '.encode(), depth=1)
    _write(f',\n  "{count_key}": {count}\n}}\n'.encode())


def _encoded(value: object) -> bytes:
    """Return a value as indented JSON."""
    return indented_json(msgspec.json.encode(value))


def _write(data: bytes) -> None:
    view = memoryview(data)
    while view:  # an unbuffered stdout may take only a part
        view = view[sys.stdout.buffer.write(view) :]


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function of work done and total, which shows a bar on stderr from its first call until the end."""
    with ExitStack() as stack:
        bars: list[Any] = []

        def report(done: int, total: int) -> None:
            if not sys.stderr.isatty() or (done == total and not bars):
                return
            if not bars:
                from rich.console import Console
                from rich.progress import Progress

                bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
                bars.extend((stack.enter_context(bar), bar.add_task(label, total=total)))
            bars[0].update(bars[1], completed=done, total=total)
            if done == total:
                stack.close()
                bars.clear()

        yield report


@contextmanager
def pager() -> Iterator[IO[str]]:
    """Yield a stream into `$PAGER`, or else stdout, so that a long chat shows at once and is never held whole."""
    import shlex
    import subprocess

    from bridge.base.processes import start_process

    try:
        command = shlex.split(os.environ.get("PAGER", "less"), posix=os.name != "nt")
        environment = {"LESS": "FRX", "LESSCHARSET": "utf-8", **os.environ}
        if command and os.path.basename(command[0]) == "less":
            command.append("-R")  # colours, whatever the user's own LESS says
        # No flag, since on Windows it needs our console.
        process = start_process(
            command or [""], stdin=subprocess.PIPE, env=environment, encoding="utf-8", creationflags=0
        )
    except (OSError, ValueError):
        process = None
    if process is None or process.stdin is None:
        yield sys.stdout
        return
    try:
        with suppress(BrokenPipeError):  # the user quit before the end
            yield process.stdin
    finally:
        with suppress(BrokenPipeError):
            process.stdin.close()
        while process.returncode is None:
            with suppress(KeyboardInterrupt):  # the pager has its own use for Ctrl+C, and must restore the terminal
                process.wait()
