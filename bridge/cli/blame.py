"""`cursor-bridge blame`."""

import os
import re
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Annotated, Any

import typer

from bridge.cli import options, output
from bridge.history.blame.api import BlameSpan, blame_text, check_lines, clip_spans, read_source
from bridge.history.blame.replay import split_lines
from bridge.history.export.text import one_line, printable
from bridge.history.types import LibraryConfig, Session

app = typer.Typer(add_completion=False)

_TITLE_WIDTH = 24
_PROMPT_LENGTH = 300


@app.command()
def blame(
    target: Annotated[str, typer.Argument(metavar="FILE[:LINE[-LINE]]", help="A text file, or some of its lines.")],
    data_path: options.DataPath = None,
    as_json: options.Json = False,
) -> None:
    """See which chat and prompt wrote each line of a file."""
    output.report_warnings()
    path, start, end = _split_target(target)
    text = read_source(path)
    start, end = check_lines(text, start, end)
    with output.progress_bar("Indexing edits") as progress:
        spans = clip_spans(blame_text(path, text, LibraryConfig(data_path), progress=progress), start, end)
    if not any(span.session for span in spans):
        output.note(
            "No stored edit wrote these lines. What people, shell commands and formatters change is not stored."
        )
    lines = [printable(line.decode(errors="replace").replace("\r", " ")) for line in split_lines(text)]
    if as_json:
        output.write_json_array(map(_span_json, spans))
    elif output.is_terminal():
        _print_columns(spans, lines)
    else:
        _print_fields(spans, lines)


def _split_target(target: str) -> tuple[str, int, int | None]:
    """Return the path, the first line and the last. A file whose own name ends like a range is taken whole."""
    found = re.fullmatch(r"(.+):([0-9]{1,18})(?:-([0-9]{1,18}))?", target, re.DOTALL)
    if found is None or os.path.lexists(target):
        return target, 1, None
    return found[1], int(found[2]), int(found[3] or found[2])


def _span_json(span: BlameSpan) -> dict[str, Any]:
    if span.session is None:
        return {"start": span.start, "end": span.end, "session": None}
    return {
        "start": span.start,
        "end": span.end,
        "session": output.session_json(span.session),
        "messageIndex": span.message_index,
        "prompt": span.prompt,
        "timestamp": output.iso(span.timestamp),
    }


def _print_fields(spans: Sequence[BlameSpan], lines: Sequence[str]) -> None:
    """Print each line after its number, chat, message, time, title and prompt, with tabs between."""
    for span in spans:
        cells = [""] * 5
        if session := span.session:
            cells = [session.id, str(span.message_index), output.local_time(span.timestamp), _title(session)]
            cells.append(span.prompt or "")
        origin = "\t".join(one_line(cell, _PROMPT_LENGTH) for cell in cells)
        for number in range(span.start, span.end + 1):
            print(f"{number}\t{origin}\t{lines[number - 1]}")


def _print_columns(spans: Sequence[BlameSpan], lines: Sequence[str]) -> None:
    """Print the lines as `git blame` does, and then each edit's prompt."""
    from rich.cells import cell_len, set_cell_size
    from rich.text import Text

    labels = [_label(span) for span in spans]
    titles = [_title(span.session, _TITLE_WIDTH) if span.session else "" for span in spans]
    dates = [output.local_time(span.timestamp)[:10] for span in spans]
    widths = [max(map(cell_len, column), default=0) for column in (labels, titles, dates)]
    digits = len(str(spans[-1].end)) if spans else 0
    is_long = sum(span.end - span.start + 1 for span in spans) >= output.console().height
    with output.pager() if is_long else nullcontext() as stream:
        console = output.console(stream)
        for span, *cells in zip(spans, labels, titles, dates, strict=True):
            label, title, date = map(set_cell_size, cells, widths)
            margin = Text.assemble((label, "yellow"), " (", (title, "cyan"), " ", (date, "dim"))
            rows = (margin + f" {at:>{digits}}) {lines[at - 1]}" for at in range(span.start, span.end + 1))
            console.print(Text("\n").join(rows), soft_wrap=True)
        prompts = {label: span.prompt for label, span in zip(labels, spans, strict=True) if span.prompt}
        if prompts:
            console.print()
        for label, prompt in prompts.items():
            console.print(
                Text.assemble((set_cell_size(label, widths[0]), "yellow"), " ", one_line(prompt, _PROMPT_LENGTH))
            )


def _title(session: Session, limit: int = 200) -> str:
    """Return a chat's title, marked if only the backup has the chat."""
    title = one_line(session.title, limit)
    return f"{title} (deleted)" if session.is_deleted else title


def _label(span: BlameSpan) -> str:
    """Return where `show` has the edit: its chat's short id and its message's number."""
    return f"{one_line(output.short_id(span.session.id))} #{span.message_index}" if span.session else ""
