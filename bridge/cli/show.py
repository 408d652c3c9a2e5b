"""`cursor-bridge show`."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import IO, Annotated, Any, Literal, NamedTuple

import typer

from bridge.base.model import Bubble, ToolUse
from bridge.cli import options, output
from bridge.cursor.context.chat import ChatContext, detail_of
from bridge.cursor.heads import StoredChat
from bridge.cursor.reader import Reader
from bridge.history.export.text import model_name, one_line, printable, relative, useful_output
from bridge.history.folding import Fold, call_text, fold
from bridge.history.sessions import open_reader, to_session, tool_status
from bridge.history.types import LibraryConfig, Message, Session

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
    full: Annotated[bool, typer.Option("--full", help="Also show what each tool returned.")] = False,
    no_pager: Annotated[bool, typer.Option("--no-pager", help="Print straight to the terminal.")] = False,
    data_path: options.DataPath = None,
    as_json: options.Json = False,
) -> None:
    """Read one chat."""
    output.report_warnings()
    with open_reader(LibraryConfig(data_path)) as reader:
        chat = reader.find(session_id)
        session = to_session(reader.profile, chat)
        if as_json:
            messages = map(_message_json, session.iter_messages())
            output.write_json_with_array(output.session_json(session), "messages", messages, "messageCount")
        elif output.is_terminal():
            with nullcontext(sys.stdout) if no_pager else output.pager() as stream:
                _print_rich(_chat_pieces(reader, chat, session, full), stream, session.workspace)
        else:
            _print_plain(_chat_pieces(reader, chat, session, full))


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


def _chat_pieces(reader: Reader, chat: StoredChat, session: Session, full: bool) -> Iterator[Piece]:
    yield Piece("title", one_line(session.title))
    place = session.project, session.branch
    details = (session.id, *place, output.local_time(session.timestamp), session.is_archived and "archived")
    yield Piece("detail", " · ".join(one_line(detail, 4096) for detail in details if detail))
    index = -1
    bubbles = ChatContext(reader, chat).bubbles(only="changes")
    for index, folded in enumerate(fold(bubbles, chat.head.created_at)):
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
        speaker = "Cursor" if folded.lead.is_injected else "You"
        sent_at = output.local_time(chat.moment(folded.created_at))
        parts = [f"#{index} {speaker}", sent_at, model_name(folded.model or "")]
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
