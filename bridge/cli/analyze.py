"""`cursor-bridge analyze`"""

from collections.abc import Iterator, Sequence
from typing import Annotated

import msgspec
import typer
from rich.console import JustifyMethod, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from bridge.cli import options, output
from bridge.cursor.context.types import Share
from bridge.history.analysis import (
    Analysis,
    ContextUsage,
    FileCount,
    ToolStats,
    ToolUsage,
    WindowReading,
    analyze,
    group_readings,
)
from bridge.history.export import text
from bridge.history.export.text import shorten
from bridge.history.full_chat import open_chat, open_chats
from bridge.history.sessions import Period, to_session
from bridge.history.types import LibraryConfig

app = typer.Typer(add_completion=False)

ROWS = 10
BAR = 20
NAME = 70  # characters
SPARKS = "▁▂▃▄▅▆▇█"


@app.command("analyze")
def command(
    session_id: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID]", help="A chat's id, or its start. By default all.", autocompletion=options.complete_id
        ),
    ] = None,
    workspace: options.Workspace = None,
    since: options.Since = None,
    until: options.Until = None,
    context_usage: Annotated[bool, typer.Option("--context-usage", help="What fills the context window.")] = False,
    tool_usage: Annotated[bool, typer.Option("--tool-usage", help="Calls, failures and times by tool.")] = False,
    as_json: options.Json = False,
    data_path: options.DataPath = None,
) -> None:
    """Show how the agent used its tools and its context. With neither option, both."""
    for name, value in {"--workspace": workspace, "--since": since, "--until": until}.items():
        if session_id is not None and value is not None:
            raise typer.BadParameter(f"give a chat's ID or {name}, not both.")
    output.report_warnings()
    config, period = LibraryConfig(data_path, workspace), Period.parse(since, until)
    chats = [open_chat(session_id, config)] if session_id is not None else open_chats(config, period=period)
    with output.progress_bar("Reading chats") as report:
        analysis = analyze(chats, report)
    shown = {"toolUsage": tool_usage or not context_usage, "contextUsage": context_usage or not tool_usage}
    if as_json:
        found = msgspec.to_builtins(analysis)
        output.write_json({key: value for key, value in found.items() if shown.get(key, True)})
        return
    console = output.console()
    if not chats:
        console.print(Text(text.printable(f"There are no chats{options.describe_scope(config, period)} to analyse.")))
        return
    workspaces = {chat.head.workspace for chat in chats}
    root = workspaces.pop() if len(workspaces) == 1 else None
    names = {chat.head.id: to_session(chat.profile, chat.stored).title for chat in chats}
    title = names[chats[0].head.id] if session_id is not None else config.workspace or "All chats"
    dates = (f", since {since}" if since else "") + (f", until {until}" if until else "")
    parts = [
        *_analysis_overview(f"{title}{dates}", analysis),
        *(_tools_section(analysis.tool_usage, root) if shown["toolUsage"] else ()),
        *(_context_section(analysis.context_usage, names, root) if shown["contextUsage"] else ()),
    ]
    for part in parts:
        console.print(part)


def _analysis_overview(title: str, analysis: Analysis) -> Iterator[RenderableType]:
    yield Text(text.one_line(title), "bold")
    counts = {"prompt": analysis.prompt_count, "message": analysis.message_count}
    yield Text.assemble(
        f"{analysis.scope} · ",
        " · ".join(text.counted(count, noun) for noun, count in counts.items()),
        f" · {text.counted(analysis.files_changed, 'file')} changed ",
        (f"+{analysis.lines_added:,} ", "green"),
        (f"−{analysis.lines_removed:,}", "red"),
    )
    if analysis.models:
        yield Text(text.one_line(", ".join(map(text.model_name, analysis.models))), "dim")


def _tools_section(usage: ToolUsage, root: str | None) -> Iterator[RenderableType]:
    yield _section_heading(
        "Tools", f"{text.counted(usage.calls, 'call')}, {usage.failures:,} failed; ~ marks an estimate"
    )
    if usage.by_tool:
        yield _calls_table(usage.by_tool)
    if usage.by_server:
        yield _section_heading("MCP servers")
        yield _calls_table(usage.by_server)
    if usage.unused_servers:
        yield _section_heading("Configured but never called")
        yield Text("  " + text.one_line(", ".join(usage.unused_servers), 1000))
    repeats = [FileCount(f"{call.tool} {call.subject}", call.count) for call in usage.repeated_calls]
    yield from _counts_section("Repeated identical calls", repeats, root)


def _calls_table(rows: Sequence[ToolStats]) -> RenderableType:
    table = _table("left", "left", "right", "right", "right")
    for row in rows:
        table.add_row(
            Text(shorten(row.name, 60), overflow="fold"),
            _bar(row.calls, rows[0].calls, row.failures),
            f"{row.calls:,}",
            Text(f"{row.failures:,} failed" if row.failures else "", "red"),
            Text(
                "\n".join(filter(None, [text.time_taken(row.recorded_ms, row.estimated_ms), row.partial_note])), "dim"
            ),
        )
    return _indented(table)


def _context_section(usage: ContextUsage, names: dict[str, str], root: str | None) -> Iterator[RenderableType]:
    chats = len(names)
    tokens, basis = usage.recorded_tokens, usage.token_coverage.partial_note or "recorded"
    yield _section_heading(
        "Tokens", f"{tokens.input:,} in, {tokens.output:,} out, {basis}" if tokens else text.NOT_RECORDED
    )
    yield _section_heading("Cost", usage.reported.describe_cost() or text.NOT_RECORDED)
    if context := usage.reported.describe_context():
        yield _section_heading("Context at the end", f"{context}, recorded")
    if peak := usage.peak:
        yield _section_heading(
            "Context window", "by message" if chats == 1 else "at each chat's peak, the highest first"
        )
        readings = usage.timeline if chats == 1 else usage.chat_peaks
        yield _sparkline(readings, peak) if chats == 1 else _peaks_table(readings, names)
        recorded = sum(reading.basis == "recorded" for reading in readings)
        yield Text(f"  peak {peak.tokens:,} tokens ({peak.basis}), limit {text.number(usage.limit)}")
        yield Text(f"  readings: {recorded:,} recorded, {len(readings) - recorded:,} estimated", "dim")
    if usage.summaries:
        places = (f"{at.session_id[:8]} " * (chats > 1) + f"#{at.message_index}" for at in usage.summaries)
        yield Text("  summarised at " + text.one_line(", ".join(places)), "yellow")
    yield from _shares_section(
        "What fills the window", "recorded" + ", average" * (chats > 1), usage.recorded_window, ""
    )
    yield from _shares_section("Inside the conversation", "estimated", usage.estimated_conversation, "~")
    yield from _counts_section("Attached but never used", usage.unused_attachments, root)
    yield from _counts_section("Found by the agent itself", usage.discovered_files, root)
    yield from _counts_section("Read again and again", usage.reread_files, root)


def _sparkline(timeline: Sequence[WindowReading], peak: WindowReading) -> Text:
    line = Text("  ")
    for group in group_readings(timeline, 60):
        highest = max(group, key=lambda reading: reading.tokens)
        spark = SPARKS[round(highest.tokens / (peak.tokens or 1) * (len(SPARKS) - 1))]
        line.append(spark, "cyan" if highest.basis == "recorded" else "dim cyan")
    return line


def _peaks_table(peaks: Sequence[WindowReading], names: dict[str, str]) -> RenderableType:
    rows = peaks[:ROWS]
    table = _table("left", "left", "right")
    for row in rows:
        tokens = f"{'~' * (row.basis == 'estimated')}{row.tokens:,}"
        if row.limit:
            tokens += f" of {row.limit:,}"
        table.add_row(Text(text.one_line(names[row.session_id], 44)), _bar(row.tokens, rows[0].tokens), tokens)
    return _indented(table)


def _shares_section(title: str, basis: str, shares: Sequence[Share], mark: str) -> Iterator[RenderableType]:
    yield _section_heading(title, basis if shares else text.NOT_RECORDED)
    table = _table("left", "left", "right")
    for share in shares:
        table.add_row(Text(text.one_line(share.label)), _bar(share.tokens, shares[0].tokens), f"{mark}{share.tokens:,}")
    if shares:
        yield _indented(table)


def _counts_section(title: str, rows: Sequence[FileCount], root: str | None) -> Iterator[RenderableType]:
    yield _section_heading(title, "" if rows else "none")
    for row in rows[:ROWS]:
        count = f"  {row.count:,}×" if row.count > 1 else ""
        yield Text.assemble("  ", shorten(text.relative(row.path, root), NAME), (count, "dim"))
    if len(rows) > ROWS:
        yield Text("  and more; --json lists them", "dim")


def _section_heading(title: str, aside: str = "") -> Text:
    return Text.assemble("\n", (title, "bold"), (f"  {aside}" if aside else "", "dim"))


def _bar(value: int, largest: int, failed: int = 0) -> Text:
    length = max(1, round(BAR * value / (largest or 1)))
    red = max(1, round(length * failed / value)) if failed else 0
    return Text.assemble(("━" * (length - red), "cyan"), ("━" * red, "red"))


def _table(*sides: JustifyMethod) -> Table:
    table = Table.grid(padding=(0, 2))
    for at, side in enumerate(sides):
        table.add_column(justify=side, no_wrap=at > 0)  # a name wraps, since a cut one can look like another
    return table


def _indented(table: Table) -> RenderableType:
    return Padding(table, (0, 0, 0, 2), expand=False)
