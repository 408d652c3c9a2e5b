"""`cursor-bridge list`."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from bridge.cli import options, output
from bridge.cursor.heads import StoredChat
from bridge.cursor.reader import Reader
from bridge.history.export.text import model_name, one_line, place_name, relative
from bridge.history.pages import Pagination, paginate
from bridge.history.sessions import Period, Sort, open_reader, select, to_session
from bridge.history.types import LibraryConfig, Session

app = typer.Typer(add_completion=False)

Overview = dict[str, Any]
_MAX_NAMED = 8


@app.command()
def list_chats(
    workspace: options.Workspace = None,
    sort: Annotated[Sort, typer.Option(help="By when chats began, or by their last activity.")] = "started",
    since: options.Since = None,
    until: options.Until = None,
    limit: options.Limit = 20,
    offset: options.Offset = 0,
    show_context: Annotated[
        bool, typer.Option("--show-context", help="Add message counts, models, attached files, rules and tools.")
    ] = False,
    include_hidden: options.Hidden = False,
    data_path: options.DataPath = None,
    as_json: options.Json = False,
) -> None:
    """List your chats, newest first."""
    output.report_warnings()
    config = LibraryConfig(data_path, workspace, limit, offset, include_hidden=include_hidden)
    period = Period.parse(since, until)
    with open_reader(config) as reader:
        chats, paging = paginate(select(reader, config, period, sort), config)
        rows = [
            (to_session(reader.profile, chat), _read_overview(reader, chat) if show_context else {}) for chat in chats
        ]
    if as_json:
        data = [output.session_json(session) | overview for session, overview in rows]
        pagination = {"total": paging.total, "limit": paging.limit, "offset": paging.offset, "hasMore": paging.has_more}
        output.write_json({"data": data, "pagination": pagination})
        return
    if rows:
        print_rows = _print_table if output.is_terminal() else _print_lines
        print_rows(rows, sort)
    if footer := _footer(paging, len(rows), config, period):
        output.note(footer)


def _read_overview(reader: Reader, chat: StoredChat) -> Overview:
    """Return what --show-context adds to a chat's JSON. Names are in order of first use, and tools of most use."""
    # A plain list starts sooner without these.
    from bridge.base.model import Bubble
    from bridge.cursor.context.chat import ChatContext
    from bridge.history.folding import fold

    models, files, rules, tools = (Counter[str]() for _ in range(4))

    def count_uses() -> Iterator[Bubble]:
        for bubble in ChatContext(reader, chat).bubbles(only="attachments"):
            if context := bubble.detail.context:
                files.update(file.path for file in context.files)
                rules.update(context.rules)
            if bubble.model:
                models[bubble.model] += 1
            tools.update(tool.name for tool in bubble.tools)
            yield bubble

    message_count = sum(1 for _ in fold(count_uses()))
    return {
        "messageCount": message_count,
        "models": list(models),
        "attachedFiles": list(files),
        "rules": list(rules),
        "tools": dict(tools.most_common()),
    }


def _overview_lines(session: Session, overview: Overview) -> list[tuple[str, str]]:
    if not overview:
        return []
    lists = {
        "models": [model_name(model) for model in overview["models"]],
        "files": [relative(path, session.workspace) for path in overview["attachedFiles"]],
        "rules": [relative(path, session.workspace) for path in overview["rules"]],
        "tools": [f"{name} ×{count}" for name, count in overview["tools"].items()],
    }
    details = [("messages", f"{overview['messageCount']:,}")]
    for label, names in lists.items():
        more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
        if names:
            details.append((label, ", ".join(map(one_line, names[:_MAX_NAMED])) + more))
    return details


def _print_lines(rows: list[tuple[Session, Overview]], sort: Sort) -> None:
    for session, overview in rows:
        cells = [session.id, _sort_time(session, sort), session.workspace or "", session.title]
        cells += [", ".join(output.list_marks(session))]
        cells += (f"{label}: {text}" for label, text in _overview_lines(session, overview))
        print("\t".join(one_line(cell, 4096) for cell in cells).rstrip("\t"))


def _print_table(rows: list[tuple[Session, Overview]], sort: Sort) -> None:
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column("ID", style="yellow", overflow="fold", min_width=8)
    table.add_column(sort.capitalize(), style="dim", no_wrap=True, min_width=16)
    table.add_column("Project", style="cyan", no_wrap=True, max_width=28)
    table.add_column("Chat", overflow="fold")
    for session, overview in rows:
        title = Text(one_line(session.title), "" if session.name else "italic")
        for mark in output.list_marks(session):
            title.append(f" ({mark})", "dim")
        for label, text in _overview_lines(session, overview):
            title.append(f"\n{label}: {text}", "dim")
        project = one_line(place_name(session.project, session.branch)) if session.project else ""
        table.add_row(one_line(output.short_id(session.id)), _sort_time(session, sort), project, title)
    output.console().print(table)


def _sort_time(session: Session, sort: Sort) -> str:
    """Format the time by which the list is sorted."""
    return output.local_time(session.metadata.last_modified if sort == "active" else session.timestamp)


def _footer(paging: Pagination, shown: int, config: LibraryConfig, period: Period) -> str | None:
    if not paging.total:
        return f"No chats{options.describe_scope(config, period) or ' yet'}."
    if not shown:
        return f"No chats past --offset {paging.offset}: there are {paging.total}."
    end = paging.offset + shown
    if paging.has_more and output.is_terminal():
        return f"\n{paging.offset + 1}–{end} of {paging.total}. For more, add --offset {end}."
    return None
