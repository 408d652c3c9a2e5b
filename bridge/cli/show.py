"""`cursor-bridge show`."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain, islice
from typing import IO, Annotated, Any, Literal, NamedTuple, TypeVar

import typer

from bridge.base.model import Bubble, ToolUse
from bridge.cli import options, output
from bridge.cursor.context.chat import ChatContext, detail_of
from bridge.cursor.heads import StoredChat
from bridge.errors import BridgeError, InvalidConfigError
from bridge.history.export.text import counted, model_name, one_line, printable, relative, useful_output
from bridge.history.folding import Fold, call_text, fold
from bridge.history.messages import Message
from bridge.history.sessions import open_reader, to_session, tool_status
from bridge.history.types import LibraryConfig, Session

app = typer.Typer(add_completion=False)

_MARKS = {"completed": "✓", "error": "✗", "cancelled": "⊘", "running": "…"}
_MAX_FORMATTED = 100_000  # characters; a longer text is a paste or a dump, and is shown as it was typed
_MARGINS = {"thought": "  ", "call": "  ", "call_text": "    ", "failure": "    ", "output": "    ", "diff": "    "}
_STYLES = {
    "title": "bold",
    "detail": "dim",
    "user": "bold green",
    "assistant": "bold magenta",
    "thought": "dim italic",
    "call": "cyan",
    "failure": "red",
    "output": "dim",
}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "magenta"}

T = TypeVar("T")
PieceKind = Literal[
    "title",
    "detail",
    "user",
    "assistant",
    "prompt",
    "prose",
    "thought",
    "call",
    "call_text",
    "failure",
    "output",
    "diff",
]


class Piece(NamedTuple):
    """A run of output, whose kind decides its style and margin."""

    kind: PieceKind
    text: str


@app.command()
def show(
    session_id: Annotated[
        str,
        typer.Argument(
            metavar="ID",
            help="A chat's id, the start of one, or a title that only one chat has.",
            autocompletion=options.complete_id,
        ),
    ],
    messages: Annotated[
        str | None, typer.Option("--messages", "-m", metavar="RANGE", help="Only these, by number: 7, 7-12, 7- or -12.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Also show what each tool returned.")] = False,
    no_pager: Annotated[bool, typer.Option("--no-pager", help="Print straight to the terminal.")] = False,
    data_path: options.DataPath = None,
    as_json: options.Json = False,
) -> None:
    """Read one chat."""
    output.report_warnings()
    wanted = _parse_range(messages) if messages is not None else None
    with open_reader(LibraryConfig(data_path)) as reader:
        chat = reader.find(session_id)
        session = to_session(reader.profile, chat)
        if as_json:
            fields = output.session_json(session) | ({"firstMessageIndex": wanted.start} if wanted else {})
            items = (_message_json(message) for _, message in _select(session.iter_messages(), wanted))
            output.write_json_with_array(fields, "messages", items, "messageCount")
            return
        folds = fold(ChatContext(reader, chat).bubbles(only="changes"), chat.head.created_at)
        pieces = _chat_pieces(_select(folds, wanted), chat, session, full)
        if output.is_terminal():
            with nullcontext(sys.stdout) if no_pager else output.pager() as stream:
                _print_rich(pieces, stream, session.workspace)
        else:
            _print_plain(pieces)


def _parse_range(given: str) -> range:
    """Parse the value of --messages, whose two ends both count."""
    if found := re.fullmatch(r"#?(\d{1,9})?(?:(-)#?(\d{1,9})?)?", given.strip()):
        first, dash, last = found.groups()
        last = last if dash else first
        wanted = range(int(first or 0), int(last) + 1 if last else sys.maxsize)
        if wanted and (first or last):
            return wanted
    raise InvalidConfigError("messages", given, "a message's number, or a rising range such as 7-12, 7- or -12")


def _select(messages: Iterable[T], wanted: range | None) -> Iterator[tuple[int, T]]:
    """Return the wanted messages with their numbers. Raise at once if the chat ends before the first."""
    numbered = enumerate(messages)
    if wanted is None:
        return numbered
    count = 0
    for index, message in numbered:
        if index == wanted.start:
            return chain([(index, message)], islice(numbered, len(wanted) - 1))
        count += 1
    raise BridgeError(
        f"There is no message #{wanted.start}. The chat has {counted(count, 'message')}, numbered from 0."
    )


def _message_json(message: Message) -> dict[str, Any]:
    return {
        "id": message.id,
        "role": message.role,
        "content": message.content,
        "timestamp": output.iso(message.timestamp),
        "toolCalls": message.tool_calls,
        "thinking": message.thinking,
        "model": message.model,
        "metadata": {"corrupted": message.metadata.corrupted, "bubbleType": message.metadata.bubble_type},
    }


def _chat_pieces(
    messages: Iterable[tuple[int, Fold]], chat: StoredChat, session: Session, full: bool
) -> Iterator[Piece]:
    yield Piece("title", one_line(session.title))
    place = session.project, session.branch
    details = (session.id, *place, output.local_time(session.timestamp), *output.list_marks(session))
    yield Piece("detail", " · ".join(one_line(detail, 4096) for detail in details if detail))
    index = -1
    for index, folded in messages:
        if folded.order:  # else it is only thoughts, which were shown before the calls that they led to
            yield Piece(folded.role, _message_heading(index, folded, chat))
        for kind, bubble in folded.order:
            if kind == "thinking":
                yield Piece("thought", bubble.thinking)
            elif kind == "text":
                yield Piece("prompt" if folded.role == "user" else "prose", folded.content)
            else:
                yield from _call_pieces(bubble, chat, full)
    if index < 0:
        yield Piece("detail", "This chat has no messages.")


def _call_pieces(bubble: Bubble, chat: StoredChat, full: bool) -> Iterator[Piece]:
    for tool, changes in zip(bubble.tools, detail_of(bubble).changes, strict=True):
        mark = _MARKS[tool_status(tool, chat, bubble.created_at)]
        yield Piece("call", one_line(f"{mark} {tool.name} {relative(tool.subject, chat.head.workspace)}", 400))
        yield from _outcome_pieces(tool, [change.diff for change in changes if change.diff], full)


def _outcome_pieces(tool: ToolUse, diffs: list[str], full: bool) -> Iterator[Piece]:
    if tool.error:
        yield Piece("failure", tool.error if full else one_line(tool.error))
    yield from (Piece("diff", diff) for diff in diffs)
    if text := call_text(tool):
        yield Piece("prose" if tool.kind == "plan" else "call_text", text)
    if full and (result := useful_output(tool.result, is_redundant=bool(diffs or text))):
        yield Piece("output", result)


def _message_heading(index: int, folded: Fold, chat: StoredChat) -> str:
    if folded.role == "user":
        sent_at = output.local_time(chat.moment(folded.created_at))
        parts = [f"#{index} You", sent_at, model_name(folded.model or "")]
    else:
        parts = [f"#{index} Agent"]
    if any(bubble.is_corrupted for bubble in folded.bubbles):
        parts.append("damaged")
    return one_line(" · ".join(filter(None, parts)))


def _print_plain(pieces: Iterable[Piece]) -> None:
    for kind, text in pieces:
        margin = "> " if kind == "thought" else _MARGINS.get(kind, "")
        gap = "\n" if kind in ("user", "assistant") else ""
        sys.stdout.write(gap + margin + printable(text).strip("\n").replace("\n", "\n" + margin) + "\n")


def _print_rich(pieces: Iterable[Piece], stream: IO[str], workspace: str | None) -> None:
    from rich.cells import cell_len
    from rich.segment import Segment
    from rich.style import Style

    from bridge.cli.terminal import Prose, Row, print_rows, wrap

    console = output.console(stream)
    width = console.width
    prose = Prose(width, workspace)

    def rows(kind: PieceKind, text: str) -> Iterator[Row]:
        style, margin = Style.parse(_STYLES.get(kind, "none")), _MARGINS.get(kind, "")
        if kind in ("user", "assistant"):
            yield []
            text += " " + "─" * (width - cell_len(text) - 1) if kind == "user" else ""
        is_markdown = kind in ("prose", "thought", "call_text") or (kind == "prompt" and "```" in text)
        if is_markdown and len(text) <= _MAX_FORMATTED:
            yield from prose.rows(text, style, margin, is_literal=kind == "prompt")
            return
        for line in text.expandtabs(4).split("\n"):
            line_style = Style.parse(_DIFF_STYLES.get(line[:1], "none")) if kind == "diff" else style
            yield from wrap([Segment(line, line_style)], width, margin)

    print_rows(console, (row for kind, text in pieces for row in rows(kind, printable(text).strip("\n"))))
