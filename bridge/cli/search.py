"""`cursor-bridge search`."""

import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Annotated, Any

import typer

from bridge.cli import options, output
from bridge.history.export.text import counted, fold_case, one_line, printable
from bridge.history.index import IndexProgress
from bridge.history.search import SearchResult, iter_search, match_spans
from bridge.history.sessions import Period
from bridge.history.types import LibraryConfig

app = typer.Typer(add_completion=False)


@app.command()
def search(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="The text to find, taken literally, in any case.")],
    deep: Annotated[
        bool, typer.Option("--deep", help="Also search diffs, commands, output and thinking. It reads each chat whole.")
    ] = False,
    workspace: options.Workspace = None,
    since: options.Since = None,
    until: options.Until = None,
    file: options.File = None,
    context: Annotated[int, typer.Option(metavar="N", help="Show this many lines around each match.")] = 0,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Stop after this many matches.")] = None,
    offset: options.Offset = 0,
    include_hidden: options.Hidden = False,
    data_path: options.DataPath = None,
    as_json: options.Json = False,
) -> None:
    """Find exact text in all your chats."""
    output.report_warnings()
    config = LibraryConfig(data_path, workspace, limit, offset, context, include_hidden)
    period = Period.parse(since, until)
    with output.progress_bar("Reading chats" if deep else "Indexing chats") as progress:
        chat_ids = None
        if file is not None:
            from bridge.history.find.api import find_chats_that_changed  # other searches start sooner without it

            chat_ids = find_chats_that_changed(file, config, period, progress=progress)
        results = iter_search(
            query,
            config,
            progress,
            period=period,
            deep=deep,
            allows=lambda head: chat_ids is None or head.id in chat_ids,
        )
        if deep and output.is_terminal():
            # JSON stops in the middle of a line, which the bar would erase.
            results = iter(list(results)) if as_json else _between_bars(results, progress)
        if as_json:
            count = output.write_json_array(_search_results_json(results))
        elif output.is_terminal():
            count = _print_matches_highlighted(results, query)
        else:
            count = _print_like_grep(results, context)
    if not count:
        output.note(_no_matches_message(config, period, file, deep))


def _between_bars(results: Iterator[SearchResult], progress: IndexProgress) -> Iterator[SearchResult]:
    """Take the progress bar off the screen before each result is printed. The next chat that is read brings it back."""
    for result in results:
        progress(1, 1)
        yield result


def _no_matches_message(config: LibraryConfig, period: Period, file: str | None, is_deep: bool) -> str:
    """Say where nothing matched, and what was not searched."""
    if config.offset:
        return f"No matches past --offset {config.offset}."
    changed = f" in chats that changed {file}" if file else ""
    lines = [f"No matches{changed}{options.describe_scope(config, period)}."]
    if not is_deep:
        lines.append("Diffs, commands, output and thinking were not searched: add --deep.")
    if not config.include_hidden:
        lines.append("Subagents and drafts were not searched: add --all.")
    return "\n".join(lines)


def _search_results_json(results: Iterable[SearchResult]) -> Iterator[dict[str, Any]]:
    for session, group in groupby(results, lambda result: result.session):
        described = output.session_json(session)
        for result in group:
            yield {
                "session": described,
                "match": result.match,
                "messageIndex": result.message_index,
                "kind": result.kind,
                "offset": result.offset,
                "contextBefore": result.context_before,
                "contextAfter": result.context_after,
            }


def _print_like_grep(results: Iterable[SearchResult], context: int) -> int:
    """Print `id:message:line` for each match, with hyphens for the lines around. Return the count."""
    count = 0
    for session, group in groupby(results, lambda result: result.session):
        chat_id = one_line(session.id)
        mark = "(deleted) " if session.is_deleted else ""  # after the id and the number, which scripts give to `show`
        for result in group:
            index = result.message_index
            text = f"{chat_id}:{index}:{mark}{result.match}"
            if context:
                divider = ["--"] if count else []
                before = [f"{chat_id}-{index}-{line}" for line in result.context_before]
                after = [f"{chat_id}-{index}-{line}" for line in result.context_after]
                text = "\n".join([*divider, *before, text, *after])
            sys.stdout.write(printable(text.replace("\r", " ")) + "\n")
            count += 1
    return count


def _print_matches_highlighted(results: Iterable[SearchResult], query: str) -> int:
    """Print the matches for a terminal, with the query highlighted."""
    from rich.text import Text

    console, needle = output.console(), fold_case(query.strip("\n").partition("\n")[0] or query)

    def bare(line: str) -> str:
        return printable(line.replace("\r", " ")).expandtabs(4)

    def excerpt(result: SearchResult) -> Text:
        """Highlight the part of a line around its first match, since a whole paragraph is one line."""
        label = "" if result.kind == "message" else f"{result.kind}: "
        line, room = bare(result.match), max(console.width - 8 - len(label), 20)
        first = next(match_spans(line, needle), (0, 0))[0]
        start = 0 if first + len(needle) < room - 10 else max(first - room // 3, 0)
        text = Text(("…" if start else "") + line[start : start + 2 * room])
        for begin, end in match_spans(text.plain, needle):
            text.stylize(output.HIGHLIGHT, begin, end)
        return Text.assemble((label, "dim"), text)

    count = chats = 0
    for session, group in groupby(results, lambda result: result.session):
        where = " · ".join(filter(None, (output.home_relative(session.project or ""), session.branch)))
        heading = Text.assemble(
            (one_line(output.short_id(session.id)), "yellow"),
            (f"  {one_line(session.title)}", "bold"),
            (f"  {one_line(where)}", "cyan"),
            (f"  {output.local_time(session.timestamp)}", "dim"),
            (f"  {one_line(session.agent)}" if session.agent else "", "dim"),
            ("  deleted" if session.is_deleted else "", "dim"),
        )
        console.print(Text("\n" * bool(chats)) + heading, no_wrap=True, overflow="ellipsis")
        chats += 1
        for position, result in enumerate(group):
            count += 1
            lines = [Text("     ⋮", "dim")] if position and (result.context_before or result.context_after) else []
            lines += (Text(" " * 8 + bare(line), "dim") for line in result.context_before)
            lines.append(Text.assemble((f"{f'#{result.message_index}':>6}  ", "green"), excerpt(result)))
            lines += (Text(" " * 8 + bare(line), "dim") for line in result.context_after)
            console.print(Text("\n").join(lines), no_wrap=True, overflow="ellipsis")
    if count:
        output.note(f"\n{counted(count, 'match')} in {counted(chats, 'chat')}.")
    return count
