"""`cursor-bridge show`."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import IO, Annotated, Any, Literal, NamedTuple

import typer

from bridge.cli import options, output
from bridge.cursor.reader import Reader
from bridge.cursor.stored import StoredChat
from bridge.export.text import model_name, one_line, printable, relative, telling_output
from bridge.history.call_text import call_text
from bridge.history.details import folds_with_diffs
from bridge.history.folding import Fold
from bridge.history.sessions import open_reader, to_session, tool_status
from bridge.history.types import LibraryConfig, Message, Session
from bridge.model import ToolUse

app = typer.Typer(add_completion=False)

_MARKS = {"completed": "✓", "error": "✗", "cancelled": "⊘", "running": "…"}
_LONGEST_FORMATTED = 100_000  # characters; a longer text is a paste or a dump, and is shown as it was typed
_MARGINS = {"thought": "  ", "call": "  ", "told": "    ", "failure": "    ", "output": "    ", "diff": "    "}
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

Kind = Literal[
    "title", "detail", "user", "assistant", "prompt", "prose", "thought", "call", "told", "failure", "output", "diff"
]


class Piece(NamedTuple):
    kind: Kind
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
                _print_rich(_pieces(reader, chat, session, full), stream, session.workspace)
        else:
            _print_plain(_pieces(reader, chat, session, full))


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


def _pieces(reader: Reader, chat: StoredChat, session: Session, full: bool) -> Iterator[Piece]:
    yield Piece("title", one_line(session.title))
    place = session.project, session.branch
    details = (session.id, *place, output.local_time(session.timestamp), session.is_archived and "archived")
    yield Piece("detail", " · ".join(one_line(detail, 4096) for detail in details if detail))
    index = -1
    for index, (folded, diffs) in enumerate(folds_with_diffs(reader, chat)):
        if folded.order:  # else it is only thoughts, which were shown before the calls that they led to
            yield Piece(folded.role, _heading(index, folded, chat))
        diffs_by_call = iter(diffs)
        for aspect, bubble in folded.order:
            if aspect == "thinking":
                yield Piece("thought", bubble.thinking)
            elif aspect == "text":
                yield Piece("prompt" if folded.role == "user" else "prose", folded.content)
            for tool in bubble.tools if aspect == "tools" else ():
                mark = _MARKS[tool_status(tool, chat, bubble.created_at)]
                yield Piece("call", one_line(f"{mark} {tool.name} {relative(tool.subject, session.workspace)}", 400))
                yield from _outcome(tool, next(diffs_by_call), full)
    if index < 0:
        yield Piece("detail", "This chat has no messages.")


def _outcome(tool: ToolUse, diffs: list[str], full: bool) -> Iterator[Piece]:
    if tool.error:
        yield Piece("failure", tool.error if full else one_line(tool.error))
    yield from (Piece("diff", diff) for diff in diffs)
    if told := call_text(tool):
        yield Piece("prose" if tool.kind == "plan" else "told", told)
    if full and (result := telling_output(tool.result, is_told=bool(diffs or told))):
        yield Piece("output", result)


def _heading(index: int, folded: Fold, chat: StoredChat) -> str:
    is_user = folded.role == "user"
    parts = (
        f"#{index} {'Cursor' if is_user and folded.lead.is_injected else 'You' if is_user else 'Agent'}",
        output.local_time(chat.moment(folded.created_at)) if is_user else None,
        model_name(folded.model) if is_user and folded.model else None,
        "damaged" if any(bubble.is_corrupted for bubble in folded.bubbles) else None,
    )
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

    from bridge.cli.terminal import Row, print_rows, wrap
    from bridge.cli.terminal_prose import Prose

    console = output.console(stream)
    width = console.width
    prose = Prose(width, workspace)

    def rows(kind: Kind, text: str) -> Iterator[Row]:
        style, margin = Style.parse(_STYLES.get(kind, "none")), _MARGINS.get(kind, "")
        if kind in ("user", "assistant"):
            yield []
            text += " " + "─" * (width - cell_len(text) - 1) if kind == "user" else ""
        is_markdown = kind in ("prose", "thought", "told") or (kind == "prompt" and "```" in text)
        if is_markdown and len(text) <= _LONGEST_FORMATTED:
            yield from prose.rows(text, style, margin, is_literal=kind == "prompt")
            return
        for line in text.expandtabs(4).split("\n"):
            line_style = Style.parse(_DIFF_STYLES.get(line[:1], "none")) if kind == "diff" else style
            yield from wrap([Segment(line, line_style)], width, margin)

    print_rows(console, (row for kind, text in pieces for row in rows(kind, printable(text).strip("\n"))))
