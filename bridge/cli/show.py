"""`cursor-bridge show`."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import IO, Annotated, Any, Literal, NamedTuple

import typer

from bridge.cli import options, output
from bridge.cursor.reader import Reader
from bridge.cursor.stored import StoredChat
from bridge.export.text import model_name, one_line, printable, relative
from bridge.history.details import folds_with_diffs
from bridge.history.folding import Fold
from bridge.history.sessions import open_reader, to_session, tool_status
from bridge.history.types import LibraryConfig, Message, Session

app = typer.Typer(add_completion=False)

_MARKS = {"completed": "✓", "error": "✗", "cancelled": "⊘", "running": "…"}
_LONGEST_HIGHLIGHTED = 100_000  # characters; past this, highlighting would stall the page

Kind = Literal[
    "title", "detail", "user", "assistant", "prompt", "prose", "thought", "call", "failure", "output", "diff"
]


class Piece(NamedTuple):
    kind: Kind
    text: str


@app.command()
def show(
    session_id: Annotated[
        str, typer.Argument(metavar="ID", help="A chat's id, or its start.", autocompletion=options.complete_id)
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
                _print_rich(_pieces(reader, chat, session, full), stream)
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
    yield Piece("title", one_line(session.name or output.UNTITLED))
    details = (session.id, session.workspace, output.local_time(session.timestamp), session.is_archived and "archived")
    yield Piece("detail", " · ".join(one_line(detail, 4096) for detail in details if detail))
    index = -1
    for index, (folded, diffs) in enumerate(folds_with_diffs(reader, chat)):
        yield Piece(folded.role, _heading(index, folded, chat))
        if folded.thoughts:
            yield Piece("thought", folded.thinking)
        if folded.has_prose:
            yield Piece("prompt" if folded.role == "user" else "prose", folded.content)
        diffs_by_call = iter(diffs)
        for bubble in folded.calls:
            for tool in bubble.tools:
                mark = _MARKS[tool_status(tool, chat, bubble.created_at)]
                yield Piece("call", one_line(f"{mark} {tool.name} {relative(tool.subject, session.workspace)}", 400))
                if tool.error:
                    yield Piece("failure", tool.error if full else one_line(tool.error))
                changes = next(diffs_by_call)
                yield from (Piece("diff", diff) for diff in changes)
                if tool.ask and tool.ask.kind == "plan" and tool.ask.text:
                    yield Piece("prose", tool.ask.text)
                for question in tool.ask.questions if tool.ask else ():
                    yield Piece("output", "\n- ".join([question.prompt, *question.options]))
                if full and tool.result and not changes:
                    yield Piece("output", tool.result)
    if index < 0:
        yield Piece("detail", "This chat has no messages.")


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
    margins = {"thought": "> ", "call": "  ", "failure": "    ", "output": "    ", "diff": "    "}
    for kind, text in pieces:
        margin = margins.get(kind, "")
        gap = "\n" if kind in ("user", "assistant") else ""
        sys.stdout.write(gap + margin + printable(text).strip("\n").replace("\n", "\n" + margin) + "\n")


def _print_rich(pieces: Iterable[Piece], stream: IO[str]) -> None:
    from markdown_it import MarkdownIt
    from rich.console import RenderableType
    from rich.markdown import Markdown
    from rich.padding import Padding
    from rich.rule import Rule
    from rich.syntax import Syntax
    from rich.text import Text

    console = output.console(stream)
    # Rich would drop whatever looks like HTML, and chats about code are full of it.
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["strikethrough", "table"])
    styles = {"title": "bold", "detail": "dim", "thought": "dim italic", "call": "cyan", "failure": "red"}
    styles |= {"output": "dim", "assistant": "bold magenta"}

    def prose(text: str) -> Markdown:
        markdown = Markdown("", code_theme="ansi_dark", hyperlinks=False)
        markdown.parsed = parser.parse(text)
        for token in (child for block in markdown.parsed for child in block.children or ()):
            token.content = printable(token.content)  # an entity can spell a control character
            if token.type == "softbreak":
                token.type = "hardbreak"
        return markdown

    for kind, raw in pieces:
        text = printable(raw).strip("\n")
        shown: RenderableType = Text(text, styles.get(kind, ""))
        if kind == "user":
            shown = Rule(Text(text, "bold green"), align="left", style="green")
        elif len(text) <= _LONGEST_HIGHLIGHTED and (kind == "prose" or (kind == "prompt" and "```" in text)):
            shown = prose(text)
        elif len(text) <= _LONGEST_HIGHLIGHTED and kind == "diff":
            shown = Syntax(text, "diff", theme="ansi_dark", word_wrap=True)
        if kind in ("user", "assistant"):
            console.print()
        indent = 4 if kind in ("failure", "output", "diff") else 2 if kind in ("thought", "call") else 0
        console.print(Padding(shown, (0, 0, 0, indent), expand=False) if indent else shown)
