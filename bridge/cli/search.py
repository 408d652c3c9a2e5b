"""`cursor-bridge search`."""

import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Annotated, Any

import typer

from bridge.cli import options, output
from bridge.history.export.text import counted, one_line, printable
from bridge.history.search import fold_case, iter_search, match_spans
from bridge.history.types import LibraryConfig, SearchResult

app = typer.Typer(add_completion=False)


@app.command()
def search(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="The text to find, taken literally, in any case.")],
    workspace: options.Workspace = None,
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
    with output.progress_bar("Indexing chats") as progress:
        results = iter_search(query, config, progress)
        if as_json:
            output.write_json_array(_search_results_json(results))
            return
        count = (
            _print_matches_highlighted(results, query) if output.is_terminal() else _print_like_grep(results, context)
        )
    if not count:
        output.note("No matches.")


def _search_results_json(results: Iterable[SearchResult]) -> Iterator[dict[str, Any]]:
    for session, group in groupby(results, lambda result: result.session):
        described = output.session_json(session)
        for result in group:
            yield {
                "session": described,
                "match": result.match,
                "messageIndex": result.message_index,
                "offset": result.offset,
                "contextBefore": result.context_before,
                "contextAfter": result.context_after,
            }


def _print_like_grep(results: Iterable[SearchResult], context: int) -> int:
    """Print `id:message:line` for each match, with hyphens for the lines around. Return the count."""
    count = 0
    for session_id, group in groupby(results, lambda result: result.session.id):
        chat_id = one_line(session_id)
        for result in group:
            index = result.message_index
            text = f"{chat_id}:{index}:{result.match}"
            if context:
                divider = ["--"] if count else []
                before = [f"{chat_id}-{index}-{line}" for line in result.context_before]
                after = [f"{chat_id}-{index}-{line}" for line in result.context_after]
                text = "\n".join([*divider, *before, text, *after])
            sys.stdout.write(printable(text.replace("\r", " ")) + "\n")
            count += 1
    return count


def _print_matches_highlighted(results: Iterable[SearchResult], query: str) -> int:
    from rich.text import Text

    console, needle = output.console(), fold_case(query.strip("\n").partition("\n")[0] or query)
    room = max(console.width - 8, 20)

    def bare(line: str) -> str:
        return printable(line.replace("\r", " ")).expandtabs(4)

    def excerpt(line: str) -> Text:
        """Highlight the part of a line around its first match, since a whole paragraph is one line."""
        first = next(match_spans(line, needle), (0, 0))[0]
        start = 0 if first + len(needle) < room - 10 else max(first - room // 3, 0)
        text = Text(("…" if start else "") + line[start : start + 2 * room])
        for begin, end in match_spans(text.plain, needle):
            text.stylize(output.HIGHLIGHT, begin, end)
        return text

    count = chats = 0
    for session, group in groupby(results, lambda result: result.session):
        where = " · ".join(filter(None, (output.home_relative(session.project or ""), session.branch)))
        heading = Text.assemble(
            (one_line(output.short_id(session.id)), "yellow"),
            (f"  {one_line(session.title)}", "bold"),
            (f"  {one_line(where)}", "cyan"),
            (f"  {output.local_time(session.timestamp)}", "dim"),
        )
        console.print(Text("\n" * bool(chats)) + heading, no_wrap=True, overflow="ellipsis")
        chats += 1
        for position, result in enumerate(group):
            count += 1
            lines = [Text("     ⋮", "dim")] if position and (result.context_before or result.context_after) else []
            lines += (Text(" " * 8 + bare(line), "dim") for line in result.context_before)
            lines.append(Text.assemble((f"{f'#{result.message_index}':>6}  ", "green"), excerpt(bare(result.match))))
            lines += (Text(" " * 8 + bare(line), "dim") for line in result.context_after)
            console.print(Text("\n").join(lines), no_wrap=True, overflow="ellipsis")
    if count:
        output.note(f"\n{counted(count, 'match')} in {counted(chats, 'chat')}.")
    return count
